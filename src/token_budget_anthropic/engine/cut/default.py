"""The default cut. It keeps the user's words, then the record and the findings, then whole exchanges."""

from collections.abc import Collection, Sequence
from functools import partial

from ...model.message import Message, order_of
from . import tuning
from .allowance import Candidate, choose
from .findings import Finding, findings_in, with_findings
from .ranking import best_first
from .record import Listing, Recorder
from .units import Unit, members, tokens
from .user_text import long_lived_parts, parts_that_fit, without_copies
from .window import Window

Kept = dict[Unit, Unit]  # for each unit of which anything stays, what stays of it


def default_cut(window: Window, before: Sequence[Message], unlisted: Collection[str] = ()) -> list[Message]:
    """Return the messages to send, notes included.

    The room goes first to the protected units, then to what the user typed, then to the record and the
    findings, and last to whole exchanges. `unlisted` are the ids of messages that a strategy has already
    dropped.
    """
    units, limit = window.units, window.limit
    kept: Kept = {unit: unit for unit in units if unit.protected}
    parts = long_lived_parts(units)
    # `room` leaves out only the long-lived parts of what is kept, and `spare` leaves out all of it.
    room = limit - tokens(part for unit, part in parts.items() if unit.protected)
    spare = limit - tokens(kept) - tuning.NOTE_TOKENS
    replies = (m.order for unit in reversed(units) for m in unit.members if m.side == "assistant")
    wanted = without_copies(parts, room, spare)
    typed = parts_that_fit(wanted, room, spare, last_reply=next(replies, -1))
    kept |= typed
    room -= tokens(typed.values())
    spare = limit - tokens(kept.values())

    allowance = _allowance_in(window.budget)
    if window.per_token:  # under a limit on images or on messages, text takes none of the room
        allowance = min(allowance, _allowance_in(room / window.per_token), spare / window.per_token)
    recorder = Recorder(before, members(kept.values()), allowance, window.recall, unlisted)
    findings = findings_in(units, allowance, window.text_limit) if window.per_token else []

    planned = choose([*findings, *recorder.candidates(members(kept.values()))], allowance)
    exchanges_room = spare - window.per_token * (
        sum(candidate.cost for candidate in planned) + tuning.NOTE_TOKENS
    )
    has_summaries = any(message.note == "summary" for message in members(kept.values()))
    least_freed = tuning.LEAST_FREED_WITH_SUMMARIES if has_summaries else tuning.LEAST_FREED
    exchanges_room = min(tuning.EXCHANGES_SHARE * exchanges_room, exchanges_room - least_freed * limit)
    whole: Kept = {}
    for unit in best_first(units, limit):
        already_counted = typed[unit].tokens if unit in typed else 0
        if unit in parts and unit.speech() is unit:
            continue  # the user's words have had their share
        if unit in wanted and unit not in typed:
            continue  # the user's words in it did not fit
        if version := _shrink_to_fit(unit, int(exchanges_room) + already_counted):
            whole[unit] = version
            exchanges_room -= version.tokens - already_counted
    findings = [finding for finding in findings if finding.item.unit not in whole]
    return with_record(window, kept | whole, recorder, allowance, findings)


def with_record(
    window: Window,
    kept: Kept,
    recorder: Recorder,
    allowance: float,
    findings: Sequence[Candidate[Finding]] = (),
) -> list[Message]:
    """Return the kept messages in order, with the notes and the findings that fit in the allowance."""
    staying = members(kept.values())
    candidates: list[Candidate[Finding | Listing]] = [*findings, *recorder.candidates(staying)]
    size_of = partial(map, window.text_limit.of_message)
    most = allowance + sum(size_of(staying))
    room = allowance
    while True:
        chosen = choose(candidates, room)
        by_unit: dict[Unit, list[Finding]] = {}
        for finding in (each.item for each in chosen if isinstance(each.item, Finding)):
            by_unit.setdefault(finding.unit, []).append(finding)
        extracts = {
            unit: with_findings(unit, found, kept[unit].members if unit in kept else ())
            for unit, found in by_unit.items()
        }
        messages = members((kept | extracts).values())
        messages += recorder.notes(messages, (each.item for each in chosen if isinstance(each.item, Listing)))
        excess = sum(size_of(messages)) - most
        if window.per_token:
            excess = max(excess, (sum(map(window.size_of, messages)) - window.limit) / window.per_token)
        if excess <= 0 or not chosen:
            return sorted(messages, key=order_of)
        spent = sum(candidate.cost for candidate in chosen)
        room *= 0.98 * (spent / (spent + excess)) ** 1.5  # costs are rough; aim low, to save another round


def _allowance_in(room: float) -> float:
    """Return how many of these tokens the record and the findings may take."""
    least = min(tuning.SMALL_RECORD_SHARE * room, tuning.SMALL_RECORD_TOKENS)
    return min(max(tuning.RECORD_SHARE * room, least), tuning.MOST_RECORD_TOKENS)


def _shrink_to_fit(unit: Unit, room: int) -> Unit | None:
    """Return what fits of a unit: all of it, or with shorter results, or only its text, or else None."""
    if unit.tokens <= room:
        return unit
    has_failure = any(block.has_failed for message in unit.members for block in message.blocks)
    is_useful = room - unit.tokens + unit.result_tokens >= tuning.SHORTEST_USEFUL_RESULT
    if is_useful and not has_failure and (short := unit.shortened(room)).tokens <= room:
        return short  # a failure is not shortened, since its reason may lie in the middle
    said = unit.speech()  # such as the answer in a reply that searched the web
    return said if said and said.role == unit.role and said.tokens <= room else None

"""One cut: decide what is protected, let a strategy choose, and mark the gaps that it leaves."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from .messages import Entry
from .units import Size, Unit, linked, order_of
from .window import Window, Write, is_ask, tokens

# A cut costs one cache miss, and a deep one costs context. So it makes room for some more units, and goes
# further only while plenty would be left. It frees between these shares of what protected messages leave.
UNITS_BETWEEN_CUTS, PLENTY_OF_UNITS = 20, 100
SHALLOW, DEEP = 0.35, 0.5

GAP = "[Messages were removed here to save space. Work done in them need not be repeated.]"


class Needs(NamedTuple):
    """What an API's own features need a cut to keep."""

    must: Sequence[Entry]
    should: Sequence[Entry]  # if there is room
    restart: Entry | None  # the model sees nothing before it


def protect(entries: Sequence[Entry], size: Size, limit: int, needs: Needs) -> list[Unit]:
    """Return the entries as units, less old gap notes, with as much protected as there is room for."""
    real = [entry for entry in entries if entry.note != "gap"]
    units = sorted(_units(real, size, limit), key=lambda unit: order_of(unit.entries[0]))
    for wanted in _protections(real, needs):
        chosen = [unit for unit in units if not wanted.isdisjoint(unit.entries)]
        if tokens(chosen) <= limit:
            break
    for unit in chosen:
        unit.protected = True
    return units


def _units(entries: Sequence[Entry], size: Size, limit: int) -> Iterator[Unit]:
    """Overlapping calls can chain a whole conversation together. Such a chain is taken apart."""
    for group in linked(entries):
        unit = Unit(group, size)
        if len(group) > 2 and unit.tokens > SHALLOW * limit:
            yield from (Unit(part, size) for part in linked(group, near=True))
        else:
            yield unit


def _protections(entries: Sequence[Entry], needs: Needs) -> list[set[Entry]]:
    """Return sets of entries to protect, from the most generous down to those that must stay."""
    replies = [at for at, entry in enumerate(entries) if entry.label.role == "assistant"]
    asks = [entry for entry in entries if is_ask(entry)]
    answered = entries[replies[0]].order if replies else -1
    task = (
        asks[:1] + [ask for ask in asks if ask.order < answered][-1:]
    )  # a document, then what to do with it
    fixed = [entry for entry in entries if entry.label.pinned or entry.label.role == "system"]
    must = {*fixed, *task, *asks[-1:], *entries[-1:], *needs.must, *filter(None, [needs.restart])}

    last_reply, *unanswered = entries[replies[-1] :] if replies else entries[-1:]
    results = [entry for entry in unanswered if entry.speech() is not entry]
    return [{*must, *needs.should, last_reply, *unanswered}, {*must, *results}, must]


def window_of(
    units: Sequence[Unit], size: Size, limit: int, write: Write, needs: Needs, can_wait: bool
) -> Window:
    room = max(limit - tokens(unit for unit in units if unit.protected), 0)
    recent = [unit for unit in units if not unit.protected][-UNITS_BETWEEN_CUTS:]
    usual = sorted(unit.tokens for unit in recent)[len(recent) // 2] if recent else 0
    freed = min(max(UNITS_BETWEEN_CUTS * usual, room - PLENTY_OF_UNITS * usual, SHALLOW * room), DEEP * room)
    entries = [entry for unit in units for entry in unit.entries]
    restarts = (unit.entries[-1] for unit in units if needs.restart in unit.entries)
    opening = next(restarts, None) or next(filter(is_ask, entries), entries[0])
    return Window(units, limit, limit - int(freed), size, write, opening, can_wait)


def close_gaps(before: Sequence[Entry], units: Sequence[Unit], window: Window) -> list[Entry]:
    """Return the kept entries in order, with a note after each request whose answer has gone."""
    asks = [at for at, entry in enumerate(before) if is_ask(entry) or entry is window.opening]
    first = before[asks[0]].order  # a greeting ahead of the first request goes
    units = [unit for unit in units if unit.protected or unit.entries[0].order >= first]
    kept = [entry for unit in units for entry in unit.entries]
    staying = {entry.label.id for entry in kept}
    summarised = {entry.order for entry in kept if entry.note == "summary"}
    notes = []
    for start, end in pairwise([*asks, len(before)]):
        ask, work = before[start], before[start + 1 : end]
        if ask.label.id in staying and ask.order not in summarised and _looks_undone(work, staying):
            old = work[0].note == "gap" and work[0].order == ask.order
            notes.append(work[0] if old else window.write("gap", GAP, ask))
    return sorted(kept + notes, key=order_of)


def _looks_undone(work: Sequence[Entry], staying: Collection[str]) -> bool:
    if all(entry.label.id in staying for entry in work):
        return False
    last = [entry for entry in work if entry.label.role != "system"][-1]
    return not (last.label.role == "assistant" and last.label.id in staying and last.speech())

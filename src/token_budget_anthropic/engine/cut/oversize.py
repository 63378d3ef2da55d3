"""Shortening or replacing one very large item, so that the rest of the history need not be cut for it."""

from itertools import groupby

from ...counting.media import is_guessed
from ...counting.settings import Settings
from ...model.block import Block
from ...model.links import linked
from ...model.message import Message
from ..calls import calls_and_results_of, is_typed, speech
from ..limits import Limit
from . import tuning
from .entries import call_entry, user_entry
from .placeholders import can_recall, short_id
from .protection import before_first_reply, unanswered
from .shorten import Shortener, results_in, with_blocks
from .user_text import long_lived_part
from .wording import gap_note, heading


def cap_each_result(messages: list[Message], most: int, settings: Settings) -> list[Message]:
    """Shorten each result that is over `most`, except those of the tools that are kept whole.

    The plain estimate is the measure. It never changes, so no result is shortened a second time.
    """
    measure = settings.estimator.block
    if all(measure(result) <= most for result in results_in(messages, pages=True)):
        return messages
    shortener = Shortener(measure, can_recall(settings))
    whole = calls_and_results_of(settings.keep_tools, messages)
    shorter: dict[Block, Block] = {}
    for result in results_in(messages):
        if measure(result) > most and result not in whole and not is_guessed(result):
            shorter |= shortener.shorten([result], most)
    return with_blocks(messages, shorter)


def shrink_large_turns(messages: list[Message], limit: Limit, used: int, recall: bool) -> list[Message]:
    """Shorten the results of any one turn that take too much of the window, or crowd out the user's words."""
    room, results = limit.room, set(results_in(messages))
    runs = groupby(messages, lambda message: message.side == "assistant")
    turns = [found for _, run in runs if (found := [b for m in run for b in m.blocks if b in results])]
    shorter: dict[Block, Block] = {}
    for turn in turns if room > 0 else ():
        size = sum(map(limit.of_block, turn))
        most = tuning.TOO_LARGE * room
        allowance = (tuning.SHORTENED_TO if size < tuning.HUGE * room else tuning.HUGE_SHORTENED_TO) * room
        if turn is turns[-1]:  # the newest results must also fit beside what a cut would keep
            long_lived = (m if m.note else long_lived_part(m) for m in messages)
            free = room - sum(map(limit.of_message, filter(None, long_lived)))
            if tuning.SAFE_FILL * free >= tuning.SHORTENED_AT_MOST_TO * room:
                most, allowance = min(most, 0.9 * free), min(allowance, tuning.SAFE_FILL * free)
            fits_without_cut = tuning.SAFE_FILL * (limit.most - used + size)
            if fits_without_cut >= tuning.SHORTENED_AT_MOST_TO * room:
                allowance = min(allowance, fits_without_cut)
        if size > most:
            shorter |= Shortener(limit.of_block, recall).shorten(turn, int(allowance))
    return with_blocks(messages, shorter)


def shrink_protected_results(messages: list[Message], limit: Limit, used: int, recall: bool) -> list[Message]:
    """Shorten the results that remain when nothing more can be cut. The recall tool's are shortened last."""
    for results in (results_in(messages), results_in(messages, pages=True)):
        allowance = int(tuning.SAFE_FILL * (sum(map(limit.of_block, results)) - used + limit.most))
        if shorter := Shortener(limit.of_block, recall).shorten(results, allowance):
            return with_blocks(messages, shorter)
    return messages


def replace_oversized_input(messages: list[Message], limit: Limit, recall: bool) -> list[Message]:
    """Put a note in place of a large message that cannot fit, if the user sent more before any reply.

    Their last message is never replaced: if that cannot fit, the app must be told by an error. The opening
    messages are looked at too, since a history that is imported may start with one that was never sent.
    """
    fixed = _never_cut(messages)
    for run in (before_first_reply(messages), unanswered(messages)):
        typed = [*filter(is_typed, run)]
        excess = sum(limit.of_message(long_lived_part(m) or m) for m in {*fixed, *typed}) - limit.room
        changed: dict[Message, list[Message]] = {}
        for message in sorted(typed[:-1], key=limit.of_message, reverse=True):
            if (
                excess > 0
                and not message.label.pinned
                and limit.of_message(message) > tuning.LARGE_MESSAGE * limit.room
            ):
                results = [block for block in message.blocks if block.is_result]
                first_lines = heading(has_entries=False, recall=recall)
                note = gap_note([user_entry("unsent", message)], message, first_lines)
                changed[message] = [message.rewritten(results), note] if results else [note]
                excess -= limit.of_message(message) - sum(map(limit.of_message, changed[message]))
        if changed and excess <= 0:
            return [new for message in messages for new in changed.get(message, [message])]
    return messages


def replace_oversized_call(messages: list[Message], limit: Limit, recall: bool) -> list[Message]:
    """Put a note in place of the newest exchange, if it could not fit even with its results emptied.

    A call's arguments are never shortened, since models copy the marks of that into the files they write.
    """
    reply = next((message for message in reversed(messages) if message.side == "assistant"), None)
    if not reply or not any(block.spec.client and block.call for block in reply.blocks):
        return messages
    fixed = {*_never_cut(messages), *[*filter(is_typed, messages)][-1:]}
    room = limit.room - sum(limit.of_message(long_lived_part(message) or message) for message in fixed)
    size = limit.of_message(reply) - sum(map(limit.of_block, results_in([reply])))
    calls = sum(1 for block in reply.blocks if block.call)
    needed = size + tuning.NOTE_TOKENS * limit.per_token * (1 + calls)  # a note, and a placeholder for each
    if needed <= room or size < tuning.LARGE_MESSAGE * limit.room:
        return messages
    exchange = next(group for group in linked(messages) if reply in group)
    if exchange[-1] is reply or any(message.label.pinned for message in exchange):
        return messages
    results = {block.answer: block for message in exchange for block in message.blocks}
    entries = [
        call_entry(short_id(message), call, results.get(call.call))._replace(
            kind="oversized call", worth=tuning.ESSENTIAL
        )
        for message in exchange
        for call in message.blocks
        if call.call
    ]
    note = gap_note(entries, reply, heading(has_entries=True, recall=recall))
    kept = []
    for message in messages:
        if message is reply:
            kept.append(note)
        elif message not in exchange:
            kept.append(message)
        elif is_typed(message) and (said := speech(message)):
            kept.append(said)
    return kept


def _never_cut(messages: list[Message]) -> list[Message]:
    """Return the first task, the system messages and the pinned messages."""
    task = next(filter(is_typed, messages), None)
    return [m for m in messages if m is task or m.label.pinned or m.side == "system"]

"""One large item gives way alone, so that other history need not go for its sake."""

from itertools import groupby

from ...counting.media import is_guessed
from ...counting.settings import Settings
from ...model.block import Block
from ...model.message import Message
from ..calls import is_typed, traffic_of
from ..limits import Limit
from .placeholders import can_recall
from .protection import before_first_reply, unanswered
from .record import unsent_note
from .shorten import Shortener, results_in, with_blocks
from .user_text import LARGE, lasting_part

# Shares of the window. One turn's results that take more than TOO_LARGE are shortened to SHORTENED,
# or to as little as SQUEEZED if that saves cutting anything else.
TOO_LARGE, SHORTENED, SQUEEZED = 0.6, 0.35, 0.05
_HUGE, _SAMPLE = 2, 0.2  # of results this many windows long the ends are only a sample, so less of them stays
_SURE = 0.7  # of the room left is filled, since a huge result is the least predictable text there is


def capped(messages: list[Message], most: int, settings: Settings) -> list[Message]:
    """Shorten each result that is over `most`, except those of the tools that are kept whole.

    The plain estimate is the measure. It never changes, so no result is shortened a second time.
    """
    measure = settings.estimator.block
    if all(measure(result) <= most for result in results_in(messages, pages=True)):
        return messages
    shortener, whole = Shortener(measure, can_recall(settings)), traffic_of(settings.keep_tools, messages)
    shorter: dict[Block, Block] = {}
    for result in results_in(messages):
        if measure(result) > most and result not in whole and not is_guessed(result):
            shorter |= shortener.shorten([result], most)
    return with_blocks(messages, shorter)


def trimmed(messages: list[Message], limit: Limit, used: int, recall: bool) -> list[Message]:
    """Shorten the results of any one turn that take too much of the window, or crowd out the user's words."""
    room, results = limit.room, set(results_in(messages))
    runs = groupby(messages, lambda message: message.side == "assistant")
    turns = [found for _, run in runs if (found := [b for m in run for b in m.blocks if b in results])]
    shorter: dict[Block, Block] = {}
    for turn in turns if room > 0 else ():
        size, most = sum(map(limit.of_block, turn)), TOO_LARGE * room
        allowance = (SHORTENED if size < _HUGE * room else _SAMPLE) * room
        if turn is turns[-1]:
            lasting = (m if m.note else lasting_part(m) for m in messages)
            free = room - sum(map(limit.of_message, filter(None, lasting)))
            if _SURE * free >= SQUEEZED * room:
                most, allowance = min(most, 0.9 * free), min(allowance, _SURE * free)
            if (left := _SURE * (limit.most - used + size)) >= SQUEEZED * room:
                allowance = min(allowance, left)
        if size > most:
            shorter |= Shortener(limit.of_block, recall).shorten(turn, int(allowance))
    return with_blocks(messages, shorter)


def crushed(messages: list[Message], limit: Limit, used: int, recall: bool) -> list[Message]:
    """Only what must stay is left, so its results give way. Pages from the recall tool are the last to."""
    for results in (results_in(messages), results_in(messages, pages=True)):
        allowance = int(_SURE * (sum(map(limit.of_block, results)) - used + limit.most))
        if shorter := Shortener(limit.of_block, recall).shorten(results, allowance):
            return with_blocks(messages, shorter)
    return messages


def withheld(messages: list[Message], limit: Limit, recall: bool) -> list[Message]:
    """Put a note in place of a large message that cannot fit, if the user sent more before any reply.

    Their last message is never replaced: if that cannot fit, the app must be told by an error. The opening
    messages are looked at too, since a history that is imported may start with one that was never sent.
    """
    task = next(filter(is_typed, messages), None)
    fixed = [m for m in messages if m is task or m.label.pinned or m.side == "system"]
    for run in (before_first_reply(messages), unanswered(messages)):
        typed = [*filter(is_typed, run)]
        excess = sum(limit.of_message(lasting_part(m) or m) for m in {*fixed, *typed}) - limit.room
        changed: dict[Message, list[Message]] = {}
        for message in sorted(typed[:-1], key=limit.of_message, reverse=True):
            if excess > 0 and not message.label.pinned and limit.of_message(message) > LARGE * limit.room:
                results = [block for block in message.blocks if block.is_result]
                changed[message] = [
                    *[message.rewritten(results)] * bool(results),
                    unsent_note(message, recall),
                ]
                excess -= limit.of_message(message) - sum(map(limit.of_message, changed[message]))
        if changed and excess <= 0:
            return [new for message in messages for new in changed.get(message, [message])]
    return messages

"""Which of the user's own words a cut keeps: all of them, for as long as they leave room to work."""

import re
from collections import Counter
from collections.abc import Sequence
from math import log

from ...model.block import Block
from ...model.frozen import memoized
from ...model.message import Message
from ..calls import is_typed, speech
from . import tuning
from .units import Unit, tokens

Parts = dict[Unit, Unit]  # for each unit that has a long-lived part, that part

_NUMBER = re.compile(r"\d+")


def long_lived_part(message: Message) -> Message | None:
    """Return the part of a message that a cut keeps longest, or None if it has no such part.

    That is the user's own words, or all of a summary, a system message or a pinned message.
    """
    if message.label.pinned or message.side == "system" or message.note == "summary":
        return message
    return speech(message) if is_typed(message) else None


def long_lived_parts(units: Sequence[Unit]) -> Parts:
    """Return, for each unit that has any, a copy with only the long-lived parts of its messages."""
    parts = ((unit, [*filter(None, map(long_lived_part, unit.members))]) for unit in units)
    return {unit: unit.holding(members) for unit, members in parts if members}


@memoized
def near_copy_key(block: Block) -> str:
    """Return what near copies of a block share: texts that differ only in their numbers, such as a time."""
    text = block.text or ""
    return _NUMBER.sub("0", text) if len(text) >= tuning.SHORTEST_STATUS else block.digest


def without_copies(parts: Parts, room: int, spare: int) -> Parts:
    """Return the parts that are not protected, less stale status blocks.

    If they still take too much room, a block that comes again later, or nearly so, goes too.
    """
    unprotected = _without_stale_blocks(parts, statuses_only=True)
    if tokens(unprotected.values()) <= min(tuning.REPEATS_GO_AT * room, spare):
        return unprotected
    return _without_stale_blocks(parts, statuses_only=False)


def _without_stale_blocks(parts: Parts, statuses_only: bool) -> Parts:
    """Return the unprotected parts, without each block that has a near copy in a later message.

    With `statuses_only`, only status blocks go: text that the app adds to turn after turn, such as the time.
    """
    trailing_counts = Counter(
        near_copy_key(block) for unit in parts for m in unit.members if is_typed(m) for block in m.blocks[1:]
    )
    newer: set[str] = set()

    def is_stale(block: Block, first: Block) -> bool:
        is_status = block is not first and trailing_counts[near_copy_key(block)] >= tuning.STATUS_COPIES
        return near_copy_key(block) in newer and (not statuses_only or (is_status and block.text is not None))

    unprotected: Parts = {}
    for unit, part in reversed(parts.items()):
        first = {message.id: message.blocks[0] for message in unit.members if message.blocks}
        fresh = [(m, [b for b in m.blocks if not is_stale(b, first[m.id])]) for m in part.members]
        newer.update(near_copy_key(block) for message in part.members for block in message.blocks)
        if not unit.protected and (left := [m.rewritten(blocks) for m, blocks in fresh if blocks]):
            unprotected[unit] = part.holding(left)
    return unprotected


def parts_that_fit(unprotected: Parts, room: int, spare: int, last_reply: float) -> Parts:
    """Return the parts that stay. The largest go first, and those that the model has not seen go last.

    `spare` is what the protected units leave of the room.
    """
    left = min(spare, tuning.FULLEST * room)
    if tokens(unprotected.values()) <= left:
        return {**unprotected}
    small = (part for part in unprotected.values() if part.tokens < tuning.LARGE_MESSAGE * room)
    if tokens(small) > tuning.FULLEST * room:
        left = min(spare, tuning.USER_TEXT_AFTER_CUT * room)

    def rank(unit: Unit) -> tuple[bool, int, float]:
        order = unprotected[unit].members[-1].order
        was_seen = order < last_reply
        return was_seen, _rough_size(unprotected[unit].tokens), -order

    kept = {}
    for unit in sorted(unprotected, key=rank):
        if unprotected[unit].tokens <= left:
            kept[unit] = unprotected[unit]
            left -= unprotected[unit].tokens
    return kept


def _rough_size(tokens: int) -> int:
    """Return a size in steps of 20%, so that among messages of much the same size the oldest goes first."""
    return int(log(tokens + 50, 1.2))

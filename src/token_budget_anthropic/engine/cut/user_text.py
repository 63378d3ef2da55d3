"""Which of the user's own words a cut keeps: all of them, for as long as they leave room to work."""

from collections.abc import Sequence
from math import log

from ...model.message import Message
from ..calls import is_typed, speech
from .units import Unit
from .window import tokens

# Shares of the room that the system prompt, pinned messages and the task leave.
MOST = 0.85  # past this, the user's words give way
_REPEATS = 0.5  # past this, what they typed more than once stays only once
_DEEP = 0.45  # what is left when small messages must go, so that the next cut is a long way off
LARGE = 0.25  # a message of this size gives way alone


def lasting_part(message: Message) -> Message | None:
    """Return what outlasts the model's work: the user's words, a summary, a system or a pinned message."""
    if message.label.pinned or message.side == "system" or message.note == "summary":
        return message
    return speech(message) if is_typed(message) else None


def lasting_parts(units: Sequence[Unit]) -> dict[Unit, Unit]:
    parts = ((unit, [*filter(None, map(lasting_part, unit.members))]) for unit in units)
    return {unit: unit.holding(members) for unit, members in parts if members}


def without_repeats(parts: dict[Unit, Unit], room: int, spare: int) -> dict[Unit, Unit]:
    """Return the parts that are not protected, less the earlier copies of any if they take too much room."""
    free = {unit: part for unit, part in parts.items() if not unit.protected}
    if tokens(free.values()) <= min(_REPEATS * room, spare):
        return free
    latest = {tuple(message.digest for message in part.members): unit for unit, part in parts.items()}
    return {unit: free[unit] for unit in latest.values() if unit in free}


def that_fit(free: dict[Unit, Unit], room: int, spare: int, last_reply: float) -> dict[Unit, Unit]:
    """Return the parts that stay. The largest go first, and those that the model has not seen go last.

    `spare` is what the protected units leave of the room.
    """
    left = min(spare, MOST * room)
    if tokens(free.values()) <= left:
        return {**free}
    if tokens(part for part in free.values() if part.tokens < LARGE * room) > MOST * room:
        left = min(spare, _DEEP * room)

    def rank(unit: Unit) -> tuple[bool, int, float]:
        order = free[unit].members[-1].order
        return order < last_reply, _rough_size(free[unit].tokens), -order

    kept = {}
    for unit in sorted(free, key=rank):
        if free[unit].tokens <= left:
            kept[unit] = free[unit]
            left -= free[unit].tokens
    return kept


def _rough_size(tokens: int) -> int:
    """Count in steps of a fifth, so that among messages of much the same size the oldest goes first."""
    return int(log(tokens + 50, 1.2))

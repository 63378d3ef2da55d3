"""The default cut. It keeps the user's words, then a record of the work, then the most useful exchanges."""

from collections.abc import Iterable

from ...model.message import Message
from .ranking import best_first
from .record import MOST_TOKENS, SHARE, Recorder
from .units import Unit
from .user_text import lasting_parts, that_fit, without_repeats
from .window import Window, tokens

_KEPT = 0.51  # of the room that is left for whole exchanges; the rest is freed
_LEAST_FREED = 0.25  # of the window, unless the user's words take more
_SHORTEST = 500  # tokens: a result is shortened to fill the room only if this much of it stays
_ONE_NOTE = 60  # tokens


def evict(window: Window, recorder: Recorder) -> list[Message]:
    """Return the messages to send, notes included."""
    limit, fixed = window.limit, [unit for unit in window.units if unit.protected]
    parts = lasting_parts(window.units)
    room = limit - tokens(part for unit, part in parts.items() if unit.protected)
    spare = limit - tokens(fixed)
    replies = (m.order for unit in reversed(window.units) for m in unit.members if m.side == "assistant")
    typed = without_repeats(parts, room, spare - _ONE_NOTE)
    kept = that_fit(typed, room, spare - _ONE_NOTE, next(replies, -1))
    room, spare = room - tokens(kept.values()), spare - tokens(kept.values())

    if window.in_tokens:
        bound = min(SHARE * room, MOST_TOKENS, spare)
        left = spare - recorder.estimate(members([*fixed, *kept.values()]), bound)
    else:  # text counts for little or nothing under a limit on images or bytes
        bound, left = min(SHARE * window.budget, MOST_TOKENS), spare
    left = min(_KEPT * left, left - _LEAST_FREED * limit)
    for unit in best_first(window.units, limit):
        paid = kept[unit].tokens if unit in kept else 0
        if (unit in kept or unit not in typed) and (version := _within(unit, int(left) + paid)):
            kept[unit] = version
            left -= version.tokens - paid
    return recorder.added_to(members([*fixed, *kept.values()]), bound)


def members(units: Iterable[Unit]) -> list[Message]:
    return [message for unit in units for message in unit.members]


def _within(unit: Unit, room: int) -> Unit | None:
    """Return as much of a unit as is worth keeping in the room."""
    if unit.tokens <= room:
        return unit
    if (
        room - unit.tokens + unit.result_tokens >= _SHORTEST
        and (short := unit.shortened(room)).tokens <= room
    ):
        return short
    said = unit.speech()  # such as the answer in a reply that searched the web
    return said if said and said.role == unit.role and said.tokens <= room else None

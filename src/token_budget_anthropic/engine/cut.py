"""How deep a cut goes, and the notes that mark the gaps that it leaves."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from ..model.message import Message, order_of
from ..model.notes import GAP, write_note
from .limits import Limit
from .protection import last_restart
from .speech import is_typed, speech
from .units import Unit
from .window import Window, tokens

# A cut costs one cache miss, and a deep one costs context. So it makes room for some more units, and goes
# further only while plenty would be left. It frees between these shares of what protected messages leave.
UNITS_BETWEEN_CUTS, PLENTY_OF_UNITS = 20, 100
SHALLOW, DEEP = 0.35, 0.5


def window_of(units: Sequence[Unit], limit: Limit, most: int, can_wait: bool) -> Window:
    """`most` is what the limit leaves for messages."""
    fixed = [unit for unit in units if unit.protected]
    room = max(most - tokens(fixed), 0)
    recent = [unit for unit in units if not unit.protected][-UNITS_BETWEEN_CUTS:]
    usual = sorted(unit.tokens for unit in recent)[len(recent) // 2] if recent else 0
    freed = min(max(UNITS_BETWEEN_CUTS * usual, room - PLENTY_OF_UNITS * usual, SHALLOW * room), DEEP * room)
    messages = [message for unit in fixed for message in unit.members]
    restart = last_restart(messages)
    restarted = (unit.members[-1] for unit in fixed if restart in unit.members)
    opening = next(restarted, None) or next(filter(is_typed, messages), units[0].members[0])
    return Window(units, most, most - int(freed), limit.of_message, limit.most, opening, can_wait)


def close_gaps(before: Sequence[Message], units: Sequence[Unit], window: Window) -> list[Message]:
    """Return the kept messages in order, with a note after each request whose answer has gone."""
    asks = [at for at, message in enumerate(before) if is_typed(message) or message is window.opening]
    first = before[asks[0]].order  # a greeting ahead of the first request goes
    kept = [m for unit in units if unit.protected or unit.members[0].order >= first for m in unit.members]
    staying = {message.id for message in kept}
    summarised = {message.order for message in kept if message.note == "summary"}
    notes = []
    for start, end in pairwise([*asks, len(before)]):
        ask, work = before[start], before[start + 1 : end]
        if ask.id in staying and ask.order not in summarised and _looks_undone(work, staying):
            notes.append(work[0] if work[0].note == "gap" else write_note("gap", GAP, ask))
    return sorted(kept + notes, key=order_of)


def _looks_undone(work: Sequence[Message], staying: Collection[str]) -> bool:
    if all(message.id in staying for message in work):
        return False
    last = [message for message in work if message.side != "system"][-1]
    return not (last.side == "assistant" and last.id in staying and speech(last))

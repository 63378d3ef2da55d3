"""One cut: mark what is protected, let the strategy or the default choose, and record what went."""

from collections.abc import Sequence

from ...model.message import Message
from ..calls import is_typed
from .default import evict, members
from .protection import last_restart
from .record import MOST_TOKENS, Recorder
from .units import Unit
from .user_text import MOST
from .window import Strategy, Window, tokens

# A cut costs one cache miss, and a deep one costs context. So a strategy is asked to make room for some more
# units, and to go on only while plenty are left. It frees between these shares of what protected units leave.
UNITS_BETWEEN_CUTS, PLENTY_OF_UNITS = 20, 100
SHALLOW, DEEP = 0.35, 0.5


def target_of(units: Sequence[Unit], most: int) -> int:
    """Return the size to which a strategy should cut."""
    room = max(most - tokens(unit for unit in units if unit.protected), 0)
    recent = [unit for unit in units if not unit.protected][-UNITS_BETWEEN_CUTS:]
    usual = sorted(unit.tokens for unit in recent)[len(recent) // 2] if recent else 0
    freed = min(max(UNITS_BETWEEN_CUTS * usual, room - PLENTY_OF_UNITS * usual, SHALLOW * room), DEEP * room)
    return most - int(freed)


def opening_of(units: Sequence[Unit]) -> Message:
    """Return the first task, or the message at which the API has restarted the conversation."""
    fixed = [unit for unit in units if unit.protected]
    restart = last_restart(members(fixed))
    restarted = (unit.members[-1] for unit in fixed if restart in unit.members)
    return next(restarted, None) or next(filter(is_typed, members(fixed)), units[0].members[0])


async def cut(window: Window, strategy: Strategy | None, recorder: Recorder) -> list[Message]:
    """Return the messages that stay, with notes. The default finishes a cut that is too shallow."""
    if not strategy:
        return evict(window, recorder)
    chosen = await window.apply(strategy)
    kept, room = members(chosen.units), MOST * window.limit - tokens(chosen.units)
    recorder.unlisted = {message.id for message in members(window.units)} - {message.id for message in kept}
    return recorder.added_to(kept, min(room, MOST_TOKENS)) if room >= 0 else evict(chosen, recorder)

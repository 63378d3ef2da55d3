"""One cut: let the strategy or the default choose what stays, and record what went."""

from collections.abc import Sequence

from ...model.message import Message
from ..calls import is_typed
from . import tuning
from .default import default_cut, with_record
from .protection import last_restart
from .record import Recorder
from .units import Unit, members, tokens
from .window import Strategy, Window


def target_of(units: Sequence[Unit], most: int) -> int:
    """Return the size to which a strategy should cut, under a limit of `most`.

    The aim is to make room for a number of units of the usual size, so that the next cut is many turns away.
    """
    room = max(most - tokens(unit for unit in units if unit.protected), 0)
    recent = [unit for unit in units if not unit.protected][-tuning.UNITS_BETWEEN_CUTS :]
    median = sorted(unit.tokens for unit in recent)[len(recent) // 2] if recent else 0
    to_free = max(tuning.UNITS_BETWEEN_CUTS * median, room - tuning.PLENTY_OF_UNITS * median)
    return most - int(min(max(to_free, tuning.SHALLOW_CUT * room), tuning.DEEP_CUT * room))


def opening_of(units: Sequence[Unit]) -> Message:
    """Return the message that the conversation starts from: the last compaction, or the user's first."""
    fixed = [unit for unit in units if unit.protected]
    restart = last_restart(members(fixed))
    restarted = (unit.members[-1] for unit in fixed if restart in unit.members)
    return next(restarted, None) or next(filter(is_typed, members(fixed)), units[0].members[0])


async def cut(window: Window, strategy: Strategy | None, before: Sequence[Message]) -> list[Message]:
    """Return the messages that stay of those `before` the cut, with notes that record what went.

    If the strategy frees too little, the default cut runs on what it has left.
    """
    if not strategy:
        return default_cut(window, before)
    chosen = await window.apply(strategy)
    if getattr(strategy, "adds_to_default", False):
        return default_cut(chosen, before)
    kept = members(chosen.units)
    room = tuning.FULLEST * window.limit - tokens(chosen.units)
    unlisted = {message.id for message in members(window.units)} - {message.id for message in kept}
    if room < 0:
        return default_cut(chosen, before, unlisted)
    allowance = min(room, tuning.MOST_RECORD_TOKENS)
    recorder = Recorder(before, kept, allowance, window.recall, unlisted)
    return with_record(window, {unit: unit for unit in chosen.units}, recorder, allowance)

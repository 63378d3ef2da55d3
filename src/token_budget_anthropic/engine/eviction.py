"""The default eviction: tool traffic goes first, and what was said goes only when it must."""

from collections.abc import Callable, Sequence

from .speech import is_typed
from .units import Unit
from .window import Window, tokens

TALK_SHARE = 0.85  # past this share of the window, old turns go, so that tools have room to work


def evict(window: Window) -> list[Unit]:
    """Return the units to keep."""

    def spoken(unit: Unit) -> int:
        return speech[unit].tokens if unit in speech else 0

    speech = {unit: said for unit in window.units if (said := unit.speech())}
    fixed = [unit for unit in window.units if unit.protected]
    free = [unit for unit in window.units if not unit.protected]
    goal = window.target - tokens(fixed)
    room = window.limit - sum(map(spoken, fixed))

    talk: Sequence[Unit] = [unit for unit in free if unit in speech]
    most = min(window.limit - tokens(fixed), TALK_SHARE * room)
    if len(_newest(talk, most, spoken)) < len(talk):
        staying = _whole_turns(_newest(talk, min(goal, most), spoken))
        free = free[free.index(talk[-len(staying) - 1]) + 1 :]
        talk = staying

    talking = sum(map(spoken, talk))
    traffic = [unit for unit in free if speech.get(unit) is not unit]
    whole = _newest(traffic, goal - talking, lambda unit: unit.tokens - spoken(unit))
    intact = set(whole)
    return [*fixed, *whole, *(speech[unit] for unit in talk if unit not in intact)]


def _newest(units: Sequence[Unit], room: float, size: Callable[[Unit], int]) -> Sequence[Unit]:
    """Return the longest run at the end that fits. Older units are never counted."""
    for at in range(len(units) - 1, -1, -1):
        room -= size(units[at])
        if room < 0:
            return units[at + 1 :]
    return units


def _whole_turns(talk: Sequence[Unit]) -> Sequence[Unit]:
    """Leave out answers at the start whose question has gone."""
    asks = (at for at, unit in enumerate(talk) if any(map(is_typed, unit.members)))
    return talk[next(asks, 0) :]

"""Ready-made strategies. Each runs only when the conversation is over its budget."""

from collections.abc import Iterable

from .errors import InputError
from .units import Unit
from .values import at_least
from .window import Strategy, Window, is_ask, name_of, tokens


def drop_oldest() -> Strategy:
    """Drop units oldest first, whoever wrote them."""

    def drop_oldest(window: Window) -> list[Unit]:
        return without(window, window.units)

    return drop_oldest


def sliding_window(turns: int) -> Strategy:
    """Keep the last `turns` things that the user typed, and all that followed them."""
    at_least(1, turns, "turns")

    def sliding_window(window: Window) -> Iterable[Unit]:
        asks = [at for at, unit in enumerate(window.units) if any(map(is_ask, unit.entries))]
        return window.units[asks[-turns] :] if len(asks) > turns else window.units

    return sliding_window


def priority() -> Strategy:
    """Drop the lowest `priority` first, and among equals the oldest."""

    def priority(window: Window) -> list[Unit]:
        return without(window, sorted(window.units, key=lambda unit: unit.priority))

    return priority


def clear_tool_results(keep: int = 3) -> Strategy:
    """Replace tool results with a marker, except in the last `keep` exchanges. The calls stay."""
    at_least(0, keep, "keep")

    def clear_tool_results(window: Window) -> list[Unit]:
        traffic = [unit for unit in window.units if unit.speech() is not unit]
        old = set(traffic[: max(len(traffic) - keep, 0)])
        return [unit.cleared() if unit in old else unit for unit in window.units]

    return clear_tool_results


def chain(*strategies: Strategy) -> Strategy:
    """Run strategies in turn, until the conversation is down to the window's target."""
    for at, strategy in enumerate(strategies):
        if not callable(strategy):
            raise InputError("must be a strategy", "strategies", at)

    async def chain(window: Window) -> Iterable[Unit]:
        for strategy in strategies:
            window = await window.apply(strategy)
            if tokens(window.units) <= window.target:
                break
        return window.units

    chain.__name__ = f"chain({', '.join(map(name_of, strategies))})"
    return chain


def without(window: Window, candidates: Iterable[Unit], spare: int = 0) -> list[Unit]:
    """Return the units that are left once candidates have gone, in turn, to `spare` below the target."""
    excess = tokens(window.units) - window.target + spare
    gone = set()
    for unit in candidates:
        if excess > 0 and not unit.protected:
            gone.add(unit)
            excess -= unit.tokens
    return [unit for unit in window.units if unit not in gone]

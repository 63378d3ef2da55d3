"""Ready-made strategies. Each runs only when the conversation is over its budget."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from ...core.errors import InputError
from ...core.values import at_least, expect, names_in
from ..calls import is_typed
from .units import Unit, tokens
from .window import Strategy, Window, name_of


def drop_oldest() -> Strategy:
    """Drop units oldest first, whoever wrote them."""
    return named("drop_oldest", _drop_oldest)


def _drop_oldest(window: Window) -> list[Unit]:
    return drop_until_target(window, window.units)


def sliding_window(turns: int) -> Strategy:
    """Keep the last `turns` things that the user typed, and all that followed them."""
    return named("sliding_window", _sliding_window, at_least(1, turns, "turns"))


def _sliding_window(turns: int, window: Window) -> Iterable[Unit]:
    user_turns = [at for at, unit in enumerate(window.units) if any(map(is_typed, unit.members))]
    return window.units[user_turns[-turns] :] if len(user_turns) > turns else window.units


def priority() -> Strategy:
    """Drop the lowest `priority` first, and among equals the oldest."""
    return named("priority", _priority)


def _priority(window: Window) -> list[Unit]:
    return drop_until_target(window, sorted(window.units, key=lambda unit: unit.priority))


def clear_tool_results(
    keep: int = 3, *, exclude: Collection[str] = (), clear_inputs: bool = False
) -> Strategy:
    """Replace tool results with a placeholder, except in the last `keep` exchanges. The calls stay.

    Tools named in `exclude` are left alone. With `clear_inputs`, a call keeps only the arguments that name
    its subject, such as a path.
    """
    names = {*names_in(exclude, "exclude")}
    options = at_least(0, keep, "keep"), names, expect(clear_inputs, bool, "clear_inputs")
    return named("clear_tool_results", _clear_tool_results, *options)


def _clear_tool_results(keep: int, exclude: set[str], inputs: bool, window: Window) -> list[Unit]:
    exchanges = [unit for unit in window.units if unit.speech() is not unit]
    old = set(exchanges[: max(len(exchanges) - keep, 0)])
    return [unit.cleared(exclude, inputs) if unit in old else unit for unit in window.units]


def chain(*strategies: Strategy) -> Strategy:
    """Run strategies in turn, until the conversation is down to the window's target."""
    for at, strategy in enumerate(strategies):
        if not callable(strategy):
            raise InputError("must be a strategy", "strategies", at)
    return named(f"chain({', '.join(map(name_of, strategies))})", _chain, strategies)


async def _chain(strategies: Sequence[Strategy], window: Window) -> Iterable[Unit]:
    for strategy in strategies:
        window = await window.apply(strategy)
        if tokens(window.units) <= window.target:
            break
    return window.units


def named(name: str, function: Callable[..., Any], *options: Any) -> Strategy:
    """Return a strategy that, unlike a closure, can be pickled with its budget."""
    strategy = partial(function, *options)
    vars(strategy)["__name__"] = name
    return strategy


def drop_until_target(window: Window, candidates: Iterable[Unit], spare: int = 0) -> list[Unit]:
    """Drop candidates in turn until the window is `spare` tokens under its target; return what is left."""
    excess = tokens(window.units) - window.target + spare
    gone = set()
    for unit in candidates:
        if excess > 0 and not unit.protected:
            gone.add(unit)
            excess -= unit.tokens
    return [unit for unit in window.units if unit not in gone]

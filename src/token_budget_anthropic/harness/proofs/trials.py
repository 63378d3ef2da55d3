"""A fixture's trials: each changes the sample a little, and says what must follow."""

import re
from collections.abc import Iterator
from typing import Any

from ...core.errors import SpecError, TokenBudgetError
from ...core.values import Json, dig, plain
from ...specs import Specs
from ..diffs import differences, render
from ..fixtures import Fixture
from ..results import Result
from .outcomes import OfReply, OfRequest

MAX_REPEATED: dict[type, int] = {str: 40_000_000, list: 200_000}
REJECTED = "refused"

Steps = list[str | int]


def trial_failures(fixture: Fixture, specs: Specs) -> Iterator[Result]:
    """Run a fixture's trials, and yield a result for each that fails."""
    for at, trial in enumerate(fixture.expect.get("trials", ())):
        paths = {path: _parse_path(path) for path in trial["expect"]}
        names = {str(steps[0]) for steps in paths.values()}
        for model in trial.get("models", [None]):
            try:
                outcomes = {name: outcome(name, fixture, trial, model, specs) for name in names}
            except SpecError as error:
                yield Result("failed", f"expect.trials[{at}]: {error}")
                break
            actual = {
                path: _expected_if_matching(trial["expect"][path], _value_at(outcomes, paths[path]))
                for path in paths
            }
            if found := list(differences(trial["expect"], actual)):
                where = f" on {model}" if model else ""
                yield Result("failed", f"expect.trials[{at}] fails{where}: {trial['claim']}", render(found))


def outcome(name: str, fixture: Fixture, trial: Json, model: str | None, specs: Specs) -> Any:
    """Apply a trial's changes to a fixture, and return the outcome called `name`, such as "tokens".

    Return REJECTED if the library raises one of its errors.
    """
    if name == "adds":  # the tokens that the trial's change adds
        after = outcome("tokens", fixture, trial, model, specs)
        before = outcome("tokens", fixture, trial={}, model=model, specs=specs)
        return REJECTED if REJECTED in (after, before) else after - before
    is_request = fixture.part == "request"
    known = [name for name in vars(OfRequest if is_request else OfReply) if not name.startswith("_")]
    if name not in known:
        raise SpecError(f"`{name}` is no outcome of a {fixture.part}. Use one of: adds, {', '.join(known)}")
    model_change = {"[0].message.model" if fixture.part == "stream" else "model": model} if model else {}
    body = changed(fixture.body, {**trial, "set": model_change | trial.get("set", {})})
    options = trial.get("options", {})
    try:
        outcomes = (
            OfRequest(body, options, specs) if is_request else OfReply(fixture.part, body, options, specs)
        )
        return getattr(outcomes, name)()
    except TokenBudgetError:
        return REJECTED


def _expected_if_matching(expected: Any, actual: Any) -> Any:
    """Return `expected` if it is a `between` or a `contains` that `actual` meets, and otherwise `actual`."""
    bounds = dig(expected, ("between",))
    words = dig(expected, ("contains",))
    if bounds and type(actual) is int and bounds[0] <= actual <= bounds[1]:
        return expected
    return expected if words and type(actual) is str and words in actual else actual


def changed(body: Any, trial: Json) -> Any:
    """Return a copy with a trial's `set`, `repeat` and `remove` applied."""
    body = plain(body)
    try:
        for path, value in trial.get("set", {}).items():
            parent, step = _parent_and_key(body, path)
            if type(parent) is list and step == len(parent):
                parent.append(None)
            parent[step] = plain(value)
        for path, times in trial.get("repeat", {}).items():
            parent, step = _parent_and_key(body, path)
            if len(parent[step]) * times > (most := MAX_REPEATED[type(parent[step])]):
                raise SpecError(f"`{path}` would grow longer than {most:,}. Repeat it less often")
            parent[step] *= times
        for path in trial.get("remove", ()):
            parent, step = _parent_and_key(body, path)
            del parent[step]
    except (LookupError, TypeError):
        raise SpecError(f"there is nothing at `{path}` to change. Correct the path") from None
    return body


def path_of(block: Json, value: Any, path: str = "") -> str:
    """Return the path at which a block first stands in a value, or an empty one."""
    if value == block:
        return path.removeprefix(".")
    if type(value) is list:
        paths = (path_of(block, item, f"{path}[{at}]") for at, item in enumerate(value))
    elif type(value) is dict:
        paths = (path_of(block, item, f"{path}.{key}") for key, item in value.items())
    else:
        return ""
    return next(filter(None, paths), "")


def _parse_path(path: str) -> Steps:
    """Split a path such as "messages[0].content" into keys and indices."""
    return [name or int(position) for position, name in re.findall(r"\[(-?\d+)\]|([^.\[]+)", path)]


def _parent_and_key(body: Any, path: str) -> tuple[Any, str | int]:
    *steps, last = _parse_path(path)
    parent = _value_at(body, steps)
    if type(parent) is not (list if type(last) is int else dict):
        raise LookupError(path)
    return parent, last


def _value_at(value: Any, steps: Steps) -> Any:
    """Return the value at a path, or None. REJECTED is passed on, so that an error never looks like None."""
    for step in steps:
        if value != REJECTED:
            try:
                value = value[step]
            except (LookupError, TypeError):
                return None
    return value

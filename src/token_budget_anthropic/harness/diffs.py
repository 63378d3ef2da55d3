"""Comparing JSON values, strictly."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from ..core.errors import format_path

ABSENT: Any = object()
_MAX_SHOWN = 12


class Difference(NamedTuple):
    at: tuple[str | int, ...]
    expected: Any
    actual: Any


def differences(expected: Any, actual: Any, at: tuple[str | int, ...] = ()) -> Iterator[Difference]:
    """Yield each place where two values differ. Unlike `==`, this tells True from 1."""
    if type(expected) is dict and type(actual) is dict:
        for key in expected | actual:
            yield from differences(expected.get(key, ABSENT), actual.get(key, ABSENT), (*at, key))
    elif type(expected) is list and type(actual) is list:
        for left, right in _aligned_indices(expected, actual):
            expected_item = ABSENT if left is None else expected[left]
            actual_item = ABSENT if right is None else actual[right]
            index = (right or 0) if left is None else left
            yield from differences(expected_item, actual_item, (*at, index))
    elif type(expected) is not type(actual) or expected != actual:
        yield Difference(at, expected, actual)


def _aligned_indices(expected: list[Any], actual: list[Any]) -> Iterator[tuple[int | None, int | None]]:
    """Pair the items of two lists by their type or role. An item with no partner is paired with None."""
    expected_kinds = [_type_or_role(item) for item in expected]
    actual_kinds = [_type_or_role(item) for item in actual]
    if expected_kinds == actual_kinds:
        yield from zip(range(len(expected)), range(len(actual)), strict=True)
        return
    for verdict, a, a_end, b, b_end in SequenceMatcher(a=expected_kinds, b=actual_kinds).get_opcodes():
        if verdict == "equal":
            yield from zip(range(a, a_end), range(b, b_end), strict=True)
        else:
            yield from ((left, None) for left in range(a, a_end))
            yield from ((None, right) for right in range(b, b_end))


def _type_or_role(item: Any) -> str:
    return str(item.get("type") or item.get("role")) if type(item) is dict else ""


def render(found: list[Difference]) -> str:
    """Return the differences as a diff, with `-` for the expected value and `+` for the actual one."""
    lines = []
    for at, expected, actual in found[:_MAX_SHOWN]:
        lines.append(format_path(at))
        lines += [
            f"{sign} {_abbreviated(value)}"
            for sign, value in (("-", expected), ("+", actual))
            if value is not ABSENT
        ]
    if len(found) > _MAX_SHOWN:
        lines.append(f"and {len(found) - _MAX_SHOWN} more")
    return "\n".join(lines)


def summary(found: list[Difference]) -> str:
    """Say in a few words what was lost, changed or added, such as "loses signature; adds a whole text"."""
    names_by_verb: dict[str, list[str]] = {}
    for at, expected, actual in found:
        verb = "loses" if actual is ABSENT else "adds" if expected is ABSENT else "changes"
        kind = _type_or_role(actual if expected is ABSENT else expected)
        if kind and isinstance(at[-1], int):  # a block or a message in a list
            name = f"a whole {kind}"
        else:
            name = next((step for step in reversed(at) if isinstance(step, str)), "it")
        names_by_verb.setdefault(verb, []).append(name)
    return "; ".join(f"{verb} {', '.join(dict.fromkeys(names))}" for verb, names in names_by_verb.items())


def _abbreviated(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return text if len(text) <= 160 else f"{text[:110]} ... {text[-45:]}"

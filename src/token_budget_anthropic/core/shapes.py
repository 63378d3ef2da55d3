"""Checking a value against a shape, without the start-up cost of JSON Schema."""

from typing import Any

from .errors import InputError
from .values import expect, mistyped

NULL = type(None)


def check(value: Any, shape: Any) -> None:
    """Raise unless the value has the shape.

    A shape is a type; a range of integers; a set of allowed strings; a tuple of alternatives; `[item]`;
    `{str: item}` for any keys; or a dict of fixed keys, in which one that ends in "?" may be absent.
    """
    if isinstance(shape, tuple):
        fitting = [option for option in shape if _kind(option) is type(value)]
        if not fitting:
            raise mistyped(value, *map(_kind, shape))
        shape = fitting[0]
    expect(value, _kind(shape))
    if isinstance(shape, range) and value not in shape:
        raise InputError(f"must be from {shape.start} to {shape.stop - 1}, not {value}")
    if isinstance(shape, set) and value not in shape:
        raise InputError(f"must be one of {', '.join(sorted(shape))}, not {value!r}")
    if isinstance(shape, list):
        for at, item in enumerate(value):
            check_at(item, shape[0], at)
    if isinstance(shape, dict):
        _check_keys(value, shape)


def check_at(value: Any, shape: Any, *steps: str | int) -> None:
    try:
        check(value, shape)
    except InputError as error:
        raise error.under(*steps) from None


def _check_keys(value: dict[Any, Any], shape: dict[Any, Any]) -> None:
    for key, item in value.items():
        inner = shape.get(type(key)) or shape.get(key) or shape.get(f"{key}?")
        if inner is None:
            raise InputError("is not a known key", str(key))
        if type(item) is not inner:
            check_at(item, inner, key)
    for key in shape:
        if key not in value and key is not str and not key.endswith("?"):
            raise InputError("is missing", key)


def _kind(shape: Any) -> type:
    kinds: dict[type, type] = {range: int, set: str}
    return shape if isinstance(shape, type) else kinds.get(type(shape), type(shape))

"""Helpers for JSON values: deep copies, type checks, paths and hashes."""

import json
from collections.abc import Mapping
from enum import Enum
from hashlib import sha256
from math import isfinite
from typing import Any, TypeVar

from .errors import InputError

Json = dict[str, Any]
T = TypeVar("T")

MAX_DEPTH = 200
MAX_VALUES = 2_000_000

_SCALAR_TYPES = frozenset({str, int, bool, type(None)})
_TYPE_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    type(None): "null",
}

as_text = json.JSONEncoder(ensure_ascii=False).encode
_canonical_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def plain(value: Any, depth: int = 0, copied_count: list[int] | None = None) -> Any:
    """Return a deep copy that has only JSON's types. SDK objects, tuples and enums are converted.

    `depth` and `copied_count`, a one-item list, are passed down the recursion to enforce the size limits.
    """
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            if type(item) not in _SCALAR_TYPES or type(key) is not str:
                return _copy_container(value, depth, copied_count or [0])
        if copied_count:
            copied_count[0] += len(value)
        return value.copy()
    if kind in _SCALAR_TYPES:
        return value
    return (
        _copy_container(value, depth, copied_count or [0])
        if kind is list
        else _convert_other_type(value, depth, copied_count)
    )


def _copy_container(value: Any, depth: int, copied_count: list[int]) -> Any:
    """Copy a list or a dict, and everything in it."""
    copied_count[0] += len(value)
    if depth >= MAX_DEPTH:
        raise InputError(f"is nested more than {MAX_DEPTH} levels deep, or contains itself")
    if copied_count[0] > MAX_VALUES:
        raise InputError(f"is part of a value that holds more than {MAX_VALUES:,} others")
    copy: Any
    items: Any
    if type(value) is list:
        copy, items = value.copy(), enumerate(value)
    else:
        copy = {key if type(key) is str else _json_key(key): item for key, item in value.items()}
        items = copy.items()
        if len(copy) < len(value):
            raise InputError("has two keys that are the same in JSON")
    for step, item in items:
        if type(item) not in _SCALAR_TYPES:
            try:
                copy[step] = plain(item, depth + 1, copied_count)
            except InputError as error:
                raise error.under(step) from None
    return copy


def _json_key(key: object) -> str:
    """Return a dict key as the string that `json.dumps` would make of it."""
    if not isinstance(key, str | int | Enum):
        raise InputError(f"has a key that is {describe(key)}; JSON keys are strings")
    key = plain(key)
    return key if type(key) is str else as_text(key)


def _convert_other_type(value: Any, depth: int, copied_count: list[int] | None) -> Any:
    """Convert a float, an enum, a tuple, a subclass of a JSON type, a mapping or an SDK object."""
    if isinstance(value, float):
        if not isfinite(value):
            raise InputError(f"is {value}, which JSON cannot hold")
        return float(value)
    if isinstance(value, Enum):
        return plain(value.value, depth, copied_count)
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, list | tuple):
        return _copy_container(list(value), depth, copied_count or [0])
    return _copy_container(unwrap(value), depth, copied_count or [0])


def unwrap(value: Any) -> Json:
    """Return a mapping or a Pydantic model as a dict, the way the SDK would send it. Does not copy."""
    if type(value) is dict:
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, type) or not hasattr(value, "model_dump"):
        raise InputError(f"must be a JSON object or an SDK object, not {describe(value)}")
    client_only_fields = getattr(value, "__api_exclude__", None)
    is_sdk_model = hasattr(value, "to_dict")  # only these tell a field that was sent from a default
    try:
        dumped = value.model_dump(
            mode="json", by_alias=True, exclude_unset=is_sdk_model, exclude=client_only_fields, warnings=False
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot be written as JSON: {error}") from error
    return expect(dumped, dict)


def describe(value: object) -> str:
    """Return the name of a value's type for an error message, such as "a string"."""
    return _TYPE_NAMES.get(type(value)) or f"a value of type {type(value).__name__}"


def mistyped(value: object, *kinds: type) -> InputError:
    """Return the error for a value that is of none of these types."""
    return InputError(f"must be {' or '.join(_TYPE_NAMES[kind] for kind in kinds)}, not {describe(value)}")


def expect(value: Any, kind: type[T], *steps: str | int) -> T:
    """Return the value if it is of this JSON type; otherwise raise, with the steps as the path."""
    if type(value) is not kind:
        raise mistyped(value, kind).under(*steps)
    return value


def at_least(minimum: int, value: object, name: str) -> int:
    """Return the option called `name` if it is an integer of at least `minimum`. Otherwise raise."""
    if type(value) is not int or value < minimum:
        raise InputError(f"must be an integer of at least {minimum}, not {value!r}", name)
    return value


def copied(value: Any, kind: type[T], *steps: str | int) -> T:
    """Return a plain copy of a value that must be of this JSON type."""
    try:
        return expect(plain(value), kind)
    except InputError as error:
        raise error.under(*steps) from None


def names_in(value: Any, name: str) -> list[str]:
    """Return an option that is a list or a set of strings, sorted."""
    listed = copied([*value] if isinstance(value, set | frozenset) else value, list, name)
    return sorted(expect(item, str, name, at) for at, item in enumerate(listed))


def dig(value: Any, path: tuple[str, ...]) -> Any:
    """Return what lies at a path of keys, or None."""
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value


def put(value: Json, path: tuple[str, ...], item: Any) -> Json:
    """Return a shallow copy with the item at a path of keys."""
    key, rest = path[0], path[1:]
    return {**value, key: put(value[key], rest, item) if rest else item}


def omit(value: Json, *keys: str) -> Json:
    """Return a shallow copy without these keys."""
    return {key: item for key, item in value.items() if key not in keys}


def digest(value: Any) -> str:
    """Return a short hash of a JSON value, whatever the order of its keys.

    Saved budgets hold these hashes, so the result must never change.
    """
    if type(value) is dict:  # long texts are hashed as they are, which is faster than escaping them
        value = "".join(
            [
                f"{key}={len(item)}:{item}" if type(item) is str else f"{key}:{_canonical_json(item)}"
                for key, item in sorted(value.items())
            ]
        )
    text = value if type(value) is str else _canonical_json(value)
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]


def count_at(entry: Json, path: str) -> int:
    """Return the number at a dotted path, or 0 if it is missing or implausible."""
    value = dig(entry, tuple(path.split(".")))
    if type(value) is str and value.isdecimal():  # as some databases export numbers
        value = float(value)
    return int(value) if type(value) in (int, float) and 0 < value < 2**53 else 0

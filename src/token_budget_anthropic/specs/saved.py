"""Checking a saved budget against its schema. The check is compiled, since apps load many."""

from functools import cache
from typing import Any

from ..core.errors import InputError
from ..core.values import plain
from .files import schema


def check_saved(value: Any, kind: str) -> None:
    """Raise an InputError, with the path, unless the value matches the schema `spec/schemas/{kind}.json`."""
    import fastjsonschema

    try:
        _validator(kind)(value)
    except fastjsonschema.JsonSchemaValueException as error:
        steps = [int(step) if step.isdigit() else step for step in error.path[1:]]  # [0] is the root
        raise InputError(error.message.removeprefix(error.name).strip()[:300], *steps) from None


@cache
def _validator(kind: str) -> Any:
    import fastjsonschema

    return fastjsonschema.compile(plain(schema(kind)))  # it rewrites what it is given

"""Checking a saved budget against its schema. The check is compiled, since apps load many."""

from functools import cache
from typing import Any

from ..core.errors import InputError
from ..core.values import plain
from .files import schema


def check_saved(value: Any, kind: str) -> None:
    import fastjsonschema

    try:
        _compiled(kind)(value)
    except fastjsonschema.JsonSchemaValueException as error:
        steps = [int(step) if step.isdigit() else step for step in error.path[1:]]
        raise InputError(error.message.removeprefix(error.name).strip()[:300], *steps) from None


@cache
def _compiled(kind: str) -> Any:
    import fastjsonschema

    return fastjsonschema.compile(plain(schema(kind)))  # it rewrites what it is given

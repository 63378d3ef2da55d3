"""Checking a saved budget against its schema. The check is compiled, since apps load many."""

import json
from functools import cache
from typing import Any

from ..core.errors import InputError
from .files import shipped


def check_saved(value: Any, schema: str) -> None:
    import fastjsonschema

    try:
        _compiled(schema)(value)
    except fastjsonschema.JsonSchemaValueException as error:
        steps = [int(step) if step.isdigit() else step for step in error.path[1:]]
        raise InputError(error.message.removeprefix(error.name).strip()[:300], *steps) from None


@cache
def _compiled(schema: str) -> Any:
    import fastjsonschema

    return fastjsonschema.compile(json.loads((shipped("spec") / "schemas" / f"{schema}.json").read_bytes()))

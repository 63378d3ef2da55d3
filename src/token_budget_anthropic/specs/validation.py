"""Checking specs and fixtures against their JSON Schemas. Imported only when there is one to check."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError

from ..core.errors import SpecError, format_path
from ..core.values import Json
from .files import schema

Problem = tuple[tuple[str | int, ...], str]

_REQUIRED_STRING = {"type": "string", "required": True}
# The keys of a block spec whose value is the name of one of its fields, or a path into one.
_FIELD_KEYS = ("holds", "refers", "prose", "cites", "bound", "loads_tool", "defines_tool")


def validate(kind: str, document: Any, file: Path) -> None:
    """Raise a SpecError that lists each problem with its file, path and remedy."""
    validator = Draft202012Validator(schema(kind), format_checker=FormatChecker(["regex"]))
    problems = [_schema_problem(error) for error in validator.iter_errors(document)]
    if kind == "block" and not problems:
        problems = list(_block_problems(document, file))
    if problems:
        raise SpecError("\n".join(f"{file}: {format_path(at) or 'top level'}: {why}" for at, why in problems))


def _schema_problem(error: ValidationError) -> Problem:
    """Return the path of a schema error, and a message with a remedy."""
    rules: Any = error.schema
    value: Any = error.instance
    at = tuple(error.absolute_path)
    if error.validator == "additionalProperties":
        known = list(rules["properties"])
        key = next(key for key in value if key not in known)
        close = get_close_matches(key, known, n=1)
        remedy = f"Did you mean `{close[0]}`?" if close else f"Remove it, or use one of: {', '.join(known)}."
        return (*at, key), f"is not a known key. {remedy}"
    if error.validator == "oneOf":
        return at, f"needs exactly one of: {', '.join(option['required'][0] for option in rules['oneOf'])}."
    found = error.message if len(error.message) < 200 else f"{error.message[:80]} ... {error.message[-80:]}"
    remedy = "Add it." if error.validator == "required" else f"Change it. {rules.get('description', '')}"
    return at, f"{found}. {remedy}".strip()


def _block_problems(spec: Json, file: Path) -> Iterator[Problem]:
    """Yield the mistakes that a schema cannot find, such as a key that names an undeclared field."""
    fields = spec["fields"]
    if spec["type"] != file.stem:
        yield ("type",), f"does not match the file's name. Name the file {spec['type']}.yaml."
    names = [
        "type",
        "cache_control",
        *fields,
        *(f["budget_name"] for f in fields.values() if "budget_name" in f),
    ]
    for name in sorted({name for name in names if names.count(name) > 1}):
        yield ("fields",), f"uses the name `{name}`, which is taken. Remove or rename it."

    if not spec["roles"] and ("budget_type" in spec or any("budget_name" in f for f in fields.values())):
        yield ("roles",), "is empty, so the block is never renamed. Remove `budget_type` and `budget_name`."
    yield from _field_reference_problems(spec)
    if (rate := spec.get("rate")) and not ("otherwise" in rate or fields.get(rate["of"], {}).get("required")):
        yield ("rate", "otherwise"), f"is missing. Give the tokens for a block without `{rate['of']}`."
    for name, pattern in spec.get("formats", {}).items():
        try:
            re.compile(pattern)
        except re.error as error:
            yield ("formats", name), f"is not a regular expression: {error}. Correct it."


def _field_reference_problems(spec: Json) -> Iterator[Problem]:
    """Yield a problem for each key of a block spec that names an undeclared field, or one of a wrong type."""
    fields = spec["fields"]
    references: dict[tuple[str, ...], str] = {(key,): spec[key] for key in _FIELD_KEYS if key in spec}
    references.update({(key, "id"): spec[key]["id"] for key in ("calls", "answers") if key in spec})
    references.update({("cost", path): path for path in spec.get("cost", ())})
    references.update({("rate", "of"): spec["rate"]["of"]} if "rate" in spec else {})
    for at, path in references.items():
        if path.split(".")[0] not in fields:
            yield at, f"names `{path}`, which is not in `fields`. List the field, or correct the name."
        elif at[0] in ("calls", "answers", "prose") and fields.get(path) != _REQUIRED_STRING:
            yield at, f"needs `{path}` to be `{{type: string, required: true}}`. Change that field."

"""Telling a request's format by keys that only that format has."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..core.errors import InputError
from ..core.values import Json, dig
from ..specs import Specs
from ..specs.formats import OTHER_FORMATS

_ANTHROPIC = {"message": [], "block": ["tool_use_id", "input", "source"], "tool": ["input_schema"]}


def format_shown_by(request: Any, specs: Specs) -> str | None:
    """Return the format that a request is written in, or None if nothing in it tells."""
    messages = _objects(dig(request, ("messages",)))
    blocks = [block for message in messages for block in _objects(message.get("content"))]
    tools = _objects(dig(request, ("tools",)))
    found = {"request": _objects([request]), "message": messages, "block": blocks, "tool": tools}
    keys = {place: {key for each in objects for key in each} for place, objects in found.items()}
    signs = {"anthropic": _ANTHROPIC} | {name: specs.format(name)["signs"] for name in OTHER_FORMATS}
    for name, places in signs.items():
        if any(keys[place].intersection(names) for place, names in places.items()):
            return name
    roles = {str(message.get("role")) for message in messages} - {*specs.sent_roles}
    for name in OTHER_FORMATS:
        table = specs.format(name)
        untagged = "tag" not in table and any(
            len(b) == 1 and b.keys() <= table["blocks"].keys() for b in blocks
        )
        if untagged or roles.intersection(table["roles"]):
            return name
    return "anthropic" if "system" in keys["request"] else None


def _advice(shown: str, specs: Specs) -> str:
    if shown == "anthropic":
        return 'is in the format of Anthropic\'s Messages API. Give format="anthropic", which is the default'
    title = specs.format(shown)["title"]
    return f'is in the format of {title}. Give format="{shown}", or use `formats.{shown}`'


def refuse_other_format(request: Any, name: str, specs: Specs) -> None:
    if (shown := format_shown_by(request, specs)) and shown != name:
        raise InputError(_advice(shown, specs), "request")


@contextmanager
def naming_the_format(request: Any, name: str, specs: Specs) -> Iterator[None]:
    """If the request cannot be read because it is in another format, say so."""
    try:
        yield
    except InputError as error:
        if (shown := format_shown_by(request, specs)) and shown != name:
            error.problem += f". The request {_advice(shown, specs)}"
        raise


def _objects(value: Any) -> list[Json]:
    return [each for each in value if type(each) is dict] if isinstance(value, list | tuple) else []

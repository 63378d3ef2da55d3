"""Telling a request's format by keys that only that format has."""

import re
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
    if "system" in keys["request"]:
        return "anthropic"
    return "openai" if _has_openai_prompt(request, specs) else None


def starts_with_system_message(request: Any) -> bool:
    messages = dig(request, ("messages",))
    return type(messages) is list and bool(messages) and dig(messages[0], ("role",)) == "system"


def _has_openai_prompt(request: Any, specs: Specs) -> bool:
    """Tell whether a request starts with a system message and names its model as a gateway does.

    The message alone shows too little: it may be a mistake in a request in Anthropic's format.
    """
    gateway_ids = f"^anthropic/|{specs.format('openai')['models']['other_ids']}"
    return starts_with_system_message(request) and bool(re.search(gateway_ids, str(dig(request, ("model",)))))


def _advice(request: Any, name: str, specs: Specs) -> str | None:
    """Return which format to name instead of `name`, as a sentence's end, or None if it may be right."""
    shown = format_shown_by(request, specs)
    if shown is None and name == "converse" and _has_typed_content(request):
        return 'is not in the format of Bedrock\'s Converse. Give format="anthropic" or format="openai"'
    if shown is None or shown == name:
        return None
    other_way = "which is the default" if shown == "anthropic" else f"or use `formats.{shown}`"
    return f'is in the format of {title_of(shown, specs)}. Give format="{shown}", {other_way}'


def title_of(name: str, specs: Specs) -> str:
    """Return what to call a format in a message."""
    return "Anthropic's Messages API" if name == "anthropic" else str(specs.format(name)["title"])


def _has_typed_content(request: Any) -> bool:
    """Tell whether a message holds a string or a block with a `type`, as both other formats allow."""
    contents = (message.get("content") for message in _objects(dig(request, ("messages",))))
    return any(type(each) is str or any("type" in block for block in _objects(each)) for each in contents)


def refuse_other_format(request: Any, name: str, specs: Specs) -> None:
    """Raise `InputError` if the request is plainly in another format than `name`."""
    if advice := _advice(request, name, specs):
        raise InputError(advice, "request")


@contextmanager
def naming_the_format(request: Any, name: str, specs: Specs) -> Iterator[None]:
    """If the request cannot be read because it is in another format, say so."""
    try:
        yield
    except InputError as error:
        if advice := _advice(request, name, specs):
            error.problem += f". The request {advice}"
        raise


def _objects(value: Any) -> list[Json]:
    """Return the dicts in a list, or nothing if the value is not a list."""
    return [each for each in value if type(each) is dict] if isinstance(value, list | tuple) else []

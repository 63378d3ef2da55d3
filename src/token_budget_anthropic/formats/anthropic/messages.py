"""Reading a request's body and its messages.

A message's *hints* are what the library must remember to send it back exactly as it came, such as its extra
keys. They are stored in its metadata, and `_HINT_TYPES` lists them.
"""

from typing import Any

from ...core.errors import InputError, under
from ...core.values import Json, expect, mistyped, omit, plain, unwrap
from ...model.message import HINTS, NO_HINTS, Content
from ...specs import Specs
from ...specs.compiled import Role

_IS_OPENAI_FORMAT = (
    "belongs to OpenAI's shape of message. Convert the message to the shape of Anthropic's API"
)


def check_system(blocks: list[Json], specs: Specs, where: str) -> None:
    """Raise if a system prompt has a known block type other than text."""
    for at, block in enumerate(blocks):
        spec = specs.blocks.get(block["type"])
        if spec and not spec.prose:
            raise InputError(f"must be text in a system prompt, not {spec.type}", where, at, "type")


def first_id(content: Content, fields: dict[str, str]) -> str | None:
    """Return the first call id in the content. `fields` maps each block type to the field with its id."""
    if type(content) is list:
        for block in content:
            if block["type"] in fields:
                return block.get(fields[block["type"]])
    return None


def read_body(request: Any) -> tuple[Json, Any, Any]:
    """Return a request as a dict, with its `system` and its `messages`. Does not copy."""
    with under("request"):
        body = unwrap(request)
    body = {key: value for key, value in body.items() if not is_omitted(value)}
    raise_if_error_body(body)
    if "messages" not in body:
        raise InputError("is missing", "messages")
    if not isinstance(body["messages"], list | tuple):
        raise mistyped(body["messages"], list).under("messages")
    if not isinstance(body.get("system"), str | list | tuple | None):
        raise mistyped(body["system"], str, list).under("system")
    return body, body.get("system"), body["messages"]


def is_omitted(value: object) -> bool:
    """Tell whether it is one of the SDK's markers for an omitted argument."""
    return type(value).__name__ in ("Omit", "NotGiven")


def read_message(message: Any, specs: Specs) -> tuple[Role, Any, Json]:
    """Return the role, the content (not copied) and the hints of a message in a request."""
    if type(message) is not dict:
        message = as_message(message)
    name, content = str(message.get("role")), message.get("content")
    role = specs.sent_roles.get(name)
    if role and len(message) == 2 and (type(content) is list or type(content) is str) and not role.top_level:
        return role, content, NO_HINTS
    _raise_if_openai_message(message, name, specs)
    role = specs.sent_roles[name]
    hints: Json = {"inline": True} if role.top_level else {}
    if fields := omit(message, "role", "content"):
        hints["fields"] = plain(fields)
    if role.top_level and "content" not in message:
        return role, [], {**hints, "contentless": True}
    if not isinstance(content, str | list | tuple):
        raise mistyped(content, str, list).under("content")
    return role, plain(content) if isinstance(content, str) else list(content), hints


def _raise_if_openai_message(message: Json, role: str, specs: Specs) -> None:
    """Raise if a message has a key or a role that only OpenAI's format has."""
    signs = specs.api["openai"]
    if key := next(filter(message.get, signs["keys"]), None):
        raise InputError(_IS_OPENAI_FORMAT, key)
    if role in signs["roles"] and role not in specs.sent_roles:
        raise InputError(f"`{role}` {_IS_OPENAI_FORMAT}", "role")


def raise_if_openai_blocks(content: Content, specs: Specs, *where: str) -> None:
    """Raise if the content has a block type that only OpenAI's format has. `where` is its path."""
    for at, block in enumerate(() if isinstance(content, str) else content):
        if (kind := block["type"]) not in specs.blocks and kind in specs.api["openai"]["blocks"]:
            raise InputError(f"`{kind}` {_IS_OPENAI_FORMAT}", *where, at, "type")


def as_message(message: Any) -> Json:
    """Return a mapping or an SDK object as a dict. A whole SDK reply stands for its role and content."""
    if getattr(message, "type", None) == "message" and hasattr(message, "content"):
        return {"role": getattr(message, "role", "assistant"), "content": message.content}
    return unwrap(message)


def raise_if_error_body(body: Json) -> None:
    """Raise if the body is an error from the API, and not a request or a reply."""
    if body.get("type") == "error" or ("error" in body and "content" not in body and "messages" not in body):
        error = body.get("error")
        raise InputError(
            f"the API sent an error: {error.get('message') if type(error) is dict else error}", "error"
        )


_HINT_TYPES: dict[str, type] = {
    "inline": bool,  # a system message that keeps its place in `messages`
    "apart": bool,  # tool results that stay a message of their own
    "contentless": bool,  # it has no `content` key
    "fields": dict,  # its keys other than `role` and `content`
    "verbatim": list,  # block types that are in the API's spelling, to be sent as they are
    "note": str,  # the kind of note, if the library wrote it
    "entries": list,  # what a note of the record lists; see `engine/cut/entries.py`
}


def hints_in(metadata: Json | None) -> Json:
    """Return the library's own entry in a message's metadata, once its keys and types are checked."""
    if not metadata or HINTS not in metadata:
        return NO_HINTS
    hints: Json = expect(metadata[HINTS], dict, "metadata", HINTS)
    for key, value in hints.items():
        if key not in _HINT_TYPES:
            raise InputError("is not a known key", "metadata", HINTS, key)
        expect(value, _HINT_TYPES[key], "metadata", HINTS, key)
    return hints

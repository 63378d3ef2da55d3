"""One message: reading what a user gives and what a request holds, and putting a request together."""

from collections.abc import Iterable
from math import isfinite
from typing import Any, NotRequired, TypedDict

from ..core.errors import InputError
from ..core.messages import Label
from ..core.shapes import check_at
from ..core.values import Json, copied, mistyped, omit, plain, unwrap
from ..specs import Specs
from ..specs.compiled import Role
from .interpreter import convert, sendable
from .irregular import result_content, to_wire

Content = str | list[Json]

# What a round trip needs beyond role and content travels in a message's metadata, under this key.
HINTS = "token_budget_anthropic"
NO_HINTS: Json = {}
_HINTS_SHAPE = {
    "inline?": bool,  # a system message that keeps its place in `messages`
    "apart?": bool,  # tool results that stay a message of their own
    "contentless?": bool,  # it has no `content` key
    "fields?": dict,  # its keys other than `role` and `content`
    "verbatim?": [str],  # block types that are in the API's spelling, to be sent as they are
    "note?": {"gap", "summary"},  # the library wrote it
}


class Request(TypedDict):
    """The part of a request that holds the conversation. Pass it to the SDK as `**request`."""

    system: NotRequired[Any]
    messages: list[Any]


def role_named(name: Any, roles: dict[str, Role]) -> Role:
    try:
        return roles[name]
    except (KeyError, TypeError):
        raise InputError(f"must be one of {', '.join(roles)}, not {name!r:.60}", "role") from None


def read_label(label: Label) -> Label:
    """Check a label's types, and return it with its own copy of the metadata."""
    for name, value in (("id", label.id), ("name", label.name), ("tool_call_id", label.tool_call_id)):
        if value is not None and type(value) is not str:
            raise mistyped(value, str).under(name)
    if type(label.pinned) is not bool:
        raise mistyped(label.pinned, bool).under("pinned")
    if type(label.priority) is not int and not (type(label.priority) is float and isfinite(label.priority)):
        raise InputError(f"must be a finite number, not {label.priority!r}", "priority")
    return (
        label if label.metadata is None else label._replace(metadata=copied(label.metadata, dict, "metadata"))
    )


def hints_in(metadata: Json | None) -> Json:
    if not metadata or HINTS not in metadata:
        return NO_HINTS
    hints: Json = metadata[HINTS]
    check_at(hints, _HINTS_SHAPE, "metadata", HINTS)
    return hints


def read_content(content: Any, role: Role, call_id: Any, hints: Json, specs: Specs) -> tuple[Content, Any]:
    """Return a user's content as it is sent, and also as it came if converting back would not restore it."""
    original = None
    try:
        if type(content) is str:
            wire: Content = content
        elif type(content) is list and "verbatim" not in hints:
            try:
                wire = convert(content, specs.outbound, specs)
            except InputError:
                wire, original = _read_irregular(content, role, hints, specs)
        else:
            wire, original = _read_irregular(content, role, hints, specs)
    except InputError as error:
        raise error.under("content") from None
    if role.holds_results and not first_id(wire, specs.answer_ids):
        if not call_id or type(call_id) is not str:
            raise InputError(
                "is needed for a tool message whose content holds no tool result", "tool_call_id"
            )
        original = plain(content)
        return [specs.answer(call_id, result_content(original, specs))], original
    if role.top_level and type(wire) is list and not hints.get("inline"):
        check_system(wire, specs, "content")
    return wire, original


def _read_irregular(content: Any, role: Role, hints: Json, specs: Specs) -> tuple[Content, Any]:
    if isinstance(content, str):
        return plain(content), None
    if not isinstance(content, list | tuple):
        raise mistyped(content, str, list)
    blocks = [
        block if type(given) is dict or type(block) is not dict else sendable(block, specs)
        for given, block in zip(content, plain(content), strict=True)
    ]
    return to_wire(blocks, role, hints.get("verbatim", ()), specs), blocks


def check_system(blocks: list[Json], specs: Specs, where: str) -> None:
    for at, block in enumerate(blocks):
        spec = specs.blocks.get(block["type"])
        if spec and not spec.prose:
            raise InputError(f"must be text in a system prompt, not {spec.type}", where, at, "type")


def first_id(content: Content, fields: dict[str, str]) -> str | None:
    """Return the id in the first block whose type is among the keys."""
    if type(content) is list:
        for block in content:
            if block["type"] in fields:
                return block.get(fields[block["type"]])
    return None


def read_body(request: Any) -> tuple[Json, Any, Any]:
    """Return a request as a dict, with its `system` and its `messages`. Does not copy."""
    try:
        body = unwrap(request)
    except InputError as error:
        raise error.under("request") from None
    refuse_error_body(body)
    if "messages" not in body:
        raise InputError("is missing", "messages")
    if not isinstance(body["messages"], list | tuple):
        raise mistyped(body["messages"], list).under("messages")
    if not isinstance(body.get("system"), str | list | tuple | None):
        raise mistyped(body["system"], str, list).under("system")
    return body, body.get("system"), body["messages"]


def read_message(message: Any, specs: Specs) -> tuple[Role, Any, Json]:
    """Return the role, the content (not copied) and the hints of a message in a request."""
    if type(message) is not dict:
        message = as_message(message)
    role, content = role_named(message.get("role"), specs.sent_roles), message.get("content")
    if type(content) is list or type(content) is str:
        if len(message) == 2 and not role.top_level:
            return role, content, NO_HINTS
    else:
        if "content" not in message and role.top_level:
            return role, [], {"inline": True, "contentless": True, "fields": plain(omit(message, "role"))}
        if not isinstance(content, str | list | tuple):
            raise mistyped(content, str, list).under("content")
        content = plain(content) if isinstance(content, str) else list(content)
    hints = {"inline": True} if role.top_level else NO_HINTS
    if len(message) > 2:
        hints = {**hints, "fields": plain(omit(message, "role", "content"))}
    return role, content, hints


def as_message(message: Any) -> Json:
    """Return a mapping or an SDK object as a dict. A whole SDK reply stands for its role and content."""
    if getattr(message, "type", None) == "message" and hasattr(message, "content"):
        return {"role": getattr(message, "role", "assistant"), "content": message.content}
    return unwrap(message)


def refuse_error_body(body: Json) -> None:
    if body.get("type") == "error" or ("error" in body and "content" not in body and "messages" not in body):
        error = body.get("error")
        raise InputError(
            f"the API sent an error: {error.get('message') if type(error) is dict else error}", "error"
        )


def assemble(parts: Iterable[tuple[Role, Content, Json]], specs: Specs) -> Request:
    """Put messages' roles, API content and hints together. The request takes over the content."""
    system: list[Content] = []
    messages: list[Json] = []
    joinable = False
    for role, content, hints in parts:
        if role.top_level and not hints.get("inline"):
            system.append(content)
            continue
        message = {"role": role.sent_as, "content": content}
        if hints:
            message |= omit(plain(hints.get("fields", {})), "role", "content")
            if hints.get("contentless") and not content:
                del message["content"]
        if joinable and role.holds_results and len(message) == 2 and not hints.get("apart"):
            messages[-1]["content"] = messages[-1]["content"] + content
        else:
            messages.append(message)
        joinable = role.holds_results
    return {"system": _joined(system, specs), "messages": messages} if system else {"messages": messages}


def _joined(system: list[Content], specs: Specs) -> Content:
    texts = [part for part in system if isinstance(part, str)]
    if len(texts) == len(system):
        return "\n\n".join(texts)
    return [
        block for part in system if part for block in ([specs.text(part)] if isinstance(part, str) else part)
    ]

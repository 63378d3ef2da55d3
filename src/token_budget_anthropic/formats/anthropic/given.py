"""Checking and converting the arguments of `add_message`."""

from collections.abc import Callable
from math import isfinite
from typing import Any

from ...core.errors import InputError, under
from ...core.values import Json, copied, mistyped, plain
from ...model.message import Content, Label, Message
from ...specs import Specs
from ...specs.compiled import Role
from .interpreter import convert, sendable
from .irregular import result_content, to_wire
from .messages import check_system, first_id, hints_in


def new_message(
    label: Label, content: Any, order: float, specs: Specs, free_id: Callable[[Content], str]
) -> Message:
    """Return a checked message. If it has no id, `free_id` makes one from its content."""
    label = read_label(label)
    role = specs.roles[str(label.role)]
    hints = hints_in(label.metadata)
    wire, original = read_content(content, role, label.tool_call_id, hints, specs)
    id = free_id(wire) if label.id is None else label.id
    call = (first_id(wire, specs.answer_ids) if role.sent_as == "user" else None) or label.tool_call_id
    label = Label(id, role.name, label.name, label.pinned, label.priority, call, label.metadata)
    return Message(label, wire, hints, specs, order, original=original)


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


def read_content(content: Any, role: Role, call_id: Any, hints: Json, specs: Specs) -> tuple[Content, Any]:
    """Return a user's content in the API's form, and a copy of the original.

    The copy is None if converting back would give the original anyway.
    """
    original = None
    wire: Content
    if type(content) is list and "verbatim" not in hints:
        try:
            wire = convert(content, specs.outbound, specs)
        except InputError:
            wire, original = _read_irregular(content, role, hints, specs)
    elif type(content) is str:
        wire = content
    else:
        wire, original = _read_irregular(content, role, hints, specs)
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
    """Return the API's form and any copy of the original, for content that strict conversion rejects."""
    if isinstance(content, str):
        return plain(content), None
    if not isinstance(content, list | tuple):
        raise mistyped(content, str, list).under("content")
    blocks = [
        block if type(source) is dict or type(block) is not dict else sendable(block, specs)
        for source, block in zip(content, copied(content, list, "content"), strict=True)
    ]
    with under("content"):
        return to_wire(blocks, role, hints.get("verbatim", ()), specs), blocks

"""Making stored messages from what a user gives, and changing them afterwards."""

from typing import Any

from ..convert.given import read_content, read_label
from ..convert.hints import HINTS, hints_in
from ..convert.messages import first_id
from ..convert.turn import Turn
from ..core.errors import InputError
from ..core.messages import Label
from ..core.values import Json, copied
from .conversation import Conversation

_EDITABLE = ("content", "role", "name", "pinned", "priority", "tool_call_id", "metadata")


def new_turn(conversation: Conversation, content: Any, label: Label) -> Turn:
    """Return a checked message. Its id, unless given, and its tool_call_id come from the content."""
    specs = conversation.setup.specs
    label, role = read_label(label), specs.roles[str(label.role)]
    hints = hints_in(label.metadata)
    wire, original = read_content(content, role, label.tool_call_id, hints, specs)
    id = free_id(conversation, wire) if label.id is None else label.id
    call = (first_id(wire, specs.answer_ids) if role.sent_as == "user" else None) or label.tool_call_id
    label = Label(id, role.name, label.name, label.pinned, label.priority, call, label.metadata)
    turn = Turn(label, role, wire, hints, specs)
    turn.original = original
    return turn


def free_id(conversation: Conversation, wire: Any) -> str:
    """Return the first call's id, unless it is taken."""
    id = first_id(wire, conversation.setup.specs.call_ids)
    return id if id and id not in conversation.buffer.stored else conversation.buffer.new_id()


def edit(conversation: Conversation, id: str, changes: Json) -> Turn:
    buffer = conversation.buffer
    old, sent = buffer.find(id), buffer.sent_as(id)
    if unknown := [key for key in changes if key not in _EDITABLE]:
        raise InputError(f"cannot be edited; these can: {', '.join(_EDITABLE)}", unknown[0])
    label = _edited_label(old, changes)
    if "content" in changes or "role" in changes or "tool_call_id" in changes:
        new = new_turn(conversation, changes["content"] if "content" in changes else old.content(), label)
        conversation.changing()
        new.order, new.seen = old.order, old.seen
        sent = sent and _edited_version(old, sent, new)
    else:
        conversation.changing()
        new = old.relabelled(label)
        sent = sent and (new if sent is old else sent.relabelled(label._replace(role=sent.label.role)))
    buffer.replace(new, sent)
    if new.label.pinned and not old.label.pinned:
        unit = buffer.unit_of(id)
        if any(buffer.sent_as(turn.label.id) is None for turn in unit):
            buffer.restore(turn.unbound() for turn in unit)
    return new


def _edited_label(old: Turn, changes: Json) -> Label:
    given = {key: value for key, value in changes.items() if key != "content"}
    if "metadata" in given and (old.hints or given["metadata"] is not None):
        metadata = {} if given["metadata"] is None else copied(given["metadata"], dict, "metadata")
        metadata.pop(HINTS, None)
        given["metadata"] = {**metadata, HINTS: old.hints} if old.hints else metadata
    return read_label(old.label._replace(**given))


def _edited_version(old: Turn, sent: Turn, new: Turn) -> Turn:
    """Return what to send for an edited message. Thinking that was left out, or altered, stays out."""
    before, was_sent, now = ([b.digest for b in turn.blocks if b.spec.bound] for turn in (old, sent, new))
    if now and (now != before or was_sent != before):
        return new.unbound()
    for kept, block in zip(old.blocks, new.blocks, strict=False):
        if kept.digest == block.digest:
            block.price = kept.price
    return new

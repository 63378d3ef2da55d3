"""Adding, editing and removing messages: each function checks its input, then applies operations."""

from collections.abc import Container
from functools import partial
from itertools import accumulate
from typing import Any

from ..core.errors import InputError
from ..core.values import Json, copied, omit
from ..formats.anthropic.given import new_message, read_label
from ..formats.anthropic.messages import first_id, hints_in
from ..formats.anthropic.view import content_of, metadata_of
from ..model.message import HINTS, Content, Label, Message
from ..model.origins import needs_origin, written_for
from ..specs import Specs
from .operations import ALWAYS, Cut, Learned, Removed, Sent
from .state import State

# A history that fills this share of the budget may already have been cut when it was sent, since tools,
# headroom and temporary messages may have taken the rest.
_LONG_HISTORY_SHARE = 0.5
_EDITABLE_FIELDS = ("content", "role", "name", "pinned", "priority", "tool_call_id", "metadata")


def read_next_message(state: State, label: Label, content: Any) -> Message:
    """Check the user's label and content, and return a message that can be added next."""
    return new_message(label, content, next_order(state), state.settings.specs, partial(free_id, state))


def next_order(state: State) -> int:
    """Return the order for a message that is appended.

    With `fit`, this is its position in the app's list, so the same list always gets the same ids.
    """
    messages = state.history.messages
    return int(next(reversed(messages.values())).order) + 1 if messages else 0


def free_id(state: State, wire: Content) -> str:
    """Return an id that no stored message has, for the next message, whose content is `wire`."""
    return unused_id(wire, next_order(state), state.history.messages, state.settings.specs)


def unused_id(wire: Content, order: int, taken: Container[str], specs: Specs) -> str:
    """Return the id of the first tool call in `wire`. If there is none or it is taken, return `msg_N`."""
    id, number = first_id(wire, specs.call_ids), order
    while not id or id in taken:
        number += 1
        id = f"msg_{number}"
    return id


def add(state: State, message: Message, sent: Sent | None = None) -> Message:
    """Store a message and return it. A reply is first given its origin: the request that it answers.

    That request is `sent`. By default it is the last one prepared, if no message has been added since.
    """
    if message.id in state.history.messages:
        raise InputError(f"duplicate id: {message.id!r} is taken", "id")
    if message.side == "assistant":
        if not sent and state.sent and state.sent.after == state.history.newest:
            sent = state.sent
        if not message.origin and needs_origin(message):
            if sent:
                message = written_for(message, sent.prefix, sent.sources)
            else:
                message = _with_assumed_origin(state, message)
        # With `fit` the app cannot say which request a reply answers, so the last one stays open for more.
        if state.sent and (sent or state.sent) == state.sent and not state.settings.is_request:
            state.apply(Learned(answered=state.sent))
    state.apply(message)
    return message


def _with_assumed_origin(state: State, reply: Message) -> Message:
    """Return a reply whose request is unknown, with an origin that assumes it saw all the live messages.

    If an app's list is long, earlier sources may have been cut from that request, which shifts the positions
    in the reply's citations. They are then matched to sources by title and quote.
    """
    if_uncut = state.prefix.answered_by(reply)
    if not (state.settings.is_request and "cites" in reply.traits):
        return if_uncut
    if_cut = state.prefix.answered_by(reply, maybe_cut=True)
    if if_cut.origin == if_uncut.origin:
        return if_uncut
    running_totals = accumulate(map(state.tokens, state.history.messages.values()))
    is_long = any(total > _LONG_HISTORY_SHARE * state.settings.limit for total in running_totals)
    return if_cut if is_long else if_uncut


def order_for_reply(state: State, sent: Sent | None) -> float:
    """Return the order for the reply to `sent`: before any user message that was added in the meantime."""
    previous_order = sent.after if sent else 0
    for later in reversed(state.history.since(previous_order)) if sent else ():
        if later.side != "assistant" and not later.top_level:
            return previous_order + (later.order - previous_order) / 1024  # leaves room for more replies
        previous_order = later.order
    return next_order(state)


def edit(state: State, id: str, changes: Json) -> Message:
    """Apply the user's changes to a stored message, and return the new message.

    The API rejects thinking that was edited, so such thinking is stored but never sent.
    """
    old = state.history.find(id)
    if unknown := [key for key in changes if key not in _EDITABLE_FIELDS]:
        raise InputError(f"cannot be edited; these can: {', '.join(_EDITABLE_FIELDS)}", unknown[0])
    label = _edited_label(old, changes)
    if changes.keys() & {"content", "role", "tool_call_id"}:
        content = changes["content"] if "content" in changes else content_of(old)
        new = new_message(label, content, old.order, old.specs, str).changed(origin=old.origin)
    else:
        new = old.changed(label)
    state.apply(new)
    if new.blocks is not old.blocks and _thinking_digests(new) not in ([], _thinking_digests(old)):
        state.apply(Cut({id: new.without_thinking()}, "its thinking was edited", ALWAYS))
    return new


def rewind(state: State, id: str) -> list[Message]:
    """Remove the message with this id and all later ones. Return them, oldest first."""
    first = state.history.find(id)
    removed = [first, *reversed(state.history.since(first.order))]
    remove(state, removed)
    return removed


def remove(state: State, messages: list[Message]) -> None:
    """Remove these messages, newest first."""
    for message in reversed(messages):
        if message.id in state.history.messages:  # removing a message can also remove committed notes
            state.apply(Removed(message.id))


def _thinking_digests(message: Message) -> list[str]:
    return [block.digest for block in message.blocks if block.spec.bound]


def _edited_label(old: Message, changes: Json) -> Label:
    """Return the message's label with the changes. The library's own hints in the metadata are kept."""
    label = old.label._replace(metadata=metadata_of(old))
    fields, hints = omit(changes, "content"), hints_in(label.metadata)
    if "metadata" in fields and (hints or fields["metadata"] is not None):
        metadata = {} if fields["metadata"] is None else copied(fields["metadata"], dict, "metadata")
        metadata.pop(HINTS, None)
        fields["metadata"] = {**metadata, HINTS: hints} if hints else metadata
    return read_label(label._replace(**fields))

"""Adding, editing and rewinding: what the user asks for, turned into records."""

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

_MAYBE_CUT = 0.5  # of the window; tools, headroom and a reminder at the end may have taken the rest
_EDITABLE = ("content", "role", "name", "pinned", "priority", "tool_call_id", "metadata")


def read(state: State, label: Label, content: Any) -> Message:
    """Return a checked message, ready to be added next."""
    return new_message(label, content, next_order(state), state.settings.specs, partial(free_id, state))


def next_order(state: State) -> int:
    """In a followed list this is the position, so its ids can be derived from the list alone."""
    messages = state.history.messages
    return int(next(reversed(messages.values())).order) + 1 if messages else 0


def free_id(state: State, wire: Content) -> str:
    return unused_id(wire, next_order(state), state.history.messages, state.settings.specs)


def unused_id(wire: Content, order: int, taken: Container[str], specs: Specs) -> str:
    """Return the first call's id or, if there is none or it is taken, `msg_` and a number."""
    id, number = first_id(wire, specs.call_ids), order
    while not id or id in taken:
        id = f"msg_{(number := number + 1)}"
    return id


def add(state: State, message: Message, sent: Sent | None = None) -> Message:
    """An assistant message belongs to the context given, or to the last one if it directly follows that."""
    if message.id in state.history.messages:
        raise InputError(f"duplicate id: {message.id!r} is taken", "id")
    if message.side == "assistant":
        if not sent and state.sent and state.sent.after == state.history.newest:
            sent = state.sent
        if not message.origin and needs_origin(message):
            message = written_for(message, sent.prefix, sent.sources) if sent else _imported(state, message)
        # `fit` gives no context to name, so there any number of replies belong to the last one.
        if state.sent and (sent or state.sent) == state.sent and not state.settings.is_request:
            state.apply(Learned(answered=state.sent))
    state.apply(message)
    return message


def _imported(state: State, reply: Message) -> Message:
    """Give an origin to a reply from elsewhere. In a long list, it may have been written after a cut."""
    whole = state.prefix.answered_by(reply)
    if not (state.settings.is_request and "cites" in reply.traits):
        return whole
    cut = state.prefix.answered_by(reply, maybe_cut=True)
    sizes = accumulate(map(state.tokens, state.history.messages.values()))
    is_long = cut.origin != whole.origin and any(size > _MAYBE_CUT * state.settings.limit for size in sizes)
    return cut if is_long else whole


def place_of_reply(state: State, sent: Sent | None) -> float:
    """Return an order ahead of all that was added while the reply was on its way."""
    before = sent.after if sent else 0
    for later in reversed(state.history.since(before)) if sent else ():
        if later.side != "assistant" and not later.top_level:
            return before + (later.order - before) / 1024
        before = later.order
    return next_order(state)


def edit(state: State, id: str, changes: Json) -> Message:
    old = state.history.find(id)
    if unknown := [key for key in changes if key not in _EDITABLE]:
        raise InputError(f"cannot be edited; these can: {', '.join(_EDITABLE)}", unknown[0])
    label = _edited_label(old, changes)
    if changes.keys() & {"content", "role", "tool_call_id"}:
        content = changes["content"] if "content" in changes else content_of(old)
        new = new_message(label, content, old.order, old.specs, str).changed(origin=old.origin)
    else:
        new = old.changed(label)
    state.apply(new)
    if new.blocks is not old.blocks and _thinking(new) not in ([], _thinking(old)):
        state.apply(Cut({id: new.without_thinking()}, "its thinking was edited", ALWAYS))
    return new


def rewind(state: State, id: str) -> list[Message]:
    first = state.history.find(id)
    removed = [first, *reversed(state.history.since(first.order))]
    remove(state, removed)
    return removed


def remove(state: State, messages: list[Message]) -> None:
    for message in reversed(messages):
        if message.id in state.history.messages:  # a committed note may have gone with an earlier one
            state.apply(Removed(message.id))


def _thinking(message: Message) -> list[str]:
    return [block.digest for block in message.blocks if block.spec.bound]


def _edited_label(old: Message, changes: Json) -> Label:
    label = old.label._replace(metadata=metadata_of(old))
    given, hints = omit(changes, "content"), hints_in(label.metadata)
    if "metadata" in given and (hints or given["metadata"] is not None):
        metadata = {} if given["metadata"] is None else copied(given["metadata"], dict, "metadata")
        metadata.pop(HINTS, None)
        given["metadata"] = {**metadata, HINTS: hints} if hints else metadata
    return read_label(label._replace(**given))

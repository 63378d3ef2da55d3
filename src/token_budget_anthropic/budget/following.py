"""Updating a state to match a list of messages that the app keeps, and sends whole with each request.

An *item* is an entry of that list as the app wrote it, and a *message* is its parsed form. Only the items
that differ from the last request's are parsed.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import compress, count
from operator import ne
from typing import Any, NamedTuple

from ..core.errors import InputError
from ..core.values import Json, digest, omit
from ..counting.settings import Settings, read_tools, settings_in
from ..engine.tools import in_order, order_of_tools
from ..formats.anthropic.loading import load_content, load_system
from ..formats.anthropic.messages import first_id, raise_if_openai_blocks, read_message
from ..model.frozen import memoized
from ..model.message import HINTS, NO_HINTS, Content, Label, Message, Origin, common_prefix_length
from ..model.notes import with_note_kind
from ..model.origins import needs_origin
from ..specs import Specs
from . import editing
from .marking import settle
from .operations import Undone
from .state import State

# An app may end each request with temporary messages, such as retrieved text, the time and a prefill.
# A change further back than this is taken for an edit.
MOST_TEMPORARY = 6
_NO_COPY = object()  # stands in for the copy of an item; it equals nothing, so the item is parsed again
_SHORTEST_SIGNATURE = 40  # characters; a shorter one is a dummy value, which many replies may share


class ListUpdate(NamedTuple):
    """How a request differs from what a state holds. The system prompt counts as the list's first item."""

    settings: Settings
    items: list[Any]  # as the app gave them
    messages: list[Message]  # one for each item
    kept: int  # how many stored messages, from the start, are still in the list
    reformatted: list[int]  # the positions of kept messages whose item has changed, as by a cache marker
    copies: list[Any]  # copies of the last request's items, to compare the new ones with


def follow(state: State, body: Json) -> None:
    """Make the state hold the request's settings and conversation. Bad input changes nothing."""
    apply_update(state, read_update(state, body), origins={})


def read_update(state: State, body: Json) -> ListUpdate:
    """Compare a request with the state, and parse the items that are new. The state is not changed."""
    settings, stored = _settings_for(body, state.settings), [*state.history.messages.values()]
    has_system = body.get("system") is not None
    items = [body["system"], *body["messages"]] if has_system else [*body["messages"]]
    read_item = partial(_read_item, items, has_system, settings.specs)
    last_messages, last_copies = state.followed
    copies = last_copies[: common_prefix_length(stored, last_messages)]
    copies += [_as_item(m) if m.side == "assistant" else _NO_COPY for m in stored[len(copies) :]]

    kept, reformatted = min(len(items), len(stored)), []
    changed_positions = compress(count(), map(ne, items, copies))
    for at in changed_positions:
        new = _as_replacement(stored[at], *read_item(at), settings.specs)
        if not _is_same_message(new, stored[at]):
            kept = at
            break
        reformatted.append(at)
        if (new.wire, new.hints) != (stored[at].wire, stored[at].hints):
            stored[at] = new

    messages = stored[:kept]
    taken_ids = {*state.history.messages}.difference(m.id for m in stored[kept:])
    for at in range(kept, len(items)):
        label, wire, hints = read_item(at)
        order = int(messages[-1].order) + 1 if messages else 0
        id = editing.unused_id(wire, order, taken_ids, settings.specs)
        taken_ids.add(id)
        messages.append(Message(Label(id, *label[1:]), wire, hints, settings.specs, order))
    return ListUpdate(settings, items, messages, kept, reformatted, copies)


def apply_update(state: State, update: ListUpdate, origins: Mapping[str, Origin]) -> None:
    """Make the state hold the update's settings and messages.

    `origins` says, by `reply_key`, which request each new reply was written for, where that is known.
    """
    settings, items, messages, kept, reformatted, copies = update
    stored, sent = [*state.history.messages.values()], state.sent
    reply_positions = [at for at in range(kept, len(messages)) if messages[at].side == "assistant"]
    last_length = int(sent.after) + 1 if sent else 0
    dropped_count = _count_dropped_messages(last_length, kept, reply_positions, len(items)) if sent else None
    origins = {reply_key(m): m.origin for m in stored[kept:] if m.origin} | {**origins}

    if sent:
        _update_cache_tracking(state, update, last_length, has_reply=dropped_count is not None)
    if settings.compacts and not state.settings.compacts and state.history.cuts:
        state.apply(Undone(0))  # from now on the server compacts the conversation
    if settings is not state.settings:
        state.apply(settings)
    editing.remove(state, stored[kept:])
    for at in reformatted:
        if messages[at] is not stored[at]:
            state.apply(messages[at])
    stored = messages[:kept]
    for at, message in enumerate(messages[kept:], kept):
        if origins and needs_origin(message):
            message = _with_origin(message, origins.get(reply_key(message)))
        answers_last_request = dropped_count and at == reply_positions[0]
        stored.append(editing.add(state, message, sent if answers_last_request else None))
    state.ending = dropped_count or state.ending

    copies = copies[:kept]
    for at in (*reformatted, *range(kept, len(items))):
        copies[at : at + 1] = [_copy_of_item(items[at], stored[at])]
    state.followed = stored, copies


@memoized
def reply_key(reply: Message) -> str:
    """Return a hash that identifies a reply even after a framework has reformatted it.

    It covers the ids of the tool calls, and the thinking's signature or, if there is none, the text.
    """
    signature = next((str(b.data.get(b.spec.bound, "")) for b in reply.blocks if b.spec.bound), "")
    if len(signature) < _SHORTEST_SIGNATURE:
        return digest(signature + _text_and_call_ids(reply))
    return digest(" ".join([signature, *_call_ids(reply)]))


def _update_cache_tracking(state: State, update: ListUpdate, last_length: int, has_reply: bool) -> None:
    """Score the last request's cache markers, and forget that request if this is another conversation.

    `last_length` is how many items the last request had. `has_reply` says that the new list continues that
    request with a reply.
    """
    may_be_retry = update.kept == last_length == len(update.items)
    if update.settings.resumes or not may_be_retry:
        settle(state)
    if not (last := state.caching.last) or update.settings.resumes or update.kept >= last_length:
        return
    shared_messages = update.kept - sum(message.top_level for message in update.messages[:1])
    is_edited = shared_messages > 1 and last.payoff.is_established
    if not (is_edited or (shared_messages > 0 and has_reply)):
        state.apply(state.caching._replace(last=None))


def _count_dropped_messages(
    last_length: int, kept: int, reply_positions: Sequence[int], length: int
) -> int | None:
    """Return how many temporary messages at the end of the last request are missing from the new list.

    Return None if the list does not continue that request with a reply. `last_length` and `length` count
    the items of each, and `kept` those that they share at the start.
    """
    kept = min(kept, last_length)
    dropped = last_length - kept
    continues = length > last_length and any(at >= kept for at in reply_positions)
    return dropped if continues and dropped <= MOST_TEMPORARY else None


def _read_item(items: list[Any], has_system: bool, specs: Specs, at: int) -> tuple[Label, Content, Json]:
    """Parse the item at this position. Return its label with an empty id, its content and its hints."""
    if has_system and at == 0:
        (system,) = load_system(items[0], specs)
        return Label("", system.label.role, pinned=True), system.wire, NO_HINTS
    try:
        role, content, hints = read_message(items[at], specs)
        wire = load_content(content, specs, "content")
        raise_if_openai_blocks(wire, specs, "content")
    except InputError as error:
        raise error.under("messages", at - 1 if has_system else at) from None
    call_id = first_id(wire, specs.answer_ids) if role.sent_as == "user" else None
    if call_id and specs.results_role:
        role, hints = specs.results_role, {**hints, "apart": True}  # "apart": never merged with the last
    elif role.sent_as == "user":
        hints = with_note_kind(wire, hints, specs.prose.prose)
    metadata = {HINTS: hints} if hints else None
    label = Label(id="", role=role.name, pinned=role.top_level, tool_call_id=call_id, metadata=metadata)
    return label, wire, hints


def _as_replacement(old: Message, label: Label, wire: Content, hints: Json, specs: Specs) -> Message:
    """Return a parsed item as a message that keeps `old`'s id, order, origin, pin and user metadata."""
    metadata = omit(old.label.metadata or {}, HINTS) | (label.metadata or {})
    label = old.label._replace(
        role=label.role,
        pinned=old.label.pinned or label.pinned,
        tool_call_id=label.tool_call_id or old.label.tool_call_id,
        metadata=metadata or None,
    )
    return _with_origin(Message(label, wire, hints, specs, old.order), old.origin)


def _with_origin(message: Message, origin: Origin | None) -> Message:
    """Return the message with this origin, if one is given, updated to the message's present thinking."""
    return message.changed(origin=origin._replace(signed=message.signed_part())) if origin else message


def _is_same_message(new: Message, old: Message) -> bool:
    """Tell whether `new` is a form of `old`, so that it can replace it without undoing what follows.

    Any two system prompts count as the same. So do two replies with the same text and tool calls.
    """
    if new.top_level or old.top_level:
        return new.top_level == old.top_level
    are_replies = new.side == old.side == "assistant"
    return new.digest == old.digest or (are_replies and _text_and_call_ids(new) == _text_and_call_ids(old))


def _text_and_call_ids(reply: Message) -> str:
    """Return a reply's text without whitespace, followed by the ids of its tool calls."""
    text = "".join("".join(block.text or "" for block in reply.blocks).split())
    return " ".join([text, *_call_ids(reply)])


def _call_ids(reply: Message) -> list[str]:
    return [str(block.call) for block in reply.blocks if block.spec.call_id]


def _as_item(message: Message) -> Any:
    """Return a message as an item that shares its content, or `_NO_COPY` if it has extra fields."""
    return _NO_COPY if message.hints.keys() - {"apart"} else {"role": message.side, "content": message.wire}


def _copy_of_item(item: Any, stored: Message) -> Any:
    """Return a copy of an item that the app cannot change, reusing the stored content if it is equal."""
    if (rebuilt := _as_item(stored)) == item:
        return rebuilt
    try:
        return deepcopy(item)
    except TypeError:  # such as a read-only view of a dict
        return _NO_COPY


def _settings_for(body: Json, old: Settings) -> Settings:
    """Return the settings with this request's model, tools and options, or `old` itself if none changed."""
    requested = settings_in(body, old.specs)
    if requested["model"] == old.options.get("model"):  # a reply may have resolved this alias
        requested["model"] = old.model_id
    if requested["tools"] is not None and requested["tools"] != old.tools:
        requested["tools"] = in_order(read_tools(requested["tools"]), order_of_tools(old.tools))
    if (requested["model"], requested["tools"], requested["request"]) == (
        old.model_id,
        old.tools,
        old.request,
    ):
        return old
    return old.changed(**requested).checked()

"""Making a budget follow a list of messages that the app keeps."""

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
from ..formats.anthropic.messages import first_id, read_message, refuse_openai_blocks
from ..model.frozen import memoized
from ..model.message import HINTS, NO_HINTS, Content, Label, Message, Origin, shared
from ..model.notes import noted
from ..model.origins import needs_origin
from ..specs import Specs
from . import editing
from .marking import settle
from .operations import Undone
from .state import State

# An app may end each request with temporary messages, such as retrieved text, the time and a prefill.
# A change further back than this is taken for an edit.
MOST_TEMPORARY = 6
_UNREAD = object()  # in place of a copy, it equals no item
_SHORTEST_SIGNATURE = 40  # characters; a shorter one is a stand-in, which many replies may share


class ListUpdate(NamedTuple):
    """How a request differs from what a state holds. The system prompt counts as the list's first item."""

    settings: Settings
    items: list[Any]  # as the app gave them
    messages: list[Message]  # one for each item
    kept: int  # how many of the stored messages stay
    respelled: list[int]  # the positions of those that stay, but are written differently
    copies: list[Any]  # of the items of the last request


def follow(state: State, body: Json) -> None:
    """Make the state hold the request's settings and conversation. Bad input changes nothing."""
    apply_update(state, read_update(state, body), {})


def read_update(state: State, body: Json) -> ListUpdate:
    """Compare a request with the state, and read only the items that are new. This changes nothing."""
    settings, stored = _settings_for(body, state.settings), [*state.history.messages.values()]
    has_system = body.get("system") is not None
    items = [body["system"], *body["messages"]] if has_system else [*body["messages"]]
    read = partial(_read_item, items, has_system, settings.specs)
    copies = state.followed[1][: shared(stored, state.followed[0])]
    copies += [_as_item(m) if m.side == "assistant" else _UNREAD for m in stored[len(copies) :]]

    kept, respelled = min(len(items), len(stored)), []
    for at in compress(count(), map(ne, items, copies)):
        new = _in_place_of(stored[at], *read(at), settings.specs)
        if not _is_same(new, stored[at]):
            kept = at
            break
        respelled.append(at)
        if (new.wire, new.hints) != (stored[at].wire, stored[at].hints):
            stored[at] = new

    messages, taken = stored[:kept], {*state.history.messages}.difference(m.id for m in stored[kept:])
    for at in range(kept, len(items)):
        label, wire, hints = read(at)
        order = int(messages[-1].order) + 1 if messages else 0
        taken.add(id := editing.unused_id(wire, order, taken, settings.specs))
        messages.append(Message(Label(id, *label[1:]), wire, hints, settings.specs, order))
    return ListUpdate(settings, items, messages, kept, respelled, copies)


def apply_update(state: State, update: ListUpdate, origins: Mapping[str, Origin]) -> None:
    """Bring the state up to date. `origins` are those of new replies, by `reply_key`."""
    settings, items, messages, kept, respelled, copies = update
    stored, sent = [*state.history.messages.values()], state.sent
    replies = [at for at in range(kept, len(messages)) if messages[at].side == "assistant"]
    dropped_ending = sent and _dropped_ending(int(sent.after) + 1, kept, replies, len(items))
    origins = {reply_key(m): m.origin for m in stored[kept:] if m.origin} | {**origins}

    if sent:
        _note_what_is_continued(state, update, int(sent.after) + 1, dropped_ending is not None)
    if settings.compacts and not state.settings.compacts and state.history.cuts:
        state.apply(Undone(0))
    if settings is not state.settings:
        state.apply(settings)
    editing.remove(state, stored[kept:])
    for at in respelled:
        if messages[at] is not stored[at]:
            state.apply(messages[at])
    stored = messages[:kept]
    for at, message in enumerate(messages[kept:], kept):
        if origins and needs_origin(message):
            message = _with_origin(message, origins.get(reply_key(message)))
        stored.append(editing.add(state, message, sent if dropped_ending and at == replies[0] else None))
    state.ending = dropped_ending or state.ending

    copies = copies[:kept]
    for at in (*respelled, *range(kept, len(items))):
        copies[at : at + 1] = [_copy_of(items[at], stored[at])]
    state.followed = stored, copies


@memoized
def reply_key(reply: Message) -> str:
    """Name a reply by what an app or a framework leaves as it is: its signature, or else what it says."""
    signature = next((str(b.data.get(b.spec.bound, "")) for b in reply.blocks if b.spec.bound), "")
    if len(signature) < _SHORTEST_SIGNATURE:
        return digest(signature + _words_and_calls(reply))
    return digest(" ".join([signature, *_call_ids(reply)]))


def _note_what_is_continued(state: State, update: ListUpdate, last_length: int, has_reply: bool) -> None:
    """Keep what is known of the last request's markers only if this list is of the same conversation."""
    if update.settings.resumes or not update.kept == last_length == len(update.items):  # that may be a retry
        settle(state)
    if not (last := state.caching.last) or update.settings.resumes or update.kept >= last_length:
        return
    in_common = update.kept - sum(message.top_level for message in update.messages[:1])
    is_edited = in_common > 1 and last.payoff.is_established
    if not (is_edited or (in_common > 0 and has_reply)):
        state.apply(state.caching._replace(last=None))


def _dropped_ending(last_length: int, kept: int, replies: Sequence[int], length: int) -> int | None:
    """If a list continues the last request, return how many messages it has dropped from that one's end.

    `kept` is how many messages the two start with in common, and `replies` are positions in the list.
    """
    kept = min(kept, last_length)
    continues = length > last_length and any(at >= kept for at in replies)
    return last_length - kept if continues and last_length - kept <= MOST_TEMPORARY else None


def _read_item(items: list[Any], has_system: bool, specs: Specs, at: int) -> tuple[Label, Content, Json]:
    """Return an item's label, as yet with no id, a checked copy of its content, and its hints."""
    if has_system and at == 0:
        (system,) = load_system(items[0], specs)
        return Label("", system.label.role, pinned=True), system.wire, NO_HINTS
    try:
        role, content, hints = read_message(items[at], specs)
        wire = load_content(content, specs, "content")
        refuse_openai_blocks(wire, specs, "content")
    except InputError as error:
        raise error.under("messages", at - has_system) from None
    answered = first_id(wire, specs.answer_ids) if role.sent_as == "user" else None
    if answered and specs.results_role:
        role, hints = specs.results_role, {**hints, "apart": True}  # the list says where one message ends
    elif role.sent_as == "user":
        hints = noted(wire, hints, specs.prose.prose)
    metadata = {HINTS: hints} if hints else None
    return Label("", role.name, None, role.top_level, 0, answered, metadata), wire, hints


def _in_place_of(old: Message, label: Label, wire: Content, hints: Json, specs: Specs) -> Message:
    """Return an item as a message with a stored one's id, place and origin, and what the user said of it."""
    metadata = omit(old.label.metadata or {}, HINTS) | (label.metadata or {})
    label = old.label._replace(
        role=label.role,
        pinned=old.label.pinned or label.pinned,
        tool_call_id=label.tool_call_id or old.label.tool_call_id,
        metadata=metadata or None,
    )
    return _with_origin(Message(label, wire, hints, specs, old.order), old.origin)


def _with_origin(message: Message, origin: Origin | None) -> Message:
    return message.changed(origin=origin._replace(signed=message.signed_part())) if origin else message


def _is_same(new: Message, old: Message) -> bool:
    """A new system prompt takes the place of the old one. So does a reply that a framework has respelled."""
    if new.top_level or old.top_level:
        return new.top_level == old.top_level
    are_replies = new.side == old.side == "assistant"
    return new.digest == old.digest or (are_replies and _words_and_calls(new) == _words_and_calls(old))


def _words_and_calls(reply: Message) -> str:
    words = "".join("".join(block.text or "" for block in reply.blocks).split())
    return " ".join([words, *_call_ids(reply)])


def _call_ids(reply: Message) -> list[str]:
    return [str(block.call) for block in reply.blocks if block.spec.call_id]


def _as_item(message: Message) -> Any:
    """Return the item that a plain message came from. It shares the content, so it saves making a copy."""
    return _UNREAD if message.hints.keys() - {"apart"} else {"role": message.side, "content": message.wire}


def _copy_of(item: Any, stored: Message) -> Any:
    if (same := _as_item(stored)) == item:
        return same
    try:
        return deepcopy(item)
    except TypeError:  # such as a read-only view of a dict
        return _UNREAD


def _settings_for(body: Json, old: Settings) -> Settings:
    told = settings_in(body, old.specs)
    if told["model"] == old.options.get("model"):  # a reply may have told what the request's id stands for
        told["model"] = old.model_id
    if told["tools"] is not None and told["tools"] != old.tools:
        told["tools"] = in_order(read_tools(told["tools"]), order_of_tools(old.tools))
    if (told["model"], told["tools"], told["request"]) == (old.model_id, old.tools, old.request):
        return old
    return old.changed(**told).checked()

"""Making a budget follow a list of messages that the app keeps."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from itertools import compress, count
from operator import ne
from typing import Any

from ..core.values import Json, digest, omit
from ..counting.settings import Settings, read_tools, told_by
from ..formats.anthropic.conversion import import_messages, import_system
from ..formats.anthropic.given import new_message
from ..model.frozen import derived
from ..model.message import HINTS, Label, Message, Origin, shared
from ..model.notes import noted
from ..model.origins import needs_origin
from ..specs import Specs
from . import editing
from .operations import Sent
from .state import State

_LONGEST_ENDING = 4  # messages; a change further back is an edit
_UNREAD = object()  # in place of a copy, it equals no item


def follow(state: State, body: Json, origins: dict[str, Origin] | None = None) -> int:
    """Make the state hold the request's settings and conversation. Bad input changes nothing.

    The system prompt is taken as the list's first item. `origins` are those of replies, by their `gist`.
    Return where the list departs from the last one: at its end, if it only adds to that or shortens it.
    """
    settings, stored = _settings(state.settings, body), [*state.history.messages.values()]
    prompted = body.get("system") is not None
    given = [body["system"], *body["messages"]] if prompted else [*body["messages"]]
    read = partial(_read, given, prompted, settings.specs)
    copies = state.followed[1][: shared(stored, state.followed[0])]
    copies += [_as_listed(m) if m.side == "assistant" else _UNREAD for m in stored[len(copies) :]]
    start, respelled = _compare(given, copies, stored, read)
    rest, dropped = read(start, len(given)), stored[start:]

    sent, reply = state.sent, settings.specs.sent_roles["assistant"].name
    replies = [at for at, item in enumerate(rest, start) if item["role"] == reply]
    ending = sent and ending_of(int(sent.after) + 1, start, replies, len(given))

    if settings is not state.settings:
        state.apply(settings)
    editing.remove(state, dropped)
    for at, new in respelled.items():
        if (new.wire, new.hints) != (stored[at].wire, stored[at].hints):
            stored[at] = new
            state.apply(new)
    origins = origins or {gist(message)[0]: message.origin for message in dropped if message.origin}
    stored[start:] = [
        _add(state, item, origins, sent if ending and at == replies[0] else None)
        for at, item in enumerate(rest, start)
    ]
    state.ending = ending or state.ending

    del copies[start:]
    for at in (*respelled, *range(start, len(given))):
        copies[at : at + 1] = [_copy(given[at], stored[at])]
    state.followed = stored, copies
    return start if dropped else len(given)


def ending_of(before: int, kept: int, replies: Sequence[int], length: int) -> int | None:
    """If a list goes on from the last request, return how many messages it has dropped from that one's end.

    `before` is that request's length, `kept` where the two part, and `replies` are positions in the list.
    """
    kept = min(kept, before)
    goes_on = length > before and before - kept <= _LONGEST_ENDING and any(at >= kept for at in replies)
    return before - kept if goes_on else None


def _compare(
    given: list[Any], copies: list[Any], stored: list[Message], read: Callable[[int, int], list[Json]]
) -> tuple[int, dict[int, Message]]:
    """Return how many messages are still the same, and by position those that may be spelled anew.

    An item that equals its copy is not read again.
    """
    respelled: dict[int, Message] = {}
    for at in compress(count(), map(ne, given, copies)):
        new = _in_place_of(stored[at], read(at, at + 1)[0])
        if not _is_same(new, stored[at]):
            return at, respelled
        respelled[at] = new
    return min(len(given), len(stored)), respelled


def _add(state: State, item: Json, origins: dict[str, Origin], sent: Sent | None) -> Message:
    message = editing.read(state, _label(item), item["content"])
    if origins and needs_origin(message):
        message = _with_origin(message, origins.get(gist(message)[0]))
    return editing.add(state, message, sent)


def _as_listed(message: Message) -> Any:
    """Return the item that a plain message came from. It shares the content, so it saves making a copy."""
    return _UNREAD if message.hints.keys() - {"apart"} else {"role": message.side, "content": message.wire}


def _copy(item: Any, stored: Message) -> Any:
    if (listed := _as_listed(stored)) == item:
        return listed
    try:
        return deepcopy(item)
    except TypeError:  # such as a read-only view of a dict
        return _UNREAD


def _settings(old: Settings, body: Json) -> Settings:
    told = told_by(body, old.specs)
    if told["model"] == old.options.get("model"):  # a reply may have told what the request's id stands for
        told["model"] = old.model_id
    if told["tools"] is not None and told["tools"] != old.tools:
        told["tools"] = read_tools(told["tools"])
    if (told["model"], told["tools"], told["request"]) == (old.model_id, old.tools, old.request):
        return old
    return old.changed(**told).checked()


def _read(given: list[Any], prompted: bool, specs: Specs, start: int, end: int) -> list[Json]:
    """Return a stretch of the list as `from_anthropic_context` gives it."""
    system = import_system(given[0], specs) if prompted and start == 0 < end else []
    first = max(start, prompted)
    items = import_messages(given[first:end], specs, first - prompted)
    for item in items:
        hints = old = item.get("metadata", {}).get(HINTS, {})
        if "tool_call_id" in item:  # the list says where one message ends
            hints = {**hints, "apart": True}
        elif specs.roles[item["role"]].sent_as == "user":
            hints = noted(item["content"], hints, specs.prose.prose)
        if hints is not old:
            item["metadata"] = {HINTS: hints}
    return system + items


def _label(item: Json, id: Any = None) -> Label:
    return Label(id, item["role"], pinned="pinned" in item, metadata=item.get("metadata"))


def _in_place_of(old: Message, item: Json) -> Message:
    """Return the item with a stored message's id, place and origin, and what the user said of it."""
    label, said = _label(item, old.id), old.label
    metadata = omit(said.metadata or {}, HINTS) | (label.metadata or {})
    label = said._replace(role=label.role, pinned=said.pinned or label.pinned, metadata=metadata or None)
    return _with_origin(new_message(label, item["content"], old.order, old.specs, str), old.origin)


def _with_origin(message: Message, origin: Origin | None) -> Message:
    return message.changed(origin=origin._replace(signed=message.signed_part())) if origin else message


def _is_same(new: Message, old: Message) -> bool:
    """A new system prompt takes the place of the old one. So does a reply that a framework has respelled."""
    if new.top_level or old.top_level:
        return new.top_level == old.top_level
    return new.digest == old.digest or (new.side == old.side == "assistant" and gist(new)[1] == gist(old)[1])


@derived
def gist(reply: Message) -> tuple[str, str]:
    """Name a reply by its words and its calls' ids, which no framework respells: with signatures, and not."""
    words = "".join("".join(block.text or "" for block in reply.blocks).split())
    said = digest(" ".join([words, *(str(block.call) for block in reply.blocks if block.spec.call_id)]))
    return digest(said + "".join(str(block.data.get(block.spec.bound, "")) for block in reply.blocks)), said

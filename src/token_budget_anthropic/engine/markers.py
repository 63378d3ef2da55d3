"""Placing cache markers where they pay: at the end, at the stable head, and across a wide turn."""

from typing import NamedTuple

from ..convert.assemble import assemble_messages
from ..core.values import Json, dig
from ..model.block import Block, walk
from ..model.frozen import derived
from ..model.message import NO_HINTS, Message
from .draft import Draft

_SHORT: Json = {"type": "ephemeral"}
_LONG: Json = {**_SHORT, "ttl": "1h"}
_TOOLS, _SYSTEM = -2, -1  # places, like the positions of messages


class Marked(NamedTuple):
    tools: list[Json] | None
    system: list[Message]
    messages: list[Message]


def with_markers(draft: Draft) -> Marked:
    """Add markers around those that the app has set, as far as the API's limit allows."""
    settings, tools, system, messages = draft.settings, draft.mending.tools, draft.system, draft.messages[:]
    own = _own_markers(draft)
    free = settings.specs.models.limits["cache_markers"] - len(own) - (not settings.is_request)
    taken = {place for place, _ in own if place < 0 or _ends_marked(messages[place])}
    taken |= {len(messages) - 1} if draft.mending.options.get("cache_control") else set()
    last_long = max((place for place, marker in own if dig(marker, ("ttl",)) == "1h"), default=-3)
    for place in [place for place in _places(draft) if place not in taken][: max(free, 0)]:
        long = place < last_long  # a 1h marker may not follow a 5m one
        if place == _TOOLS and tools:
            at = max(at for at, tool in enumerate(tools) if not tool.get("defer_loading"))
            tools = [*tools[:at], {**tools[at], "cache_control": _LONG if long else _SHORT}, *tools[at + 1 :]]
        elif place == _SYSTEM:
            system = [_marked(_joined(system), long)]
        else:
            messages[place] = _marked(messages[place], long)
    return Marked(tools, system, messages)


def _own_markers(draft: Draft) -> list[tuple[int, object]]:
    """Return the place of each marker that the request has. The top-level one stands for the end."""
    mending = draft.mending
    holders = [(_TOOLS, tool) for tool in mending.tools or ()] + [(len(draft.messages) - 1, mending.options)]
    if "marker" in mending.traits:
        placed = [*((_SYSTEM, message) for message in draft.system), *enumerate(draft.messages)]
        holders += [(at, b.data) for at, m in placed if "marker" in m.traits for b in walk(m.blocks)]
    return [(place, holder["cache_control"]) for place, holder in holders if holder.get("cache_control")]


def _places(draft: Draft) -> list[int]:
    """Return the places worth marking, best first. The first request of a conversation has none."""
    messages, settings = draft.messages, draft.settings
    end = _last_user_message(messages, len(messages))
    reply = next((at for at in range(end, -1, -1) if messages[at].side == "assistant"), None)
    if reply is None:
        return []
    before = _last_user_message(messages, reply)  # where the last request ended
    wide = (
        sum(len(message.blocks) for message in messages[before + 1 : end + 1])
        >= settings.specs.api["cache_lookback"]
    )
    loaded = settings.is_request and any(not tool.get("defer_loading") for tool in settings.tools or ())
    wanted = {
        end: True,
        before: before >= 0 and wide,
        _SYSTEM: bool(draft.system and _last_cacheable(draft.system[-1])),
        _TOOLS: loaded,
        # An app may add the time or retrieved text to its last message alone, and take it out again.
        reply: settings.is_request and _last_cacheable(messages[reply]) is not None,
    }
    task = [0] if messages[0].side == "user" and _last_cacheable(messages[0]) else []  # it outlasts every cut
    return [*dict.fromkeys([*(place for place, worth in wanted.items() if worth), *task])]


def _last_user_message(messages: list[Message], end: int) -> int:
    markable = (
        at for at in range(end - 1, -1, -1) if messages[at].side == "user" and _last_cacheable(messages[at])
    )
    return next(markable, -3)


def _last_cacheable(message: Message) -> Block | None:
    return next(
        (b for b in reversed(message.blocks) if b.spec.type and b.spec.cacheable and b.text != ""), None
    )


def _ends_marked(message: Message) -> bool:
    return any(block.data.get("cache_control") for block in walk(filter(None, [_last_cacheable(message)])))


def _joined(system: list[Message]) -> Message:
    """Several system messages are sent as one text, which marking one of them would split."""
    if len(system) == 1:
        return system[0]
    whole = assemble_messages(system, system[0].specs)["system"]
    return Message(system[0].label, whole, NO_HINTS, system[0].specs, system[0].order)


def _marked(message: Message, long: bool) -> Message:
    return _both_ways(message)[long]


@derived
def _both_ways(message: Message) -> list[Message]:
    last = _last_cacheable(message)
    return [
        message.rewritten(
            [b.mended({**b.data, "cache_control": marker}) if b is last else b for b in message.blocks]
        )
        for marker in (_SHORT, _LONG)
    ]

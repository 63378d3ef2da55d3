"""Placing cache markers where they pay: at the end, at the stable head, and across a wide turn."""

from copy import copy

from ..core.values import Json, dig
from ..formats.anthropic.assemble import assemble_messages
from ..model.block import Block, walk
from ..model.frozen import derived
from ..model.message import NO_HINTS, Message
from ..rules.mending import Mending

_SHORT: Json = {"type": "ephemeral"}
_LONG: Json = {**_SHORT, "ttl": "1h"}
_NOWHERE, _TOOLS, _SYSTEM = -3, -2, -1  # places, like the positions of messages


def with_markers(mending: Mending, ending: int) -> Mending:
    """Add markers around the app's, as far as the API allows. The last `ending` messages will not be kept."""
    settings, tools, system, messages = mending.settings, mending.tools, mending.system, mending.messages[:]
    own = _own_markers(mending)
    free = settings.specs.models.limits["cache_markers"] - len(own) - (not settings.is_request)
    taken = {place for place, _ in own if place < 0 or _ends_marked(messages[place])}
    taken |= {len(messages) - 1} if mending.options.get("cache_control") else set()
    last_long = max((place for place, marker in own if dig(marker, ("ttl",)) == "1h"), default=_NOWHERE)
    for place in [place for place in _places(mending, ending) if place not in taken][: max(free, 0)]:
        long = place < last_long  # a 1h marker may not follow a 5m one
        if place == _TOOLS and tools:
            at = max(at for at, tool in enumerate(tools) if not tool.get("defer_loading"))
            tools = [*tools[:at], {**tools[at], "cache_control": _LONG if long else _SHORT}, *tools[at + 1 :]]
        elif place == _SYSTEM:
            system = [_marked(_joined(system))[long]]
        else:
            messages[place] = _marked(messages[place])[long]
    marked = copy(mending)
    marked.tools, marked.system, marked.messages = tools, system, messages
    return marked


def _own_markers(mending: Mending) -> list[tuple[int, object]]:
    """Return the place of each marker that the request has. The top-level one stands for the end."""
    holders = [(_TOOLS, tool) for tool in mending.tools or ()] + [
        (len(mending.messages) - 1, mending.options)
    ]
    if "marker" in mending.traits:
        placed = [*((_SYSTEM, message) for message in mending.system), *enumerate(mending.messages)]
        holders += [(at, b.data) for at, m in placed if "marker" in m.traits for b in walk(m.blocks)]
    return [(place, holder["cache_control"]) for place, holder in holders if holder.get("cache_control")]


def _places(mending: Mending, ending: int) -> list[int]:
    """Return the places worth marking, best first. The first request of a conversation has none."""
    messages, settings = mending.messages, mending.settings
    end = _last_user_message(messages, len(messages))
    reply = next((at for at in range(end, -1, -1) if messages[at].side == "assistant"), None)
    if reply is None:
        return []
    before = _last_user_message(messages, reply)  # where the last request ended
    wide = sum(len(m.blocks) for m in messages[before + 1 : end + 1]) >= settings.specs.api["cache_lookback"]
    loaded = settings.is_request and any(not tool.get("defer_loading") for tool in settings.tools or ())
    kept = max(len(messages) - 1 - ending, 0)
    wanted = [
        (kept, ending and _last_cacheable(messages[kept])),
        (end, True),
        (before, before >= 0 and wide),
        (_SYSTEM, mending.system and _last_cacheable(mending.system[-1])),
        (_TOOLS, loaded),
        # An app may add the time or retrieved text to its last message alone, and take it out again.
        (reply, settings.is_request and _last_cacheable(messages[reply])),
        (0, messages[0].side == "user" and _last_cacheable(messages[0])),  # the task outlasts every cut
    ]
    return [*dict.fromkeys(place for place, worth in wanted if worth)]


def _last_user_message(messages: list[Message], end: int) -> int:
    markable = (
        at for at in range(end - 1, -1, -1) if messages[at].side == "user" and _last_cacheable(messages[at])
    )
    return next(markable, _NOWHERE)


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


@derived
def _marked(message: Message) -> list[Message]:
    """Return it with a short marker, and with a long one."""
    last = _last_cacheable(message)
    return [
        message.rewritten([b.marked(marker) if b is last else b for b in message.blocks])
        for marker in (_SHORT, _LONG)
    ]

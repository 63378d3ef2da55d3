"""Where cache markers can go in a request, and putting them there. `budget/marking.py` decides how far."""

from collections.abc import Iterable, Iterator
from copy import copy

from ..core.values import Json, dig
from ..formats.anthropic.assemble import assemble_messages
from ..model.block import Block, walk
from ..model.message import NO_HINTS, Message
from ..rules.repair import Repair
from .tools import is_deferred

# Where a marker can go: a section of the request, and the index of a block or a tool within it.
# A section is `TOOLS`, `SYSTEM` or a message's index, so places sort in the order that the API caches them.
Place = tuple[int, int]
TOOLS, SYSTEM = -2, -1
START: Place = (TOOLS, -1)  # before all

_FIVE_MINUTES: Json = {"type": "ephemeral"}
_ONE_HOUR: Json = {**_FIVE_MINUTES, "ttl": "1h"}


def end_of_history(repair: Repair, ending: int = 0) -> Place | None:
    """Return the last place that the next request will share, if the app drops the last `ending` messages."""
    messages = repair.messages
    kept = range(len(messages) - 1 - ending, -1, -1)
    ends = (end_of(repair, at) for at in kept if ending or messages[at].side == "user")
    return next(filter(None, ends), None)


def end_of(repair: Repair, section: int) -> Place | None:
    """Return the last place that can take a marker in a message, the system prompt or the tools."""
    return max(places_in(repair, section), default=None)


def places_in(repair: Repair, section: int) -> list[Place]:
    """Return the places that can take a marker in a section: a message's position, `SYSTEM` or `TOOLS`."""
    if section == TOOLS:
        tools = repair.tools if repair.tools and repair.settings.is_request else ()
        return [(TOOLS, at) for at, tool in enumerate(tools) if not is_deferred(tool)]
    blocks = enumerate(blocks_of(repair, section))
    return [(section, at) for at, b in blocks if b.spec.type and b.spec.cacheable and b.text != ""]


def blocks_of(repair: Repair, section: int) -> list[Block]:
    """Return the blocks of a section: a message's position, or `SYSTEM`."""
    if section == SYSTEM:
        return _as_one_message(repair.system).blocks if repair.system else []
    return repair.messages[section].blocks


def own_markers(repair: Repair) -> dict[Place, bool]:
    """Return the places of the app's own markers, and whether each lasts an hour."""
    return {place: dig(marker, ("ttl",)) == "1h" for place, marker in _own_markers(repair)}


def lasts_an_hour(repair: Repair, own: dict[Place, bool]) -> bool:
    """Tell whether our markers last an hour, beside the app's `own`.

    They do not if one of those lasts five minutes. The API rejects a longer marker after it, and a longer
    one before it would raise the price of the app's own write.
    """
    return repair.settings.cache == "1h" and all(own.values())


def choose_places(repair: Repair, end: Place | None, repeated: Place | None = None) -> list[Place]:
    """Return the places to mark, as many as the API allows beside the app's own.

    Only the last marker costs anything. It is at the `end` of the history, or else where the `repeated` start
    of the request ends. The others are there for the day when something before it changes.
    """
    if not (last := end or repeated):
        return []
    previous_end = end and _previous_end_if_too_far(repair, end)
    wanted = [end, previous_end, repeated, end_of(repair, SYSTEM), end_of(repair, TOOLS)]  # most useful first
    if end and repair.settings.is_request:  # the app may add text to its last message, and take it out again
        wanted.append(_last_place_before(repair, end[0], "assistant"))
    if end and repair.messages[0].side == "user":  # the task outlasts every cut
        wanted.append(end_of(repair, 0))
    own = [place for place, _ in _own_markers(repair)]
    free = repair.specs.models.limits["cache_markers"] - len(own)
    if not repair.settings.is_request:
        free -= 1  # the app may still add a top-level marker
    places = dict.fromkeys(place for place in wanted if place and place <= last and place not in own)
    return [*places][: max(free, 0)]


def with_markers(repair: Repair, places: Iterable[Place]) -> Repair:
    """Return a copy with markers at these places. A 1h marker may not follow a 5m one."""
    own, marked = own_markers(repair), copy(repair)
    marked.messages = repair.messages[:]
    for place in places:
        section, at = place
        if place in own or section >= len(repair.messages) or place not in places_in(repair, section):
            continue  # the places of an earlier request, which a resume repeats
        precedes_long = any(other > place and is_long for other, is_long in own.items())
        _mark(
            marked, section, at, _ONE_HOUR if precedes_long or lasts_an_hour(repair, own) else _FIVE_MINUTES
        )
    return marked


def _mark(repair: Repair, section: int, at: int, marker: Json) -> None:
    """Put a marker on the tool or block at this place, changing `repair`."""
    if section == TOOLS:
        tools = repair.tools = [*(repair.tools or ())]
        tools[at] = {**tools[at], "cache_control": marker}
        return
    message = _as_one_message(repair.system) if section == SYSTEM else repair.messages[section]
    blocks = message.blocks[:]
    blocks[at] = blocks[at].marked(marker)
    if section == SYSTEM:
        repair.system = [message.rewritten(blocks)]
    else:
        repair.messages[section] = message.rewritten(blocks)


def _own_markers(repair: Repair) -> Iterator[tuple[Place, object]]:
    """Yield each marker that the request has, with its place. The top-level one stands for the end."""
    holders = [((TOOLS, at), tool) for at, tool in enumerate(repair.tools or ())]
    if "marker" in repair.traits:
        sections = [SYSTEM, *(at for at, message in enumerate(repair.messages) if "marker" in message.traits)]
        blocks = (
            ((section, at), block)
            for section in sections
            for at, block in enumerate(blocks_of(repair, section))
        )
        holders += [(place, inner.data) for place, block in blocks for inner in walk([block])]
    if repair.options.get("cache_control") and repair.messages:
        last = len(repair.messages) - 1
        holders.append((end_of(repair, last) or (last, 0), repair.options))
    return ((place, holder["cache_control"]) for place, holder in holders if holder.get("cache_control"))


def _previous_end_if_too_far(repair: Repair, end: Place) -> Place | None:
    """Return where the previous request ended, if the API would not find its cache entry from `end`.

    The API looks for an entry only a fixed number of blocks back from each marker.
    """
    last_message, _ = end
    side = repair.messages[last_message].side
    between = _last_place_before(repair, last_message, "user" if side == "assistant" else "assistant")
    if not (previous_end := between and _last_place_before(repair, between[0], side)):
        return None
    new_messages = repair.messages[previous_end[0] + 1 : last_message + 1]
    new_blocks = sum(len(message.blocks) for message in new_messages)
    return previous_end if new_blocks >= repair.specs.api["cache_lookback"] else None


def _last_place_before(repair: Repair, before: int, side: str) -> Place | None:
    """Return the last place for a marker in the user's or the assistant's messages before a position."""
    ends = (end_of(repair, at) for at in range(before - 1, -1, -1) if repair.messages[at].side == side)
    return next(filter(None, ends), None)


def _as_one_message(system: list[Message]) -> Message:
    """Return the system prompt as one message.

    Several system messages are sent as one text, which marking one of them would split.
    """
    if len(system) == 1:
        return system[0]
    whole = assemble_messages(system, system[0].specs)["system"]
    return Message(system[0].label, whole, NO_HINTS, system[0].specs, system[0].order)

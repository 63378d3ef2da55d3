"""Rules about cache markers."""

from typing import NamedTuple

from ..core.values import Json, dig, omit
from ..model.block import Block, walk
from ..model.frozen import memoized
from ..model.message import Message
from .repair import Repair, Violation, rewrite_nested


class Marker(NamedTuple):
    holder: Json
    where: Message | str
    block: Block | None = None

    @property
    def long(self) -> bool:
        return bool(dig(self.holder, ("cache_control", "ttl")) == "1h")

    def too_many(self) -> Violation:
        return Violation("cache-4", "is one cache marker too many", self.where, self.block)


def cache_markers(repair: Repair) -> None:
    top = [Marker(repair.options, "cache_control")] if repair.options.get("cache_control") else []
    # A budget that is told of no request cannot see the top-level marker, so it leaves room for one.
    is_request = repair.settings.is_request
    most = repair.specs.models.limits["cache_markers"] - (len(top) if is_request else 1)
    tools = [Marker(t, f"tools[{at}]") for at, t in enumerate(repair.tools or ()) if t.get("cache_control")]
    new: dict[int, Json] = {}  # by the identity of what holds the marker
    for marker in [marker for marker in tools if marker.holder.get("defer_loading")]:
        repair.report("cache-place", "is deferred, so it cannot carry a cache marker", marker.where)
        new[id(marker.holder)] = omit(marker.holder, "cache_control")
        tools.remove(marker)
    system, messages = _markers(repair.system), _markers(_newest_marked(repair, most))

    markers = tools + system + messages
    spare = messages[:-1] + system[:-1] + (tools if is_request else []) + system[-1:] + messages[-1:]
    for marker in spare[: max(len(markers) - most, 0)]:
        repair.violations.append(marker.too_many())
        new[id(marker.holder)] = omit(marker.holder, "cache_control")

    short = False
    for marker in markers + top:
        if id(marker.holder) in new:
            continue
        if marker.long and short:
            repair.report("cache-ttl", "has a 1h marker after a 5m one", marker.where, marker.block)
            new[id(marker.holder)] = {
                **marker.holder,
                "cache_control": omit(marker.holder["cache_control"], "ttl"),
            }
        short = short or not marker.long

    last = messages[-1] if top and messages and id(messages[-1].holder) not in new else None
    if last and _is_last(last, repair) and last.long and not top[0].long:
        repair.report("cache-ttl", "has another ttl than the top-level marker", last.where, last.block)
        new[id(last.holder)] = omit(last.holder, "cache_control")
    if new:
        repair.rewrite("marker", lambda _, block: _changed(block, new))
        repair.tools = repair.tools and [new.get(id(tool), tool) for tool in repair.tools]
        repair.options = new.get(id(repair.options), repair.options)


def marked_like(version: Message, whole: Message) -> Message:
    """Return a shortened version of a message, with the markers that the whole one now has."""

    def name(block: Block) -> tuple[str, str]:
        return block.data["type"], block.call or block.answer or block.digest

    markers = {name(m.block): m.holder["cache_control"] for m in _markers([whole]) if m.block}
    bare = _unmarked(version)[0]
    return bare.rewritten([b.marked(markers[name(b)]) if name(b) in markers else b for b in bare.blocks])


def _newest_marked(repair: Repair, most: int) -> list[Message]:
    """Return the last `most` messages with markers. Earlier ones have too many, and lose them."""
    if "marker" not in repair.traits:
        return []
    messages = repair.messages = repair.messages[:]
    marked = [at for at, message in enumerate(messages) if "marker" in message.traits]
    for at in marked[:-most]:
        messages[at], violations = _unmarked(messages[at])
        repair.violations += violations
    return [messages[at] for at in marked[-most:]]


@memoized
def _unmarked(message: Message) -> tuple[Message, list[Violation]]:
    markers = _markers([message])
    new = {id(marker.holder): omit(marker.holder, "cache_control") for marker in markers}
    return message.rewritten([_changed(b, new) for b in message.blocks]), [m.too_many() for m in markers]


def _markers(messages: list[Message]) -> list[Marker]:
    return [
        Marker(inner.data, message, block)
        for message in messages
        for block in message.blocks
        for inner in walk([block])
        if inner.data.get("cache_control")
    ]


def _is_last(marker: Marker, repair: Repair) -> bool:
    blocks = repair.messages[-1].blocks
    return bool(blocks) and blocks[-1].data is marker.holder


def _changed(outer: Block, new: dict[int, Json]) -> Block:
    def change(block: Block) -> Block:
        return block.repaired(new[id(block.data)]) if id(block.data) in new else block

    return rewrite_nested(change(outer), change)

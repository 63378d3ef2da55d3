"""Rules about cache markers."""

from typing import NamedTuple

from ..convert.turn import Turn
from ..core.values import Json, dig, omit
from ..model.block import Block, walk
from .mending import CACHE, Mending, rewrite_nested


class Marker(NamedTuple):
    holder: Json
    where: Turn | str
    block: Block | None = None

    @property
    def long(self) -> bool:
        return bool(dig(self.holder, ("cache_control", "ttl")) == "1h")


def cache_markers(mending: Mending) -> None:
    tools = [Marker(t, f"tools[{at}]") for at, t in enumerate(mending.tools or ()) if t.get("cache_control")]
    system, messages = _markers(mending.system), _markers(mending.turns)
    top = [Marker(mending.options, "cache_control")] if mending.options.get("cache_control") else []
    new: dict[int, Json] = {}  # by the identity of what holds the marker

    # A budget cannot see the top-level marker that its users pass, so it leaves room for one.
    most = mending.specs.models.limits["cache_markers"] - (len(top) if mending.whole else 1)
    markers = tools + system + messages
    spare = messages[:-1] + system[:-1] + (tools if mending.whole else []) + system[-1:] + messages[-1:]
    for marker in spare[: max(len(markers) - most, 0)]:
        mending.report("cache-4", "is one cache marker too many", marker.where, marker.block)
        new[id(marker.holder)] = omit(marker.holder, "cache_control")

    short = False
    for marker in markers + top:
        if id(marker.holder) in new:
            continue
        if marker.long and short:
            mending.report("cache-ttl", "has a 1h marker after a 5m one", marker.where, marker.block)
            new[id(marker.holder)] = {
                **marker.holder,
                "cache_control": omit(marker.holder["cache_control"], "ttl"),
            }
        short = short or not marker.long

    if top and messages and not new and _is_last(messages[-1], mending) and messages[-1].long != top[0].long:
        mending.report("cache-ttl", "has another ttl than the top-level marker", *messages[-1][1:])
        new[id(messages[-1].holder)] = omit(messages[-1].holder, "cache_control")
    if new:
        _apply(mending, new)


def _markers(turns: list[Turn]) -> list[Marker]:
    return [
        Marker(inner.data, turn, block)
        for turn in turns
        if turn.marks & CACHE
        for block in turn.blocks
        for inner in walk([block])
        if inner.data.get("cache_control")
    ]


def _is_last(marker: Marker, mending: Mending) -> bool:
    blocks = mending.turns[-1].blocks
    return bool(blocks) and blocks[-1].data is marker.holder


def _apply(mending: Mending, new: dict[int, Json]) -> None:
    def change(block: Block) -> Block:
        return block.mended(new[id(block.data)]) if id(block.data) in new else block

    def outer(_: Turn, block: Block) -> Block:
        inner = rewrite_nested(change(block), change)
        return block if inner is block else block.mended(inner.data)

    mending.rewrite(CACHE, outer)
    mending.tools = mending.tools and [new.get(id(tool), tool) for tool in mending.tools]
    mending.options = new.get(id(mending.options), mending.options)

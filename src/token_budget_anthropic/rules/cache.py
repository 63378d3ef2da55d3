"""Rules about cache markers."""

from typing import NamedTuple

from ..core.values import Json, dig, omit
from ..model.block import Block, walk
from ..model.frozen import memoized
from ..model.message import Message
from .repair import Repair, Violation, rewrite_nested


class Marker(NamedTuple):
    """A cache marker. `holder` is the block, tool or request body that has the `cache_control`."""

    holder: Json
    where: Message | str
    block: Block | None = None

    @property
    def lasts_an_hour(self) -> bool:
        return bool(dig(self.holder, ("cache_control", "ttl")) == "1h")

    def too_many(self) -> Violation:
        return Violation("cache-4", "is one cache marker too many", self.where, self.block)


def check_cache_markers(repair: Repair) -> None:
    """Remove the cache markers that are misplaced or too many, and shorten a 1h marker after a 5m one."""
    top_level = [Marker(repair.options, "cache_control")] if repair.options.get("cache_control") else []
    # `get_context` cannot see whether the app will add a top-level marker, so it leaves room for one.
    is_request = repair.settings.is_request
    max_markers = repair.specs.models.limits["cache_markers"] - (len(top_level) if is_request else 1)
    tools = [Marker(t, f"tools[{at}]") for at, t in enumerate(repair.tools or ()) if t.get("cache_control")]
    replacements: dict[int, Json] = {}  # by the `id()` of a marker's holder
    for marker in [marker for marker in tools if marker.holder.get("defer_loading")]:
        repair.report("cache-place", "is deferred, so it cannot carry a cache marker", marker.where)
        replacements[id(marker.holder)] = omit(marker.holder, "cache_control")
        tools.remove(marker)
    system = _find_markers(repair.system)
    messages = _find_markers(_keep_newest_markers(repair, max_markers))

    markers = tools + system + messages
    least_useful_first = (
        messages[:-1] + system[:-1] + (tools if is_request else []) + system[-1:] + messages[-1:]
    )
    for marker in least_useful_first[: max(len(markers) - max_markers, 0)]:
        repair.violations.append(marker.too_many())
        replacements[id(marker.holder)] = omit(marker.holder, "cache_control")

    seen_five_minutes = False
    for marker in markers + top_level:
        if id(marker.holder) in replacements:
            continue
        if marker.lasts_an_hour and seen_five_minutes:
            repair.report("cache-ttl", "has a 1h marker after a 5m one", marker.where, marker.block)
            replacements[id(marker.holder)] = {
                **marker.holder,
                "cache_control": omit(marker.holder["cache_control"], "ttl"),
            }
        seen_five_minutes = seen_five_minutes or not marker.lasts_an_hour

    last = messages[-1] if top_level and messages and id(messages[-1].holder) not in replacements else None
    if last and _is_on_last_block(last, repair) and last.lasts_an_hour and not top_level[0].lasts_an_hour:
        repair.report("cache-ttl", "has another ttl than the top-level marker", last.where, last.block)
        replacements[id(last.holder)] = omit(last.holder, "cache_control")
    if replacements:
        repair.rewrite("marker", lambda _, block: _apply_replacements(block, replacements))
        repair.tools = repair.tools and [replacements.get(id(tool), tool) for tool in repair.tools]
        repair.options = replacements.get(id(repair.options), repair.options)


def with_markers_of(shortened: Message, original: Message) -> Message:
    """Return the shortened version of a message, with the cache markers that the original now has."""

    def key(block: Block) -> tuple[str, str]:
        return block.data["type"], block.call or block.answer or block.digest

    markers = {key(m.block): m.holder["cache_control"] for m in _find_markers([original]) if m.block}
    unmarked, _ = _strip_markers(shortened)
    return unmarked.rewritten(
        [b.marked(markers[key(b)]) if key(b) in markers else b for b in unmarked.blocks]
    )


def _keep_newest_markers(repair: Repair, count: int) -> list[Message]:
    """Strip the markers from all but the last `count` messages that have any, and return those messages."""
    if "marker" not in repair.traits:
        return []
    messages = repair.messages = repair.messages[:]
    marked = [at for at, message in enumerate(messages) if "marker" in message.traits]
    for at in marked[:-count]:
        messages[at], violations = _strip_markers(messages[at])
        repair.violations += violations
    return [messages[at] for at in marked[-count:]]


@memoized
def _strip_markers(message: Message) -> tuple[Message, list[Violation]]:
    """Return a message without cache markers, and a "too many" violation for each that it had."""
    markers = _find_markers([message])
    replacements = {id(marker.holder): omit(marker.holder, "cache_control") for marker in markers}
    unmarked = message.rewritten([_apply_replacements(block, replacements) for block in message.blocks])
    return unmarked, [marker.too_many() for marker in markers]


def _find_markers(messages: list[Message]) -> list[Marker]:
    return [
        Marker(inner.data, message, block)
        for message in messages
        for block in message.blocks
        for inner in walk([block])
        if inner.data.get("cache_control")
    ]


def _is_on_last_block(marker: Marker, repair: Repair) -> bool:
    blocks = repair.messages[-1].blocks
    return bool(blocks) and blocks[-1].data is marker.holder


def _apply_replacements(outer: Block, replacements: dict[int, Json]) -> Block:
    """Replace the JSON of a block and of those inside it. The keys are the old JSON's `id()`."""

    def change(block: Block) -> Block:
        return block.repaired(replacements[id(block.data)]) if id(block.data) in replacements else block

    return rewrite_nested(change(outer), change)

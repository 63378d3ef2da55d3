"""The order in which each set of tools was first sent, so that every worker sends it in that order."""

from ..core.values import Json, digest
from ..counting.settings import Settings
from ..engine.tools import in_order, order_of_tools

_MOST_SETS = 32  # for each name; past it, the oldest are dropped
_HASH = 6  # characters


def with_stored_order(settings: Settings, orders: Json) -> tuple[Settings, Json]:
    """Return the settings with their tools in the stored order, and `orders`, with any new set added.

    An order holds no tool names. Its key is their hash, and its value is each one's alphabetical rank.
    """
    names = order_of_tools(settings.tools)
    if len(names) < 2 or settings.tools is None:
        return settings, orders
    sorted_names = sorted(names)
    key = digest(sorted_names)[:_HASH]
    if len(orders.get(key, ())) != len(names):
        ranks = {name: rank for rank, name in enumerate(sorted_names)}
        return settings, dict([*orders.items(), (key, [ranks[name] for name in names])][-_MOST_SETS:])
    tools = in_order(settings.tools, [sorted_names[rank] for rank in orders[key]])
    return settings if tools is settings.tools else settings.changed(tools=tools), orders

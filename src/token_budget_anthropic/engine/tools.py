"""Keeping the tools in one order. They open the cached prefix, so a new order misses the whole cache."""

from collections.abc import Sequence

from ..core.values import Json, dig, omit


def is_deferred(tool: Json) -> bool:
    """Tell whether a tool, or any member of a toolset, is loaded only when the model searches for it."""
    members = tool["configs"].values() if type(tool.get("configs")) is dict else ()
    return any(dig(each, ("defer_loading",)) for each in (tool, tool.get("default_config"), *members))


def order_of_tools(tools: Sequence[Json] | None) -> list[str]:
    """Return the names of the tools that are part of the prefix. A toolset has a type in place of a name."""
    return [_name(tool) for tool in tools or () if not tool.get("defer_loading")]


def in_order(tools: list[Json], order: list[str]) -> list[Json]:
    """Return the tools in an earlier order, if they are the same tools. Markers keep their positions."""
    names = order_of_tools(tools)
    if names == order or sorted(names) != sorted(order) or len({*names}) < len(names):
        return tools
    positions = [at for at, tool in enumerate(tools) if not tool.get("defer_loading")]
    by_name, ordered = {_name(tools[at]): tools[at] for at in positions}, tools[:]
    for at, name in zip(positions, order, strict=True):
        marker = {key: value for key, value in tools[at].items() if key == "cache_control"}
        ordered[at] = omit(by_name[name], "cache_control") | marker
    return ordered


def _name(tool: Json) -> str:
    return str(tool.get("name") or f"{tool.get('type')} {tool.get('mcp_server_name')}")

"""A normal form for conversations, so that two which the API reads alike compare equal."""

from itertools import takewhile
from typing import Any

from ..core.values import Json, as_text, omit
from ..specs import Specs

# What the API assumes of a block that leaves the field out. Null is such a value for every field.
_DEFAULTS: dict[str, list[Any]] = {
    "caller": [{"type": "direct"}],
    "citations": [[], {"enabled": False}],
    "is_error": [False],
}


def meaning(request: Json, specs: Specs) -> Json:
    """Return a request's `system` and `messages` in normal form.

    All content is a list of blocks, consecutive messages of one role are merged, tool results are sorted by
    id, and fields with their default value are left out.
    """
    turns: list[Json] = []
    for message in request["messages"]:
        content = _normal_content(message.get("content", []), specs)
        if turns and message.keys() == turns[-1].keys() and message["role"] == turns[-1]["role"]:
            content = turns.pop()["content"] + content
        summaries = [
            at
            for at, block in enumerate(content)
            if block.get("type") == "compaction" and block.get("content")
        ]
        if summaries:  # the API reads nothing before its latest summary
            turns, content = [], content[summaries[-1] :]
        results = [*takewhile(lambda block: block.get("type") == "tool_result", content)]
        content[: len(results)] = sorted(results, key=lambda block: str(block.get("tool_use_id")))
        turns.append({**message, "content": content})
    return {"system": _normal_content(request.get("system") or [], specs), "messages": turns}


def _normal_content(content: Any, specs: Specs) -> list[Json]:
    if type(content) is str:
        return [{"type": "text", "text": content}] if content else []
    return [_normal_block(block, specs) for block in content]


def _normal_block(original: Json, specs: Specs) -> Json:
    """Return a block without its default values, and with a result's content in normal form too."""
    block = {key: value for key, value in original.items() if value not in [None, *_DEFAULTS.get(key, ())]}
    if block.get("cache_control") == {"type": "ephemeral", "ttl": "5m"}:  # the default lifetime
        block["cache_control"] = {"type": "ephemeral"}
    if block.get("type", "").endswith("_result") and block["type"] in specs.blocks:
        inner = block.pop("content", [])
        inner = _normal_block(inner, specs) if type(inner) is dict else _normal_content(inner, specs)
        if inner:
            block["content"] = inner
    return block


def blocks_of(conversation: Json, role: str | None = None) -> list[Json]:
    """Return the blocks of every message, or of one role's. The conversation comes from `meaning`."""
    messages = conversation["messages"]
    return [block for message in messages if role in (None, message["role"]) for block in message["content"]]


def text_of(blocks: list[Json]) -> str:
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")


def types_of(conversation: Json) -> list[str]:
    return [as_text(block.get("type")) for block in blocks_of(conversation)]


def sequence_of(conversation: Json) -> list[tuple[str, Json]]:
    """Return each block with its role, without cache markers. Caching and signatures depend on this."""
    messages = [{"role": "system", "content": conversation["system"]}, *conversation["messages"]]
    return [(m["role"], omit(block, "cache_control")) for m in messages for block in m["content"]]

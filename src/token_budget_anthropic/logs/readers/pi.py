"""Translates the lines of a pi session into Claude Code's, whose messages are in the API's shape."""

from typing import Any

from ...core.values import Json, dig, omit

LINE_TYPES = ("session", "message", "compaction", "model_change", "thinking_level_change")

_USAGE = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cacheRead": "cache_read_input_tokens",
    "cacheWrite": "cache_creation_input_tokens",
}


class Translator:
    def __init__(self) -> None:
        self._lines: list[Json] = []  # pi's own, since a compaction keeps the latest ones

    def translate(self, line: Json) -> list[Json]:
        """Return the lines of Claude Code's that stand for one of pi's. A compaction becomes several."""
        self._lines.append(line)
        # Early versions have no ids. Each line then follows the one before.
        links = {"uuid": line.get("id"), "parentUuid": line["parentId"]} if "parentId" in line else {}
        if line["type"] != "compaction":
            return [_translated(line, is_billed=True) | links]
        summary = {"type": "user", "isCompactSummary": True, "message": {"content": str(line.get("summary"))}}
        kept = [_translated(old, is_billed=False) for old in self._kept(line)]
        return [summary, *kept, {"type": "link", **omit(links, "parentUuid")}]

    def _kept(self, compaction: Json) -> list[Json]:
        """Return the earlier lines that a compaction keeps after its summary."""
        if type(index := compaction.get("firstKeptEntryIndex")) is int:
            return self._lines[max(index, 0) :]
        ids = [line.get("id") for line in self._lines]
        first = compaction.get("firstKeptEntryId")
        return self._lines[ids.index(first) :] if first and first in ids else []


def _translated(line: Json, is_billed: bool) -> Json:
    """Return a line of pi's as one of Claude Code's. One with no message only links to its parent."""
    message = line["message"] if type(line.get("message")) is dict else {}
    role, content = message.get("role"), message.get("content")
    blocks = list(map(_block, content)) if type(content) is list else content
    if role == "toolResult":
        result = {"type": "tool_result", "tool_use_id": message.get("toolCallId"), "content": blocks}
        return {"type": "user", "message": {"content": [result | {"is_error": bool(message.get("isError"))}]}}
    if role == "user":
        return {"type": "user", "message": {"content": blocks}}
    if role != "assistant" or not blocks:  # a request that was aborted leaves an empty reply
        return {"type": "link"}
    usage = {ours: dig(message, ("usage", theirs)) for theirs, ours in _USAGE.items()}
    reply = {"role": role, "model": message.get("model"), "content": blocks, "usage": usage}
    time = message.get("timestamp") or line.get("timestamp")
    return {"type": "assistant", "message": reply, "timestamp": time, "isRepeated": not is_billed}


def _block(block: Any) -> Any:
    """Return a content block of pi's in the shape of the Messages API."""
    kind = dig(block, ("type",))
    if kind == "toolCall":
        arguments = block.get("arguments") or {}
        return {"type": "tool_use", "id": block.get("id"), "name": block.get("name"), "input": arguments}
    if kind == "thinking":
        return {"type": kind, "thinking": block.get("thinking"), "signature": block.get("thinkingSignature")}
    if kind == "image":
        source = {"type": "base64", "media_type": block.get("mimeType"), "data": block.get("data")}
        return {"type": kind, "source": source}
    return {"type": kind, "text": block.get("text")} if kind == "text" else block

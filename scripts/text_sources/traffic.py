"""Text from recorded API traffic, and from the transcripts of coding agents."""

import gzip
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import Texts, rng


def strings(value: Any) -> Texts:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def values(paths: list[Path], *keys: str) -> list[Any]:
    """Return the values under these keys in recordings."""
    found: list[Any] = []

    def note(item: dict[str, Any]) -> dict[str, Any]:
        found.extend(item[key] for key in keys if key in item)
        return item

    for path in paths:
        for line in gzip.decompress(path.read_bytes()).splitlines():
            json.loads(line, object_hook=note)
    return found


def chat(paths: list[Path]) -> list[str]:
    found = values(paths, "text", "content", "system", "thinking", "description")
    return sorted({value for value in found if isinstance(value, str)})


def tools(paths: list[Path]) -> Texts:
    return rewritten(sorted(set(map(json.dumps, values(paths, "tools", "input", "schema")))) * 2)


def rewritten(texts: Iterable[str]) -> Texts:
    styles: list[dict[str, Any]] = [{}, {}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 4}]
    for text in texts:
        with suppress(ValueError):
            yield json.dumps(json.loads(text), ensure_ascii=rng.random() < 0.05, **rng.choice(styles))


def blocks(paths: list[Path]) -> Iterable[dict[str, Any]]:
    for path in paths:
        for message in json.loads(gzip.decompress(path.read_bytes()))["messages"]:
            content = message["content"]
            yield from [{"type": "text", "text": content}] if isinstance(content, str) else content


def results(paths: list[Path]) -> Texts:
    """Yield the text of each tool result in these transcripts."""
    for block in blocks(paths):
        if block["type"] == "tool_result":
            content = block.get("content", "")
            yield from [content] if isinstance(content, str) else (part.get("text", "") for part in content)


def talk(paths: list[Path]) -> Texts:
    """Yield what the user and the agent wrote in these transcripts, with the arguments of calls."""
    for block in blocks(paths):
        yield from strings([block.get(key) for key in ("text", "thinking", "input")])

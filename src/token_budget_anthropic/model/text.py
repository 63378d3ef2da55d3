"""The readable text of a block, for searching, shortening and summarising."""

import re
from typing import Any

from ..core.values import Json, as_text, dig
from .block import Block

# A data URL, or base64 that is too long to be a name or an id.
_ENCODED = re.compile(r"data:[^,]{0,200};base64,.*|[\w+/-]{256,}+={0,2}", re.ASCII | re.DOTALL)


def text_of(block: Block) -> str:
    """Return the text that the model reads in a block. Thinking has none, and media get a placeholder."""
    if block.spec.prose or block.spec.bound:
        return block.text or ""
    parts = [] if block.spec.type else [_as_lines(split_encoded(block.data)[0])]
    for keys, kind in block.spec.cost:
        value = dig(block.data, keys)
        if kind == "content" and block.children:
            parts += map(text_of, block.children)
        elif kind in ("pixels", "pages"):
            parts.append(
                str(value.get("data", "")) if block.has_text_source else f"[{block.data['type']}, not text]"
            )
        elif value and kind not in ("sealed", "name"):
            parts.append(_as_lines(value))
    return "\n".join(filter(None, parts))


def transcript_of(block: Block) -> str:
    """Return a block's text. Any block but text is headed by its type, and a call by its tool's name too."""
    if block.spec.prose or block.spec.bound:
        return text_of(block)
    names = [name for keys, kind in block.spec.cost if kind == "name" and (name := dig(block.data, keys))]
    return " ".join([f"[{block.data['type']}]", *map(str, names), text_of(block)]).rstrip()


def is_opaque(key: str, holder: Json) -> bool:
    """Tell whether a field holds encrypted or encoded bytes, which cannot be read or shortened."""
    return key.startswith("encrypted_") or (key == "data" and holder.get("type") == "base64")


def is_encoded(value: Any) -> bool:
    """Tell whether a value that no spec describes looks like encoded bytes."""
    return type(value) is str and bool(_ENCODED.fullmatch(value))


def split_encoded(value: Any) -> tuple[Any, list[str]]:
    """Return a copy of a JSON value with "" in place of each piece of encoded data, and those pieces."""
    pieces: list[str] = []

    def without(item: Any) -> Any:
        if type(item) is dict:
            return {key: without(each) for key, each in item.items()}
        if type(item) is list:
            return list(map(without, item))
        if not is_encoded(item):
            return item
        pieces.append(item)
        return ""

    return without(value), pieces


def _as_lines(value: Any) -> str:
    """Return a JSON value as `key: value` lines. Unlike JSON, this keeps the line breaks in strings."""
    if type(value) is dict:
        return "\n".join(
            f"{key}: {_as_lines(item)}" for key, item in value.items() if not is_opaque(key, value)
        )
    if type(value) is list:
        return "\n".join(map(_as_lines, value))
    return value if type(value) is str else as_text(value)

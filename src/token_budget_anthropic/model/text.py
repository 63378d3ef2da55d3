"""The readable text of a block, for searching, shortening and summarising."""

from typing import Any

from ..core.values import Json, as_text, dig
from .block import Block


def text_of(block: Block) -> str:
    """Return the text that the model reads in a block. Thinking has none, and media get a placeholder."""
    if block.spec.prose or block.spec.bound:
        return block.text or ""
    parts = [] if block.spec.type else [_as_lines(block.data)]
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


def _as_lines(value: Any) -> str:
    """Return a JSON value as `key: value` lines. Unlike JSON, this keeps the line breaks in strings."""
    if type(value) is dict:
        return "\n".join(
            f"{key}: {_as_lines(item)}" for key, item in value.items() if not is_opaque(key, value)
        )
    if type(value) is list:
        return "\n".join(map(_as_lines, value))
    return value if type(value) is str else as_text(value)

"""The rules for one block alone."""

import base64
import re
from functools import lru_cache

from .reading import THINKING, Refused, inside, require

FIELDS = {
    "text": {"text", "citations"},
    "image": {"source", "transformations"},
    "document": {"source", "title", "context", "citations"},
    "search_result": {"source", "title", "content", "citations"},
    "tool_use": {"id", "name", "input", "caller", "toolset_name"},
    "tool_result": {"tool_use_id", "content", "is_error", "status", "toolset_name"},
    "tool_reference": {"tool_name"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
}
IMAGES = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8\xff", "image/gif": b"GIF8", "image/webp": b"RIFF"}


def check_block(path, block):
    kind = block["type"]
    path = f"{path}.{kind}"
    common = {"type"} if kind in THINKING else {"type", "cache_control"}
    for field in sorted(block.keys() - FIELDS[kind] - common) if kind in FIELDS else ():
        raise Refused(f"{path}.{field}: Extra inputs are not permitted")
    if kind == "text":
        require(block["text"], "messages: text content blocks must be non-empty")
    elif kind == "tool_use":
        pattern = "^[a-zA-Z0-9_-]+$"
        require(re.fullmatch(pattern, block["id"]), f"{path}.id: String should match pattern '{pattern}'")
        require(block["name"], f"{path}.name: String should have at least 1 character")
        require(len(block["name"]) <= 200, f"{path}.name: String should have at most 200 characters")
    elif kind == "tool_result":
        _check_result(path, block)
    elif kind in ("image", "document") and block["source"]["type"] == "base64":
        _check_media(f"{path}.source.base64", kind, block["source"])


def _check_result(path, result):
    nested = inside(result)
    kinds = {block["type"] for block in nested}
    if result.get("is_error"):
        require(result.get("content"), f"{path}: content cannot be empty if `is_error` is true")
        require(kinds <= {"text"}, f"{path}: all content must be type `text` if `is_error` is true")
    if len(kinds) > 1:
        require(
            "search_result" not in kinds,
            f"{path}: if any blocks in a tool result are of type `search_result`, "
            "all blocks must be of that type",
        )
        require(
            "tool_reference" not in kinds,
            "Tool definitions/code execution functions cannot be mixed with other content",
        )
    for at, block in enumerate(nested):
        if block.get("cache_control"):  # on the last block, it stands for the result's own
            require(
                at == len(nested) - 1 and not result.get("cache_control"),
                f"{path}.content.{at}.cache_control: cache_control may not be specified within "
                "`tool_result.content`. Instead, place it directly on `tool_result`",
            )


def _check_media(path, kind, source):
    label, labels = source.get("media_type"), list(IMAGES) if kind == "image" else ["application/pdf"]
    require(label in labels, f"{path}.media_type: Input should be {' or '.join(map(repr, labels))}")
    require(source.get("data"), f"{path}: {kind} cannot be empty")
    data = decoded(source["data"])
    require(data, f"{path}: invalid base64 data")
    if kind == "document":
        path = path.replace(".document.", ".pdf.")
        require(b"%PDF-" in data[:1024], f"{path}.data: The PDF specified was not valid.")
        return
    real = next((name for name, start in IMAGES.items() if data.startswith(start)), None)
    require(real, "Could not process image")
    require(
        real == label,
        f"{path}: The image was specified using the {label} media type, "
        f"but the image appears to be a {real} image",
    )


@lru_cache(64)
def decoded(data):
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        return None

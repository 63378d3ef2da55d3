"""Rules that look at one block alone."""

import marshal
import re
from typing import Any

from ..core.values import digest, omit, put
from ..formats.anthropic.interpreter import sendable
from ..model.block import Block
from ..specs.blocks import Link
from .media import find_source_problem
from .repair import rewrite_nested
from .results import Report, tidy_result

UNNAMED = "unnamed"


def tidy_block(block: Block, side: str, report: Report, keep_ids: bool) -> list[Block]:
    """Return the block repaired, followed by anything that had to be taken out of it."""
    spec = block.spec
    if (data := repair_surrogates(block.data)) is not block.data:
        report("surrogate", "holds a lone surrogate")
        block = block.repaired(data)
    if len(block.data) == 2 and spec.prose:  # plain text
        return [block]
    block = _tidy_fields(block, report)
    if block.children:
        block = rewrite_nested(block, lambda child: _tidy_child(child, report, repair_media=not spec.server))
    if spec.media:
        block = _tidy_source(block, report)
    if spec.name_length and not 0 < len(name := block.data.get(spec.call_name, UNNAMED)) <= spec.name_length:
        report("name", f"has a name of {len(name)} characters; the API takes 1 to {spec.name_length}")
        block = block.repaired({**block.data, spec.call_name: name[: spec.name_length] or UNNAMED})
    if spec.link and not keep_ids:
        block = _tidy_ids(block, spec.link, report)
    if spec.cites and side == "user" and block.data.get(spec.cites):
        report("cite", "has citations, which only a reply may have")
        block = block.repaired(omit(block.data, spec.cites))
    return tidy_result(block, report) if spec.error else [block]


def _tidy_fields(block: Block, report: Report) -> Block:
    """Return a block without the fields that the API does not take on its type."""
    if (data := sendable(block.data, block.specs)) is not block.data:
        report("extra", "has a field that only the SDK knows, or a null that the API rejects")
        block = block.repaired(data)
    if block.spec.type and (strays := block.specs.strays[block.spec.type].intersection(data)):
        report("extra", f"has `{min(strays)}`, which a block of type {block.spec.type} lacks")
        block = block.repaired(omit(data, *strays))
    if not block.spec.cacheable and "cache_control" in block.data:
        report("cache-4", "cannot carry a cache marker")
        block = block.repaired(omit(block.data, "cache_control"))
    return block


def _tidy_child(child: Block, report: Report, repair_media: bool) -> Block | None:
    """Return a nested block repaired, or None to drop it.

    `repair_media` is false inside a server tool's result, whose media must go back as they came.
    """
    if child.text == "":
        report("empty", "holds an empty text block")
        return None
    child = _tidy_fields(child, report)
    return _tidy_source(child, report) if repair_media and child.spec.media else child


def _tidy_source(block: Block, report: Report) -> Block:
    """Return a media block with its source corrected, if it can be. `check_media` handles the rest."""
    problem, corrected = find_source_problem(block) or ("", None)
    if corrected:
        report("media", problem)
    return corrected or block


def _tidy_ids(block: Block, link: Link, report: Report) -> Block:
    """Return a tool call or result with an id that the API allows."""
    field = block.spec.call_id or block.spec.answer_id
    id = block.data[field]
    if link.allows(id):
        return block
    report("id", f"has the id {id!r:.80}, which the API does not allow")
    data = {**block.data, field: _allowed_id(id, link)}
    if block.caller and not link.client:
        data = put(data, block.spec.refers, _allowed_id(block.caller, link))
    return block.repaired(data)


def _allowed_id(id: str, link: Link) -> str:
    """Return an id that the API allows. It depends on the old id alone, so a call and its result agree."""
    return id if link.allows(id) else f"{link.prefix}{re.sub('[^a-zA-Z0-9]', '_', id)}_{digest(id)[:6]}"


def repair_surrogates(value: Any) -> Any:
    """Return a JSON value with lone surrogates replaced, or the same object if it has none."""
    if b"\xed" not in marshal.dumps(value, 2):  # the byte that starts a surrogate; a fast first look
        return value
    repaired = _without_surrogates(value)
    return value if repaired == value else repaired


def _without_surrogates(value: Any) -> Any:
    if type(value) is str:
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if type(value) is dict:
        return {_without_surrogates(key): _without_surrogates(item) for key, item in value.items()}
    return list(map(_without_surrogates, value)) if type(value) is list else value

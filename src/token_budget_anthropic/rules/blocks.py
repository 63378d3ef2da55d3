"""Rules that look at one block alone."""

import marshal
import re
from typing import Any

from ..core.values import digest, omit, put
from ..formats.anthropic.interpreter import sendable
from ..model.block import Block
from ..specs.blocks import Link
from .media import checked_source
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
        block = rewrite_nested(block, lambda child: _tidy_child(child, report, ours=not spec.server))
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
    if (data := sendable(block.data, block.specs)) is not block.data:
        report("extra", "has a field that only the SDK knows, or a null that the API refuses")
        block = block.repaired(data)
    if block.spec.type and (strays := block.specs.strays[block.spec.type].intersection(data)):
        report("extra", f"has `{min(strays)}`, which a block of type {block.spec.type} lacks")
        block = block.repaired(omit(data, *strays))
    if not block.spec.cacheable and "cache_control" in block.data:
        report("cache-4", "cannot carry a cache marker")
        block = block.repaired(omit(block.data, "cache_control"))
    return block


def _tidy_child(child: Block, report: Report, ours: bool) -> Block | None:
    """Media are repaired only if they are `ours`: what a server tool returned goes back as it came."""
    if child.text == "":
        report("empty", "holds an empty text block")
        return None
    child = _tidy_fields(child, report)
    return _tidy_source(child, report) if ours and child.spec.media else child


def _tidy_source(block: Block, report: Report) -> Block:
    """What cannot be put right is left to `media.py`, which knows whether the user has just attached it."""
    problem, right = checked_source(block) or ("", None)
    if right:
        report("media", problem)
    return right or block


def _tidy_ids(block: Block, link: Link, report: Report) -> Block:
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
    """Return the value with lone surrogates replaced: itself, if it has none."""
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

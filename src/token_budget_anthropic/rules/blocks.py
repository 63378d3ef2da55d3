"""Rules that look at one block alone."""

import re
from collections.abc import Callable

from ..convert.interpreter import sendable
from ..core.values import as_text, digest, omit, put
from ..model.block import Block, text_block
from ..specs.blocks import Link
from .mending import rewrite_nested
from .surrogates import mend_surrogates

FAILED = "[The tool failed and gave no message.]"

Report = Callable[[str, str], None]  # takes the rule and the problem


def tidy_block(block: Block, side: str, report: Report, keep_ids: bool) -> list[Block]:
    """Return the block mended, followed by anything that had to be taken out of it."""
    spec = block.spec
    if (data := mend_surrogates(block.data)) is not block.data:
        report("surrogate", "holds a lone surrogate")
        block = block.mended(data)
    if len(block.data) == 2 and spec.prose:  # plain text
        return [block]
    block = _tidy_fields(block, report)
    if spec.holds and block.children:
        block = rewrite_nested(block, lambda child: _tidy_child(child, report))
    if spec.link and not keep_ids:
        block = _tidy_ids(block, spec.link, report)
    if spec.cites and side == "user" and block.data.get(spec.cites):
        report("cite", "has citations, which only a reply may have")
        block = block.mended(omit(block.data, spec.cites))
    return _tidy_result(block, report) if spec.error else [block]


def _tidy_fields(block: Block, report: Report) -> Block:
    if (data := sendable(block.data, block.specs)) is not block.data:
        report("extra", "has a field that only the SDK knows, or a null that the API refuses")
        block = block.mended(data)
    if not block.spec.cacheable and "cache_control" in block.data:
        report("cache-4", "cannot carry a cache marker")
        block = block.mended(omit(block.data, "cache_control"))
    return block


def _tidy_child(child: Block, report: Report) -> Block | None:
    if child.text == "":
        report("empty", "holds an empty text block")
        return None
    return _tidy_fields(child, report)


def _tidy_ids(block: Block, link: Link, report: Report) -> Block:
    field = block.spec.call_id or block.spec.answer_id
    id = block.data[field]
    if link.allows(id):
        return block
    report("id", f"has the id {id!r:.80}, which the API does not allow")
    data = {**block.data, field: _allowed_id(id, link)}
    if block.caller and not link.client:
        data = put(data, block.spec.refers, _allowed_id(block.caller, link))
    return block.mended(data)


def _allowed_id(id: str, link: Link) -> str:
    """Return an id that the API allows. It depends on the old id alone, so a call and its result agree."""
    return id if link.allows(id) else f"{link.prefix}{re.sub('[^a-zA-Z0-9]', '_', id)}_{digest(id)[:6]}"


def _tidy_result(block: Block, report: Report) -> list[Block]:
    spec, data = block.spec, block.data
    failed = data.get(spec.error) or data.get(spec.status) == "failed"
    if spec.error in data and spec.status in data:
        report("is-error", f"has both `{spec.error}` and `{spec.status}`")
        block = block.mended(omit(data, spec.error) | ({spec.status: "failed"} if failed else {}))
    if not failed:
        return [block]
    others = [child for child in block.children if child.spec.type and not child.spec.prose]
    if others:
        report("is-error", "is an error that holds more than text")
        block = block.holding([child for child in block.children if child not in others])
    if not block.held:
        report("is-error", "is an error with no content")
        block = block.holding(FAILED)
    return [block, *map(as_user_block, others)]


def as_user_block(block: Block) -> Block:
    """Return a block from inside a result in a form that may stand in a user message."""
    return block if "user" in block.spec.roles else text_block(as_text(block.data), block.specs)

"""Rules about what a client tool's result may hold."""

from collections.abc import Callable

from ..core.values import as_text, omit
from ..model.block import Block, text_block

FAILED = "[The tool failed and gave no message.]"

Report = Callable[[str, str], None]  # takes the rule and the problem


def tidy_result(block: Block, report: Report) -> list[Block]:
    """Return the result repaired, followed by anything that had to be taken out of it."""
    spec, data = block.spec, block.data
    failed = block.has_failed
    if spec.error in data and spec.status in data:
        report("is-error", f"has both `{spec.error}` and `{spec.status}`")
        block = block.repaired(omit(data, spec.error) | ({spec.status: "failed"} if failed else {}))
    moved_out: list[Block] = []
    if type(block.held) is list:
        block = _move_markers_to_result(block, report)
        moved_out = _find_non_text(block, report) if failed else _find_mixed_blocks(block, report)
    if moved_out:
        block = block.holding([child for child in block.children if child not in moved_out])
    if failed and not block.held:
        report("is-error", "is an error with no content")
        block = block.holding(FAILED)
    return [block, *map(as_user_block, moved_out)]


def _move_markers_to_result(result: Block, report: Report) -> Block:
    """Move cache markers from a result's content to the result itself.

    A single marker on the last nested block is allowed, if the result has none of its own.
    """
    marked = [child for child in result.children if child.data.get("cache_control")]
    own = result.data.get("cache_control")
    if not marked or (not own and marked == result.children[-1:]):
        return result
    report("cache-place", "holds a cache marker in its content")
    result = result.marked(own or marked[-1].data["cache_control"])
    return result.holding(
        [c.repaired(omit(c.data, "cache_control")) if c in marked else c for c in result.children]
    )


def _find_non_text(result: Block, report: Report) -> list[Block]:
    """Report and return the blocks of an error result that are not text, which the API rejects there."""
    if others := [child for child in result.children if child.spec.type and not child.spec.prose]:
        report("is-error", "is an error that holds more than text")
    return others


def _find_mixed_blocks(result: Block, report: Report) -> list[Block]:
    """Report and return the blocks that must leave a result, because it holds a type that must be alone.

    If it holds two such types, the one that is not allowed directly in a user message stays.
    """
    alone = [child.spec for child in result.children if child.spec.alone]
    spec = min(alone, key=lambda spec: "user" in spec.roles, default=None)
    if others := [child for child in result.children if spec and child.spec is not spec]:
        report("mixed", f"holds {spec and spec.type} blocks beside others")
    return others


def as_user_block(block: Block) -> Block:
    """Return a block from inside a result in a form that may stand in a user message."""
    if block.spec.cites and block.data.get(block.spec.cites):
        return block.repaired(omit(block.data, block.spec.cites))
    return block if "user" in block.spec.roles else text_block(as_text(block.data), block.specs)

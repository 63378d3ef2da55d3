"""Rules about what the caller's result may hold."""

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
    others: list[Block] = []
    if type(block.held) is list:
        block = _markers_placed(block, report)
        others = _not_text(block, report) if failed else _not_alike(block, report)
    if others:
        block = block.holding([child for child in block.children if child not in others])
    if failed and not block.held:
        report("is-error", "is an error with no content")
        block = block.holding(FAILED)
    return [block, *map(as_user_block, others)]


def _markers_placed(result: Block, report: Report) -> Block:
    """A marker on the last block stands for the result's own. Any other moves to the result."""
    marked = [child for child in result.children if child.data.get("cache_control")]
    own = result.data.get("cache_control")
    if not marked or (not own and marked == result.children[-1:]):
        return result
    report("cache-place", "holds a cache marker in its content")
    result = result.marked(own or marked[-1].data["cache_control"])
    return result.holding(
        [c.repaired(omit(c.data, "cache_control")) if c in marked else c for c in result.children]
    )


def _not_text(result: Block, report: Report) -> list[Block]:
    if others := [child for child in result.children if child.spec.type and not child.spec.prose]:
        report("is-error", "is an error that holds more than text")
    return others


def _not_alike(result: Block, report: Report) -> list[Block]:
    """Of two types that must each stand alone, the one that can stand nowhere else stays."""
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

"""The conversation that the rules work on, and what they have found in it."""

from collections.abc import Callable
from typing import NamedTuple

from ..convert.turn import Turn
from ..core.errors import Fault
from ..counting.setup import Setup
from ..model.block import Block, text_block
from .catalogue import REMEDIES

# A turn's marks say which rules have anything to look at, so that most of them never run.
ANY, UNTIDY, CACHE, CITES, SERVER, SYSTEM, RESTART, LOADS, RUNNING, MEDIA = (1 << bit for bit in range(10))


class Finding(NamedTuple):
    rule: str
    problem: str
    where: Turn | str  # a message, or the path of something else
    block: Block | None = None
    mended: bool = True

    def fault(self) -> Fault:
        where = self.where
        path = where if isinstance(where, str) else where.label.id
        if isinstance(where, Turn) and self.block and not isinstance(where.wire, str):
            path += f"[{self.block.at}]" if path == "system" else f".content[{self.block.at}]"
        return Fault(self.rule, path, self.problem, REMEDIES[self.rule])


class Mending:
    """Each rule reports what it finds and mends it in one go, so lint and repair cannot disagree.

    Rules replace these attributes; they never change a list, a turn or a block in place.
    """

    def __init__(self, setup: Setup, system: list[Turn], turns: list[Turn]) -> None:
        self.setup = setup
        self.specs = setup.specs
        self.system = system
        self.turns = turns
        self.tools = setup.tools
        self.options = setup.options or {}
        self.findings: list[Finding] = []

    @property
    def whole(self) -> bool:
        """Whether this is a whole request. A budget's final assistant turn is the caller's to judge."""
        return self.setup.options is not None

    def report(
        self, rule: str, problem: str, where: Turn | str, block: Block | None = None, *, mended: bool = True
    ) -> None:
        self.findings.append(Finding(rule, problem, where, block, mended))

    def rewrite(self, mark: int, change: Callable[[Turn, Block], Block | None]) -> None:
        """Replace or drop each block of the turns that have the mark."""

        def rewritten(turn: Turn) -> Turn:
            return turn.rewritten([new for block in turn.blocks if (new := change(turn, block))])

        self.system = [rewritten(turn) if turn.marks & mark else turn for turn in self.system]
        self.turns = [rewritten(turn) if turn.marks & mark else turn for turn in self.turns]

    def filler(self, beside: Turn) -> Turn:
        """Return a user message for a place where the API insists on one."""
        return beside.followed_by("filler", [text_block("[no message]", self.specs)])


def rewrite_nested(block: Block, change: Callable[[Block], Block | None]) -> Block:
    """Replace or drop the blocks nested in a block, innermost first."""
    if not block.spec.holds or not block.children:
        return block
    children = [new for child in block.children if (new := change(rewrite_nested(child, change)))]
    return block if children == block.children else block.holding(children)

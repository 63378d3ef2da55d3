"""The conversation that the rules work on, and what they have found in it."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from ..core.errors import Fault, RequestError
from ..counting.settings import Settings
from ..model.block import Block, text_block
from ..model.message import Message
from ..specs import Specs


class Violation(NamedTuple):
    rule: str  # its id in `rules.yaml`, or its `trait` there
    problem: str
    where: Message | str  # a message, or the path of something else
    block: Block | None = None
    repaired: bool = True

    @property
    def id(self) -> str:
        return self.where if isinstance(self.where, str) else self.where.id

    def fault(self, specs: Specs) -> Fault:
        path = self.id
        if isinstance(self.where, Message) and self.block and not isinstance(self.where.wire, str):
            path += f"[{self.block.at}]" if path == "system" else f".content[{self.block.at}]"
        rule = next(id for id, rule in specs.rules.items() if self.rule in (id, rule.get("trait")))
        return Fault(rule, path, self.problem, specs.rules[rule]["remedy"])


class Repair:
    """Each rule reports what it finds and repairs it in one go, so lint and repair cannot disagree.

    Rules replace these attributes; they never change a list in place.
    """

    def __init__(self, settings: Settings, system: list[Message], messages: list[Message]) -> None:
        self.settings = settings
        self.specs = settings.specs
        self.system = system
        self.messages = self.given = messages
        self.tools = settings.tools
        self.options = settings.options
        # A final assistant turn is left alone if the API is to resume it, or if no request is in hand.
        self.resumes = settings.is_request and any(map(self.options.get, self.specs.api["resuming"]))
        self.judges_ending = settings.is_request and not self.resumes
        self.waived = settings.model.waived  # the rules that do not hold for this model in this format
        self.violations: list[Violation] = []
        self.traits: frozenset[str] = frozenset()  # of all the messages
        self.valid: list[Message] = []  # as the rules left them, before any cache marker was changed

    def report(
        self, rule: str, problem: str, where: Message | str, block: Block | None = None, repaired: bool = True
    ) -> None:
        self.violations.append(Violation(rule, problem, where, block, repaired))

    def raise_if_unrepaired(self) -> None:
        if faults := [violation.fault(self.specs) for violation in self.violations if not violation.repaired]:
            raise RequestError(faults)

    def rewrite(self, trait: str | None, change: Callable[[Message, Block], Block | None]) -> None:
        """Replace or drop each block of the messages that have the trait, or of all."""

        def rewritten(message: Message) -> Message:
            blocks = [new for block in message.blocks if (new := change(message, block))]
            return message.rewritten(kept_apart(message.blocks, blocks))

        self.system, self.messages = (
            [rewritten(message) if not trait or trait in message.traits else message for message in messages]
            for messages in (self.system, self.messages)
        )

    def filler(self, beside: Message) -> Message:
        """Return a user message for a place where the API insists on one."""
        return beside.followed_by("filler", [text_block("[no message]", self.specs)])


def rewrite_nested(block: Block, change: Callable[[Block], Block | None]) -> Block:
    """Replace or drop the blocks nested in a block, innermost first."""
    if not block.children:
        return block
    children = [new for child in block.children if (new := change(rewrite_nested(child, change)))]
    return block if children == block.children else block.holding(children)


def kept_apart(old: list[Block], new: list[Block], between: str = " ") -> list[Block]:
    """Return the new blocks, with text between thinking blocks that were no neighbours before."""
    if len(new) >= len(old):
        return new
    neighbours, done = {(one.at, other.at) for one, other in pairwise(old)}, new[:1]
    for one, other in pairwise(new):
        if one.spec.bound and other.spec.bound and (one.at, other.at) not in neighbours:
            done.append(text_block(between, one.specs))
        done.append(other)
    return done


def removed(block: Block, why: str = "") -> Block:
    """Return the text that stands in for a block. It keeps the block's place and its cache marker."""
    data = block.specs.text(f"[A block of type {block.data['type']} was left out here{why and f': {why}'}.]")
    marker = {key: value for key, value in block.data.items() if key == "cache_control"}
    return Block(data | marker, block.specs, block.at)

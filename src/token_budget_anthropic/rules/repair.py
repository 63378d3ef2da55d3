"""`Repair`, the conversation that the rules work on, and helpers for rewriting its blocks."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from ..core.errors import Fault, RequestError
from ..counting.settings import Settings
from ..model.block import Block, text_block
from ..model.message import Message
from ..specs import Specs

# The rule that acts on each learned fact. Once a server has shown the fact, that rule is no longer waived.
_RULE_OF_FACT = {
    "takes_images": "media",
    "fetches_links": "media",
    "image_edge": "media",
    "image_bytes": "media",
    "system_role": "system",
}


class Violation(NamedTuple):
    """One place where a request breaks one rule."""

    rule: str  # its id in `rules.yaml`, or its `trait` there
    problem: str
    where: Message | str  # a message, or the path of something else
    block: Block | None = None
    repaired: bool = True

    @property
    def id(self) -> str:
        """The id of the message, or the path of whatever else breaks the rule."""
        return self.where if isinstance(self.where, str) else self.where.id

    def fault(self, specs: Specs) -> Fault:
        """Return the violation in the form that users see, with its path and the rule's remedy."""
        path = self.id
        if isinstance(self.where, Message) and self.block and not isinstance(self.where.wire, str):
            path += f"[{self.block.at}]" if path == "system" else f".content[{self.block.at}]"
        rule = next(id for id, rule in specs.rules.items() if self.rule in (id, rule.get("trait")))
        return Fault(rule, path, self.problem, specs.rules[rule]["remedy"])


class Repair:
    """A request while the rules repair it, and the violations that they have reported.

    Each rule reports and repairs in one pass, so lint and repair cannot disagree. Rules assign new lists to
    these attributes, and never change a list in place.
    """

    def __init__(self, settings: Settings, system: list[Message], messages: list[Message]) -> None:
        self.settings = settings
        self.specs = settings.specs
        self.system = system
        self.messages = messages
        self.given = messages  # as they were before any repair
        self.tools = settings.tools
        self.options = settings.options
        # The rules leave a final assistant turn alone if the API will resume it, or if this is not yet a
        # request, so that its tool results may still come.
        self.resumes = settings.is_request and any(map(self.options.get, self.specs.api["resuming"]))
        self.judges_ending = settings.is_request and not self.resumes
        shown = {_RULE_OF_FACT.get(fact) for fact in settings.learned}
        self.waived = settings.model.waived - shown  # the rules that do not hold for this model and format
        self.violations: list[Violation] = []
        self.traits: frozenset[str] = frozenset()  # of all the messages
        self.valid: list[Message] = []  # as the rules left them, before any cache marker was changed

    def report(
        self, rule: str, problem: str, where: Message | str, block: Block | None = None, repaired: bool = True
    ) -> None:
        """Record a violation. With `repaired=False`, only the user can fix it."""
        self.violations.append(Violation(rule, problem, where, block, repaired))

    def raise_if_unrepaired(self) -> None:
        if faults := [violation.fault(self.specs) for violation in self.violations if not violation.repaired]:
            raise RequestError(faults)

    def rewrite(self, trait: str | None, change: Callable[[Message, Block], Block | None]) -> None:
        """Replace each block with what `change` returns, or drop it for None.

        Only the messages with the `trait` are visited, or all if that is None.
        """

        def rewritten(message: Message) -> Message:
            blocks = [new for block in message.blocks if (new := change(message, block))]
            return message.rewritten(separate_thinking(message.blocks, blocks))

        self.system, self.messages = (
            [rewritten(message) if not trait or trait in message.traits else message for message in messages]
            for messages in (self.system, self.messages)
        )

    def filler(self, beside: Message) -> Message:
        """Return a placeholder user message, for a place where the API requires one."""
        return beside.new_message_after("filler", [text_block("[no message]", self.specs)])


def rewrite_nested(block: Block, change: Callable[[Block], Block | None]) -> Block:
    """Return a block with `change` applied to each block inside it, innermost first. None drops one."""
    if not block.children:
        return block
    children = [new for child in block.children if (new := change(rewrite_nested(child, change)))]
    return block if children == block.children else block.holding(children)


def separate_thinking(old: list[Block], new: list[Block], separator: str = " ") -> list[Block]:
    """Return `new`, with a text block between any thinking blocks that dropping a block made adjacent.

    The API rejects thinking blocks that are adjacent but were not when it wrote them.
    """
    if len(new) >= len(old):
        return new
    neighbours = {(left.at, right.at) for left, right in pairwise(old)}
    result = new[:1]
    for left, right in pairwise(new):
        if left.spec.bound and right.spec.bound and (left.at, right.at) not in neighbours:
            result.append(text_block(separator, left.specs))
        result.append(right)
    return result


def placeholder_for(block: Block, why: str = "") -> Block:
    """Return a placeholder text block for a block that is left out, with its index and cache marker."""
    data = block.specs.text(f"[A block of type {block.data['type']} was left out here{why and f': {why}'}.]")
    marker = {key: value for key, value in block.data.items() if key == "cache_control"}
    return Block(data | marker, block.specs, block.at)

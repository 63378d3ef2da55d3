"""Which blocks of a conversation the model is shown, and the tokens that they come to."""

from collections.abc import Iterable
from typing import Self

from ..core.values import dig
from ..model.block import Block, walk
from ..model.message import Message
from .estimator import Estimator, cites_enabled
from .media import is_guessed
from .settings import Settings

Sizes = dict[str, tuple[int, str]]  # by a block's digest: its tokens by `usage`, and the tokenizer generation


def size_of(block: Block, estimator: Estimator, sizes: Sizes) -> tuple[int, bool]:
    """Return a block's tokens, and whether `usage` has confirmed them."""
    if not (size := sizes.get(block.digest) if sizes else None):
        return estimator.block(block), False
    if size[1] == estimator.generation:
        return size[0], True
    return max(estimator.converted(*size), estimator.block(block)), False


class Count:
    """A running count. `extended` adds messages to a copy. No block is estimated until `read` is called."""

    def __init__(self, settings: Settings, sizes: Sizes) -> None:
        self.settings, self.sizes = settings, sizes
        self.frames = 0  # the tokens around messages
        self.extras = 0  # and those that some block brings with it, such as a deferred tool
        self.unshown: set[Block] = set()  # only those that were added since it was copied
        self._side = ""
        self._system: list[Block] = []
        self._lasting: list[Block] = []
        self._this_turn: list[Block] = []  # thinking that the model forgets when the user next types
        self._fleeting: list[Block] = []  # system text that is hidden after the next user message
        self._once: frozenset[object] = frozenset()  # extras that were paid, and calls whose results are free
        self._summed = 0, 0  # the number and the tokens of the first lasting blocks, which are confirmed
        self._estimated = 0, 0  # the same for those that `least` has added up
        self._read: tuple[int, int, list[Block]] = -1, 0, []  # the number of sizes, and what `read` gave then

    @property
    def blocks(self) -> list[Block]:
        return self._system + self._lasting + self._this_turn + self._fleeting

    def read(self) -> tuple[int, list[Block]]:
        """Return the tokens of the whole request, and the blocks whose size `usage` has not confirmed."""
        if self._read[0] != len(self.sizes):  # where a size changes, the budget makes a new count
            self._read = len(self.sizes), *self._sum()
        return self._read[1:]

    def _sum(self) -> tuple[int, list[Block]]:
        estimator, sizes = self.settings.estimator, self.sizes
        number, tokens = self._summed
        for block in self._lasting[number:]:
            size, confirmed = size_of(block, estimator, sizes)
            if not confirmed:
                break
            number, tokens = number + 1, tokens + size
        self._summed = number, tokens
        unconfirmed = []
        for block in self._system + self._lasting[number:] + self._this_turn + self._fleeting:
            size, confirmed = size_of(block, estimator, sizes)
            tokens += size
            if not confirmed:
                unconfirmed.append(block)
        reply = 0 if self._side in ("assistant", "") else estimator.costs["turn"]
        return tokens + self.settings.overhead + self.frames + self.extras + reply, unconfirmed

    def least(self) -> int:
        """Return the plain estimate of what can be read, with nothing that `usage` has taught."""
        number, tokens = self._estimated
        self._estimated = len(self._lasting), tokens + sum(map(self._least, self._lasting[number:]))
        return self._estimated[1] + sum(map(self._least, self._system))

    def _least(self, block: Block) -> int:
        return 0 if block.spec.bound or is_guessed(block) else self.settings.estimator.block(block)

    def extended(self, messages: Iterable[Message]) -> Self:
        count = object.__new__(type(self))
        vars(count).update(vars(self))
        count._system, count._lasting = self._system[:], self._lasting[:]
        count._this_turn, count._fleeting = self._this_turn[:], self._fleeting[:]
        count.unshown, count._read = set(), (-1, 0, [])
        for message in messages:
            count._add(message)
        return count

    def _add(self, message: Message) -> None:
        if message.side == "user":
            self._hide(self._fleeting)
            if self._this_turn and self._side != "user" and not any(b.is_result for b in message.blocks):
                self._hide(self._this_turn)
        self.frames += self._frame(message) + _parallel_cost(message, self.settings)
        for block in message.blocks:
            spec = block.spec
            if spec.traits or (spec.refers and spec.refers[0] in block.data) or type(block.held) is list:
                self._look_inside(block)
            if self._once and block.is_result and ("programmatic", block.answer) in self._once:
                self.unshown.add(block)
            elif spec.bound and not self.settings.model.keeps_thinking:
                self._this_turn.append(block)
            elif (
                message.hints
                and spec.prose
                and dig(message.hints, ("fields", "clear_at")) == "next_user_message"
            ):
                self._fleeting.append(block)
            else:
                (self._system if message.top_level else self._lasting).append(block)

    def _hide(self, blocks: list[Block]) -> None:
        self.unshown.update(blocks)
        blocks.clear()

    def _frame(self, message: Message) -> int:
        costs: dict[str, int] = self.settings.estimator.costs
        if message.top_level:
            return costs["join" if self._system else "system"]
        before, self._side = self._side, message.side
        if before == message.side:
            return 0 if message.role.holds_results else costs["join"]
        return costs["turn"] + (costs["opening"] if not before and message.side == "assistant" else 0)

    def _look_inside(self, outer: Block) -> None:
        estimator = self.settings.estimator
        if outer.is_restart:
            for blocks in (self._lasting, self._this_turn, self._fleeting):
                self._hide(blocks)
            self._summed, self._estimated, self._once = (0, 0), (0, 0), frozenset()
            self.frames, self.extras = 2 * estimator.costs["turn"], 0
        if outer.spec.client and outer.caller:
            self._once |= {("programmatic", outer.call)}
        for block in walk([outer]):
            if cites_enabled(block):
                self._pay_once("citations", estimator.costs["citations"])
            if block.spec.loads_tool and (
                tool := self.settings.deferred(dig(block.data, block.spec.loads_tool))
            ):
                self._pay_once(("tool", tool["name"]), estimator.tool(tool))

    def _pay_once(self, cause: object, tokens: int) -> None:
        if cause not in self._once:
            self._once |= {cause}
            self.extras += tokens


def framing(message: Message, settings: Settings) -> int:
    """Return the tokens around one message, when it is a turn of its own."""
    around: int = settings.estimator.costs["system" if message.top_level else "turn"]
    return around + _parallel_cost(message, settings)


def _parallel_cost(message: Message, settings: Settings) -> int:
    if message.side != "assistant" or len(message.blocks) < 2:
        return 0
    calls = [block for block in message.blocks if block.spec.client and block.spec.call_id]
    return settings.estimator.costs["parallel_calls"] if len(calls) > 1 else 0

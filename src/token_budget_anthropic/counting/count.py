"""Which blocks of a conversation the model is shown, and the tokens that they come to."""

from collections.abc import Iterable

from ..core.values import dig
from ..model.block import Block, walk
from ..model.message import Message
from .estimator import Estimator, cites_enabled
from .media import is_guessed
from .settings import Settings

Sizes = dict[str, tuple[int, str]]  # by a block's digest: its tokens by `usage`, and the tokenizer generation

_CLEAR_AT = ("fields", "clear_at")


def size_of(block: Block, estimator: Estimator, sizes: Sizes) -> tuple[int, bool]:
    """Return a block's tokens, and whether `usage` has confirmed them."""
    if not (size := sizes.get(block.digest) if sizes else None):
        return estimator.block(block), False
    if size[1] == estimator.generation:
        return size[0], True
    return max(estimator.converted(*size), estimator.block(block)), False


class Count:
    """A running count. No block is estimated until `read` or `least` is called."""

    def __init__(self, settings: Settings, sizes: Sizes, messages: Iterable[Message]) -> None:
        self.settings, self.sizes = settings, sizes
        self.frames = 0  # the tokens around messages
        self.extras = 0  # and those that some block brings with it, such as a deferred tool
        self.shown: dict[Block, int] = {}  # with its tokens, once they have been read
        self.unshown: set[Block] = set()
        self._side = ""
        self._system: list[Block] = []
        self._this_turn: list[Block] = []  # thinking that the model forgets when the user next types
        self._fleeting: list[Block] = []  # system text that is hidden after the next user message
        self._once: set[object] = set()  # extras that were paid, and calls whose results are free
        self._unconfirmed: dict[Block, int] = {}
        self._sizes_read = len(sizes)  # they are only added to; where one changes, the budget counts anew
        self._tokens, self._unread = 0, list[Block]()  # `read`'s sum, and the blocks not yet in it
        self._least, self._unestimated = 0, list[Block]()  # `least`'s sum, and those not yet in it
        self.extend(messages)

    def read(self) -> tuple[int, dict[Block, int]]:
        """Return the tokens of the whole request, and of each block whose size `usage` has not confirmed."""
        estimator, shown = self.settings.estimator, self.shown
        if self._sizes_read != len(self.sizes):
            self._unread[:0], self._unconfirmed, self._sizes_read = self._unconfirmed, {}, len(self.sizes)
        blocks, sizes = [block for block in self._unread if block in shown], self.sizes
        estimator.estimate_all([block for block in blocks if block.digest not in sizes] if sizes else blocks)
        for block in blocks:
            size, confirmed = size_of(block, estimator, sizes)
            self._tokens, shown[block] = self._tokens + size - shown[block], size
            if not confirmed:
                self._unconfirmed[block] = size
        self._unread = []
        reply = 0 if self._side in ("assistant", "") else estimator.costs["turn"]
        return self._tokens + self.settings.overhead + self.frames + self.extras + reply, self._unconfirmed

    def least(self) -> int:
        """Return the plain estimate of what can be read, with nothing that `usage` has taught."""
        blocks = [block for block in self._unestimated if not (block.spec.bound or is_guessed(block))]
        self.settings.estimator.estimate_all(blocks)
        self._least += sum(map(self.settings.estimator.block, blocks))
        self._unestimated = []
        return self._least

    def extend(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if message.side == "user" and self._fleeting:
                self._hide(self._fleeting)
            if self._this_turn and message.side == "user" != self._side and not message.has_results:
                self._hide(self._this_turn)
            self.frames += self._frame(message) + _parallel_cost(message, self.settings)
            for block in message.blocks:
                self._add(block, message)

    def _add(self, block: Block, message: Message) -> None:
        spec = block.spec
        if spec.traits or block.children or (spec.refers and spec.refers[0] in block.data):
            self._look_inside(block)
        if self._once and block.is_result and ("programmatic", block.answer) in self._once:
            self.unshown.add(block)
            return
        self.shown[block] = 0
        self._unread.append(block)
        if spec.bound and not self.settings.model.keeps_thinking:
            self._this_turn.append(block)
        elif message.hints and spec.prose and dig(message.hints, _CLEAR_AT) == "next_user_message":
            self._fleeting.append(block)
        else:
            self._unestimated.append(block)
            if message.top_level:
                self._system.append(block)

    def _hide(self, blocks: list[Block]) -> None:
        for block in blocks:
            self._tokens -= self.shown.pop(block, 0)
            self._unconfirmed.pop(block, None)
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
            self._hide([*self.shown.keys() - self._system])
            self._least, self._unestimated, self._once = 0, self._system[:], set()
            self.frames, self.extras = 2 * estimator.costs["turn"], 0
        if outer.spec.client and outer.caller:
            self._once.add(("programmatic", outer.call))
        for block in walk([outer]):
            if cites_enabled(block):
                self._pay_once("citations", estimator.costs["citations"])
            if block.spec.loads_tool and (
                tool := self.settings.deferred(dig(block.data, block.spec.loads_tool))
            ):
                self._pay_once(("tool", tool["name"]), estimator.tool(tool))

    def _pay_once(self, cause: object, tokens: int) -> None:
        if cause not in self._once:
            self._once.add(cause)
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

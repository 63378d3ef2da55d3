"""The token count of a conversation, which leaves out the blocks that the model is not shown."""

from collections.abc import Iterable

from ..core.values import dig
from ..model.block import Block, walk
from ..model.message import Message
from .estimator import Estimator, cites_enabled
from .media import is_guessed
from .settings import Settings

Sizes = dict[str, tuple[int, str]]  # by a block's hash: its measured tokens, and the tokenizer generation

_CLEAR_AT = ("fields", "clear_at")


def size_of(block: Block, estimator: Estimator, sizes: Sizes) -> tuple[int, bool]:
    """Return a block's tokens, and whether that was measured from a reply's `usage` and not estimated."""
    if not (size := sizes.get(block.digest) if sizes else None):
        return estimator.block(block), False
    tokens, generation = size
    if generation == estimator.generation:
        return tokens, True
    return max(estimator.converted(tokens, generation), estimator.block(block)), False


class Count:
    """A running token count of a request, to which messages can be appended.

    Appending only notes which blocks the model is shown. They are estimated later, in `read` or `least`.
    """

    def __init__(self, settings: Settings, sizes: Sizes, messages: Iterable[Message]) -> None:
        self.settings, self.sizes = settings, sizes
        self.frames = 0  # the tokens around messages
        self.extras = 0  # the tokens that blocks add to the prompt, such as a deferred tool's definition
        self.shown: dict[Block, int] = {}  # each block that the model sees, and its tokens as of `read`
        self.unshown: set[Block] = set()
        self._last_side = ""
        self._system: list[Block] = []
        self._thinking_this_turn: list[Block] = []  # hidden when the user next types
        self._temporary_system: list[Block] = []  # hidden after the next user message
        # The extras that are already counted, and the calls whose results go to code and not to the model.
        self._noted_causes: set[object] = set()
        self._unconfirmed: dict[Block, int] = {}
        self._known_sizes = len(sizes)  # `sizes` only grows, so its length shows whether it changed
        self._tokens, self._uncounted = 0, list[Block]()  # the sum so far, and the blocks still to add
        self._lower_bound, self._not_in_lower_bound = 0, list[Block]()  # likewise, for `least`
        self.extend(messages)

    def read(self) -> tuple[int, dict[Block, int]]:
        """Return the request's tokens, and the estimate for each block that `usage` has not confirmed."""
        estimator, shown = self.settings.estimator, self.shown
        if self._known_sizes != len(self.sizes):
            self._uncounted[:0] = self._unconfirmed  # count these again, since some may now be confirmed
            self._unconfirmed = {}
            self._known_sizes = len(self.sizes)
        sizes = self.sizes
        blocks = [block for block in self._uncounted if block in shown]
        estimator.estimate_all([block for block in blocks if block.digest not in sizes] if sizes else blocks)
        for block in blocks:
            size, confirmed = size_of(block, estimator, sizes)
            self._tokens += size - shown[block]
            shown[block] = size
            if not confirmed:
                self._unconfirmed[block] = size
        self._uncounted = []
        reply_framing = 0 if self._last_side in ("assistant", "") else estimator.costs["turn"]
        total = self._tokens + self.settings.overhead + self.frames + self.extras + reply_framing
        return total, self._unconfirmed

    def least(self) -> int:
        """Return a lower bound: the estimate without thinking, unreadable media, framing or calibration."""
        blocks = [block for block in self._not_in_lower_bound if not (block.spec.bound or is_guessed(block))]
        self.settings.estimator.estimate_all(blocks)
        self._lower_bound += sum(map(self.settings.estimator.block, blocks))
        self._not_in_lower_bound = []
        return self._lower_bound

    def extend(self, messages: Iterable[Message]) -> None:
        """Append messages to the count."""
        for message in messages:
            if message.side == "user" and self._temporary_system:
                self._hide(self._temporary_system)
            starts_user_turn = message.side == "user" and self._last_side != "user"
            if self._thinking_this_turn and starts_user_turn and not message.has_results:
                self._hide(self._thinking_this_turn)
            self.frames += self._enter_turn(message) + _parallel_call_tokens(message, self.settings)
            for block in message.blocks:
                self._add(block, message)

    def _add(self, block: Block, message: Message) -> None:
        """Note whether the model is shown a block, and whether a later message will hide it."""
        spec = block.spec
        if spec.traits or block.children or (spec.refers and spec.refers[0] in block.data):
            self._apply_side_effects(block)
        if self._noted_causes and block.is_result and ("programmatic", block.answer) in self._noted_causes:
            self.unshown.add(block)
            return
        self.shown[block] = 0
        self._uncounted.append(block)
        if spec.bound and not self.settings.model.keeps_thinking:
            self._thinking_this_turn.append(block)
        elif message.hints and spec.prose and dig(message.hints, _CLEAR_AT) == "next_user_message":
            self._temporary_system.append(block)
        else:
            self._not_in_lower_bound.append(block)
            if message.top_level:
                self._system.append(block)

    def _hide(self, blocks: list[Block]) -> None:
        """Take blocks that the model no longer sees out of the count, and empty the list."""
        for block in blocks:
            self._tokens -= self.shown.pop(block, 0)
            self._unconfirmed.pop(block, None)
        self.unshown.update(blocks)
        blocks.clear()

    def _enter_turn(self, message: Message) -> int:
        """Note whose turn it now is, and return the tokens that start it or join the message to it."""
        costs: dict[str, int] = self.settings.estimator.costs
        if message.top_level:
            return costs["join" if self._system else "system"]
        previous_side, self._last_side = self._last_side, message.side
        if previous_side == message.side:
            return 0 if message.role.holds_results else costs["join"]
        return costs["turn"] + (costs["opening"] if not previous_side and message.side == "assistant" else 0)

    def _apply_side_effects(self, outer: Block) -> None:
        """Account for a block that hides earlier ones, or that adds instructions or a tool to the prompt."""
        estimator = self.settings.estimator
        if outer.is_restart:
            self._hide([*self.shown.keys() - self._system])
            self._lower_bound = 0
            self._not_in_lower_bound = self._system[:]
            self._noted_causes = set()
            self.frames = 2 * estimator.costs["turn"]
            self.extras = 0
        if outer.spec.client and outer.caller:
            self._noted_causes.add(("programmatic", outer.call))
        for block in walk([outer]):
            if cites_enabled(block):
                self._add_once("citations", estimator.costs["citations"])
            if block.spec.loads_tool and (
                tool := self.settings.deferred(dig(block.data, block.spec.loads_tool))
            ):
                self._add_once(("tool", tool["name"]), estimator.tool(tool))

    def _add_once(self, cause: object, tokens: int) -> None:
        """Add extra tokens, unless they have been added for this cause already."""
        if cause not in self._noted_causes:
            self._noted_causes.add(cause)
            self.extras += tokens


def framing(message: Message, settings: Settings) -> int:
    """Return the tokens around one message, when it is a turn of its own."""
    around: int = settings.estimator.costs["system" if message.top_level else "turn"]
    return around + _parallel_call_tokens(message, settings)


def _parallel_call_tokens(message: Message, settings: Settings) -> int:
    """Return the extra tokens of a reply with more than one tool call."""
    if message.side != "assistant" or len(message.blocks) < 2:
        return 0
    calls = [block for block in message.blocks if block.spec.client and block.spec.call_id]
    return settings.estimator.costs["parallel_calls"] if len(calls) > 1 else 0

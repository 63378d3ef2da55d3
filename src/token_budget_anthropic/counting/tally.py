"""The tokens of a conversation."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Self

from ..convert.turn import Turn
from ..core.values import dig
from ..model.block import Block, walk
from .counter import Price, cites_enabled
from .setup import Setup


class Tally:
    """A running count that follows what the model is shown. `extended` adds turns to a copy."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.frames = 0
        self.side = ""
        self.system: list[Price] = []
        self.sure = self.sure_tokens = 0  # the lasting prices that `usage` has settled come first: their sum
        self.lasting: list[Price] = []
        self.this_turn: list[Price] = []  # thinking that the model forgets when the user next types
        self.fleeting: list[Price] = []  # system text that is hidden after the next user message
        self.once: frozenset[object] = frozenset()  # costs that were paid, and calls whose results are free

    @property
    def prices(self) -> list[Price]:
        return self.system + self.lasting + self.this_turn + self.fleeting

    @property
    def unsettled(self) -> list[Price]:
        """The prices that `sure_tokens` leaves out."""
        return self.system + self.lasting[self.sure :] + self.this_turn + self.fleeting

    @property
    def tokens(self) -> int:
        """The tokens of the whole request, by the estimate and by what each block has learned."""
        return self.read()[0]

    def read(self) -> tuple[int, int]:
        """Return the tokens, and how many of the content's nothing has confirmed."""
        prompt = 0 if self.side in ("assistant", "") else self.setup.counter.costs["turn"]
        tokens, guessed = self.setup.overhead + self.frames + prompt + self.sure_tokens, 0
        for price in self.unsettled:
            tokens += price.tokens
            guessed += price.guess
        return tokens, guessed

    def extended(self, turns: Iterable[Turn]) -> Self:
        tally = object.__new__(type(self))
        vars(tally).update(vars(self))
        tally.system, tally.lasting = self.system[:], self.lasting[:]
        tally.this_turn, tally.fleeting = self.this_turn[:], self.fleeting[:]
        for price in takewhile(lambda price: not price.guess, self.lasting[self.sure :]):
            tally.sure, tally.sure_tokens = tally.sure + 1, tally.sure_tokens + price.tokens
        for turn in turns:
            tally._add(turn)
        return tally

    def _add(self, turn: Turn) -> None:
        setup, side = self.setup, turn.side
        if side == "user":
            self.fleeting = []
            if self.side != "user" and not any(block.is_result for block in turn.blocks):
                self.this_turn = []
        self.frames += self._frame(turn) + parallel_cost(turn, setup)
        for block in turn.blocks:
            spec = block.spec
            if spec.restarts and block.is_restart:
                self._restart()
            if spec.loads_tool or spec.citable or (spec.holds and block.children):
                self._look_inside(block)
            if spec.client and block.caller:
                self.once |= {("programmatic", block.call)}
            elif self.once and block.is_result and ("programmatic", block.answer) in self.once:
                continue
            self._list_for(turn, block).append(setup.counter.price(block))

    def _frame(self, turn: Turn) -> int:
        costs: dict[str, int] = self.setup.counter.costs
        if turn.top_level:
            return costs["join" if self.system else "system"]
        before, self.side = self.side, turn.side
        if before == turn.side:
            return 0 if turn.role.holds_results else costs["join"]
        return costs["turn"] + (costs["opening"] if not before and turn.side == "assistant" else 0)

    def _list_for(self, turn: Turn, block: Block) -> list[Price]:
        if block.spec.bound and not self.setup.model.keeps_thinking:
            return self.this_turn
        if turn.hints and _is_fleeting(turn, block):
            return self.fleeting
        return self.system if turn.top_level else self.lasting

    def _restart(self) -> None:
        self.lasting, self.this_turn, self.fleeting = [], [], []
        self.sure = self.sure_tokens = 0
        self.frames = 2 * self.setup.counter.costs["turn"]
        self.once = frozenset()

    def _look_inside(self, outer: Block) -> None:
        counter = self.setup.counter
        for block in walk([outer]):
            if cites_enabled(block):
                self._pay_once("citations", counter.costs["citations"])
            if block.spec.loads_tool and (
                tool := self.setup.deferred(dig(block.data, block.spec.loads_tool))
            ):
                self._pay_once(("tool", tool["name"]), counter.tool(tool))

    def _pay_once(self, cause: object, tokens: int) -> None:
        if cause not in self.once:
            self.once |= {cause}
            self.frames += tokens


def _is_fleeting(turn: Turn, block: Block) -> bool:
    return bool(block.spec.prose) and dig(turn.hints, ("fields", "clear_at")) == "next_user_message"


def parallel_cost(turn: Turn, setup: Setup) -> int:
    calls = [block for block in turn.blocks if block.spec.client and block.spec.call_id]
    return setup.counter.costs["parallel_calls"] if len(calls) > 1 else 0


def framing(turn: Turn, setup: Setup) -> int:
    """Return the tokens around one message, when it is a turn of its own."""
    return int(setup.counter.costs["system" if turn.top_level else "turn"]) + parallel_cost(turn, setup)

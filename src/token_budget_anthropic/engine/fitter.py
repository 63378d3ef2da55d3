"""Makes a conversation valid and small enough, by the gentlest step that helps."""

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple, cast

from ..convert.turn import Turn, write_note
from ..core.cut import close_gaps, protect, window_of
from ..core.errors import BudgetExceededError
from ..core.eviction import TALK_SHARE, Settle, evict
from ..core.window import Strategy, name_of, tokens
from ..counting.meter import Meter
from ..counting.setup import Setup
from ..counting.tally import Tally
from ..model.block import Block
from ..rules.mending import Mending
from .draft import Draft, refuse_unmended
from .gauges import Gauge, token_gauge
from .needs import needs
from .shorten import results_in, shorten, with_blocks

# Shares of the window. One turn's results that take more than TOO_LARGE are shortened to SHORTENED,
# or to as little as SQUEEZED if that saves cutting anything else.
TOO_LARGE, SHORTENED, SQUEEZED = 0.6, 0.3, 0.05
_SURE = 0.7  # of the room left is filled, since a huge result is the least predictable text there is


class Step(NamedTuple):
    turns: list[Turn]
    reason: str
    strategy: str | None = None


class Fitted(NamedTuple):
    steps: list[Step]
    draft: Draft


class Fitter(NamedTuple):
    """`first_stale` gives the order from which a draft's thinking is stale, or None."""

    setup: Setup
    meter: Meter
    limit: int
    binds: bool
    first_stale: Callable[[Mending], int | None]
    most_bytes: int | None = None
    strategy: Strategy | None = None
    can_wait: bool = False
    settle: Settle | None = None  # for a caller with no state, whose cuts must fall in fixed places

    def render(self, turns: list[Turn], earlier: Draft | None = None) -> Fitted:
        """Return the draft of these turns, less stale thinking. Nothing is cut."""
        draft = Draft(turns, self.setup, earlier)
        stale = self.first_stale(draft.mending) if self.binds else None
        if stale is None:
            return Fitted([], draft)
        turns = without_thinking(turns, stale)
        step = Step(turns, "its thinking was signed for a prefix that has since changed")
        return Fitted([step], Draft(turns, self.setup))

    async def fit(self, turns: list[Turn], earlier: Draft | None = None, overfull: bool = False) -> Fitted:
        """`overfull` says that the turns are only part of a conversation that is known not to fit."""
        steps: list[Step] = []
        if overfull:
            turns = self._unbound(turns)
            gauge = token_gauge(turns, Tally(self.setup).extended(turns), self.meter, self.limit)
            turns = (await self._cut(self._trim(turns, gauge, None), gauge, None, None)).turns
        strategy, draft = self.strategy, earlier
        while True:
            unbinding, draft = self.render(turns, draft)
            refuse_unmended(draft.mending)
            steps += unbinding
            turns = unbinding[-1].turns if unbinding else turns
            if not (over := self.excess(draft)):
                return Fitted(steps, draft)
            step = await self._relieve(turns, *over, strategy)
            steps.append(step)
            turns, strategy = step.turns, None if step.strategy else strategy  # the user's runs once

    async def _relieve(self, turns: list[Turn], gauge: Gauge, used: int, strategy: Strategy | None) -> Step:
        """Return the first step that changes anything."""
        step = Step(self._trim(turns, gauge, used), f"its result was too large for {_limit(gauge)}")
        if step.turns == turns:
            step = await self._cut(turns, gauge, used, strategy if gauge.unit == "tokens" else None)
        if step.turns == turns:
            step = self._crush(turns, gauge, used)._replace(strategy=step.strategy)
        if step.turns == turns:
            largest = sorted((turn for turn in turns if not turn.note), key=gauge.of_turn, reverse=True)
            raise BudgetExceededError(used, gauge.limit, gauge.unit, [turn.label.id for turn in largest])
        return step

    def excess(self, draft: Draft) -> tuple[Gauge, int] | None:
        """Return the first gauge that is over its limit, and its reading."""
        used = self.meter.needed(draft.tally)
        if used > self.limit:
            return token_gauge(draft.turns, draft.tally, self.meter, self.limit), used
        for gauge in draft.bulk.gauges(self.setup, len(draft.turns), self.most_bytes):
            if (used := gauge.of_all(draft.system + draft.turns)) > gauge.limit:
                return gauge, used
        return None

    def _trim(self, turns: list[Turn], gauge: Gauge, used: int | None) -> list[Turn]:
        """Shorten results that are too large, so that other history need not go for their sake."""
        room = gauge.limit - gauge.fixed
        groups = [results_in([*run]) for _, run in groupby(turns, lambda turn: turn.side == "assistant")]
        shorter: dict[Block, Block] = {}
        for results in groups:
            size = sum(map(gauge.of_block, results))
            if size > TOO_LARGE * room > 0:
                allowance = int(SHORTENED * room)
                left = allowance if used is None else int(_SURE * (gauge.limit - used + size))
                if results is groups[-1] and left >= SQUEEZED * room:
                    allowance = min(allowance, left)
                shorter |= shorten(results, allowance, gauge.of_block)
        return with_blocks(turns, shorter)

    async def _cut(
        self, turns: list[Turn], gauge: Gauge, used: int | None, strategy: Strategy | None
    ) -> Step:
        unexplained = 0 if used is None else used - gauge.of_all(turn for turn in turns if turn.note != "gap")
        room = gauge.limit - gauge.fixed - max(unexplained, 0)
        turns = self._unbound(turns)
        needed = needs(turns, self.binds)
        units = protect(turns, gauge.of_turn, room, needed)
        window = window_of(units, gauge.of_turn, room, write_note, needed, self.can_wait)
        name = name_of(strategy) if strategy else "default"
        if strategy:
            window = await window.apply(strategy)
        kept = window.units
        if not strategy or tokens(kept) > TALK_SHARE * room:
            kept = evict(window._replace(target=room) if self.settle else window, self.settle)
        reason = f"the conversation was over {_limit(gauge)}; strategy: {name}"
        return Step(cast(list[Turn], close_gaps(turns, kept, window)), reason, name)

    def _unbound(self, turns: list[Turn]) -> list[Turn]:
        """Leave out the thinking that a cut will make stale, so that it is not counted."""
        first = next((t.order for t in turns if t.side == "assistant" and not t.label.pinned), None)
        return without_thinking(turns, first) if self.binds and first is not None else turns

    def _crush(self, turns: list[Turn], gauge: Gauge, used: int) -> Step:
        """Only what must stay is left, so its results give way."""
        results = results_in(turns)
        allowance = int(_SURE * (sum(map(gauge.of_block, results)) - used + gauge.limit))
        shorter = shorten(results, allowance, gauge.of_block)
        return Step(with_blocks(turns, shorter), f"nothing else could go to meet {_limit(gauge)}")


def without_thinking(turns: list[Turn], since: int) -> list[Turn]:
    return [turn.unbound() if turn.order >= since else turn for turn in turns]


def _limit(gauge: Gauge) -> str:
    return f"the limit of {gauge.limit:,} {gauge.unit}"

"""Makes a conversation valid and small enough, by the gentlest step that helps: mend, shorten, cut."""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from ..core.errors import BudgetExceededError
from ..counting.calibration import Calibration
from ..counting.count import Count, Sizes
from ..counting.settings import Settings
from ..model.block import Block
from ..model.message import Message
from .cut import close_gaps, window_of
from .draft import Draft
from .eviction import TALK_SHARE, evict
from .limits import Limit, token_limit
from .protection import protect
from .shorten import results_in, shorten, with_blocks
from .window import Strategy, name_of, tokens

# Shares of the window. One turn's results that take more than TOO_LARGE are shortened to SHORTENED,
# or to as little as SQUEEZED if that saves cutting anything else.
TOO_LARGE, SHORTENED, SQUEEZED = 0.6, 0.3, 0.05
_SURE = 0.7  # of the room left is filled, since a huge result is the least predictable text there is


class Step(NamedTuple):
    """The messages that one step has left, and why it was taken."""

    messages: list[Message]
    reason: str
    strategy: str | None = None


class Engine(NamedTuple):
    """It keeps nothing and changes nothing. A budget stores the steps that it returns."""

    settings: Settings
    most_tokens: int
    binds: bool  # whether stale thinking must be left out
    sizes: Sizes
    calibration: Calibration = Calibration()
    most_bytes: int | None = None
    strategy: Strategy | None = None
    can_wait: bool = False
    stored: Mapping[str, Message] | None = None  # a budget's messages as they were added, by id

    def render(self, messages: list[Message], earlier: Draft | None = None) -> tuple[list[Step], Draft]:
        """Return the draft of these messages, less stale thinking. Nothing is cut."""
        draft = self.draft(messages, earlier)
        if not (stale := self.binds and draft.first_stale()):
            return [], draft
        messages = _without_thinking(messages, stale.order)
        return [Step(messages, "its thinking was signed for a prefix that has since changed")], self.draft(
            messages
        )

    def draft(self, messages: list[Message], earlier: Draft | None = None) -> Draft:
        if (
            earlier
            and earlier.settings is self.settings
            and earlier.count.sizes is self.sizes
            and earlier.given == messages
        ):
            return earlier
        return Draft(messages, self.settings, self.sizes, earlier)

    async def prepare(self, messages: list[Message], draft: Draft | None = None) -> tuple[list[Step], Draft]:
        """Return the steps that make the messages fit, and the draft to send. Raise if there is none."""
        steps: list[Step] = []
        strategy = self.strategy
        while True:
            more, draft = self.render(messages, draft)
            draft.mending.refuse_unmended()
            steps += more
            if not (over := self.excess(draft)):
                return steps, draft
            step = await self._relieve(draft.given, *over, strategy)
            steps.append(step)
            messages, strategy = step.messages, None if step.strategy else strategy  # the user's runs once

    def excess(self, draft: Draft) -> tuple[Limit, int] | None:
        """Return the first limit that a draft is over, and its size by that measure."""
        if (used := self.calibration.needed(draft.count)) > self.most_tokens:
            return self.token_limit(draft.given), used
        for limit in draft.totals.limits(self.settings, len(draft.messages), self.most_bytes):
            if (used := limit.of_all(draft.system + draft.messages)) > limit.most:
                return limit, used
        return None

    def token_limit(self, messages: list[Message]) -> Limit:
        count = Count(self.settings, self.sizes).extended(messages)
        return token_limit(count, self.calibration, self.most_tokens)

    async def _relieve(
        self, messages: list[Message], limit: Limit, used: int, strategy: Strategy | None
    ) -> Step:
        """Return the first step that changes anything."""
        step = Step(_trim(messages, limit, used), f"its result was too large for {limit}")
        if step.messages == messages:
            mends = used - limit.of_all(message for message in messages if message.note != "gap")
            limit = limit._replace(fixed=limit.fixed + max(mends, 0))
            step = await self.cut(messages, limit, strategy if limit.unit == "tokens" else None)
        if step.messages == messages:  # only what must stay is left, so its results give way
            results = results_in(messages)
            allowance = int(_SURE * (sum(map(limit.of_block, results)) - used + limit.most))
            shorter = with_blocks(messages, shorten(results, allowance, limit.of_block))
            step = Step(shorter, f"nothing else could go to meet {limit}", step.strategy)
        if step.messages == messages:
            largest = sorted((m for m in messages if not m.note), key=limit.of_message, reverse=True)
            raise BudgetExceededError(used, limit.most, limit.unit, [message.id for message in largest])
        return step

    async def cut(self, messages: list[Message], limit: Limit, strategy: Strategy | None = None) -> Step:
        """Let the strategy, or else the default eviction, choose what stays."""
        room = limit.most - limit.fixed
        first = next((m.order for m in messages if m.side == "assistant" and not m.label.pinned), None)
        if self.binds and first is not None:  # the cut will make it stale
            messages = _without_thinking(messages, first)
        units = protect(messages, limit.of_message, room, self.binds)
        window = window_of(units, limit, room, self.can_wait)
        if strategy and tokens(unit.cleared() for unit in units if unit.protected) > room:
            strategy = None  # nothing that it chose could fit
        name = name_of(strategy) if strategy else "default"
        if strategy:
            window = await window.apply(strategy)
        kept = window.units if strategy and tokens(window.units) <= TALK_SHARE * room else evict(window)
        return Step(
            close_gaps(messages, kept, window), f"the conversation was over {limit}; strategy: {name}", name
        )


def _trim(messages: list[Message], limit: Limit, used: int) -> list[Message]:
    """Shorten results that are too large, so that other history need not go for their sake."""
    room = limit.most - limit.fixed
    groups = [results_in([*run]) for _, run in groupby(messages, lambda m: m.side == "assistant")]
    shorter: dict[Block, Block] = {}
    for results in groups:
        size = sum(map(limit.of_block, results))
        if size > TOO_LARGE * room > 0:
            allowance, left = int(SHORTENED * room), int(_SURE * (limit.most - used + size))
            if results is groups[-1] and left >= SQUEEZED * room:
                allowance = min(allowance, left)
            shorter |= shorten(results, allowance, limit.of_block)
    return with_blocks(messages, shorter)


def _without_thinking(messages: list[Message], since: float) -> list[Message]:
    return [message.without_thinking() if message.order >= since else message for message in messages]

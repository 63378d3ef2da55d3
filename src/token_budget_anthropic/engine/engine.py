"""Makes a conversation valid and small enough, by the gentlest step that helps: repair, shorten, cut."""

from collections.abc import Mapping
from typing import NamedTuple

from ..core.errors import BudgetExceededError
from ..counting.calibration import Calibration
from ..counting.count import Count, Sizes
from ..counting.settings import Settings
from ..model.message import Message
from .cut.cut import cut, opening_of, target_of
from .cut.oversize import (
    cap_each_result,
    replace_oversized_call,
    replace_oversized_input,
    shrink_large_turns,
    shrink_protected_results,
)
from .cut.placeholders import can_recall
from .cut.protection import mark_protected, units_of
from .cut.sent import SentHistory
from .cut.units import tokens
from .cut.window import Strategy, Window, name_of
from .draft import Draft
from .limits import Limit, token_limit
from .unknown_sizes import guess_discounts, with_discounts


class Step(NamedTuple):
    """The messages that one step has left, and why it was taken."""

    messages: list[Message]
    reason: str
    strategy: str | None = None


class Engine(NamedTuple):
    """Fits messages to the settings. It has no state: a budget stores the steps that it returns."""

    settings: Settings
    sizes: Sizes
    calibration: Calibration = Calibration()
    strategy: Strategy | None = None
    can_wait: bool = False  # whether the caller is async, so that a callback may be too
    stored: Mapping[str, Message] | None = None  # a budget's messages as they were added, by id

    def render(self, messages: list[Message], earlier: Draft | None = None) -> tuple[list[Step], Draft]:
        """Return any step that drops stale thinking, and the draft that is left. Nothing is cut.

        Thinking is stale if what came before it has changed since it was signed.
        """
        draft = self.draft(messages, earlier)
        if not (stale := self.settings.binds and draft.first_stale()):
            return [], draft
        messages = _without_thinking(messages, stale.order)
        step = Step(messages, "its thinking was signed for a prefix that has since changed")
        return [step], self.draft(messages)

    def draft(self, messages: list[Message], earlier: Draft | None = None) -> Draft:
        """Return the messages as they would be sent, reusing the work done for an `earlier` draft."""
        same = earlier and earlier.settings is self.settings and earlier.sizes is self.sizes
        if earlier and same and earlier.given == messages:
            return earlier
        return Draft(messages, self.settings, self.sizes, earlier)

    async def prepare(self, messages: list[Message], draft: Draft | None = None) -> tuple[list[Step], Draft]:
        """Return the steps that make the messages fit, and the draft to send. Raise if there is none."""
        steps: list[Step] = []
        strategy = self.strategy
        most = self.settings.max_result_tokens
        if most and not self.settings.compacts:
            capped = cap_each_result(messages, most, self.settings)
            if capped != messages:
                messages = capped
                steps.append(Step(messages, f"its result was over max_result_tokens, {most:,}"))
        while True:
            more, draft = self.render(messages, draft)
            draft.repair.raise_if_unrepaired()
            steps += more
            if not (over := self.excess(draft)):
                return steps, draft
            limit, used = over
            step = await self._next_step(draft.given, limit, used, strategy)
            steps.append(step)
            messages = step.messages
            if step.strategy:
                strategy = None  # a strategy runs once

    def excess(self, draft: Draft) -> tuple[Limit, int] | None:
        """Return the first limit that a draft is over, and its size by that measure."""
        if (used := self.calibration.needed(draft.count)) > self.settings.limit:
            used -= sum(guess_discounts(draft.messages, self.token_limit([]), self.sizes).values())
        if used > self.settings.limit:
            return self.token_limit(draft.given), used
        for limit in draft.totals.limits(self.settings, len(draft.messages)):
            if (used := limit.of_all(draft.system + draft.messages)) > limit.most:
                return limit, used
        return None

    def token_limit(self, messages: list[Message]) -> Limit:
        """Return the limit on tokens, set up to measure these messages."""
        count = Count(self.settings, self.sizes, messages)
        limit = token_limit(count, self.calibration, self.settings.limit)
        return with_discounts(limit, guess_discounts(messages, limit, self.sizes))

    async def _next_step(
        self, messages: list[Message], limit: Limit, used: int, strategy: Strategy | None
    ) -> Step:
        """Return the gentlest step that changes anything."""
        recall = can_recall(self.settings)
        if (changed := replace_oversized_input(messages, limit, recall)) != messages:
            return Step(changed, f"it was too large for {limit}, and was never sent")
        if (changed := replace_oversized_call(messages, limit, recall)) != messages:
            return Step(changed, f"its call was too large for {limit}")
        if (changed := shrink_large_turns(messages, limit, used, recall)) != messages:
            return Step(changed, f"its result was too large for {limit}")
        added_by_repairs = max(used - limit.of_all(messages), 0)
        step = await self.cut(messages, limit._replace(fixed=limit.fixed + added_by_repairs), strategy)
        if step.messages != messages:
            return step
        if (changed := shrink_protected_results(messages, limit, used, recall)) != messages:
            return Step(changed, f"nothing else could go to meet {limit}", step.strategy)
        largest = sorted((m for m in messages if not m.note), key=limit.of_message, reverse=True)
        raise BudgetExceededError(used, limit.most, limit.unit, [message.id for message in largest])

    async def cut(self, given: list[Message], limit: Limit, strategy: Strategy | None = None) -> Step:
        """Cut the messages to fit the limit. The strategy, or else the default cut, chooses what stays."""
        recall = can_recall(self.settings)
        in_tokens = limit.unit == "tokens"
        first_reply = next((m.order for m in given if m.side == "assistant" and not m.label.pinned), None)
        messages = given
        if self.settings.binds and first_reply is not None:  # thinking after the first change would be stale
            messages = _without_thinking(given, since=first_reply)
        units = mark_protected(units_of(messages, limit, recall), messages, limit, self.settings)
        if not units:
            return Step(given, "only notes of ours are left, and they cannot be cut")
        if strategy and (
            not in_tokens or tokens(unit.cleared() for unit in units if unit.protected) > limit.room
        ):
            strategy = None  # nothing that it chose could fit
        window = Window(
            units=units,
            limit=limit.room,
            target=target_of(units, limit.room),
            budget=self.settings.limit,
            size_of=limit.of_message,
            per_token=limit.per_token,
            text_limit=limit if in_tokens else self.token_limit([]),
            recall=recall,
            opening=opening_of(units),
            can_wait=self.can_wait,
            stored=self.stored or {message.id: message for message in messages},
            history=SentHistory(given, limit, self.settings, self.draft, self.excess),
        )
        kept = await cut(window, strategy, messages)
        name = name_of(strategy) if strategy else "default"
        return Step(kept, f"the conversation was over {limit}; strategy: {name}", name)


def _without_thinking(messages: list[Message], since: float) -> list[Message]:
    """Return the messages with no thinking in those whose `order` is `since` or later."""
    return [message.without_thinking() if message.order >= since else message for message in messages]

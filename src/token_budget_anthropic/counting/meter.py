"""Anchoring: correcting the estimate by what the API says that it counted."""

from collections.abc import Sequence

from ..convert.reply import Usage
from ..convert.turn import Turn
from .counter import Price
from .setup import Setup
from .tally import Tally

# How far new text may be off before the difference is put down to something that we were not told of.
_FIRST_DOUBT = 0.1  # while the tools are unknown and nothing has been measured
_LATER_DOUBT = 0.5
_SAMPLE = 200  # tokens of new text from which the estimate's error is judged
_SLACK = 0.005  # of every token: the framing of what was measured shifts a little as messages follow it
_FADE = 0.95  # of a past error, with each reply
_UNBILLED = 45  # tokens around a forced or a parallel call that the output leaves out
_NEW_OVER_OLD = 1.3


class Meter:
    """What has been learned about a conversation as a whole. What concerns one block is in its `Price`."""

    def __init__(self, hidden: int = 0, error: float = 0, anchored: bool = False) -> None:
        self.hidden = hidden  # tokens that no message explains, such as tools that only the SDK was given
        self.error = error  # by how much new text has lately been under-counted
        self.anchored = anchored

    def used(self, tally: Tally) -> int:
        return tally.tokens + self.hidden

    def doubt(self, setup: Setup) -> float:
        """Return the headroom to leave for each token that nothing has confirmed."""
        return max(setup.counter.error, self.error)

    def fixed(self, setup: Setup) -> int:
        """Return the tokens that no cut can free, headroom included."""
        known = setup.overhead
        return known + self.hidden + (0 if self.anchored else round(known * self.doubt(setup)))

    def needed(self, tally: Tally) -> int:
        """Return the tokens used, with headroom."""
        setup, (tokens, guessed) = tally.setup, tally.read()
        return (
            self.fixed(setup) + tokens - setup.overhead + round(guessed * self.doubt(setup) + tokens * _SLACK)
        )

    def anchor(self, tally: Tally, true: int, limit: int) -> bool:
        """Make the tally come to the true size, by correcting what is most likely to be wrong.

        Return True if that changed prices that were settled, so that no tally can be built on.
        """
        setup = tally.setup
        gap = true - self.used(tally)
        new = [price for price in tally.unsettled if price.guess]
        unseen = [price for price in new if price.unseen]
        size = sum(price.tokens for price in unseen or new)
        if unseen:
            taken = max(gap, len(unseen) - size)
        else:
            doubt = _LATER_DOUBT if self.anchored or setup.tools is not None else _FIRST_DOUBT
            most = int(size * max(doubt, self.error))
            taken = min(max(gap, -most), most)
            if size >= _SAMPLE and self.anchored:
                self.error = max(self.error * _FADE, min(gap / size, 1))
        _settle(new, None)
        _settle(unseen or new, size + taken)

        # What is left is hidden, as far as that is plausible. Beyond that, everything was misjudged.
        hidden = self.hidden + gap - taken
        plausible = true if true <= limit else max(self.hidden, limit // 2)
        self.hidden = min(max(hidden, -setup.overhead), plausible)
        self.anchored = True
        if hidden != self.hidden:
            _settle(tally.prices, sum(price.tokens for price in tally.prices) + hidden - self.hidden)
            tally.sure = tally.sure_tokens = 0
        return hidden != self.hidden

    def resized(self, old: Setup, new: Setup) -> None:
        """Carry what was learned over to other settings."""
        if old.tools is None and new.tools is not None:
            self.hidden = 0
        elif old.model.tokenizer != new.model.tokenizer:
            ratio = _NEW_OVER_OLD if new.model.tokenizer == "new" else 1 / _NEW_OVER_OLD
            self.hidden = round(self.hidden * ratio)
        self.hidden = max(self.hidden, -new.overhead) if self.hidden < 0 else self.hidden
        self.anchored = self.anchored and (old.tools, old.model) == (new.tools, new.model)


def price_reply(turn: Turn, usage: Usage, setup: Setup) -> None:
    """Price a reply by its output tokens. Thinking costs what it took, not what it shows."""
    counter = setup.counter
    thought = [counter.price(block) for block in turn.blocks if block.spec.bound]
    shown = [counter.price(block) for block in turn.blocks if not block.spec.bound]
    total = usage.output - counter.costs["turn"]
    estimate = sum(price.tokens for price in shown)
    if thought:
        reasoning = usage.reasoning or total - estimate
        if reasoning > 0:
            _settle(thought, reasoning)
    if usage.reasoning or not thought:
        visible = total - usage.reasoning
        calls = sum(block.call is not None for block in turn.blocks)
        visible = max(visible, min(estimate, visible + calls * _UNBILLED))
        if visible >= estimate / 2:  # less cannot be this reply's
            _settle(shown, visible)


def _settle(prices: Sequence[Price], total: int | None) -> None:
    """Mark prices as measured, and share a total among them in proportion."""
    before = sum(price.tokens for price in prices)
    running = given = 0
    for price in prices:
        if total is not None and before and price.estimate:
            running += price.tokens
            price.tokens = max(round(total * running / before) - given, 1)
            price.scale = price.tokens / price.estimate
            given += price.tokens
        price.measured, price.guess = price.counter.generation if price.counter else None, 0

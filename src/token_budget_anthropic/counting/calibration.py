"""Correcting the estimate by what the API says that it counted."""

from typing import NamedTuple

from ..formats.anthropic.reply import ParsedReply
from ..model.block import Block
from ..model.message import Message
from .count import Count, Sizes, size_of
from .estimator import Estimator
from .media import is_guessed
from .settings import Settings

# How far new text may be off before the difference is put down to something that we were not told of.
_FIRST_DOUBT = 0.1  # while the tools are unknown and nothing has been measured
_LATER_DOUBT = 0.5
_SAMPLE = 200  # tokens of new text from which the estimate's error is judged
_FADE = 0.95  # of a past error, with each reply
SLACK = 0.005  # of every token: the framing of what was measured shifts a little as messages follow it
_BELIEVABLE = 1 / 3  # of the estimate: no tokenizer counts less


class Calibration(NamedTuple):
    """What `usage` has taught about a conversation as a whole. What concerns one block is in `Sizes`."""

    hidden: int = 0  # tokens that no message explains, such as tools that only the SDK was given
    error: float = 0  # by how much new text has lately been under-counted
    anchored: bool = False  # whether `usage` has confirmed the tools and the framing
    cleared: int = 0  # tokens that the server has been taking out of the conversation

    def used(self, count: Count) -> int:
        return count.read()[0] + self.hidden - self.cleared

    def doubt(self, settings: Settings) -> float:
        """Return the headroom to leave for each token that nothing has confirmed."""
        return max(settings.estimator.error, self.error)

    def fixed(self, settings: Settings) -> int:
        """Return the tokens that no cut can free, headroom included."""
        known = settings.overhead
        return known + self.hidden + (0 if self.anchored else round(known * self.doubt(settings)))

    def needed(self, count: Count) -> int:
        """Return the tokens used, with headroom."""
        settings, (tokens, unconfirmed) = count.settings, count.read()
        headroom = sum(unconfirmed.values()) * self.doubt(settings) + tokens * SLACK
        return self.fixed(settings) + tokens - settings.overhead - self.cleared + round(headroom)

    def corrected(self, count: Count, true: int, limit: int) -> tuple["Calibration", Sizes]:
        """Return the calibration and the sizes with which the count comes to its true size.

        The difference goes to guessed media, then to new text, and then to hidden tokens.
        """
        settings, estimator, (tokens, new) = count.settings, count.settings.estimator, count.read()
        gap, error = true - tokens - self.hidden, self.error
        guessed = {block: size for block, size in new.items() if is_guessed(block)}
        size = sum((guessed or new).values())
        if guessed:
            taken = max(gap, len(guessed) - size)
        else:
            doubt = _LATER_DOUBT if self.anchored or settings.tools is not None else _FIRST_DOUBT
            most = int(size * max(doubt, error))
            taken = min(max(gap, -most), most)
            if size >= _SAMPLE and self.anchored:
                error = max(error * _FADE, min(gap / size, 1))
        sizes = _shared_out(new, sum(new.values()), estimator) if guessed else {}
        sizes |= _shared_out(guessed or new, size + taken, estimator)

        rest = self.hidden + gap - taken
        plausible = true if true <= limit else max(self.hidden, limit // 2)
        hidden = min(max(rest, -settings.overhead), plausible)
        if hidden != rest:  # everything was misjudged
            known = count.sizes | sizes
            whole = {block: size_of(block, estimator, known)[0] for block in count.shown}
            total = sum(whole.values())
            sizes = _shared_out(whole, total + rest - hidden, estimator)
            error = max(error, min((taken + rest - hidden) / max(total, 1), 1))
        return Calibration(hidden, error, True), sizes

    def carried_over(self, old: Settings, new: Settings) -> "Calibration":
        """Return what still holds under other settings."""
        hidden = new.estimator.converted(self.hidden, old.estimator.generation)
        hidden = 0 if old.tools is None and new.tools is not None else hidden
        anchored = self.anchored and (old.tools, old.model) == (new.tools, new.model)
        return Calibration(max(hidden, -new.overhead) if hidden < 0 else hidden, self.error, anchored)


def is_believable(true: int, count: Count) -> bool:
    """A proxy may report a made-up `usage`."""
    return true >= _BELIEVABLE * count.least()


def reply_sizes(message: Message, reply: ParsedReply, estimator: Estimator, known: Sizes) -> Sizes:
    """Size a reply's blocks by its output tokens. Thinking costs what it took, not what it shows."""
    thought = [block for block in message.blocks if block.spec.bound]
    shown = {block: estimator.block(block) for block in message.blocks if not block.spec.bound}
    total, estimate = reply.output - estimator.costs["turn"], sum(shown.values())
    sizes: Sizes = {}
    if thought and (reasoning := reply.reasoning or total - estimate) > 0:
        shares = {block: estimator.block(block) if thought[1:] else 1 for block in thought}
        sizes |= _shared_out(shares, reasoning, estimator)
    if reply.reasoning or not thought:
        visible = total - reply.reasoning
        calls = sum(block.call is not None for block in shown)
        visible = max(visible, min(estimate, visible + calls * estimator.costs["unbilled_call"]))
        if visible >= estimate / 2:  # less cannot be this reply's
            sizes |= _shared_out(shown, visible, estimator)
    return {name: size for name, size in sizes.items() if name not in known}


def _shared_out(old: dict[Block, int], total: int, estimator: Estimator) -> Sizes:
    """Return confirmed sizes that share a total among the blocks, in proportion to their old ones."""
    factor = total / (sum(old.values()) or 1)
    sizes: Sizes = {}
    running = given = 0
    for block, tokens in old.items():
        running += tokens
        share = max(round(running * factor) - given, min(tokens, 1))
        given += share
        sizes[block.digest] = share, estimator.generation
    return sizes

"""Correcting the estimate by what the API says that it counted."""

from typing import NamedTuple

from ..formats.anthropic.reply import ParsedReply
from ..model.block import Block, walk
from ..model.message import Message
from .count import Count, Sizes, size_of
from .estimator import Estimator
from .media import is_guessed
from .settings import Settings

# How far new text may be off before the difference is put down to something that we were not told of.
_FIRST_TOLERANCE = 0.1  # while the tools are unknown and nothing has been measured
_LATER_TOLERANCE = 0.5
_SAMPLE = 200  # tokens of new text from which the estimate's error is judged
_FADE = 0.95  # of a past error, with each reply
SLACK = 0.005  # of every token: the framing of what was measured shifts a little as messages follow it
FARTHEST_OFF = 3  # no tokenizer counts more than this many times the estimate, or less than that part of it
SAME_TOKENIZER = 0.1  # a ratio this near to 1 is the estimate's own error
_RATIO_SAMPLE, _RATIO_MEMORY = 50, 5000  # tokens: the fewest that tell of the ratio, and the most it rests on


class Calibration(NamedTuple):
    """What `usage` has taught about a conversation as a whole. What concerns one block is in `Sizes`."""

    hidden: int = 0  # tokens that no message explains, such as tools that only the SDK was given
    error: float = 0  # by how much new text has lately been under-counted
    anchored: bool = False  # whether `usage` has confirmed the tools and the framing
    cleared: int = 0  # tokens that the server has been taking out of the conversation
    ratio: float = 0  # the server's tokens for each one that we estimate in new text; 0 if unknown
    sample: int = 0  # the estimated tokens on which that rests
    doubted: int = 0  # the last figure in `usage`, if it was not believed
    expected: int = 0  # and what we had counted then

    def scale(self, settings: Settings) -> float:
        """Return the factor for estimates. It is 1 unless the server seems to have another tokenizer."""
        ratio: float = self.ratio or settings.learned.get("token_ratio", 1)
        return 1 if abs(ratio - 1) <= SAME_TOKENIZER else ratio

    def used(self, count: Count) -> int:
        """Return the best estimate of the request's tokens, without headroom."""
        tokens, unconfirmed = count.read()
        scale = self.scale(count.settings)
        misjudged = 0 if scale == 1 else round(sum(unconfirmed.values()) * (scale - 1))
        return tokens + misjudged + self.hidden - self.cleared

    def doubt(self, settings: Settings) -> float:
        """Return the safety margin on an estimate that `usage` has not confirmed, as a share of it.

        It is negative for an unknown model whose tokenizer counts fewer tokens than ours. With a model that
        we know, a low ratio may be due to one kind of text, and so is not relied on.
        """
        scale = max(self.scale(settings), 1 if settings.model.name else 0)
        margin = scale * (1 + settings.estimator.error) - 1
        return max(margin, self.error) if self.error else margin

    def fixed(self, settings: Settings) -> int:
        """Return the tokens that no cut can free, headroom included."""
        known = settings.overhead
        return known + self.hidden + (0 if self.anchored else round(known * self.doubt(settings)))

    def needed(self, count: Count) -> int:
        """Return the tokens used, with headroom."""
        settings = count.settings
        tokens, unconfirmed = count.read()
        headroom = sum(unconfirmed.values()) * self.doubt(settings) + tokens * SLACK
        return self.fixed(settings) + tokens - settings.overhead - self.cleared + round(headroom)

    def corrected(self, count: Count, true: int, limit: int) -> tuple["Calibration", Sizes]:
        """Return the calibration and the block sizes that bring the count to `true`, the API's own figure.

        The difference goes to guessed media if there is any, or else to new text. The rest is hidden tokens.
        """
        settings, estimator = count.settings, count.settings.estimator
        tokens, new = count.read()
        gap = true - tokens - self.hidden
        error = self.error
        guessed = {block: size for block, size in new.items() if is_guessed(block)}
        size = sum((guessed or new).values())
        updated = self if guessed else self._with_updated_ratio(settings, new, gap)
        if guessed:
            explained = max(gap, len(guessed) - size)  # each block keeps a token at least
        else:
            is_informed = self.anchored or settings.tools is not None
            tolerance = int(size * max(_LATER_TOLERANCE if is_informed else _FIRST_TOLERANCE, error))
            expected_gap = round(size * (updated.scale(settings) - 1))
            lowest = min(-tolerance, expected_gap - tolerance // 2)
            highest = max(tolerance, expected_gap + tolerance // 2)
            explained = min(max(gap, lowest), highest)
            if size >= _SAMPLE and self.anchored:
                error = max(error * _FADE, min(gap / size, 1))
        sizes = _distribute(new, sum(new.values()), estimator) if guessed else {}
        sizes |= _distribute(guessed or new, size + explained, estimator)

        unexplained = self.hidden + gap - explained
        most_hidden = true if true <= limit else max(self.hidden, limit // 2)  # no cut frees hidden tokens
        hidden = min(max(unexplained, -settings.overhead), most_hidden)
        if hidden != unexplained:  # too much to be hidden, so every block was misjudged
            known = count.sizes | sizes
            whole = {block: size_of(block, estimator, known)[0] for block in count.shown}
            total = sum(whole.values())
            sizes = _distribute(whole, total + unexplained - hidden, estimator)
            error = max(error, min((explained + unexplained - hidden) / max(total, 1), 1))
        updated = updated._replace(
            hidden=hidden, error=error, anchored=True, cleared=0, doubted=0, expected=0
        )
        return updated, sizes

    def _with_updated_ratio(self, settings: Settings, new: dict[Block, int], gap: int) -> "Calibration":
        """Return a copy whose `ratio` takes in that the `new` blocks came to `gap` tokens over the estimate.

        A first request counts only if the model is unknown. Otherwise hidden text is the likelier cause.
        """
        size = sum(new.values())
        is_foreign = not settings.model.name and settings.tools is not None and size >= _SAMPLE
        if size < _RATIO_SAMPLE or not (self.anchored or is_foreign) or not all(map(is_measurable, new)):
            return self
        if not 1 / FARTHEST_OFF <= (size + gap) / size <= FARTHEST_OFF:
            return self
        weight = self.sample or _RATIO_SAMPLE
        ratio = ((self.ratio or self.scale(settings)) * weight + size + gap) / (weight + size)
        return self._replace(ratio=round(ratio, 3), sample=min(weight + size, _RATIO_MEMORY))

    def carried_over(self, old: Settings, new: Settings) -> "Calibration":
        """Return what still holds under other settings."""
        hidden = new.estimator.converted(self.hidden, old.estimator.generation)
        hidden = 0 if old.tools is None and new.tools is not None else hidden
        hidden = max(hidden, -new.overhead) if hidden < 0 else hidden
        same_model = old.model == new.model
        kept = Calibration(
            hidden=hidden, error=self.error, anchored=self.anchored and same_model and old.tools == new.tools
        )
        if same_model or not old.model_id:
            kept = kept._replace(ratio=self.ratio, sample=self.sample)
        return kept._replace(doubted=self.doubted, expected=self.expected) if same_model else kept


def is_measurable(block: Block) -> bool:
    """Tell whether a block's size follows from text that we can read."""
    spec = block.spec
    return not (spec.bound or spec.server or spec.restarts or any(each.spec.media for each in walk([block])))


def reply_sizes(message: Message, reply: ParsedReply, estimator: Estimator, known: Sizes) -> Sizes:
    """Size a reply's blocks by its output tokens. Thinking costs what it took, not what it shows."""
    thinking_blocks = [block for block in message.blocks if block.spec.bound]
    shown = {block: estimator.block(block) for block in message.blocks if not block.spec.bound}
    total = reply.output - estimator.costs["turn"]
    estimate = sum(shown.values())
    sizes: Sizes = {}
    if thinking_blocks and (reasoning := reply.reasoning or total - estimate) > 0:
        shares = {
            block: estimator.block(block) if len(thinking_blocks) > 1 else 1 for block in thinking_blocks
        }
        sizes |= _distribute(shares, reasoning, estimator)
    if reply.reasoning or not thinking_blocks:
        visible = total - reply.reasoning
        calls = sum(block.call is not None for block in shown)
        visible = max(visible, min(estimate, visible + calls * estimator.costs["unbilled_call"]))
        if visible >= estimate / 2:  # less cannot be this reply's
            sizes |= _distribute(shown, visible, estimator)
    return {digest: size for digest, size in sizes.items() if digest not in known}


def _distribute(old: dict[Block, int], total: int, estimator: Estimator) -> Sizes:
    """Return confirmed sizes that share a total among the blocks, in proportion to their old ones."""
    factor = total / (sum(old.values()) or 1)
    sizes: Sizes = {}
    running = given = 0  # rounding the running total keeps errors from adding up
    for block, tokens in old.items():
        running += tokens
        share = max(round(running * factor) - given, min(tokens, 1))
        given += share
        sizes[block.digest] = share, estimator.generation
    return sizes

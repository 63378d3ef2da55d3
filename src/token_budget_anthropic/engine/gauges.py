"""The ways in which a request can be too large, each with a measure for choosing what to cut."""

import marshal
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from json import dumps
from math import ceil
from typing import NamedTuple

from ..convert.turn import Turn
from ..counting.media import is_image, media_of
from ..counting.meter import Meter
from ..counting.setup import Setup
from ..counting.tally import Tally, framing
from ..model.block import Block, walk
from ..rules.mending import MEDIA

_WORST_ESCAPE = 6  # bytes of JSON for one byte of text
_ENVELOPE = 40  # bytes of JSON around a message's content
_UNTOLD = 250_000  # bytes left for what a budget is not told of: tools and options


class Gauge(NamedTuple):
    unit: str
    limit: int
    fixed: int  # what no cut can free
    of_block: Callable[[Block], int]
    of_turn: Callable[[Turn], int]

    def of_all(self, turns: Iterable[Turn]) -> int:
        return self.fixed + sum(map(self.of_turn, turns))


class Bulk(NamedTuple):
    """Running totals that say whether any gauge but the tokens is worth reading."""

    weight: int = 0  # the bytes of JSON are at most _WORST_ESCAPE times this
    media: int = 0
    images: int = 0
    widest: int = 0

    def extended(self, turns: Sequence[Turn]) -> "Bulk":
        weight = _ENVELOPE * len(turns) + len(marshal.dumps([(turn.wire, turn.hints) for turn in turns], 2))
        blocks = [block for turn in turns if turn.marks & MEDIA for block in turn.blocks]
        if not blocks:
            return Bulk(self.weight + weight, *self[1:])
        sides = [max(media.width, media.height) for media in map(media_of, walk(blocks)) if media]
        media, images = sum(map(_media, blocks)), sum(map(_images, blocks))
        return Bulk(
            self.weight + weight, self.media + media, self.images + images, max([self.widest, *sides])
        )

    def gauges(self, setup: Setup, messages: int, most_bytes: int | None = None) -> Iterator[Gauge]:
        """Yield the gauges that may be over their limits."""
        limits, model = setup.specs.models.limits, setup.model
        most_bytes = min(most_bytes or model.platform.request_bytes, model.platform.request_bytes)
        if self.weight * _WORST_ESCAPE + setup.bytes + _UNTOLD > most_bytes:
            yield byte_gauge(setup, most_bytes)
        if self.media > model.media_limit:
            yield _summing("images or PDF pages", model.media_limit, _media)
        if self.images > limits["many_images"] and self.widest > limits["many_images_edge"]:
            unit = f"images (when one is over {limits['many_images_edge']} px)"
            yield _summing(unit, limits["many_images"], _images)
        if messages > limits["messages"]:
            yield Gauge("messages", limits["messages"], 0, lambda _: 0, lambda turn: int(not turn.top_level))


def token_gauge(turns: Sequence[Turn], tally: Tally, meter: Meter, limit: int) -> Gauge:
    """Measure tokens with headroom. A block that the turns' tally leaves out costs nothing."""
    setup, shown = tally.setup, set(tally.prices)
    doubt, price = meter.doubt(setup), setup.counter.price
    blocks = (block.origin or block for turn in turns for block in turn.blocks)
    unshown = {block for block in blocks if block.price not in shown}

    def of_block(block: Block) -> int:
        if block in unshown:
            return 0
        priced = price(block)
        return priced.tokens + ceil(priced.guess * doubt)

    @cache
    def of_turn(turn: Turn) -> int:
        return framing(turn, setup) + sum(map(of_block, turn.blocks))

    return Gauge("tokens", limit, meter.fixed(setup), of_block, of_turn)


def byte_gauge(setup: Setup, limit: int) -> Gauge:
    def of_turn(turn: Turn) -> int:
        return _ENVELOPE + len(dumps(turn.hints)) + sum(map(_bytes, turn.blocks))

    untold = min(_UNTOLD, limit // 10) if setup.options is None else 0
    return Gauge("bytes", limit, setup.bytes + untold, _bytes, of_turn)


def _summing(unit: str, limit: int, of_block: Callable[[Block], int]) -> Gauge:
    return Gauge(unit, limit, 0, of_block, lambda turn: sum(map(of_block, turn.blocks)))


def _bytes(block: Block) -> int:
    """No fewer than any client would send: with spaces, and with every letter beyond ASCII escaped."""
    block.bytes = block.bytes or len(dumps(block.data)) + 2
    return block.bytes


def _media(block: Block) -> int:
    return sum(media.pages or 1 for media in map(media_of, walk([block])) if media)


def _images(block: Block) -> int:
    return sum(map(is_image, walk([block])))

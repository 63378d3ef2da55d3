"""The ways in which a request can be too large, each with a measure for choosing what to cut."""

import marshal
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from json import dumps
from math import ceil
from typing import NamedTuple

from ..counting.calibration import SLACK, Calibration
from ..counting.count import Count, framing, size_of
from ..counting.media import is_image, media_of
from ..counting.settings import Settings
from ..model.block import Block, walk
from ..model.frozen import memoized
from ..model.message import Message

_WORST_ESCAPE = 6  # bytes of JSON for one byte of text
_ENVELOPE = 40  # bytes of JSON around a message's content
_BYTES_PER_TOKEN = 4  # of English in JSON; it is only for planning a cut
_UNTOLD = 250_000  # bytes left for what a budget is not told of: tools and options


class Limit(NamedTuple):
    unit: str
    most: int
    fixed: int  # what no cut can free
    of_block: Callable[[Block], int]
    of_message: Callable[[Message], int]

    @property
    def room(self) -> int:
        """What it leaves for messages."""
        return self.most - self.fixed

    @property
    def per_token(self) -> float:
        """About how much of it a token of text takes."""
        return {"tokens": 1, "bytes": _BYTES_PER_TOKEN}.get(self.unit, 0)

    def of_all(self, messages: Iterable[Message]) -> int:
        return self.fixed + sum(map(self.of_message, messages))

    def __str__(self) -> str:
        return f"the limit of {self.most:,} {self.unit}"


class Totals(NamedTuple):
    """Running totals that say which limits, other than that on tokens, are worth measuring."""

    weight: int = 0  # the bytes of JSON are at most _WORST_ESCAPE times this
    media: int = 0
    images: int = 0
    widest: int = 0
    files: int = 0  # images and documents, written ones too

    def extended(self, messages: Sequence[Message]) -> "Totals":
        weight = _ENVELOPE * len(messages) + len(
            marshal.dumps([(message.wire, message.hints.get("fields")) for message in messages], 2)
        )
        blocks = [block for message in messages if "media" in message.traits for block in message.blocks]
        if not blocks:
            return Totals(self.weight + weight, *self[1:])
        sides = [max(media.width, media.height) for media in map(media_of, walk(blocks)) if media]
        media, images = sum(map(_media, blocks)), sum(map(_images, blocks))
        files = self.files + sum(bool(block.spec.media) for block in walk(blocks))
        return Totals(
            self.weight + weight, self.media + media, self.images + images, max([self.widest, *sides]), files
        )

    def limits(self, settings: Settings, messages: int) -> Iterator[Limit]:
        """Yield the limits that may have been passed."""
        limits, model = settings.specs.models.limits, settings.model
        most_bytes = model.platform.request_bytes
        most_bytes = min(most_bytes, settings.learned.get("request_bytes") or most_bytes)
        if self.weight * _WORST_ESCAPE + settings.bytes + _UNTOLD > most_bytes:
            yield byte_limit(settings, most_bytes)
        if self.media > (most_media := settings.learned.get("media_limit", model.media_limit)):
            yield media_limit(most_media)
        for kind, most in model.block_limits:
            if self.files > most:
                yield _summing(f"{kind} blocks", most, partial(_of_type, kind))
        if "limit" in model.waived:
            return
        if self.images > limits["many_images"] and self.widest > limits["many_images_edge"]:
            unit = f"images (when one is over {limits['many_images_edge']} px)"
            yield _summing(unit, limits["many_images"], _images)
        if messages > limits["messages"]:
            yield Limit(
                "messages", limits["messages"], 0, lambda _: 0, lambda message: int(not message.top_level)
            )


def token_limit(count: Count, calibration: Calibration, most: int) -> Limit:
    """Measure the counted messages in tokens, with headroom. What the model is not shown is free."""
    settings, doubt = count.settings, calibration.doubt(count.settings)

    def of_block(block: Block) -> int:
        if block in count.unshown:
            return 0
        tokens, confirmed = size_of(block, settings.estimator, count.sizes)
        return ceil(tokens * (1 + SLACK + (0 if confirmed else doubt)))

    @cache
    def of_message(message: Message) -> int:
        return framing(message, settings) + sum(map(of_block, message.blocks))

    return Limit("tokens", most, calibration.fixed(settings) + count.extras, of_block, of_message)


def byte_limit(settings: Settings, limit: int) -> Limit:
    def of_message(message: Message) -> int:
        return _ENVELOPE + len(dumps(message.hints.get("fields", {}))) + sum(map(_bytes, message.blocks))

    untold = min(_UNTOLD, limit // 10) if not settings.is_request else 0
    return Limit("bytes", limit, settings.bytes + untold, _bytes, of_message)


def media_limit(limit: int) -> Limit:
    return _summing("images or PDF pages", limit, _media)


def _summing(unit: str, limit: int, of_block: Callable[[Block], int]) -> Limit:
    return Limit(unit, limit, 0, of_block, lambda message: sum(map(of_block, message.blocks)))


@memoized
def _bytes(block: Block) -> int:
    """No fewer than any client would send: with spaces, and with every letter beyond ASCII escaped."""
    return len(dumps(block.data)) + 2


def _media(block: Block) -> int:
    return sum(media.pages or 1 for media in map(media_of, walk([block])) if media)


def _images(block: Block) -> int:
    return sum(map(is_image, walk([block])))


def _of_type(kind: str, block: Block) -> int:
    return sum(each.data["type"] == kind for each in walk([block]))

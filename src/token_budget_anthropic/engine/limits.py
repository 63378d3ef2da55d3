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
_MESSAGE_BYTES = 40  # bytes of JSON around a message's content
_BYTES_PER_TOKEN = 4  # of English in JSON; it is only for planning a cut
_UNSEEN_BYTES = 250_000  # left free for the tools and options, which a budget may not be given


class Limit(NamedTuple):
    """The `most` that a request may hold of one `unit`, such as tokens, and how to measure its parts."""

    unit: str
    most: int
    fixed: int  # what no cut can free
    of_block: Callable[[Block], int]
    of_message: Callable[[Message], int]

    @property
    def room(self) -> int:
        """How much of the limit is left for messages."""
        return self.most - self.fixed

    @property
    def per_token(self) -> float:
        """About how many of the limit's units a token of text takes. It is 0 for a limit on images."""
        return {"tokens": 1, "bytes": _BYTES_PER_TOKEN}.get(self.unit, 0)

    def of_all(self, messages: Iterable[Message]) -> int:
        """Return the size of a request that holds these messages."""
        return self.fixed + sum(map(self.of_message, messages))

    def __str__(self) -> str:
        return f"the limit of {self.most:,} {self.unit}"


class Totals(NamedTuple):
    """Running totals that say which limits, other than that on tokens, are worth measuring."""

    weight: int = 0  # the bytes of JSON are at most _WORST_ESCAPE times this
    media: int = 0  # images and PDF pages
    images: int = 0
    widest: int = 0  # the longest side of any image, in pixels
    files: int = 0  # images and documents, including documents of plain text

    def extended(self, messages: Sequence[Message]) -> "Totals":
        """Return the totals with these messages added."""
        contents = [(message.wire, message.hints.get("fields")) for message in messages]
        # marshal measures them much faster than JSON would
        weight = self.weight + _MESSAGE_BYTES * len(messages) + len(marshal.dumps(contents, 2))
        blocks = [block for message in messages if "media" in message.traits for block in message.blocks]
        if not blocks:
            return self._replace(weight=weight)
        sides = [max(media.width, media.height) for media in map(media_of, walk(blocks)) if media]
        return Totals(
            weight=weight,
            media=self.media + sum(map(_count_media, blocks)),
            images=self.images + sum(map(_count_images, blocks)),
            widest=max([self.widest, *sides]),
            files=self.files + sum(1 for block in walk(blocks) if block.spec.media),
        )

    def limits(self, settings: Settings, messages: int) -> Iterator[Limit]:
        """Yield the limits that may have been passed."""
        limits, model = settings.specs.models.limits, settings.model
        most_bytes = model.platform.request_bytes
        most_bytes = min(most_bytes, settings.learned.get("request_bytes") or most_bytes)
        if self.weight * _WORST_ESCAPE + settings.bytes + _UNSEEN_BYTES > most_bytes:
            yield byte_limit(settings, most_bytes)
        if self.media > (most_media := settings.learned.get("media_limit", model.media_limit)):
            yield media_limit(most_media)
        for kind, most in model.block_limits:
            if self.files > most:
                yield _limit_on_blocks(f"{kind} blocks", most, partial(_count_of_type, kind))
        if "limit" in model.waived:
            return
        if self.images > limits["many_images"] and self.widest > limits["many_images_edge"]:
            unit = f"images (when one is over {limits['many_images_edge']} px)"
            yield _limit_on_blocks(unit, limits["many_images"], _count_images)
        if messages > limits["messages"]:
            yield Limit(
                unit="messages",
                most=limits["messages"],
                fixed=0,
                of_block=lambda _: 0,
                of_message=lambda message: 0 if message.top_level else 1,
            )


def token_limit(count: Count, calibration: Calibration, most: int) -> Limit:
    """Return a limit of `most` tokens, whose sizes include a margin for error.

    A block that the API does not show to the model, such as old thinking, counts as 0.
    """
    settings, doubt = count.settings, calibration.doubt(count.settings)

    def of_block(block: Block) -> int:
        if block in count.unshown:
            return 0
        tokens, confirmed = size_of(block, settings.estimator, count.sizes)
        return ceil(tokens * (1 + SLACK + (0 if confirmed else doubt)))

    @cache
    def of_message(message: Message) -> int:
        return framing(message, settings) + sum(map(of_block, message.blocks))

    fixed = calibration.fixed(settings) + count.extras
    return Limit("tokens", most, fixed, of_block, of_message)


def byte_limit(settings: Settings, limit: int) -> Limit:
    """Return a limit on the bytes of a request's JSON."""

    def of_message(message: Message) -> int:
        return (
            _MESSAGE_BYTES
            + len(dumps(message.hints.get("fields", {})))
            + sum(map(_json_bytes, message.blocks))
        )

    unseen = min(_UNSEEN_BYTES, limit // 10) if not settings.is_request else 0
    return Limit("bytes", limit, fixed=settings.bytes + unseen, of_block=_json_bytes, of_message=of_message)


def media_limit(limit: int) -> Limit:
    return _limit_on_blocks("images or PDF pages", limit, _count_media)


def _limit_on_blocks(unit: str, limit: int, of_block: Callable[[Block], int]) -> Limit:
    """Return a limit under which a message's size is the sum of its blocks' sizes."""
    return Limit(
        unit, limit, fixed=0, of_block=of_block, of_message=lambda message: sum(map(of_block, message.blocks))
    )


@memoized
def _json_bytes(block: Block) -> int:
    """Return the most bytes that any client would send: with spaces, and with all but ASCII escaped."""
    return len(dumps(block.data)) + len(", ")


def _count_media(block: Block) -> int:
    """Count the images and PDF pages in a block, including nested ones."""
    return sum(media.pages or 1 for media in map(media_of, walk([block])) if media)


def _count_images(block: Block) -> int:
    return sum(map(is_image, walk([block])))


def _count_of_type(kind: str, block: Block) -> int:
    return sum(each.data["type"] == kind for each in walk([block]))

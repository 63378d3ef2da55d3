"""What can be read offline about an image or a PDF. Nothing is ever fetched."""

import binascii
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from math import ceil
from threading import RLock
from typing import Any, NamedTuple

from ..core.values import dig
from ..model.block import Block, walk
from ..model.frozen import memoized
from ..model.text import split_encoded

_HEADER_LENGTH = 8192  # characters of base64 that hold most images' header
_SAMPLED_PAGES = 16
_PYPDF_LOGGER_LOCK = RLock()


class Media(NamedTuple):
    """The size of an image or a PDF. Zero means unknown: the data is linked, corrupt or encrypted."""

    encoded: int = 0  # length as base64
    width: int = 0
    height: int = 0
    pages: int = 0


@memoized
def media_of(block: Block) -> Media | None:
    """Return what is known of a block's image or PDF, or None if it holds neither."""
    if not block.spec.media or block.has_text_source:
        return None
    data = _base64_data(block)
    if type(data) is not str:
        return Media()
    return _measure_image(data) if is_image(block) else _measure_pdf(data)


def remember_pages(block: Block, pages: int) -> None:
    """Put a PDF's number of pages in its block's cache, so that it need not be parsed."""
    data = _base64_data(block)
    vars(block)["media_of"] = Media(len(data) if type(data) is str else 0, pages=pages)


def is_guessed(block: Block) -> bool:
    """Tell whether a block holds media that cannot be read, so that its token count is a guess."""
    if block.spec.type and not (block.spec.media or block.spec.rate or block.children):
        return False
    return any(map(_is_unreadable, walk([block])))


def _is_unreadable(block: Block) -> bool:
    """Tell whether this block, apart from its children, holds media whose size cannot be found."""
    if block.spec.rate:
        return block.spec.rate.size(block.data) is None
    media = media_of(block)
    return has_encoded_data(block) if media is None else not (media.width or media.pages)


@memoized
def has_encoded_data(block: Block) -> bool:
    """Tell whether this is a block of an unknown type that holds encoded bytes, such as sound."""
    return not block.spec.type and bool(split_encoded(block.data)[1])


@memoized
def page_texts(block: Block) -> list[str]:
    """Return the text of a sample of a PDF's pages."""
    texts = []
    with (
        suppress(Exception),
        _open_pdf_pages(_base64_data(block)) as pages,
    ):  # a parser fails in any number of ways
        sampled = min(len(pages), _SAMPLED_PAGES)
        for at in range(sampled):
            with suppress(Exception):
                middle = (2 * at + 1) * len(pages) // (2 * sampled)  # of each equal run of pages
                texts.append(pages[middle].extract_text())
    return texts


def skip_page_texts(block: Block) -> None:
    """Make the estimate of a PDF ignore its text, which is slow to extract."""
    vars(block)["page_texts"] = []


def is_image(block: Block) -> bool:
    return block.spec.media is not None and block.spec.media[1] == "pixels"


def is_pdf(block: Block) -> bool:
    return media_of(block) is not None and not is_image(block)


def image_tokens(width: int, height: int, edge: int, most: int, patch: int) -> int:
    """Return an image's tokens after the API has scaled it down to fit.

    Each square of `patch` pixels is one token. The limits are `edge` pixels a side and `most` tokens.
    """
    long, short = max(width, height), min(width, height)
    for side in range(min(long, edge), 0, -1):
        tokens = ceil(side / patch) * ceil(max(round(short * side / long), 1) / patch)
        if tokens <= most:
            return tokens
    return most


def _measure_image(data: str) -> Media:
    """Read an image's dimensions from its base64, trying the header alone first."""
    import imagesize

    for part in (data[:_HEADER_LENGTH], data):
        try:
            width, height = imagesize.get(_decoded(part))
        except Exception:  # a parser fails on corrupt data in any number of ways
            continue
        if width > 0 and height > 0:
            return Media(len(data), width=int(width), height=int(height))
    return Media(len(data))


def _measure_pdf(data: str) -> Media:
    try:
        with _open_pdf_pages(data) as pages:
            return Media(len(data), pages=len(pages))
    except Exception:  # a parser fails on corrupt data in any number of ways
        return Media(len(data))


@contextmanager
def _open_pdf_pages(data: str) -> Iterator[Any]:
    """Yield a PDF's pages. Meanwhile, pypdf's warnings about a damaged file stay out of the app's log."""
    import logging

    import pypdf

    logger = logging.getLogger("pypdf")
    with _PYPDF_LOGGER_LOCK:
        level = logger.level
        logger.setLevel(logging.CRITICAL)
        try:
            yield pypdf.PdfReader(_decoded(data)).pages
        finally:
            logger.setLevel(level)


def _base64_data(block: Block) -> Any:
    return dig(block.data, (*block.spec.media[0], "data")) if block.spec.media else None


def _decoded(data: str) -> Any:
    return BytesIO(binascii.a2b_base64(data))

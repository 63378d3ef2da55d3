"""What can be read offline about an image or a PDF. Nothing is ever fetched."""

import binascii
from io import BytesIO
from math import ceil
from typing import Any, NamedTuple

from ..core.values import dig
from ..model.block import Block

PATCH = 28  # pixels along the side of one image token
_HEADER = 8192  # characters of base64 that hold most images' header
_SAMPLED_PAGES = 16


class Media(NamedTuple):
    """Zero means unknown: the data is elsewhere, corrupt or locked."""

    encoded: int = 0  # length as base64
    width: int = 0
    height: int = 0
    pages: int = 0
    texts: tuple[str, ...] = ()  # of a sample of the pages


def media_of(block: Block) -> Media | None:
    """Return what is known of a block's image or PDF, or None if it holds neither."""
    if block.media is None and block.spec.media:
        at, kind = block.spec.media
        source = dig(block.data, at)
        if kind == "pixels" or dig(source, ("type",)) not in ("text", "content"):
            data = dig(source, ("data",))
            read = _image if kind == "pixels" else _pdf
            block.media = read(data) if type(data) is str else Media()
    media: Media | None = block.media
    return media


def is_image(block: Block) -> bool:
    return block.spec.media is not None and block.spec.media[1] == "pixels"


def image_tokens(width: int, height: int, edge: int, most: int) -> int:
    """Return the cost of the largest size of the same aspect within both limits."""
    long, short = max(width, height), min(width, height)
    for side in range(min(long, edge), 0, -1):
        tokens = ceil(side / PATCH) * ceil(max(round(short * side / long), 1) / PATCH)
        if tokens <= most:
            return tokens
    return most


def _image(data: str) -> Media:
    import imagesize

    for part in (data[:_HEADER], data):
        try:
            width, height = imagesize.get(_decoded(part))
        except Exception:  # a parser fails on corrupt data in any number of ways
            continue
        if width > 0 and height > 0:
            return Media(len(data), int(width), int(height))
    return Media(len(data))


def _pdf(data: str) -> Media:
    import logging

    import pypdf

    logger = logging.getLogger("pypdf")
    if not logger.handlers:  # otherwise its remarks on a damaged file land on standard error
        logger.addHandler(logging.NullHandler())
    try:
        pages = pypdf.PdfReader(_decoded(data)).pages
        count = len(pages)
        sampled = min(count, _SAMPLED_PAGES)
        texts = tuple(pages[(2 * at + 1) * count // (2 * sampled)].extract_text() for at in range(sampled))
    except Exception:  # as above
        return Media(len(data))
    return Media(len(data), pages=count, texts=texts)


def _decoded(data: str) -> Any:
    return BytesIO(binascii.a2b_base64(data))

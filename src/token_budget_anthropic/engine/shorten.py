"""Shortening tool results, head and tail, with a marker between."""

import re
from collections.abc import Callable, Sequence

from ..counting.media import is_guessed, media_of
from ..model.block import Block, text_block
from ..model.message import Message

Measure = Callable[[Block], int]

_MARKER = "\n\n[... {:,} characters{} left out to fit the context window ...]\n\n"
_OLD_MARKER = re.compile(r"\[\.\.\. ([\d,]{1,15}) characters[^]]{0,30} left out to fit")


def results_in(messages: Sequence[Message]) -> list[Block]:
    """Return the results that may be shortened."""
    return [
        block
        for message in messages
        if not message.label.pinned
        for block in message.blocks
        if block.is_result
    ]


def shorten(results: Sequence[Block], allowance: int, measure: Measure) -> dict[Block, Block]:
    """Return shorter versions of the largest results, so that all of them come to the allowance."""
    shorter = {}
    for left, result in zip(range(len(results), 0, -1), sorted(results, key=measure), strict=True):
        share = max(allowance // left, 0)
        if measure(result) > share and measure(short := _shortened(result, share, measure)) < measure(result):
            shorter[result] = short
        allowance -= measure(shorter.get(result, result))
    return shorter


def with_blocks(messages: Sequence[Message], new: dict[Block, Block]) -> list[Message]:
    return (
        [message.rewritten([new.get(block, block) for block in message.blocks]) for message in messages]
        if new
        else [*messages]
    )


def _shortened(result: Block, allowance: int, measure: Measure) -> Block:
    held = result.held
    parts = [text_block(held, result.specs)] if type(held) is str else result.children
    parts = [
        _divisible(part) if part.text is None and measure(part) > allowance / 2 else part for part in parts
    ]
    sizes = [measure(result)] if type(held) is str else list(map(measure, parts))
    surplus = max(measure(result) - sum(sizes), 0)  # what the API counted beyond the guess
    sizes = [size + surplus * is_guessed(part) for part, size in zip(parts, sizes, strict=True)]
    half = allowance / 2
    while True:
        short = _ends(result, parts, sizes, half)
        size = measure(short)
        if size <= allowance or half < 1:
            return short
        half *= 0.95 * allowance / size


def _divisible(part: Block) -> Block:
    """Return a text document or a search result as text, which has a head and a tail."""
    return part if media_of(part) else text_block(part.transcript(), part.specs)


def _ends(result: Block, parts: list[Block], sizes: list[int], half: float) -> Block:
    """Return the result with as much of each end as fits in `half`."""
    start, head_text = _take(parts, sizes, half, 1)
    end, tail_text = _take(parts[start:][::-1], sizes[start:][::-1], half, -1)
    middle = parts[start : len(parts) - end]
    if not middle:
        return result if half < 1 else _ends(result, parts, sizes, half / 2)
    texts = [part.text or "" for part in middle]
    if len(middle) == 1:
        tail_text = tail_text[max(len(head_text) + len(tail_text) - len(texts[0]), 0) :]
    gone = "".join(texts)
    gone = gone[len(head_text) : len(gone) - len(tail_text)]
    characters = len(gone) + sum(int(old.replace(",", "") or 0) for old in _OLD_MARKER.findall(gone))
    others = sum(part.text is None for part in middle)
    text = head_text + _MARKER.format(characters, f" and {others} other blocks" if others else "") + tail_text
    if type(result.held) is str:
        return result.holding(text)
    return result.holding([*parts[:start], text_block(text, result.specs), *parts[len(parts) - end :]])


def _take(parts: list[Block], sizes: list[int], room: float, direction: int) -> tuple[int, str]:
    """Return how many parts fit whole, and the piece of the next one's text that fits after them."""
    for at, (part, size) in enumerate(zip(parts, sizes, strict=True)):
        if size > room:
            text = part.text or ""
            length = int(len(text) * room / size)
            return at, text[:length] if direction > 0 else text[len(text) - length :]
        room -= size
    return len(parts), ""

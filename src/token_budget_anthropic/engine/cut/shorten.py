"""Shortening tool results: the head and the tail stay, with a placeholder between."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...counting.media import has_encoded_data, is_guessed, media_of
from ...model.block import Block, text_block
from ...model.frozen import memoized
from ...model.message import Message
from ...model.text import is_encoded, is_opaque, text_of
from ..calls import calls_and_results_of
from .placeholders import MATCHES, PAGE, RECALL, shortened_placeholder

_SHORTEST_FIELD = 500  # characters: a shorter string in a server's result may be a name or a URL


def results_in(messages: Sequence[Message], pages: bool = False) -> list[Block]:
    """Return the tool results that may be shortened. Answers of the recall tool count only with `pages`."""
    results = [b for m in messages if not m.label.pinned for b in m.blocks if b.answer is not None]
    if pages or not (spared := {*filter(_is_recalled_page, results)}):
        return results
    spared &= calls_and_results_of([RECALL], messages)
    return [result for result in results if result not in spared]


@memoized
def _is_recalled_page(result: Block) -> bool:
    held = result.children[0].text if type(result.held) is list and result.children else result.held
    return type(held) is str and held.startswith((PAGE, MATCHES))


def with_blocks(messages: Sequence[Message], new: dict[Block, Block]) -> list[Message]:
    """Return the messages with each block that is a key of `new` replaced by its value."""
    if not new:
        return [*messages]
    return [message.rewritten([new.get(block, block) for block in message.blocks]) for message in messages]


class Shortener(NamedTuple):
    """Shortens tool results to a given size, as `measure` counts it."""

    measure: Callable[[Block], int]
    recall: bool  # whether placeholders mention the recall tool

    def shorten(self, results: Sequence[Block], allowance: int) -> dict[Block, Block]:
        """Return shorter versions of the largest results, so that all of them come to the allowance."""
        shorter, measure = {}, self.measure
        # Smallest first, so that what a small result leaves of its equal share goes to the larger ones.
        for at, result in enumerate(sorted(results, key=measure)):
            share = max(allowance // (len(results) - at), 0)
            if measure(result) > share:
                short = self._shorten_to(result, share)
                if measure(short) < measure(result):
                    shorter[result] = short
            allowance -= measure(shorter.get(result, result))
        return shorter

    def _shorten_to(self, result: Block, allowance: int) -> Block:
        """Return the result shortened to the allowance, or as near to that as it can be."""
        is_free_form = result.is_result or type(result.held) is str
        attempt = self._keep_head_and_tail if is_free_form else self._shorten_long_strings
        room: float = allowance
        while (size := self.measure(short := attempt(result, room))) > allowance and room >= 2:
            room *= 0.95 * allowance / size  # aim a little low, to save another round
        return short

    def _keep_head_and_tail(self, result: Block, room: float) -> Block:
        """Return the result with as much of each end as fits in half of the room."""
        held = result.held
        blocks = [text_block(held, result.specs)] if type(held) is str else result.children
        sizes = [self.measure(result)] if type(held) is str else list(map(self.measure, blocks))
        surplus = max(self.measure(result) - sum(sizes), 0)  # what the API counted beyond the guess
        sizes = [size + surplus if is_guessed(b) else size for b, size in zip(blocks, sizes, strict=True)]
        head_count, head_share = _count_that_fit(sizes, room / 2)
        tail_count, tail_share = _count_that_fit(sizes[head_count:][::-1], room / 2)
        tail_start = len(blocks) - tail_count
        middle = blocks[head_count:tail_start]  # of these, only some text at each end stays
        if not middle or any(block.spec.loads_tool for block in blocks):
            return result
        texts = ["" if _is_media(block) else text_of(block) for block in middle]
        head = texts[0][: int(len(texts[0]) * head_share)]
        last = texts[-1][len(head) :] if len(middle) == 1 else texts[-1]
        tail = last[max(len(last) - int(len(texts[-1]) * tail_share), 0) :]
        joined = "".join(texts)
        gone = joined[len(head) : len(joined) - len(tail)]
        media_count = sum(1 for block in middle if _is_media(block))
        head += shortened_placeholder(gone, result.answer, self.recall, other_blocks=media_count)
        if type(held) is str:
            return result.holding(head + tail)
        return result.holding([*blocks[:head_count], *_in_place_of(middle, head, tail), *blocks[tail_start:]])

    def _shorten_long_strings(self, result: Block, room: float) -> Block:
        """Return a server tool's result with the middle of each long string left out. Its shape is fixed."""
        share = room / self.measure(result)

        def shortened(value: Any) -> Any:
            if type(value) is dict:
                return {
                    key: item if is_opaque(key, value) else shortened(item) for key, item in value.items()
                }
            if type(value) is list:
                return list(map(shortened, value))
            if type(value) is not str or len(value) < _SHORTEST_FIELD or "://" in value[:8]:
                return value
            if has_encoded_data(result) and is_encoded(value):
                return value
            end = int(len(value) * share / 2)
            placeholder = shortened_placeholder(value[end : len(value) - end], result.answer, self.recall)
            return value[:end] + placeholder + value[len(value) - end :]

        return Block(shortened(result.data), result.specs, result.at)


def _is_media(block: Block) -> bool:
    return media_of(block) is not None or has_encoded_data(block)


def _count_that_fit(sizes: Sequence[int], room: float) -> tuple[int, float]:
    """Return how many of these sizes fit whole, and the share of the next one that fits after them."""
    for at, size in enumerate(sizes):
        if size > room:
            return at, room / size
        room -= size
    return len(sizes), 0


def _in_place_of(middle: Sequence[Block], head: str, tail: str) -> list[Block]:
    """Return the blocks that replace `middle`, holding only the text of `head` and `tail`.

    The API allows no plain text beside search results, so there the text goes inside them.
    """
    first, last, specs = middle[0], middle[-1], middle[0].specs
    if not all(block.spec.holds and not block.spec.media for block in middle):
        return [text_block(head + tail, specs)]
    if first is last or not tail.strip():
        return [first.holding([text_block(head + tail, specs)])]
    return [first.holding([text_block(head, specs)]), last.holding([text_block(tail, specs)])]

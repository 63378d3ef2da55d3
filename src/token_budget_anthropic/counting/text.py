"""Count the tokens in a text: fast from a table that scripts/fit_text.py fits, or exactly with `ctok`.

Three windows start at every byte: the next two bytes, the next three, and the rest of the word (up to eight).
Each window picks a weight from the table, and the weights add up to the estimate.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from importlib import import_module
from itertools import chain, islice
from math import ceil
from pathlib import Path
from typing import Any
from weakref import WeakSet

SCALE = 64  # weight per token
HASHED, PAIRS = 1 << 19, 1 << 16  # the parts of the weights; each starts with a zero, for the padding
# Multiplicative hashing: a window's index in the table is the top 19 bits of its 64-bit product with a
# factor. A pair of bytes needs no hash, and indexes the table from its end.
_TRIPLE_FACTOR, _WORD_FACTOR, _SHIFT = 0x9E3779 << 40, 0xD6E8FEB86659FD93, 45
_CHUNK = 1 << 13  # characters that are weighed at a time
_ZEROS = bytes(16)
_LONGEST_TOKEN = 128  # characters
_WORTH_IMPORTING_NUMPY = 200_000  # characters: plain Python weighs these in the time that the import takes
_WORTH_CALLING_NUMPY = 24  # characters: plain Python is faster on fewer
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789\0", b"000000000 ")
_CONTROL_CHARACTERS = bytes([*range(1, 9), *range(11, 32), 127])  # the tokenizer drops these
# Sets the top bit of each letter, and turns the rest to zero. 0xE2 begins arrows, box lines and the like.
_LETTERS = bytes(b | 128 if b != 0xE2 and (b > 127 or chr(b).isalpha()) else 0 for b in range(256))


def padded(text: str) -> bytes:
    """Return the bytes to weigh. Any three digits are one token, so each full group becomes "111"."""
    return b" %b " % text.encode("utf-8", "surrogatepass").translate(
        _DIGITS_TO_ZERO, _CONTROL_CHARACTERS
    ).replace(b"000", b"111")


@cache
def slot_finder() -> Callable[[bytes], Any]:
    """Import numpy, and return a function from bytes to the table index of each of their windows."""
    np = import_module("numpy")
    numbers = (2**64 - PAIRS, _TRIPLE_FACTOR, _WORD_FACTOR, _SHIFT, 0x7F7F7F7F7F7F7FFF, 2**64 - 2)
    pair, three, word, shift, low_bits, minus_two = (np.array(number, "u8") for number in numbers)
    ndarray, unsigned, signed = np.ndarray, np.dtype("<u8"), np.dtype("<i8")

    def slots(data: bytes) -> Any:
        data += bytes(15)
        size, streams = len(data), data + data + data.translate(_LETTERS)
        # [kind, i, j] is the window at byte i + 8 * j. In this order, numpy copies whole rows at once.
        windows = ndarray((3, 8, size // 8 - 1), unsigned, streams, 0, (size, 1, 8)).copy()
        pairs, threes, words, hashed = windows[0], windows[1], windows[2], windows[1:]
        words &= minus_two - (words | low_bits)  # a carry runs through the letters, and clears what follows
        pairs |= pair
        threes *= three
        words *= word
        hashed >>= shift
        return windows.view(signed)

    return slots


_word_caches: WeakSet[Any] = WeakSet()


def cached_by_word(function: Callable[[Any], int], size: int) -> Callable[[Any], int]:
    """Cache a function of a word or a name, in a way that `forget_words` can undo."""
    cached = lru_cache(size)(function)
    _word_caches.add(cached)
    return cached


def forget_words() -> None:
    """Empty the caches of words and names that have been counted, since they come from conversations."""
    for words in [*_word_caches]:
        words.cache_clear()


class Weights:
    """The fitted table of one tokenizer generation."""

    def __init__(self, table: bytes) -> None:
        self._weights = memoryview(table).cast("b")
        self._word_weight = cached_by_word(self._weigh_word, 8192)
        self._characters_seen = 0

    def count(self, text: str) -> int:
        return self.count_all([text])[0]

    def count_all(self, texts: Sequence[str]) -> list[int]:
        """Return the tokens in each text. A call to numpy has a fixed cost, which short texts share here."""
        lengths = list(map(len, texts))
        total = sum(lengths)
        self._characters_seen += total
        numpy_is_ready = "numpy" in sys.modules or self._characters_seen >= _WORTH_IMPORTING_NUMPY
        chunks = (padded(text[at : at + _CHUNK]) for text in texts for at in range(0, len(text), _CHUNK))
        weights: Iterator[int]
        if numpy_is_ready and total >= _WORTH_CALLING_NUMPY:
            weights = chain.from_iterable(map(self._weigh_with_numpy, _batches(chunks)))
        else:
            weights = map(self._weigh, chunks)
        return [
            max(round(sum(islice(weights, ceil(length / _CHUNK))) / SCALE), ceil(length / _LONGEST_TOKEN))
            for length in lengths
        ]

    def _weigh_with_numpy(self, chunks: list[bytes]) -> list[int]:
        """Return the weight of each chunk of text: the sum of the table's entries for its runs of bytes.

        Three runs start at each byte, so `slot_finder` gives a column of 24 table indexes for every 8 bytes.
        Zeros fill up a chunk's last column, and one more column of zeros separates it from the next chunk.
        """
        parts: list[bytes] = []
        bounds: list[int] = []
        start = 0
        for chunk in chunks:
            end = start + len(chunk) // 8 + 1
            parts += chunk, _ZEROS[len(chunk) % 8 :]
            bounds += start, end
            start = end + 1
        table, add = self._numpy
        weights = table.take(slot_finder()(b"".join(parts)))  # of shape (3, 8, columns)
        by_column = add.reduce(weights, axis=(0, 1), dtype="i2")
        totals: list[int] = add.reduceat(by_column, bounds, 0, "i4").tolist()
        return totals[::2]  # the others are those of the columns between chunks

    @cached_property
    def _numpy(self) -> tuple[Any, Any]:
        """The table as an array, and numpy's `add`."""
        np = import_module("numpy")
        return np.asarray(self._weights), np.add

    def _weigh(self, chunk: bytes) -> int:
        """Return the weight of one chunk in plain Python. The result is the same as with numpy."""
        table, window = self._weights, chunk[0] << 8 | chunk[1] << 16
        total = sum(map(self._word_weight, filter(None, chunk.translate(_LETTERS).split(b"\0"))))
        for byte in chunk[2:] + b"\0\0":
            window = window >> 8 | byte << 16
            total += table[window | -0x10000] + table[window * _TRIPLE_FACTOR >> _SHIFT & 0x7FFFF]
        return total

    def _weigh_word(self, word: bytes) -> int:
        """Return the weight of the word windows that start at each letter of a word, and just after it."""
        table, window, total = self._weights, 0, 0
        for letter in word[::-1] + b"\0":
            window = window << 8 & 0xFFFFFFFFFFFFFFFF | letter
            total += table[window * _WORD_FACTOR >> _SHIFT & 0x7FFFF]
        return total


def _batches(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Group chunks into lists that are small enough to be weighed within the processor's cache."""
    batch, size = [], 0
    for chunk in chunks:
        batch.append(chunk)
        if (size := size + len(chunk)) >= _CHUNK:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@cache
def weights_of(generation: str) -> Weights:
    """Load the table of a tokenizer generation."""
    return Weights(Path(__file__).with_name(f"text-{generation}.bin").read_bytes())


def estimator(generation: str) -> Callable[[str], int]:
    """Return a function that estimates the tokens in a text, without any message frame."""
    return weights_of(generation).count


@cache
def exact_counter(version: str) -> Callable[[str], int]:
    """Return the exact counterpart of `estimator`. Raises ImportError unless `ctok` is installed."""
    count = import_module("ctok").token_count
    frame = count("a", version) - 1
    return lambda text: count(text, version) - frame if text else 0

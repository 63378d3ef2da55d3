"""Count the tokens in a text: fast from a table that scripts/fit_text.py fits, or exactly with `ctok`.

Three windows start at every byte: the next two bytes, the next three, and the rest of the word (up to eight).
Each window picks a weight from the table, and the weights add up to the estimate.
"""

import sys
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

SCALE = 64  # weight per token
HASHED, PAIRS = 1 << 19, 1 << 16  # the parts of the weights; each starts with a zero, for the padding
# A window times its factor, cut to 64 bits, has its slot in the top 19. Pairs are found from the end.
_THREE, _WORD, _SHIFT = 0x9E3779 << 40, 0xD6E8FEB86659FD93, 45
_CHUNK = 1 << 13
_ALIKE = bytes.maketrans(b"123456789\0", b"000000000 ")
_FREE = bytes([*range(1, 9), *range(11, 32), 127])  # control characters, which the tokenizer drops
# Sets the top bit of each letter, and turns the rest to zero. 0xE2 begins arrows, box lines and the like.
_LETTERS = bytes(b | 128 if b != 0xE2 and (b > 127 or chr(b).isalpha()) else 0 for b in range(256))


def padded(text: str) -> bytes:
    """Return the bytes to weigh. Any three digits make one token, so full groups are set apart."""
    return b" %b " % text.encode("utf-8", "surrogatepass").translate(_ALIKE, _FREE).replace(b"000", b"111")


@cache
def slot_finder() -> Callable[[bytes], Any]:
    """Import numpy, and return a function from bytes to the slots of all their windows."""
    np = import_module("numpy")
    numbers = (2**64 - PAIRS, _THREE, _WORD, _SHIFT, 0x7F7F7F7F7F7F7FFF, 2**64 - 2)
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


class Weights:
    def __init__(self, table: bytes) -> None:
        self._weights, self._word = memoryview(table).cast("b"), lru_cache(8192)(self._weigh_word)
        self._patience = 200_000  # about what plain Python weighs in the time that numpy takes to import
        self._numpy: tuple[Any, ...] = ()

    def count(self, text: str) -> int:
        self._patience -= len(text)
        weight = 0
        for start in range(0, len(text), _CHUNK):
            weight += self.weigh(padded(text[start : start + _CHUNK]))
        return max(round(weight / SCALE), -(-len(text) // 128))

    def weigh(self, data: bytes) -> int:
        if len(data) < 14 or (self._patience > 0 and "numpy" not in sys.modules):
            table, window = self._weights, data[0] << 8 | data[1] << 16
            total = sum(map(self._word, filter(None, data.translate(_LETTERS).split(b"\0"))))
            for byte in data[2:] + b"\0\0":
                window = window >> 8 | byte << 16
                total += table[window | -0x10000] + table[window * _THREE >> _SHIFT & 0x7FFFF]
            return total
        if not self._numpy:
            np = import_module("numpy")
            self._numpy = slot_finder(), np.asarray(self._weights).take, np.add.reduce, np.dtype("i4")
        slots, take, add_up, integer = self._numpy
        return int(add_up(take(slots(data)), None, integer))

    def _weigh_word(self, word: bytes) -> int:
        table, window, total = self._weights, 0, 0
        for letter in word[::-1] + b"\0":
            window = window << 8 & 0xFFFFFFFFFFFFFFFF | letter
            total += table[window * _WORD >> _SHIFT & 0x7FFFF]
        return total


@cache
def estimator(generation: str) -> Callable[[str], int]:
    """Return a function that estimates the tokens in a text, without any message frame."""
    return Weights(Path(__file__).with_name(f"text-{generation}.bin").read_bytes()).count


@cache
def exact_counter(version: str) -> Callable[[str], int]:
    """Return the exact counterpart of `estimator`. Raises ImportError unless `ctok` is installed."""
    count = import_module("ctok").token_count
    frame = count("a", version) - 1
    return lambda text: count(text, version) - frame if text else 0

"""Count the tokens in a text: fast from a fitted table, or exactly with `ctok`.

A table, written by scripts/fit_text.py, has four parts of 64 KB. Three hold weights for hashed windows of
2, 3 and 4 bytes, whose sum is the estimate. Short Latin text is priced word by word, and the fourth part
corrects the common words that the weights get wrong.
"""

import os
import re
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, Literal
from zlib import crc32

Generation = Literal["old", "new"]  # Claude 3 to 4.6, and 4.7 onwards

SCALE = 64  # weight per token
HASHES = (1 << 16, 0x9E3779 << 8, 0x85EBCA6B)  # the low zero bits drop all but a window's first 2, 3, 4 bytes
FIXES = (-2, -1, 1, 2)
_CHUNK = 1 << 15
_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)  # all digits cost the same
_PIECES = re.compile(r"[A-Za-zÀ-ɏ]+(?:['\u2019][a-z]+)?|(?! [A-Za-zÀ-ɏ])[^A-Za-zÀ-ɏ]+")


def padded(text: str) -> bytes:
    """Return the bytes whose windows are weighed."""
    return b" %b   " % text.encode("utf-8", "replace").translate(_DIGITS)


def pieces(text: str) -> list[str]:
    """Split into words and gaps, whose costs add up. One space between words is free; STX, ETX mark ends."""
    return _PIECES.findall("\2" + text.rstrip("\n") + "\3")


def probe(piece: str) -> tuple[str, int]:
    """Return a text that costs as much as the piece does in place, and the tokens added to make it."""
    if piece[0].isalpha() and piece[0] <= "ɏ":
        return piece, 0
    text = f"a{piece}a".removeprefix("a\2").removesuffix("\3a")
    return text, text.count("a")


class Estimator:
    def __init__(self, table: bytes) -> None:
        self._weights, self._fixes = memoryview(table).cast("b"), table[3 << 16 :]
        self._piece = lru_cache(8192)(self._price)
        self._patience = 200_000  # bytes that plain Python weighs in the time numpy takes to import
        self._arrays: tuple[Any, ...] = ()

    def count(self, text: str) -> int:
        if len(text) <= 300 and len(text.encode("utf-8", "replace")) - len(text) <= 12:
            return max(sum(map(self._piece, pieces(text))), 1) if text else 0
        weight = 0
        for start in range(0, len(text), _CHUNK):
            self._patience -= len(text) - start
            weight += self.weigh(padded(text[start : start + _CHUNK]))
        return max((weight + SCALE // 2) // SCALE, 1 + len(text) // 128)

    def _price(self, piece: str) -> int:
        text, added = probe(piece)
        key = crc32(data := padded(text))
        fix = int.from_bytes(self._fixes[key & 0xFFFE : (key & 0xFFFE) + 2]) ^ key >> 16
        return max((self.weigh(data) + SCALE // 2) // SCALE + (FIXES[fix] if fix < 4 else 0) - added, 0)

    def weigh(self, data: bytes) -> int:
        if len(data) < 20 or (self._patience > 0 and "numpy" not in sys.modules):
            table, (_, three, four), total = self._weights, HASHES, 0
            window = int.from_bytes(data[:3], "little") << 8
            for byte in data[3:]:
                window = window >> 8 | byte << 24
                total += table[window & 0xFFFF] + table[window * three >> 16 & 0xFFFF | 0x10000]
                total += table[window * four >> 16 & 0xFFFF | 0x20000]
            return total
        if not self._arrays:
            np = import_module("numpy")
            hashes, parts = np.array([HASHES, range(0, 3 << 16, 1 << 16)], "u4")[..., None]
            self._arrays = np.ndarray, np.array(self._weights), hashes, parts
        ndarray, weights, hashes, parts = self._arrays
        slots = ndarray(len(data) - 3, "<u4", data, 0, 1) * hashes
        slots >>= 16
        slots |= parts
        return int(weights.take(slots, mode="wrap").sum(dtype="i4"))


@cache
def estimator(generation: Generation) -> Callable[[str], int]:
    """Return a function that estimates the tokens in a text, without any message frame."""
    with open(os.path.join(os.path.dirname(__file__), f"text-{generation}.bin"), "rb") as file:
        return Estimator(file.read()).count


@cache
def exact_counter(generation: Generation) -> Callable[[str], int]:
    """Return the exact counterpart of `estimator`. Raises ImportError unless `ctok` is installed."""
    count, version = import_module("ctok").token_count, {"old": "3.0", "new": "4.8"}[generation]
    frame = count("a", version) - 1
    return lambda text: count(text, version) - frame if text else 0

"""Count the tokens in a text: fast from a table that scripts/fit_text.py fits, or exactly with `ctok`.

A table has four parts of 64 KB. Three hold weights for hashed windows of 2, 3 and 4 bytes, which add up to
the estimate. Short Latin text is priced word by word, and the fourth part corrects common words.
"""

import re
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from struct import unpack_from
from typing import Any
from zlib import crc32

SCALE = 64  # weight per token
HASHES = (1 << 16, 0x9E3779 << 8, 0x85EBCA6B)  # low zero bits drop all but a window's first 2, 3 or 4 bytes
FIXES = (-2, -1, 1, 2)
_CHUNK = 1 << 13
_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_PIECES = re.compile(r"[A-Za-zÀ-ɏ]+(?:['\u2019][a-z]+)?|(?! [A-Za-zÀ-ɏ])[^A-Za-zÀ-ɏ]+")


def padded(text: str) -> bytes:
    """Return the bytes to weigh. Any three digits make one token, so they become one byte."""
    return b" %b   " % text.encode("utf-8", "surrogatepass").translate(_DIGITS).replace(b"000", b"1")


def pieces(text: str) -> list[str]:
    """Split into words and gaps, with the ends marked. One space between words is free and left out."""
    return _PIECES.findall("\2" + text.rstrip("\n") + "\3")


def probe(piece: str) -> tuple[str, int]:
    """Return a text that costs what the piece does in place, and the tokens added to make it."""
    text = f"a{piece}a".removeprefix("a\2").removesuffix("\3a")
    return (piece, 0) if piece[0].isalpha() and piece[0] <= "ɏ" else (text, text.count("a"))


class Estimator:
    def __init__(self, table: bytes) -> None:
        self._table, self._piece = memoryview(table).cast("b"), lru_cache(8192)(self._price)
        self._patience = 200_000  # about what plain Python weighs in the time that numpy takes to import
        self._numpy: tuple[Any, ...] = ()

    def count(self, text: str) -> int:
        if len(text) <= 300 and (
            text.isascii() or len(text.encode("utf-8", "surrogatepass")) - len(text) <= 12
        ):
            return max(sum(map(self._piece, pieces(text))), 1) if text else 0
        self._patience -= len(text)
        weight = 0
        for start in range(0, len(text), _CHUNK):
            weight += self.weigh(padded(text[start : start + _CHUNK]))
        return max(round(weight / SCALE), 1 + len(text) // 128)

    def _price(self, piece: str) -> int:
        text, added = probe(piece)
        key = crc32(data := padded(text))
        tokens = round(self.weigh(data) / SCALE) - added
        for entry in unpack_from(">4H", self._table, 0x30000 | key & 0xFFF8):  # 14 bits of key, 2 of fix
            if entry and (fix := entry ^ key >> 16) < 4:
                return max(tokens + FIXES[fix], 0)
        return max(tokens, 0)

    def weigh(self, data: bytes) -> int:
        if len(data) < 18 or (self._patience > 0 and "numpy" not in sys.modules):
            table, (_, three, four), total = self._table, HASHES, 0
            window = int.from_bytes(data[:3], "little") << 8
            for byte in data[3:]:
                window = window >> 8 | byte << 24
                total += table[window & 0xFFFF] + table[window * three >> 16 & 0xFFFF | 0x10000]
                total += table[window * four >> 16 & 0xFFFF | 0x20000]
            return total
        if not self._numpy:
            np = import_module("numpy")
            columns = np.array([HASHES, (0, 0x10000, 0x20000)], "u4")[..., None]
            self._numpy = np.ndarray, np.add.reduce, np.asarray(self._table), *columns
        ndarray, add_up, weights, hashes, parts = self._numpy
        slots = ndarray(len(data) - 3, "<u4", data, 0, 1).copy() * hashes
        slots >>= 16
        slots |= parts
        return int(add_up(weights.take(slots, mode="wrap"), None, "i4"))


@cache
def estimator(generation: str) -> Callable[[str], int]:
    """Return a function that estimates the tokens in a text, without any message frame."""
    return Estimator(Path(__file__).with_name(f"text-{generation}.bin").read_bytes()).count


@cache
def exact_counter(version: str) -> Callable[[str], int]:
    """Return the exact counterpart of `estimator`. Raises ImportError unless `ctok` is installed."""
    count = import_module("ctok").token_count
    frame = count("a", version) - 1
    return lambda text: count(text, version) - frame if text else 0

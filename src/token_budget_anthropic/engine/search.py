"""Finding lines by a phrase or a few words. It needs no index: string searches cover 50 MB fast enough."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from math import log
from typing import NamedTuple

_MOST_WORDS = 8
_COMMON = 1000  # a word that occurs more often than this does not make a line a candidate by itself
_EXCERPT = 300  # characters


class Match(NamedTuple):
    text: int  # which of the texts
    offset: int  # where the excerpt starts in it
    excerpt: str


def search(texts: Sequence[str], query: str, most: int) -> list[Match]:
    """Return the best lines: first by the whole phrase, then by how rare their words are, then by age."""
    lowered = [_lower(text) for text in texts]
    whole, phrase = "\n".join(lowered), _lower(query.strip("\"'` ") or query).split("\n")[0]
    words = sorted(dict.fromkeys(re.findall(r"\w+", _lower(query))), key=len, reverse=True)[:_MOST_WORDS]
    counts = {word: count for word in words if (count := whole.count(word))}
    words = sorted(counts, key=counts.__getitem__)

    lines = dict(islice(_lines_with(phrase, whole), _COMMON))
    for word in words:
        if counts[word] <= _COMMON:
            lines.update(_lines_with(word, whole))
    if common := [word for word in words if counts[word] > _COMMON]:
        lines.update(_lines_with_most(common, whole))

    weights = {word: log(len(whole) / counts[word] + 1) for word in words}
    bounded = {term: re.compile(rf"(?<!\w){re.escape(term)}(?!\w)").search for term in [phrase, *words]}

    def score(start: int) -> tuple[int, float, int]:
        line = lines[start]
        found = sum(weights[word] * (1 if bounded[word](line) else 0.7) for word in words if word in line)
        return (1 + bool(bounded[phrase](line)) if phrase in line else 0), found, start

    starts = [0, *accumulate(len(text) + 1 for text in texts)]
    matches: dict[str, Match] = {}
    for start in sorted(lines, key=score, reverse=True):
        at, line = bisect_right(starts, start) - 1, lines[start]
        hit = next(line.find(term) for term in [phrase, *words] if term in line)
        skipped = max(min(hit - _EXCERPT // 3, len(line) - _EXCERPT), 0)
        offset, length = start - starts[at] + skipped, min(len(line), _EXCERPT)
        excerpt = (
            "…" * bool(skipped) + texts[at][offset : offset + length] + "…" * (skipped + length < len(line))
        )
        matches.setdefault(excerpt, Match(at, offset, excerpt.strip()))
        if len(matches) == most:
            break
    return [*matches.values()]


def _lower(text: str) -> str:
    """Return it in lower case, with every character still in its place."""
    return text.replace("İ", "i").lower()


def _lines_with(term: str, whole: str) -> Iterator[tuple[int, str]]:
    """Yield each line that holds the term, with its position, newest first."""
    start = len(whole)
    while term and (at := whole.rfind(term, 0, start)) >= 0:
        start, line = _line_at(at, whole)
        yield start, line


def _lines_with_most(words: Sequence[str], whole: str) -> Iterator[tuple[int, str]]:
    """Narrow all lines down by each of these common words in turn, and yield the newest that are left."""
    lines = whole.split("\n")
    for word in words:
        lines = [line for line in lines if word in line] or lines
    start = len(whole)
    for line in islice(reversed(lines), _COMMON):
        start, line = _line_at(whole.rfind(line, 0, start), whole)
        yield start, line


def _line_at(at: int, whole: str) -> tuple[int, str]:
    start, end = whole.rfind("\n", 0, at) + 1, whole.find("\n", at)
    return start, whole[start : end if end >= 0 else None]

"""Finding lines by a phrase or a few words. It needs no index: string searches cover 50 MB fast enough."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from math import log
from typing import NamedTuple

_MOST_WORDS = 8
_COMMON = 1000  # a word that occurs more often than this does not make a line a candidate by itself
_EXCERPT = 300  # characters
_PART_OF_A_WORD = 0.7  # of the weight of a whole word


class Match(NamedTuple):
    text: int  # which of the texts
    offset: int  # where the excerpt starts in it
    excerpt: str


def search(texts: Sequence[str], query: str, most: int) -> list[Match]:
    """Return the best lines: first by the whole phrase, then by how rare their words are, then the newest."""
    lowered, phrase = [*map(_lower, texts)], _lower(query.strip("\"'` ") or query).split("\n")[0]
    words = sorted(dict.fromkeys(re.findall(r"\w+", _lower(query))), key=len, reverse=True)[:_MOST_WORDS]
    counts = {word: count for word in words if (count := _count(word, lowered))}
    words = sorted(counts, key=counts.__getitem__)

    candidates = {*islice(_lines_with([phrase], lowered), _COMMON)}
    for word in words:
        if counts[word] <= _COMMON:
            candidates.update(_lines_with([word], lowered))
    common = [word for word in words if counts[word] > _COMMON]
    while common and not (found := [*islice(_lines_with(common, lowered), _COMMON)]):
        common.pop()
    candidates.update(found if common else ())

    size = sum(map(len, texts))
    weights = {word: log(size / counts[word] + 1) for word in words}
    whole = {term: re.compile(rf"(?<!\w){re.escape(term)}(?!\w)").search for term in [phrase, *words]}

    def score(line: Match) -> tuple[int, float, Match]:
        text = line.excerpt
        weight = sum(weights[w] * (1 if whole[w](text) else _PART_OF_A_WORD) for w in words if w in text)
        return (1 + bool(whole[phrase](text)) if phrase in text else 0), weight, line

    matches: dict[str, Match] = {}  # a line that occurs again is given once
    for line in sorted(candidates, key=score, reverse=True):
        match = _excerpt(line, texts[line.text], [phrase, *words])
        matches.setdefault(match.excerpt, match)
        if len(matches) == most:
            break
    return [*matches.values()]


def _lower(text: str) -> str:
    """Return it in lower case, with every character still in its place."""
    return text.replace("İ", "i").lower()


def _count(word: str, texts: Sequence[str]) -> int:
    """Count a word. Of a common one, the count in the first texts is scaled up."""
    count = 0
    for read, text in enumerate(texts, 1):
        if (count := count + text.count(word)) > _COMMON:
            return count * len(texts) // read
    return count


def _lines_with(terms: Sequence[str], texts: Sequence[str]) -> Iterator[Match]:
    """Yield each whole line that holds all the terms, newest first. The rarest term comes first."""
    for at in reversed(range(len(texts))):
        text = texts[at]
        if terms[0] and all(term in text for term in terms):
            lines, start = text.split("\n"), len(text)
            for term in terms:
                lines = [line for line in lines if term in line]
            padded = f"\n{text}\n" if lines else ""
            for line in reversed(lines):
                start = padded.rfind(f"\n{line}\n", 0, start + 2)
                yield Match(at, start, line)
                start -= 1


def _excerpt(line: Match, text: str, terms: Sequence[str]) -> Match:
    """Return a line as it was written, or the part of a long one around its best term."""
    length = len(line.excerpt)
    hit = next(line.excerpt.find(term) for term in terms if term in line.excerpt)
    skipped = max(min(hit - _EXCERPT // 3, length - _EXCERPT), 0)
    shown = text[line.offset + skipped : line.offset + min(skipped + _EXCERPT, length)].strip()
    return Match(
        line.text, line.offset + skipped, "…" * bool(skipped) + shown + "…" * (skipped + _EXCERPT < length)
    )

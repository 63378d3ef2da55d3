"""Finding lines by a phrase or a few words. It needs no index: string searches cover 50 MB fast enough."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from math import log
from typing import NamedTuple

_MAX_QUERY_WORDS = 8
_COMMON_COUNT = 1000  # a word that occurs more often does not make a line a candidate by itself
_EXCERPT_LENGTH = 300  # characters
_PARTIAL_WORD_WEIGHT = 0.7  # for a match inside a longer word, where a whole word has 1


class Match(NamedTuple):
    text_index: int
    offset: int  # where the excerpt starts in it
    excerpt: str


def search(texts: Sequence[str], query: str, most: int) -> list[Match]:
    """Return up to `most` lines of the texts that match a query, best first.

    Lines with the whole phrase come first, then those with the rarest words, then the newest.
    """
    lowered = [*map(_lower, texts)]
    phrase = _lower(query.strip("\"'` ") or query).split("\n")[0]
    words = sorted(dict.fromkeys(re.findall(r"\w+", _lower(query))), key=len, reverse=True)[:_MAX_QUERY_WORDS]
    counts = {word: count for word in words if (count := _count(word, lowered))}
    words = sorted(counts, key=counts.__getitem__)

    candidates = {*islice(_lines_with([phrase], lowered), _COMMON_COUNT)}
    for word in words:
        if counts[word] <= _COMMON_COUNT:
            candidates.update(_lines_with([word], lowered))
    # Common words count only together. Drop the commonest until some line has all the rest.
    common = [word for word in words if counts[word] > _COMMON_COUNT]
    while common and not (found := [*islice(_lines_with(common, lowered), _COMMON_COUNT)]):
        common.pop()
    candidates.update(found if common else ())

    total_length = sum(map(len, texts))
    weights = {word: log(total_length / counts[word] + 1) for word in words}
    find_whole = {term: re.compile(rf"(?<!\w){re.escape(term)}(?!\w)").search for term in [phrase, *words]}

    def score(line: Match) -> tuple[bool, bool, float, Match]:
        text = line.excerpt
        weight = sum(
            weights[w] * (1 if find_whole[w](text) else _PARTIAL_WORD_WEIGHT) for w in words if w in text
        )
        has_phrase = phrase in text
        has_whole_phrase = has_phrase and bool(find_whole[phrase](text))
        return has_whole_phrase, has_phrase, weight, line

    matches: dict[str, Match] = {}  # by excerpt, so that a repeated line is listed once
    for line in sorted(candidates, key=score, reverse=True):
        match = _excerpt(line, texts[line.text_index], [phrase, *words])
        matches.setdefault(match.excerpt, match)
        if len(matches) == most:
            break
    return [*matches.values()]


def _lower(text: str) -> str:
    """Return text in lower case and of the same length, so that offsets in it stay valid."""
    return text.replace("İ", "i").lower()


def _count(word: str, texts: Sequence[str]) -> int:
    """Count a word in the texts. For a common word, stop early and extrapolate."""
    count = 0
    for texts_read, text in enumerate(texts, 1):
        if (count := count + text.count(word)) > _COMMON_COUNT:
            return count * len(texts) // texts_read
    return count


def _lines_with(terms: Sequence[str], texts: Sequence[str]) -> Iterator[Match]:
    """Yield each whole line that holds all the terms, newest first. For speed, list the rarest term first."""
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
    skipped = max(min(hit - _EXCERPT_LENGTH // 3, length - _EXCERPT_LENGTH), 0)
    shown = text[line.offset + skipped : line.offset + min(skipped + _EXCERPT_LENGTH, length)].strip()
    before = "…" if skipped else ""
    after = "…" if skipped + _EXCERPT_LENGTH < length else ""
    return Match(line.text_index, line.offset + skipped, before + shown + after)

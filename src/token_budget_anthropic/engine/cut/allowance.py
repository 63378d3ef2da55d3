"""Sharing one allowance between the record's entries and the findings, by what each is worth."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from . import tuning

T = TypeVar("T", covariant=True)


class Candidate(NamedTuple, Generic[T]):
    """Something that a cut could keep. Its cost is in tokens."""

    item: T
    worth: float
    cost: float


def aged(newest_first: Iterable[Candidate[T]], allowance: float) -> Iterator[Candidate[T]]:
    """Yield each candidate with its worth reduced by age, measured in the tokens of newer candidates."""
    newer = 0.0
    for item, worth, cost in newest_first:
        if worth < tuning.ESSENTIAL:
            worth /= 1 + newer / (tuning.HALF_WORTH_AFTER * max(allowance, 1))
            newer += cost * min(worth, 1)
        yield Candidate(item, worth, cost)


def choose(candidates: Iterable[Candidate[T]], allowance: float) -> list[Candidate[T]]:
    """Return the candidates that fit in the allowance, taking those of most worth first.

    One of little worth is taken only while much of the allowance is free.
    """
    chosen, spent = [], 0.0
    for candidate in sorted(candidates, key=attrgetter("worth"), reverse=True):
        is_essential = candidate.worth >= tuning.ESSENTIAL
        share = tuning.ESSENTIAL_SHARE if is_essential else min(candidate.worth / tuning.FILLS_ALLOWANCE, 1)
        if spent + candidate.cost <= share * allowance:
            chosen.append(candidate)
            spent += candidate.cost
    return chosen

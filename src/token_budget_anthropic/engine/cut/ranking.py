"""How much the agent is likely to need each old exchange again, for each token that it takes."""

from collections.abc import Iterable, Sequence
from functools import cache
from math import sqrt

from ...model.text import text_of
from ..calls import file_name, subjects_of
from . import tuning
from .units import Unit

_LINE_NUMBER = "0123456789 \t:|→"


def best_first(units: Sequence[Unit], limit: int) -> list[Unit]:
    """Return the recent units that are not protected, the most useful first.

    An exchange is worth more the newer it is, the more lately a call has touched its subject, and the fewer
    of its lines newer ones about that subject repeat. Those with no subject, such as a test run, go
    out of date fastest.
    """
    worth: dict[Unit, float] = {}
    newest_age: dict[str, int] = {}  # by subject, the age of the newest exchange about it
    newer: dict[str, list[Unit]] = {}
    lines = cache(_lines)
    room = tuning.HORIZON * limit
    for age, unit in enumerate(reversed(units), 2):
        calls = [block for message in unit.members for block in message.blocks if block.spec.call_id]
        subjects = {file_name(subject) for call in calls for subject in subjects_of(call)}
        if subjects:
            recency = 1 / sqrt(age * min(newest_age.setdefault(subject, age) for subject in subjects))
        else:
            recency = age**-tuning.DECAY_WITHOUT_SUBJECT
        others = [
            other for subject in subjects for other in newer.get(subject, ())[-tuning.EXCHANGES_COMPARED :]
        ]
        novelty = _novelty(lines(unit), map(lines, others)) if others else 1
        for subject in subjects:
            newer.setdefault(subject, []).append(unit)
        if not unit.protected:
            worth[unit] = recency * novelty * _length_discount(unit)
            if (room := room - min(unit.tokens, tuning.LARGEST_IN_HORIZON * limit)) < 0:
                break
    return sorted(worth, key=worth.__getitem__, reverse=True)


def _lines(unit: Unit) -> set[str]:
    """Return the distinct lines of a unit's text, without their line numbers."""
    text = "\n".join(text_of(block) for message in unit.members for block in message.blocks)
    return {line.lstrip(_LINE_NUMBER) for line in text.split("\n")}


def _novelty(lines: set[str], others: Iterable[set[str]]) -> float:
    """Return the share of these lines that none of the others has."""
    return (len(lines.difference(*others)) + 1) / (len(lines) + 1)


def _length_discount(unit: Unit) -> float:
    """Return a factor for a unit's worth, under 1 if its results are long: little of those is needed."""
    results = unit.result_tokens
    if results <= tuning.LONG_RESULT:
        return 1
    return (unit.tokens - results + sqrt(tuning.LONG_RESULT * results)) / unit.tokens

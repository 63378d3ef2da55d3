"""How much the agent is likely to need each old exchange again, for each token that it takes."""

from collections.abc import Sequence
from itertools import repeat
from math import sqrt

from ..model.block import Block
from .calls import subjects_of
from .reading import text_of
from .units import Unit

_HORIZON = 1.25  # windows back from the newest message; what is older is not even counted
_LARGEST = 0.3  # of the window: a larger unit counts as this much towards the horizon
_LONG = 600  # tokens: past this, a result's worth grows only with the square root of its size
_LINE_NUMBER = "0123456789 \t:|→"


def best_first(units: Sequence[Unit], limit: int) -> list[Unit]:
    """Return the recent units that are not protected, the most useful first.

    An exchange is worth more the newer it is, the more lately a call has touched its subject, and the fewer
    of its lines a newer one repeats. Calls with no subject, such as a test run, go out of date fastest.
    """
    worth: dict[Unit, float] = {}
    touched: dict[str, int] = {}
    seen: set[str] = set()
    room = _HORIZON * limit
    for age, unit in enumerate(reversed(units), 2):
        blocks = [block for message in unit.members for block in message.blocks]
        calls = [block for block in blocks if block.spec.call_id]
        touches = [touched.setdefault(_last_part(name), age) for call in calls for name in subjects_of(call)]
        recency = 1 / sqrt(age * min(touches)) if touches else age ** (-2 if calls else -1.5)
        novelty = _novelty(blocks, seen)
        if not unit.protected:
            worth[unit] = recency * novelty * _density(unit)
            if (room := room - min(unit.tokens, _LARGEST * limit)) < 0:
                break
    return sorted(worth, key=worth.__getitem__, reverse=True)


def _last_part(subject: str) -> str:
    """A file is the same subject by its full path as by a relative one."""
    return subject.replace("\\", "/").rstrip("/").rpartition("/")[2]


def _novelty(blocks: Sequence[Block], seen: set[str]) -> float:
    """Return the share of their lines that have not been seen, and note them as seen."""
    lines = set(map(str.lstrip, "\n".join(map(text_of, blocks)).split("\n"), repeat(_LINE_NUMBER)))
    known = len(seen)
    seen |= lines
    return (len(seen) - known + 1) / (len(lines) + 1)


def _density(unit: Unit) -> float:
    """Little of a long result is needed again, so each of its tokens is worth less."""
    results = unit.result_tokens
    if results <= _LONG:
        return 1
    return (unit.tokens - results + sqrt(_LONG * results)) / unit.tokens

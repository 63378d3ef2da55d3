"""For a caller with no state: where cuts may fall, and which messages of a long list are worth reading.

Cuts fall on a grid laid over a rough running size. A growing list only adds to that size, so the grid
stays put, and the same cut is found again until it no longer frees enough.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from ..convert.turn import Turn, load_message, write_note
from ..core.cut import GAP
from ..core.units import Unit
from ..counting.meter import Meter
from ..counting.setup import Setup
from ..rules.citations import cites_by_position
from .fitter import SHORTENED, SQUEEZED
from .gauges import token_gauge
from .survey import LINK, RESTART, SPOKEN, SYSTEM, USER, Survey

STRIDE = 0.4  # of the window, between places
_SAMPLE = 24  # messages from which the tokens in a rough byte are judged


class Shortlist:
    def __init__(self, messages: Sequence[Any], setup: Setup, limit: int, binds: bool) -> None:
        self._messages, self._specs, self._limit = messages, setup.specs, max(limit, 1)
        self._thinking_counts = setup.model.keeps_thinking and not binds
        self._measure = token_gauge([], setup, Meter(), limit).of_turn
        self.loaded: dict[int, Turn] = {}

    def load(self, at: int) -> Turn:
        if at not in self.loaded:
            self.loaded[at] = load_message(self._messages[at], at, self._specs)
        return self.loaded[at]

    def everything(self) -> list[Turn]:
        return [self.load(at) for at in range(len(self._messages))]

    def candidates(self) -> list[Turn] | None:
        """Return all that a cut could keep, with a note at each gap; None if that may be everything."""
        count = len(self._messages)
        start = min(self._overflowing(range(count), self._size), default=0)
        while start and self.load(start).links()[1]:
            start -= 1
        if not start or any(kind & RESTART for kind in set(self._survey.kinds)):
            return None
        spoken = [at for at, kind in enumerate(self._survey.kinds) if SPOKEN[kind]]
        said = self._overflowing(spoken, lambda turn: self._size(speech) if (speech := turn.speech()) else 0)
        turns = {at: speech for at in said if at < start and (speech := self.load(at).speech())}
        turns |= {at: self.load(at) for at in (*self._protected(spoken), *range(start, count))}
        if cites_by_position(turns.values()):
            return None
        listed = []
        for at, following in pairwise([*sorted(turns), count]):
            listed += [turns[at], write_note("gap", GAP, turns[at])] if following > at + 1 else [turns[at]]
        return listed

    def settle(self, units: Sequence[Unit], talk: bool) -> Sequence[Unit]:
        """Move a cut on to the next place. Where there is none yet, a finer grid is used."""
        kinds, sizes = self._survey.kinds, self._survey.sizes
        counted = [size * SPOKEN[kind] for size, kind in zip(sizes, kinds, strict=True)] if talk else sizes
        offsets, stride = [0, *accumulate(counted)], self._stride
        while units and stride:
            place = -(-offsets[units[0].entries[0].order] // stride) * stride
            if place <= offsets[-2]:
                return [unit for unit in units if offsets[unit.entries[0].order] >= place]
            stride //= 2
        return units

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self._messages, self.load, self._specs, self._thinking_counts, largest=self._limit)

    @cached_property
    def _stride(self) -> int:
        """The rough bytes between places. It is judged by the list's start, which never changes."""
        sizes = self._survey.sizes
        early = min(bisect_left([*accumulate(sizes[: self._limit // 50 + 1])], self._limit), len(sizes))
        sample = range(0, early, early // _SAMPLE | 1)
        tokens = sum(self._size(self.load(at)) for at in sample)
        bytes_per_token = sum(sizes[at] for at in sample) / tokens if tokens > self._limit / 500 else 3
        return int(STRIDE * self._limit * min(max(bytes_per_token, 1.5), 6))

    def _size(self, turn: Turn) -> int:
        """Return no more than the turn would take after a cut."""
        size = self._measure(turn if self._thinking_counts else turn.unbound())
        if size > SQUEEZED * self._limit and any(block.is_result for block in turn.blocks):
            newest = turn.order == len(self._messages) - 1
            return min(size, int((SQUEEZED if newest else SHORTENED) * self._limit))
        return size

    def _overflowing(self, among: Sequence[int], size: Callable[[Turn], int]) -> Sequence[int]:
        """Return the shortest run at the end that overflows the window."""
        room = self._limit
        for first in range(len(among) - 1, -1, -1):
            room -= size(self.load(among[first]))
            if room < 0:
                return among[first:]
        return among

    def _protected(self, spoken: list[int]) -> Iterable[int]:
        """Yield system messages, and the exchanges around the first request and the latest ones."""
        kinds = self._survey.kinds
        yield from (at for at in spoken if kinds[at] & SYSTEM)
        asks = [at for at in spoken if kinds[at] & USER]
        fresh = (at for at in reversed(asks) if not kinds[at] & LINK and not kinds[at - 1] & USER)
        for at in (*asks[:1], *asks[-1:], next(fresh, 0)):
            first, last = at, at
            while first and kinds[first] & USER and (kinds[first] | kinds[first - 1]) & LINK:
                first -= 1
            for side in (USER, 0, USER):
                while last < len(kinds) and kinds[last] & USER == side:
                    last += 1
            yield from range(first, last)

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
from ..counting.tally import Tally
from ..rules.citations import cites_by_position
from .fitter import SHORTENED, SQUEEZED
from .gauges import token_gauge
from .survey import LINK, RESTART, SPOKEN, SYSTEM, USER, Survey

STRIDE = 0.4  # of the window, between places
_MOST_OF_ROOM = 0.9  # that a stride may take
_LEAST_TALK = 0.4  # of the window stays talk, even when talk is cut
_SAMPLE = 24  # messages from which the tokens in a rough byte are judged


class Shortlist:
    def __init__(self, messages: Sequence[Any], setup: Setup, limit: int, binds: bool) -> None:
        self._messages, self._specs, self._limit = messages, setup.specs, max(limit, 1)
        self._thinking_counts = setup.model.keeps_thinking and not binds
        self._measure = token_gauge([], Tally(setup), Meter(), limit).of_block
        self.loaded: dict[int, Turn] = {}
        self._survey = Survey(messages, self.load, self._specs, self._thinking_counts, largest=self._limit)

    def load(self, at: int) -> Turn:
        if at not in self.loaded:
            self.loaded[at] = load_message(self._messages[at], at, self._specs)
        return self.loaded[at]

    def everything(self) -> list[Turn]:
        return [self.load(at) for at in range(len(self._messages))]

    @property
    def rough_bytes(self) -> int:
        return sum(self._survey.sizes)

    def candidates(self) -> list[Turn] | None:
        """Return all that a cut could keep, with a note at each gap; None if that may be everything."""
        count, kinds = len(self._messages), self._survey.kinds
        if any(kind & RESTART for kind in set(kinds)):
            return None
        spoken = [at for at, kind in enumerate(kinds) if SPOKEN[kind]]
        said, talk = self._newest(spoken, self._limit, lambda turn: self._size(turn.speech()))
        oldest = said[0] if talk > self._limit else 0  # no traffic outlasts the talk around it
        room = self._limit - min(talk, int(_LEAST_TALK * self._limit))
        recent, traffic = self._newest(range(oldest, count), room, self._traffic_size)
        start = recent[0] if traffic > room else oldest
        while start and self.load(start).links()[1]:
            start -= 1
        if not start:
            return None
        turns = {at: speech for at in said if at < start and (speech := self.load(at).speech())}
        turns |= {at: self.load(at) for at in (*self._protected(spoken), *range(start, count))}
        called_by_code = any(b.spec.client and b.caller for turn in turns.values() for b in turn.blocks)
        if called_by_code or cites_by_position(turns.values()):  # these can be judged only in the whole list
            return None
        listed = []
        for at, following in pairwise([*sorted(turns), count]):
            listed += [turns[at], write_note("gap", GAP, turns[at])] if following > at + 1 else [turns[at]]
        return listed

    def was_cut_before_restart(self) -> bool:
        """Tell whether the list had outgrown the window when the API last summarised it."""
        restarts = [at for at, kind in enumerate(self._survey.kinds) if kind & RESTART]
        return bool(restarts) and self._newest(range(restarts[-1]), self._limit, self._size)[1] > self._limit

    def settle(self, units: Sequence[Unit], talk: bool, room: float) -> Sequence[Unit]:
        """Move a cut on to the next place. A finer grid serves where room is short, or no place is near."""
        kinds, sizes = self._survey.kinds, self._survey.sizes
        counted = [size * SPOKEN[kind] for size, kind in zip(sizes, kinds, strict=True)] if talk else sizes
        offsets, stride, share = [0, *accumulate(counted)], self._stride, STRIDE
        while stride and share * self._limit > _MOST_OF_ROOM * room:
            stride, share = stride // 2, share / 2
        while units and stride:
            place = -(-offsets[units[0].entries[0].order] // stride) * stride
            if place <= offsets[-2]:
                return [unit for unit in units if offsets[unit.entries[0].order] >= place]
            stride //= 2
        return units

    @cached_property
    def _stride(self) -> int:
        """The rough bytes between places. It is judged by the list's start, which never changes."""
        sizes = self._survey.sizes
        early = min(bisect_left([*accumulate(sizes[: self._limit // 50 + 1])], self._limit), len(sizes))
        step = early // _SAMPLE // 2 * 2 + 1  # odd, so that both sides are sampled
        sample = range(0, early, step)
        tokens = sum(self._size(self.load(at)) for at in sample)
        bytes_per_token = sum(sizes[at] for at in sample) / tokens if tokens > self._limit / 500 else 3
        return int(STRIDE * self._limit * min(max(bytes_per_token, 1.5), 6))

    def _size(self, turn: Turn | None) -> int:
        """Return no more than the turn would take after a cut."""
        if turn is None or turn.side == "system":  # it may be hidden by now
            return 0
        size = 1
        for block in turn.blocks:
            size += self._measure(block) if self._thinking_counts or not block.spec.bound else 0
        if size > SQUEEZED * self._limit and any(block.is_result for block in turn.blocks):
            newest = turn.order == len(self._messages) - 1
            return min(size, int((SQUEEZED if newest else SHORTENED) * self._limit))
        return size

    def _traffic_size(self, turn: Turn) -> int:
        kind = self._survey.kinds[turn.order]
        return self._size(turn) - (self._size(turn.speech()) if SPOKEN[kind] else 0) if kind & LINK else 0

    def _newest(
        self, among: Sequence[int], room: int, size: Callable[[Turn], int]
    ) -> tuple[Sequence[int], int]:
        """Return the shortest run at the end that overflows the room, or all there is, and its size."""
        total = 0
        for first in range(len(among) - 1, -1, -1):
            total += size(self.load(among[first]))
            if total > room:
                return among[first:], total
        return among, total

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

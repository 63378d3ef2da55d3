"""Fast repeated deep copies of a list of objects that changes only near its end."""

from typing import Any

from .values import Json, plain

Link = tuple[int, str, int | slice]  # which object, which of its keys, and what of the next level goes there
Level = tuple[list[Json], list[Link], list[tuple[int, str]]]  # the last are the keys of other lists


class Stencil:
    """JSON objects, flattened once by depth, so that each copy takes a few tight loops and no recursion.

    A list of objects is not copied at all: it is a slice of the next level's copies.
    """

    __slots__ = ("_ends", "_levels")

    def __init__(self, values: list[Json], earlier: "Stencil | None" = None, less: int = 0) -> None:
        """Hold the earlier stencil's values but for its last `less`, then these. Nobody may change them."""
        self._ends: list[list[tuple[int, int, int]]] = [[]]  # each level's lengths, after each value
        self._levels: list[Level] = []
        if earlier:
            self._ends = earlier._ends[: len(earlier._ends) - less]
            for (objects, links, lists), (a, b, c) in zip(earlier._levels, self._ends[-1], strict=False):
                self._levels.append((objects[:a], links[:b], lists[:c]))
        for value in values:
            self._add([value], 0)
            self._ends.append([(len(a), len(b), len(c)) for a, b, c in self._levels])

    def _add(self, values: list[Json], depth: int) -> int:
        """Return where the values start in their level."""
        if depth == len(self._levels):
            self._levels.append(([], [], []))
        objects, links, lists = self._levels[depth]
        start = len(objects)
        objects += values
        for at, value in enumerate(values, start):
            for key, item in value.items():
                if type(item) is dict:
                    links.append((at, key, self._add([item], depth + 1)))
                elif type(item) is list and set(map(type, item)) <= {dict}:
                    first = self._add(item, depth + 1)
                    links.append((at, key, slice(first, first + len(item))))
                elif type(item) is list:
                    lists.append((at, key))
        return start

    def copy(self) -> list[Any]:
        below: list[Any] = []
        for objects, links, lists in reversed(self._levels):
            copies = [*map(dict.copy, objects)]
            for at, key, where in links:
                copies[at][key] = below[where]
            for at, key in lists:
                copies[at][key] = plain(copies[at][key])
            below = copies
        return below

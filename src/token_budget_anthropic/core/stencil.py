"""Fast repeated deep copies of a list of objects that changes only near its end."""

from typing import Any

from .values import Json


class Stencil:
    """JSON objects, flattened once by depth, so that each copy takes a few tight loops and no recursion.

    Each level holds its containers, and links that say which of the next level's go where. A list of
    objects is not copied at all: it is a slice of the next level's copies.
    """

    __slots__ = ("_ends", "_levels")

    def __init__(self, values: list[Json], earlier: "Stencil | None" = None, less: int = 0) -> None:
        """Hold the earlier stencil's values but for its last `less`, then these. Nobody may change them."""
        self._ends: list[list[tuple[int, int]]] = [[]]  # each level's lengths, after each number of values
        self._levels: list[tuple[list[Any], list[tuple[int, Any, int | slice]]]] = []
        if earlier:
            self._ends = earlier._ends[: len(earlier._ends) - less]
            for (containers, links), (size, linked) in zip(earlier._levels, self._ends[-1], strict=False):
                self._levels.append((containers[:size], links[:linked]))
        for value in values:
            self._add([value], 0)
            self._ends.append([(len(containers), len(links)) for containers, links in self._levels])

    def _add(self, values: list[Any], depth: int) -> int:
        """Return where the values start in their level."""
        if depth == len(self._levels):
            self._levels.append(([], []))
        containers, links = self._levels[depth]
        start = len(containers)
        containers += values
        for at, container in enumerate(values, start):
            for key, item in container.items() if type(container) is dict else enumerate(container):
                if type(item) is str:
                    continue
                if type(item) is list and set(map(type, item)) <= {dict}:
                    first = self._add(item, depth + 1)
                    links.append((at, key, slice(first, first + len(item))))
                elif type(item) is dict or type(item) is list:
                    links.append((at, key, self._add([item], depth + 1)))
        return start

    def copy(self) -> list[Any]:
        below: list[Any] = []
        for containers, links in reversed(self._levels):
            copies = [container.copy() for container in containers]
            for at, key, where in links:
                copies[at][key] = below[where]
            below = copies
        return below

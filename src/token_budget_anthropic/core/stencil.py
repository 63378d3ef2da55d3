"""Fast repeated deep copies of a list that only grows."""

from typing import Any


class Stencil:
    """A list of JSON values, flattened once so that each copy takes two tight loops and no recursion."""

    __slots__ = ("_containers", "_links")

    def __init__(self, values: list[Any], earlier: "Stencil | None" = None) -> None:
        """Hold the earlier stencil's values, then these. Nobody may change them afterwards."""
        self._containers: list[Any] = earlier._containers.copy() if earlier else [[]]
        self._links: list[tuple[int, Any, int]] = earlier._links.copy() if earlier else []
        held = self._containers[0]
        self._containers[0] = held + values
        self._flatten(0, enumerate(values, len(held)))

    def _flatten(self, parent: int, items: Any) -> None:
        for key, item in items:
            if type(item) is dict or type(item) is list:
                child = len(self._containers)
                self._containers.append(item)
                self._links.append((parent, key, child))
                self._flatten(child, item.items() if type(item) is dict else enumerate(item))

    def copy(self) -> list[Any]:
        copies: list[Any] = [container.copy() for container in self._containers]
        for parent, key, child in self._links:
            copies[parent][key] = copies[child]
        values: list[Any] = copies[0]
        return values

"""Fast repeated copies of a request's `messages`, which change only near their end."""

from bisect import bisect_left
from threading import Lock
from typing import Any

from ...core.values import Json, plain
from ...model.message import Message, common_prefix_length
from .assemble import assemble_messages

Link = tuple[int, str, int | slice]  # a dict's index, its key, and the children's place in the next level
Level = tuple[list[Json], list[Link], list[tuple[int, str]]]  # dicts, links, and lists that hold non-dicts


class RequestCopier:
    """Makes deep copies of a conversation's JSON much faster than recursion does.

    It keeps the dicts of the last conversation in one flat list for each depth, with links from each to its
    children. A copy is a shallow copy of each list, deepest first, with the links filled in.
    """

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._levels: list[Level] = []
        self._lock = Lock()  # any thread may turn a context into a request

    def copy(self, messages: list[Message]) -> list[Json]:
        """Return a deep copy of the messages in the API's form. Do not change the list afterwards."""
        with self._lock:
            self._update(messages)
            next_level: list[Any] = []
            for objects, links, lists in reversed(self._levels):
                copies = [*map(dict.copy, objects)]
                for at, key, where in links:
                    copies[at][key] = next_level[where]
                for at, key in lists:
                    copies[at][key] = plain(copies[at][key])
                next_level = copies
            return next_level

    def _update(self, messages: list[Message]) -> None:
        """Bring the levels up to date, reusing them for the messages that have not changed."""
        previous, self._messages = self._messages, []  # if this is interrupted, the next call starts afresh
        common = common_prefix_length(messages, previous)
        while _merges_with_previous(messages, common) or _merges_with_previous(previous, common):
            common -= 1
        if not common:
            self._levels = []
        elif common < len(previous):
            api_messages, _, _ = self._levels[0]
            self._truncate(len(api_messages) - len(_assembled(previous[common:])))
        self._add(_assembled(messages[common:]), depth=0)
        self._messages = messages

    def _truncate(self, length: int) -> None:
        """Keep only the first `length` API messages, and their descendants on each level."""
        for objects, links, lists in self._levels:
            kept = bisect_left(links, (length,))
            dropped_links = links[kept:]
            del objects[length:], links[kept:], lists[bisect_left(lists, (length,)) :]
            if not dropped_links:
                break
            _, _, children = dropped_links[0]  # the next level ends where the first dropped child starts
            length = children.start if isinstance(children, slice) else children

    def _add(self, values: list[Json], depth: int) -> int:
        """Append dicts to a level, and their children to deeper ones. Return the index of the first."""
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


def _merges_with_previous(messages: list[Message], at: int) -> bool:
    """Tell whether this message and the one before hold tool results, which may be sent as one message."""
    return 0 < at < len(messages) and messages[at].role.holds_results and messages[at - 1].role.holds_results


def _assembled(messages: list[Message]) -> list[Json]:
    return assemble_messages(messages, messages[0].specs)["messages"] if messages else []

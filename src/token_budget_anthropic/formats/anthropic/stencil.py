"""Fast repeated copies of a request's `messages`, which change only near their end."""

from bisect import bisect_left
from threading import Lock
from typing import Any

from ...core.values import Json, plain
from ...model.message import Message, shared
from .assemble import assemble_messages

Slot = tuple[int, str, int | slice]  # which object, which of its keys, and what of the next level goes there
Level = tuple[list[Json], list[Slot], list[tuple[int, str]]]  # the last are the keys of other lists


class Stencil:
    """The last request's JSON, flattened by depth, so that a copy takes a few tight loops and no recursion.

    A list of objects is not copied at all: it is a slice of the next level's copies.
    """

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._levels: list[Level] = []
        self._lock = Lock()  # any thread may turn a context into a request

    def copy(self, messages: list[Message]) -> list[Json]:
        """Return the messages as the API takes them. Nobody may change the list that is given."""
        with self._lock:
            self._follow(messages)
            below: list[Any] = []
            for objects, slots, lists in reversed(self._levels):
                copies = [*map(dict.copy, objects)]
                for at, key, where in slots:
                    copies[at][key] = below[where]
                for at, key in lists:
                    copies[at][key] = plain(copies[at][key])
                below = copies
            return below

    def _follow(self, messages: list[Message]) -> None:
        before, self._messages = self._messages, []  # if this is interrupted, the next call starts afresh
        same = shared(messages, before)
        while _is_joined(messages, same) or _is_joined(before, same):
            same -= 1
        if not same:
            self._levels = []
        elif same < len(before):
            self._shorten(len(self._levels[0][0]) - len(_assembled(before[same:])))
        self._add(_assembled(messages[same:]), 0)
        self._messages = messages

    def _shorten(self, length: int) -> None:
        for objects, slots, lists in self._levels:
            kept = bisect_left(slots, (length,))
            gone = slots[kept:]
            del objects[length:], slots[kept:], lists[bisect_left(lists, (length,)) :]
            if not gone:
                break
            length = where.start if isinstance(where := gone[0][2], slice) else where

    def _add(self, values: list[Json], depth: int) -> int:
        """Return where the values start in their level."""
        if depth == len(self._levels):
            self._levels.append(([], [], []))
        objects, slots, lists = self._levels[depth]
        start = len(objects)
        objects += values
        for at, value in enumerate(values, start):
            for key, item in value.items():
                if type(item) is dict:
                    slots.append((at, key, self._add([item], depth + 1)))
                elif type(item) is list and set(map(type, item)) <= {dict}:
                    first = self._add(item, depth + 1)
                    slots.append((at, key, slice(first, first + len(item))))
                elif type(item) is list:
                    lists.append((at, key))
        return start


def _is_joined(messages: list[Message], at: int) -> bool:
    """Neighbouring results may be sent as one message."""
    return 0 < at < len(messages) and messages[at].role.holds_results and messages[at - 1].role.holds_results


def _assembled(messages: list[Message]) -> list[Json]:
    return assemble_messages(messages, messages[0].specs)["messages"] if messages else []

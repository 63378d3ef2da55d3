"""Linked units: messages that stay or go together."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from .messages import Entry, Message

E = TypeVar("E", bound=Entry)
Size = Callable[[Any], int]


def linked(entries: Iterable[E], near: bool = False) -> list[list[E]]:
    """Group each call with its results. An id that was used again refers to the nearest earlier call.

    With `near`, a result that comes turns later is not linked, so overlapping calls form no chain.
    """
    groups: list[list[E]] = []
    group_of: dict[str, list[E]] = {}
    latest: list[str] = []  # the calls of the latest reply
    for entry in entries:
        defines, refers = entry.links(near)
        if entry.label.role == "assistant":
            latest = defines or latest
        elif near:
            refers = [call for call in refers if call in latest]
        group: list[E] = []
        for call in refers:
            found = None if call in defines else group_of.get(call)
            if found and not group:
                group = found
            elif found and found is not group:
                group += found
                group.sort(key=order_of)
                group_of.update({name: group for member in found for name in member.links()[0]})
                found.clear()
        if not group:
            groups.append(group)
        group.append(entry)
        for call in defines:
            group_of[call] = group
    return sorted(filter(None, groups), key=lambda group: group[0].order)


def starts_with(entries: Sequence[Entry], start: Sequence[Entry]) -> bool:
    """Tell whether a list only adds to another. Entries never change, so they compare by identity."""
    return entries[: len(start)] == start


def order_of(entry: Entry) -> tuple[int, bool]:
    """A sort key. A note shares the order of the message that it follows."""
    return entry.order, entry.note is not None


class Unit:
    """What a strategy keeps or drops: one message, or tool calls together with their results."""

    __slots__ = ("_size", "_tokens", "entries", "protected")

    def __init__(self, entries: Sequence[Entry], size: Size, protected: bool = False) -> None:
        self.entries = entries
        self.protected = protected
        self._size = size
        self._tokens: int | None = None

    @property
    def tokens(self) -> int:
        """Its size, headroom included."""
        if self._tokens is None:
            self._tokens = sum(map(self._size, self.entries))
        return self._tokens

    @property
    def messages(self) -> list[Message]:
        return [Message(entry, self._size) for entry in self.entries]

    @property
    def role(self) -> str:
        """The role of its first message."""
        return self.entries[0].label.role

    @property
    def priority(self) -> float:
        """The highest priority that one of its messages was given, or 0."""
        return max(filter(None, (entry.label.priority for entry in self.entries)), default=0)

    def speech(self) -> "Unit | None":
        """Return it without tool traffic: itself if it has none, None if it has nothing else."""
        return self._like([said for entry in self.entries if (said := entry.speech())])

    def cleared(self) -> "Unit":
        """Return it with each tool result replaced by a short marker."""
        return self._like([entry.cleared() for entry in self.entries]) or self

    def _like(self, entries: list[Entry]) -> "Unit | None":
        if entries == self.entries:
            return self
        return Unit(entries, self._size, self.protected) if entries else None

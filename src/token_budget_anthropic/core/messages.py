"""A message as the library holds it, and as users see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from .values import Json, plain


class Label(NamedTuple):
    """Everything about a message but its content."""

    id: str
    role: str
    name: str | None = None
    pinned: bool = False
    priority: float = 0
    tool_call_id: str | None = None
    metadata: Json | None = None


class Entry(ABC):
    """A message inside the library. An adapter says what its content means.

    `order` is its place in the conversation. `note` is set on what the library wrote itself:
    "gap" or "summary". Content never changes: a method that would change it returns a new entry.
    """

    __slots__ = ("label", "note", "order")
    label: Label
    note: str | None
    order: int

    @abstractmethod
    def content(self) -> str | list[Json]:
        """Return a fresh copy of the content."""

    @abstractmethod
    def links(self, near: bool = False) -> tuple[list[str], list[str]]:
        """Return the call ids that it defines, and those that it refers to.

        With `near`, leave out those of its own results that the API can do without.
        """

    @abstractmethod
    def speech(self) -> Self | None:
        """Return it without tool traffic: itself if it has none, None if it has nothing else."""

    @abstractmethod
    def cleared(self) -> Self:
        """Return it with each tool result replaced by a short marker."""

    @abstractmethod
    def transcript(self) -> str:
        """Return it as text for a summariser to read."""


class Message:
    """A read-only view of a message. `content` and `metadata` are fresh copies each time."""

    __slots__ = ("_count", "_entry")

    def __init__(self, entry: Entry, count: Callable[[Any], int]) -> None:
        self._entry = entry
        self._count = count

    @property
    def id(self) -> str:
        return self._entry.label.id

    @property
    def role(self) -> str:
        return self._entry.label.role

    @property
    def content(self) -> Any:
        """A string, or a list of blocks."""
        return self._entry.content()

    @property
    def name(self) -> str | None:
        return self._entry.label.name

    @property
    def pinned(self) -> bool:
        return self._entry.label.pinned

    @property
    def priority(self) -> float:
        return self._entry.label.priority

    @property
    def tool_call_id(self) -> str | None:
        return self._entry.label.tool_call_id

    @property
    def metadata(self) -> Any:
        """A dict, or None."""
        return plain(self._entry.label.metadata)

    @property
    def tokens(self) -> int:
        return self._count(self._entry)

    def to_dict(self) -> Json:
        """Return the arguments with which `add_message` would add it again."""
        return {**self._entry.label._asdict(), "content": self.content, "metadata": self.metadata}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.id)

    def __deepcopy__(self, _: object) -> Self:
        return self  # it never changes

    def __repr__(self) -> str:
        return f"Message(id={self.id!r}, role={self.role!r}, content={self.content!r})"


def entry_of(message: Message) -> Entry:
    """Return the entry behind a view, for the library's own use."""
    return message._entry

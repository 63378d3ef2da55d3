"""A message as users see it."""

from collections.abc import Callable
from typing import Any, Self

from ...core.values import Json, plain
from ...model.message import HINTS, Message
from .irregular import to_budget


class MessageView:
    """A stored message, read-only. Its attributes are the arguments of `add_message`, and `tokens`."""

    __slots__ = ("_count", "_message")

    def __init__(self, message: Message, count: Callable[[Message], int]) -> None:
        """:meta private:"""
        self._message = message
        self._count = count

    @property
    def id(self) -> str:
        return self._message.label.id

    @property
    def role(self) -> str:
        return self._message.label.role

    @property
    def content(self) -> Any:
        """A string or a list of blocks. Each access returns a new copy."""
        return content_of(self._message)

    @property
    def name(self) -> str | None:
        return self._message.label.name

    @property
    def pinned(self) -> bool:
        return self._message.label.pinned

    @property
    def priority(self) -> float:
        return self._message.label.priority

    @property
    def tool_call_id(self) -> str | None:
        return self._message.label.tool_call_id

    @property
    def metadata(self) -> Any:
        """A new copy of the dict, or None."""
        return metadata_of(self._message)

    @property
    def tokens(self) -> int:
        """Its estimated size."""
        return self._count(self._message)

    def to_dict(self) -> Json:
        """Return the arguments with which `add_message` would add it again."""
        return {**self._message.label._asdict(), "content": self.content, "metadata": self.metadata}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MessageView) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.id)

    def __deepcopy__(self, _: object) -> Self:
        return self  # it never changes

    def __repr__(self) -> str:
        return f"Message(id={self.id!r}, role={self.role!r}, content={self.content!r})"


def message_of(view: MessageView) -> Message:
    """Return the message behind a view, for the library's own use."""
    return view._message


def metadata_of(message: Message) -> Any:
    """Return a copy of a message's metadata, with a hint for block types that keep the API's names."""
    metadata = plain(message.label.metadata)
    if message.original is not None or isinstance(message.wire, str) or message.role.keeps_unknown:
        return metadata
    _, verbatim = to_budget(message.wire, message.specs, "content")
    if verbatim:
        return {**(metadata or {}), HINTS: {**plain(message.hints), "verbatim": verbatim}}
    return metadata


def content_of(message: Message) -> Any:
    """Return a copy of a message's content, with a budget's names for block types and fields."""
    if message.original is not None:
        return plain(message.original)
    if isinstance(message.wire, str):
        return message.wire
    blocks, _ = to_budget(message.wire, message.specs, "content")
    return blocks

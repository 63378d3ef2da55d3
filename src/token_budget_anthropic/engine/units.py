"""Units: messages that stay or go together."""

from collections.abc import Callable, Sequence

from ..convert.view import MessageView
from ..model.message import Message
from .speech import speech

Size = Callable[[Message], int]

CLEARED = "[This result was removed to save space.]"


class Unit:
    """What a strategy keeps or drops: one message, or tool calls together with their results."""

    __slots__ = ("_size", "_tokens", "members", "protected")

    def __init__(self, members: Sequence[Message], size: Size, protected: bool = False) -> None:
        self.members = members
        self.protected = protected
        self._size = size
        self._tokens: int | None = None

    @property
    def tokens(self) -> int:
        """Its size, headroom included."""
        if self._tokens is None:
            self._tokens = sum(map(self._size, self.members))
        return self._tokens

    @property
    def messages(self) -> list[MessageView]:
        return [MessageView(message, self._size) for message in self.members]

    @property
    def role(self) -> str:
        """The role of its first message."""
        return self.members[0].role.name

    @property
    def priority(self) -> float:
        """The highest priority that one of its messages was given, or 0."""
        return max(filter(None, (message.label.priority for message in self.members)), default=0)

    def speech(self) -> "Unit | None":
        """Return it without tool traffic: itself if it has none, None if it has nothing else."""
        return self._like([said for message in self.members if (said := speech(message))])

    def cleared(self) -> "Unit":
        """Return it with each tool result replaced by a short marker."""
        return self._like(list(map(_cleared, self.members))) or self

    def _like(self, members: list[Message]) -> "Unit | None":
        if members == self.members:
            return self
        return Unit(members, self._size, self.protected) if members else None


def _cleared(message: Message) -> Message:
    return message.rewritten(
        [b.holding(CLEARED) if b.is_result and b.held != CLEARED else b for b in message.blocks]
    )

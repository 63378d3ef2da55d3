"""Units: messages that stay or go together."""

from collections.abc import Collection, Iterable, Sequence

from ...formats.anthropic.view import MessageView
from ...model.block import Block
from ...model.message import Message
from ..calls import arguments_of, calls_and_results_of, is_subject, speech, with_arguments
from ..limits import Limit
from .placeholders import cleared_placeholder, is_cleared
from .shorten import Shortener, results_in, with_blocks


class Unit:
    """What a strategy keeps or drops: one message, or tool calls together with their results.

    A unit whose `protected` is true stays, whatever the strategy returns.
    """

    __slots__ = ("_limit", "_tokens", "members", "protected", "recall")

    def __init__(
        self, members: Sequence[Message], limit: Limit, recall: bool, protected: bool = False
    ) -> None:
        """:meta private:"""
        self.members = members
        self.protected = protected
        self._limit = limit
        self.recall = recall  # whether placeholders mention the recall tool
        self._tokens: int | None = None

    @property
    def tokens(self) -> int:
        """Its estimated size, with a safety margin."""
        if self._tokens is None:
            self._tokens = sum(map(self._limit.of_message, self.members))
        return self._tokens

    @property
    def result_tokens(self) -> int:
        """The part of its size that shortening can free."""
        return sum(map(self._limit.of_block, results_in(self.members)))

    @property
    def messages(self) -> list[MessageView]:
        return [MessageView(message, self._limit.of_message) for message in self.members]

    @property
    def role(self) -> str:
        """The role of its first message."""
        return self.members[0].role.name

    @property
    def priority(self) -> float:
        """The highest priority that one of its messages was given, or 0."""
        return max(filter(None, (message.label.priority for message in self.members)), default=0)

    def speech(self) -> "Unit | None":
        """Return a copy without tool calls and results, or None if nothing else is in it."""
        said = [said for message in self.members if (said := speech(message))]
        return self.holding(said) if said else None

    def cleared(self, exclude: Collection[str] = (), inputs: bool = False) -> "Unit":
        """Return a copy with a short placeholder for each result, except those of the tools in `exclude`.

        With `inputs`, a call keeps only the arguments that say what it was about, such as a path.
        """
        spared = calls_and_results_of(exclude, self.members)
        new: dict[Block, Block] = {}
        for block in (block for message in self.members for block in message.blocks if block not in spared):
            if block.is_result and not is_cleared(block.held):
                new[block] = block.holding(cleared_placeholder(block.answer, self.recall))
            elif inputs and block.spec.client and block.call:
                subjects = {name: value for name, value in arguments_of(block).items() if is_subject(value)}
                new[block] = with_arguments(block, subjects)
        return self.holding(with_blocks(self.members, new))

    def shortened(self, tokens: int) -> "Unit":
        """Return a copy with its results shortened, so that it fits in `tokens` if that is possible."""
        allowance = tokens - self.tokens + self.result_tokens
        shorter = Shortener(self._limit.of_block, self.recall).shorten(results_in(self.members), allowance)
        return self.holding(with_blocks(self.members, shorter))

    def holding(self, members: Sequence[Message]) -> "Unit":
        """Return a copy with other messages, or the unit itself if they are the same. :meta private:"""
        return self if members == self.members else Unit(members, self._limit, self.recall, self.protected)


def tokens(units: Iterable[Unit]) -> int:
    return sum(unit.tokens for unit in units)


def members(units: Iterable[Unit]) -> list[Message]:
    """Return the messages of these units, in order."""
    return [message for unit in units for message in unit.members]

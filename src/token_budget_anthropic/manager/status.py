"""What became of a named conversation's latest request."""

from itertools import groupby
from typing import Any, NamedTuple

from .scope import Scope


class Status(NamedTuple):
    """Of a conversation's latest request: its size as it was sent, its budget, and what was left out.

    `removed` holds the indices, in the app's own list, of the messages that the model no longer sees.
    """

    tokens_used: int
    max_tokens: int
    removed: list[int]

    def packed(self) -> list[Any]:
        """Return it as a store holds it, with each run of indices as its start and its end."""
        # Within a run of consecutive indices, each is the same distance from its position in `removed`.
        groups = groupby(enumerate(self.removed), lambda pair: pair[1] - pair[0])
        runs = ([index for _, index in group] for _, group in groups)
        return [self.tokens_used, self.max_tokens, [[run[0], run[-1] + 1] for run in runs]]


def unpacked(packed: list[Any]) -> Status:
    tokens_used, max_tokens, runs = packed
    return Status(tokens_used, max_tokens, [index for run in runs for index in range(*run)])


def status_key(scope: Scope) -> str:
    return scope.key_prefix + "status"

"""What `get_context` hands out, and turning that or a list of messages into a request."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from ..convert.assemble import Request, assemble
from ..convert.requests import parts_of
from ..convert.turn import Turn
from ..core.errors import InputError
from ..core.messages import Message
from ..core.stencil import Stencil
from ..core.units import order_of, starts_with
from ..core.values import describe, plain
from ..engine.draft import Draft
from ..specs import Specs, chosen


class Context:
    """The conversation as it is to be sent: valid, and within the budget. It never changes."""

    __slots__ = ("_count", "_draft", "_evicted", "_evictions", "_figures", "_stencil")

    def __init__(
        self,
        draft: Draft,
        figures: tuple[int, int, str | None],
        evicted: list[Turn],
        count: Callable[[Turn], int],
        earlier: "Context | None",
    ) -> None:
        self._draft = draft
        self._figures = figures
        self._evicted, self._evictions = evicted, len(evicted)
        self._count = count
        turns, sent = draft.turns, earlier._draft.turns if earlier else []
        grows = earlier and starts_with(turns, sent) and not _joined(turns[len(sent) - 1 :][:2])
        new = assemble(
            ((t.role, t.wire, t.hints) for t in turns[len(sent) if grows else 0 :]), draft.setup.specs
        )
        self._stencil: Stencil = Stencil(new["messages"], earlier._stencil if earlier and grows else None)

    @property
    def messages(self) -> list[Message]:
        """The messages as they are sent, which may be mended or shortened. System messages come first."""
        return [Message(turn, self._count) for turn in self._draft.system + self._draft.turns]

    @property
    def tokens_used(self) -> int:
        return self._figures[0]

    @property
    def tokens_remaining(self) -> int:
        return self._figures[1]

    @property
    def strategy_applied(self) -> str | None:
        """The name of the strategy that made the latest cut, or None if there has been none."""
        return self._figures[2]

    @property
    def evicted(self) -> list[Message]:
        """Every stored message that is left out. `commit` empties it."""
        return [Message(turn, self._count) for turn in sorted(self._evicted[: self._evictions], key=order_of)]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Context):
            return NotImplemented
        return (self._figures, self.messages, self.evicted) == (other._figures, other.messages, other.evicted)

    def __deepcopy__(self, _: object) -> Self:
        return self  # it never changes

    def __repr__(self) -> str:
        return f"<Context of {len(self._draft.turns)} messages, {self.tokens_used} tokens>"


def _joined(neighbours: list[Turn]) -> bool:
    return len(neighbours) == 2 and all(turn.role.holds_results for turn in neighbours)


def to_anthropic_messages(source: Context | Iterable[Any], *, specs: Specs | None = None) -> Request:
    """Return `system` and `messages` for a context, or for a list of stored messages or dicts.

    This is pure conversion: only a context has been mended and fitted. The result is yours to change.
    """
    if isinstance(source, Context):
        draft = source._draft
        request = assemble(
            ((turn.role, plain(turn.wire), turn.hints) for turn in draft.system), draft.setup.specs
        )
        request["messages"] = source._stencil.copy()
        return request
    if isinstance(source, str | bytes | Mapping) or not isinstance(source, Iterable):
        raise InputError(f"must be a context or a list of messages, not {describe(source)}", "messages")
    specs = chosen(specs)
    return assemble(parts_of(source, specs), specs)

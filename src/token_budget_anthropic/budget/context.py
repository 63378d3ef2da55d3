"""What `get_context` hands out, and turning that or a list of messages into a request."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from ..core.errors import InputError
from ..core.values import describe, plain
from ..engine.markers import with_markers
from ..formats.anthropic.assemble import Request, assemble
from ..formats.anthropic.conversion import parts_of
from ..formats.anthropic.view import MessageView
from ..model.message import Message, order_of
from ..rules.mending import Mending
from ..specs import Specs, chosen
from .operations import Sent
from .state import State


class Context:
    """The conversation as it is to be sent: valid, and within the budget. It never changes."""

    __slots__ = ("_evicted", "_figures", "_mending", "_sent", "_stencil", "_tokens")

    def __init__(self, state: State, mending: Mending, sent: Sent) -> None:
        # A lone request is not marked, since writing the cache would only make it dearer.
        marks = state.settings.cache and (state.spending.replies or _has_history(mending.messages))
        self._mending = with_markers(mending, state.ending) if marks else mending
        self._figures = sent.used, state.settings.limit - sent.used, state.history.strategy_applied
        self._sent, self._evicted = sent, state.history.evicted
        self._stencil, self._tokens = state.stencil, state.tokens

    @property
    def messages(self) -> list[MessageView]:
        """The messages as they are sent, which may be mended or shortened. System messages come first."""
        return [MessageView(m, self._tokens) for m in self._mending.system + self._mending.messages]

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
    def evicted(self) -> list[MessageView]:
        """Every stored message that is left out. `commit` empties it."""
        return [MessageView(message, self._tokens) for message in sorted(self._evicted, key=order_of)]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Context):
            return NotImplemented
        return (self._figures, self.messages, self.evicted) == (other._figures, other.messages, other.evicted)

    def __deepcopy__(self, _: object) -> Self:
        return self  # it never changes

    def __repr__(self) -> str:
        return f"<Context of {len(self._mending.messages)} messages, {self.tokens_used} tokens>"


def mending_of(context: Context) -> Mending:
    """Return what a context was made from, for the library's own use."""
    return context._mending


def sent_as(context: Context | None, state: State) -> Sent | None:
    """Return the request that a `context=` argument names. By default it is the last one handed out."""
    if not isinstance(context, Context | None):
        raise InputError(f"must be what get_context returned, not {describe(context)}", "context")
    return context._sent if context else state.sent


def _has_history(messages: list[Message]) -> bool:
    """Calls or thinking show that there were earlier requests, where a few examples of answers do not."""
    return any(block.spec.link or block.spec.bound for message in messages for block in message.blocks)


def to_anthropic_messages(source: Context | Iterable[Any], *, specs: Specs | None = None) -> Request:
    """Return `system` and `messages` for a context, or for a list of stored messages or dicts.

    This is pure conversion: only a context has been mended and fitted. The result is yours to change.
    """
    if isinstance(source, Context):
        mending = source._mending
        request = assemble(((m.role, plain(m.wire), m.hints) for m in mending.system), mending.specs)
        request["messages"] = source._stencil.copy(mending.messages)
        return request
    if isinstance(source, str | bytes | Mapping) or not isinstance(source, Iterable):
        raise InputError(f"must be a context or a list of messages, not {describe(source)}", "messages")
    specs = chosen(specs)
    return assemble(parts_of(source, specs), specs)

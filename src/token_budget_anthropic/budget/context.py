"""What `get_context` hands out, and turning that or a list of messages into a request."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from ..convert.assemble import Request, assemble, assemble_messages
from ..convert.requests import parts_of
from ..convert.view import MessageView
from ..core.errors import InputError
from ..core.stencil import Stencil
from ..core.values import Json, describe, plain
from ..engine.draft import Draft
from ..engine.markers import Marked, with_markers
from ..engine.requests import write_request
from ..model.message import Message, order_of, shared
from ..rules.surrogates import mend_surrogates
from ..specs import Specs, chosen
from .records import Sent
from .state import State


class Context:
    """The conversation as it is to be sent: valid, and within the budget. It never changes."""

    __slots__ = ("_draft", "_evicted", "_figures", "_marked", "_sent", "_stencil", "_tokens")

    def __init__(self, state: State, draft: Draft, sent: Sent, earlier: "Context | None") -> None:
        self._draft, self._sent, self._evicted, self._tokens = (
            draft,
            sent,
            state.history.evicted,
            state.tokens,
        )
        self._figures = sent.used, state.limit - sent.used, state.history.strategy_applied
        # A lone request is not marked, since writing the cache would only make it dearer.
        marks = state.settings.cache and (state.spending.replies or _has_history(draft))
        self._marked: Marked = (
            with_markers(draft) if marks else Marked(draft.mending.tools, draft.system, draft.messages)
        )
        messages, before = self._marked.messages, earlier._marked.messages if earlier else []
        same = shared(messages, before)
        while (
            same
            and messages[same - 1].role.holds_results
            and any(m.role.holds_results for m in (*messages[same : same + 1], *before[same : same + 1]))
        ):
            same -= 1  # neighbouring results are joined into one message
        new, old = (
            _assembled(rest[same:], draft) if same or rest is messages else [] for rest in (messages, before)
        )
        self._stencil: Stencil = Stencil(new, earlier._stencil if earlier and same else None, less=len(old))

    @property
    def messages(self) -> list[MessageView]:
        """The messages as they are sent, which may be mended or shortened. System messages come first."""
        return [MessageView(message, self._tokens) for message in self._marked.system + self._marked.messages]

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
        return f"<Context of {len(self._draft.messages)} messages, {self.tokens_used} tokens>"


def draft_of(context: Context) -> Draft:
    """Return what a context was made from, for the library's own use."""
    return context._draft


def request_for(body: Json, context: Context) -> Json:
    """Return a request's body with the context in it."""
    request = write_request(body, context._draft.mending, to_anthropic_messages(context))
    if context._marked.tools is not context._draft.mending.tools:
        request["tools"] = mend_surrogates(plain(context._marked.tools))
    return request


def sent_as(context: Context | None, state: State) -> Sent | None:
    """Return the request that a `context=` argument names. By default it is the last one handed out."""
    if not isinstance(context, Context | None):
        raise InputError(f"must be what get_context returned, not {describe(context)}", "context")
    return context._sent if context else state.sent


def _has_history(draft: Draft) -> bool:
    """Calls or thinking show that there were earlier requests, where a few examples of answers do not."""
    return any(block.spec.link or block.spec.bound for message in draft.messages for block in message.blocks)


def _assembled(messages: list[Message], draft: Draft) -> list[Json]:
    return assemble_messages(messages, draft.settings.specs)["messages"]


def to_anthropic_messages(source: Context | Iterable[Any], *, specs: Specs | None = None) -> Request:
    """Return `system` and `messages` for a context, or for a list of stored messages or dicts.

    This is pure conversion: only a context has been mended and fitted. The result is yours to change.
    """
    if isinstance(source, Context):
        draft = source._draft
        request = assemble(
            ((m.role, plain(m.wire), m.hints) for m in source._marked.system), draft.settings.specs
        )
        request["messages"] = source._stencil.copy()
        return request
    if isinstance(source, str | bytes | Mapping) or not isinstance(source, Iterable):
        raise InputError(f"must be a context or a list of messages, not {describe(source)}", "messages")
    specs = chosen(specs)
    return assemble(parts_of(source, specs), specs)

"""The functions that take a reply, whole or streamed."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import Any, overload

from ..convert.reply import read_reply
from ..convert.stream import Accumulator
from ..core.errors import InputError
from ..core.values import describe
from .budget import TokenBudget, state_of
from .context import Context, sent_as
from .learning import store_reply
from .spending import ReplyView

OnText = Callable[[str], object]
Store = Callable[[Any, Any], ReplyView]  # takes a response, and the usage with which its stream began
_END = object()


def from_anthropic_response(
    response: Any, budget: TokenBudget, *, context: Context | None = None
) -> ReplyView:
    """Store a reply, a dict or an SDK object, and learn from its `usage` and `model`.

    `context` is the one that was sent. The default is the last one handed out.
    """
    return storer(budget, context)(response, None)


@overload
def from_anthropic_stream(
    events: AsyncIterable[Any],
    budget: TokenBudget,
    *,
    on_text: OnText | None = None,
    context: Context | None = None,
) -> Awaitable[ReplyView]: ...
@overload
def from_anthropic_stream(
    events: Iterable[Any],
    budget: TokenBudget,
    *,
    on_text: OnText | None = None,
    context: Context | None = None,
) -> ReplyView: ...
def from_anthropic_stream(
    events: Any, budget: TokenBudget, *, on_text: OnText | None = None, context: Context | None = None
) -> ReplyView | Awaitable[ReplyView]:
    """Store a streamed reply, passing its text to `on_text` as it arrives. Await it for an async stream."""
    store, accumulator = storer(budget, context), Accumulator(state_of(budget).settings.specs)
    if isinstance(events, AsyncIterable):
        return _from_async_stream(events, accumulator, store, on_text)
    if isinstance(events, str | bytes | Mapping) or not isinstance(events, Iterable):
        hint = (
            "; enter it with `with` first"
            if hasattr(events, "__enter__") or hasattr(events, "__aenter__")
            else ""
        )
        raise InputError(f"must be an iterable of events, not {describe(events)}{hint}", "events")
    source = iter(events)
    while True:
        try:
            event = next(source, _END)
        except Exception as error:
            raise accumulator.failed(error) from error
        if event is _END:
            return store(accumulator.reply(), accumulator.first_usage)
        if (text := accumulator.feed(event)) and on_text:
            on_text(text)


async def _from_async_stream(
    events: AsyncIterable[Any], accumulator: Accumulator, store: Store, on_text: OnText | None
) -> ReplyView:
    source = aiter(events)
    while True:
        try:
            event = await anext(source, _END)
        except Exception as error:
            raise accumulator.failed(error) from error
        if event is _END:
            return store(accumulator.reply(), accumulator.first_usage)
        if (text := accumulator.feed(event)) and on_text and isinstance(shown := on_text(text), Awaitable):
            await shown


def storer(budget: TokenBudget, context: Context | None) -> Store:
    """The context is settled now, since another may be handed out while a stream is read."""
    state = state_of(budget)
    sent = sent_as(context, state)

    def store(response: Any, first_usage: Any) -> ReplyView:
        return store_reply(state, read_reply(response, state.settings.specs, first_usage), sent)

    return store

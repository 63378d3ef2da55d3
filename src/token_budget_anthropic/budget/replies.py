"""Adding the API's reply to a budget, from a whole response or from a stream."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, overload

from ..core.errors import InputError
from ..core.values import describe
from ..formats.protocol import Accumulator, find_format
from .budget import TokenBudget, state_of
from .context import Context, sent_as
from .learning import store_reply
from .spending import ReplyView

OnText = Callable[[str], object]
_END = object()


def from_anthropic_response(
    response: Any, budget: TokenBudget, *, context: Context | None = None
) -> ReplyView:
    """Add the API's reply to a budget, and return it as a message. It can be a dict or an SDK object.

    The budget corrects its token counts from the reply's `usage`. Pass `context` only if the reply answers
    an earlier context than the last one that `get_context` returned.
    """
    state = state_of(budget)
    return store_reply(state, sent_as(context, state), response)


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
    """Read a stream of events, add the reply to a budget, and return it. Await this for an async stream.

    `on_text` is called with each piece of text as it arrives. If the stream breaks off, nothing is stored,
    and `StreamError` is raised. `context` is as in `from_anthropic_response`.
    """
    state = state_of(budget)
    # Look up the request now, since `get_context` may be called again while the stream is read.
    store = partial(store_reply, state, sent_as(context, state))
    return store_stream(events, find_format("anthropic", state.settings.specs).accumulator(), store, on_text)


def store_stream(
    events: Any, accumulator: Accumulator, store: Callable[..., ReplyView], on_text: OnText | None
) -> ReplyView | Awaitable[ReplyView]:
    """Read a stream into the accumulator, then call `store` with the reply and the stream's first `usage`."""
    if isinstance(events, AsyncIterable):
        return _from_async_stream(events, accumulator, store, on_text)
    if isinstance(events, str | bytes | Mapping) or not isinstance(events, Iterable):
        is_context_manager = hasattr(events, "__enter__") or hasattr(events, "__aenter__")
        hint = "; enter it with `with` first" if is_context_manager else ""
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
    events: AsyncIterable[Any],
    accumulator: Accumulator,
    store: Callable[..., ReplyView],
    on_text: OnText | None,
) -> ReplyView:
    """Like `store_stream`, for an async stream. `on_text` may be async too."""
    source = aiter(events)
    while True:
        try:
            event = await anext(source, _END)
        except Exception as error:
            raise accumulator.failed(error) from error
        if event is _END:
            return store(accumulator.reply(), accumulator.first_usage)
        if (text := accumulator.feed(event)) and on_text and isinstance(result := on_text(text), Awaitable):
            await result

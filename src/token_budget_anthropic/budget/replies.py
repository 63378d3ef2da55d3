"""Storing a reply, whole or streamed, and learning from it."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import Any, overload

from ..convert.hints import NO_HINTS
from ..convert.reply import Reply, Usage, read_reply
from ..convert.stream import Accumulator
from ..convert.turn import Turn
from ..core.errors import InputError
from ..core.messages import Label, Message
from ..core.values import describe
from ..counting.meter import price_reply
from ..counting.setup import Setup
from ..engine.draft import Draft
from .budget import TokenBudget, conversation_of
from .conversation import Conversation
from .editing import free_id
from .provenance import Chain, prefix_of

OnText = Callable[[str], object]
_END = object()


def from_anthropic_response(response: Any, budget: TokenBudget) -> Message:
    """Append a reply, a dict or an SDK object, and learn from its `usage` and `model`."""
    conversation = conversation_of(budget)
    return _store(conversation, read_reply(response, conversation.setup.specs))


@overload
def from_anthropic_stream(
    events: AsyncIterable[Any], budget: TokenBudget, *, on_text: OnText | None = None
) -> Awaitable[Message]: ...
@overload
def from_anthropic_stream(
    events: Iterable[Any], budget: TokenBudget, *, on_text: OnText | None = None
) -> Message: ...
def from_anthropic_stream(
    events: Any, budget: TokenBudget, *, on_text: OnText | None = None
) -> Message | Awaitable[Message]:
    """Append a streamed reply, passing its text to `on_text` as it arrives. Await it for an async stream."""
    conversation = conversation_of(budget)
    if isinstance(events, AsyncIterable):
        return _from_async_stream(events, conversation, on_text)
    if isinstance(events, str | bytes | Mapping) or not isinstance(events, Iterable):
        hint = (
            "; enter it with `with` first"
            if hasattr(events, "__enter__") or hasattr(events, "__aenter__")
            else ""
        )
        raise InputError(f"must be an iterable of events, not {describe(events)}{hint}", "events")
    accumulator, source = Accumulator(conversation.setup.specs), iter(events)
    while True:
        try:
            event = next(source, _END)
        except Exception as error:
            raise accumulator.failed(error) from error
        if event is _END:
            return _store_streamed(conversation, accumulator)
        if (text := accumulator.feed(event)) and on_text:
            on_text(text)


async def _from_async_stream(
    events: AsyncIterable[Any], conversation: Conversation, on_text: OnText | None
) -> Message:
    accumulator, source = Accumulator(conversation.setup.specs), aiter(events)
    while True:
        try:
            event = await anext(source, _END)
        except Exception as error:
            raise accumulator.failed(error) from error
        if event is _END:
            return _store_streamed(conversation, accumulator)
        if (text := accumulator.feed(event)) and on_text and isinstance(shown := on_text(text), Awaitable):
            await shown


def _store_streamed(conversation: Conversation, accumulator: Accumulator) -> Message:
    return _store(
        conversation, read_reply(accumulator.reply(), conversation.setup.specs, accumulator.first_usage)
    )


def _store(conversation: Conversation, reply: Reply) -> Message:
    """All that can fail comes first, so that a failure leaves the budget as it was."""
    sent, usage = conversation.sent, reply.usage
    if sent and sent.model != conversation.setup.model_id:  # the user has changed it since
        reply, usage = reply._replace(model=None), Usage()
    setup = _setup_for(reply.model, conversation.setup)
    role = setup.specs.roles["assistant"]
    turn = Turn(
        Label(free_id(conversation, reply.blocks), role.name), role, reply.blocks, NO_HINTS, setup.specs
    )
    request, growth = sent_draft(conversation, setup) if usage.prompt or usage.whole else (None, 0)
    tally = request and (request.tally.extended([turn]) if usage.whole else request.tally)
    if usage.output:
        price_reply(turn, usage, setup)

    if setup is not conversation.setup:
        conversation.use(setup)
    if tally:
        conversation.anchor(tally, max((usage.whole or usage.prompt) + growth, 1))
    conversation.add(turn, is_reply=True)
    if any(block.is_signed_restart for block in turn.blocks):
        conversation.changing()
        kept = [t for t in conversation.buffer.live if t.order >= turn.order or t.label.pinned or t.top_level]
        conversation.buffer.keep(kept, "the API's signed summary stands for it")
    for event in conversation.watch.reply(usage, setup.model.cache_minimum):
        conversation.listeners.emit(event)
    return Message(turn, conversation.count)


def _setup_for(model: str | None, setup: Setup) -> Setup:
    """A reply names its model without the platform, so the user's id stays while it means the same."""
    facts = setup.specs.models.find(model)
    if model is None or (setup.model_id is not None and facts.name in ("", setup.model.name)):
        return setup
    mark = (
        setup.model.platform.mark
        if facts.platform != setup.model.platform and not facts.platform.mark
        else ""
    )
    return Setup(
        setup.specs, f"{model}@default" if mark == "@" else mark + model, setup.tools, None, setup.tokenizer
    )


def sent_draft(conversation: Conversation, setup: Setup) -> tuple[Draft | None, int]:
    """Return the request that is being answered, and the tokens by which edits have since made it larger."""
    sent, live = conversation.sent, conversation.buffer.live
    if sent and sent.draft and sent.draft.setup is setup:
        return sent.draft, 0
    turns = [turn for turn in live if turn.order < sent.since] if sent else live
    if not turns:
        return None, 0
    now = Draft(turns, conversation.setup, conversation.draft)
    edited = sent and prefix_of(now, Chain()) != sent.prefix
    growth = conversation.meter.used(now.tally) - sent.used if sent and edited else 0
    return now if setup is conversation.setup else Draft(turns, setup), growth

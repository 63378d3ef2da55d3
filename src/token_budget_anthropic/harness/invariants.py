"""The round trip that all traffic must survive: into a budget, saved, loaded, and back to the API's form."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import (
    TokenBudget,
    from_anthropic_context,
    from_anthropic_response,
    from_anthropic_stream,
    to_anthropic_messages,
)
from ..core.errors import StreamError, TokenBudgetError
from ..core.values import Json, dig
from ..logs.readers import Sample
from ..model.block import Block, walk
from ..specs import Specs
from .diffs import differences
from .losses import reply_losses, stream_losses
from .results import Result, compared


class Trip(NamedTuple):
    """The outcome of a round trip, with the messages as the budget stored them and as it would send them."""

    result: Result
    stored: list[Json]
    sent: list[Json]
    system: Any = None
    error: str | None = None


def take_trip(sample: Sample, part: str, specs: Specs) -> Trip:
    """Convert a sample's request, response or stream, save and load it, and compare what comes back.

    An exception, which a wrong spec can cause, is returned as an "errored" result.
    """
    try:
        return _round_trip(sample, part, specs)
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        return Trip(Result("errored", problem), stored=[], sent=[], error=problem)


def _round_trip(sample: Sample, part: str, specs: Specs) -> Trip:
    body = sample.parts[part]
    try:
        budget = TokenBudget(specs=specs)
        store(part, body, budget, specs)
        budget = TokenBudget.deserialize(json.loads(json.dumps(budget.serialize())), specs=specs)
    except TokenBudgetError as error:
        api_error = error.body if isinstance(error, StreamError) else dig(body, ("error",))
        api_failed_too = sample.rejected if part == "request" else api_error is not None
        result = Result("exact" if api_failed_too else "failed", f"rejected: {error}")
        return Trip(result, stored=[], sent=[], error=str(error))
    stored = [message.to_dict() for message in budget.get_messages()]
    sent = to_anthropic_messages(budget.get_messages())
    found = list(differences(sent, to_anthropic_messages(stored, specs=specs)))
    if part == "request":
        found += differences(conversation_in(body), sent)
    elif part == "response":
        found += reply_losses(body, sent["messages"][0]["content"], specs)
    else:
        found += stream_losses(body, sent["messages"][0]["content"], specs)
    return Trip(compared(found), stored=stored, sent=sent["messages"], system=sent.get("system"))


def store(
    part: str, body: Any, budget: TokenBudget, specs: Specs, on_text: Callable[[str], object] | None = None
) -> None:
    """Add a request, a response or a stream to a budget, as `part` says."""
    if part == "request":
        for message in from_anthropic_context(body, specs=specs):
            budget.add_message(**message)
    elif part == "response":
        from_anthropic_response(body, budget)
    else:
        from_anthropic_stream(body, budget, on_text=on_text)


def conversation_in(request: Json) -> Json:
    """Return a request's `system` and `messages`, without its other keys."""
    return {key: request[key] for key in ("system", "messages") if request.get(key) is not None}


def blocks_in(messages: Any, specs: Specs) -> Iterator[Json]:
    """Yield every block in messages as they are sent, nested ones too."""
    for message in messages:
        if type(content := message.get("content")) is list:
            yield from (block.data for block in walk(Block(data, specs) for data in content))

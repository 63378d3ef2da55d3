"""Amazon Bedrock's Converse API. A request is the keyword arguments of boto3's `converse`."""

from collections.abc import AsyncIterable, Awaitable, Iterable
from typing import Any, overload

from ..budget.budget import TokenBudget
from ..budget.context import Context
from ..budget.replies import OnText
from ..budget.spending import ReplyView
from ..core.values import Json
from ..specs import Specs
from . import functions
from .anthropic.assemble import Request

__all__ = ["from_context", "from_error", "from_response", "from_stream", "to_messages"]


def to_messages(source: Context | Iterable[Any], *, specs: Specs | None = None) -> Request:
    """Return `system` and `messages` for a context, or for a list of stored messages or dicts.

    Pass the result to `converse` as `**request`. What this format cannot hold raises
    `InputError`, or gives a `LossWarning` if the specs declare the loss.
    """
    return functions.to_messages("converse", source, specs)


def from_context(request: Any, *, specs: Specs | None = None) -> list[Json]:
    """Return the conversation in a request as dicts, each ready for `add_message(**d)`."""
    return functions.from_context("converse", request, specs)


def from_response(response: Any, budget: TokenBudget, *, context: Context | None = None) -> ReplyView:
    """Add what `converse` returned to a budget, and return it as a message.

    The budget corrects its token counts from the reply's `usage`. Pass `context` only if the reply answers
    an earlier context than the last one that `get_context` returned.
    """
    return functions.from_response("converse", response, budget, context)


@overload
def from_stream(
    events: AsyncIterable[Any],
    budget: TokenBudget,
    *,
    on_text: OnText | None = None,
    context: Context | None = None,
) -> Awaitable[ReplyView]: ...
@overload
def from_stream(
    events: Iterable[Any],
    budget: TokenBudget,
    *,
    on_text: OnText | None = None,
    context: Context | None = None,
) -> ReplyView: ...
def from_stream(
    events: Any, budget: TokenBudget, *, on_text: OnText | None = None, context: Context | None = None
) -> ReplyView | Awaitable[ReplyView]:
    """Read what `converse_stream` returned, or its `stream`. Add the reply to a budget, and return it.

    `on_text` is called with each piece of text as it arrives. If the stream breaks off, nothing is stored,
    and `StreamError` is raised. Await this for an async stream.
    """
    events = events.get("stream", events) if isinstance(events, dict) else events
    return functions.from_stream("converse", events, budget, on_text, context)


def from_error(error: Any, budget: TokenBudget, *, context: Context | None = None) -> bool:
    """Learn from botocore's `ClientError` or an error body. Return True if a retry is worth it."""
    return functions.from_error("converse", error, budget, context)

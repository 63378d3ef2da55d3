"""What the public functions of `formats.openai` and `formats.converse` share. It stands above `budget`."""

from collections.abc import Awaitable
from itertools import pairwise
from typing import Any, cast

from ..budget.budget import TokenBudget, state_of
from ..budget.context import Context, listed, repair_of, sent_as
from ..budget.editing import edit
from ..budget.learning import store_reply
from ..budget.operations import Sent
from ..budget.recovery.retry import learn_from_error
from ..budget.replies import OnText, store_stream
from ..budget.spending import ReplyView
from ..budget.state import State
from ..core.values import Json, dig, unwrap
from ..model.message import SOURCE
from ..specs import Specs
from .anthropic.assemble import Request, assemble_messages
from .anthropic.conversion import parts_of
from .anthropic.view import MessageView, message_of
from .native.format import NativeFormat
from .native.parts import Conversion
from .native.stored import export_messages, import_request, stored_source
from .protocol import find_format


def _native(name: str, specs: Specs | None) -> NativeFormat:
    return cast(NativeFormat, find_format(name, specs))


def from_context(name: str, request: Any, specs: Specs | None) -> list[Json]:
    return import_request(_native(name, specs), request)


def to_messages(name: str, source: Any, specs: Specs | None) -> Request:
    """Return a context's or a list's messages as part of a request in the format `name`."""
    model, after_gaps = None, set[int]()
    if isinstance(source, Context):
        after_gaps = _positions_after_gaps(source)
        settings = repair_of(source).settings
        source, specs, model = source.messages, settings.specs, settings.model_id or ""
    format, messages = _native(name, specs), [*listed(source)]
    parts = parts_of(messages, format.specs, name)
    return cast(Request, export_messages(format, parts, map(_metadata, messages), model, after_gaps))


def _positions_after_gaps(context: Context) -> set[int]:
    """Return the positions of the messages that were not added right after the one before them."""
    neighbours = enumerate(pairwise(map(message_of, context.messages)), 1)
    return {at for at, (one, other) in neighbours if one.note or other.note or other.order != one.order + 1}


def _metadata(message: Any) -> Any:
    """Return the metadata of a message, which may be a dict or a budget's view of one."""
    if type(message) is dict:
        return message.get("metadata")
    return message_of(message).label.metadata if isinstance(message, MessageView) else None


def from_response(name: str, response: Any, budget: TokenBudget, context: Context | None) -> ReplyView:
    state = state_of(budget)
    return _store(_native(name, state.settings.specs), state, sent_as(context, state), response)


def from_stream(
    name: str, events: Any, budget: TokenBudget, on_text: OnText | None, context: Context | None
) -> ReplyView | Awaitable[ReplyView]:
    state = state_of(budget)
    format, sent = _native(name, state.settings.specs), sent_as(context, state)
    accumulator = format.accumulator()
    return store_stream(
        events, accumulator, lambda *_: _store(format, state, sent, accumulator.native_reply()), on_text
    )


def _store(format: NativeFormat, state: State, sent: Sent | None, response: Any) -> ReplyView:
    """Add a reply to the budget. Its metadata keeps the original item, to be sent back unchanged."""
    reply = format.read_reply(response)
    item, _ = format.open_reply(unwrap(response))
    (source,) = format.read_items([item], Conversion(format.tables, exact=True))
    stored = store_reply(state, sent, reply)
    edit(state, stored.id, {"metadata": {SOURCE: stored_source(format, source)}})
    return stored


def from_error(name: str, error: Any, budget: TokenBudget, context: Context | None) -> bool:
    """Teach the budget what an error shows, and return whether a retry is worth it."""
    state = state_of(budget)
    status = getattr(error, "status_code", None)
    status = status or dig(getattr(error, "response", error), ("ResponseMetadata", "HTTPStatusCode"))
    specs, sent = state.settings.specs, sent_as(context, state)
    draft, _ = state.answered_draft(sent)
    body = dict(assemble_messages(draft.messages, specs)) if draft else None
    return learn_from_error(state, sent, status, _native(name, specs).read_error(status, error, body))

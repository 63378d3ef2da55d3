"""`fit_request`: the engine, for a caller who keeps no state."""

from contextlib import suppress
from itertools import pairwise
from typing import Any

from ..core.errors import BudgetExceededError, InputError, RequestError
from ..core.values import Json, at_least
from ..counting.estimator import Tokenizer
from ..model.message import Message
from ..model.origins import with_origins
from ..specs import Specs
from .body import read_request, write_request
from .cut.oversize import withheld
from .cut.placeholders import can_recall
from .cut.window import finish
from .draft import Draft
from .engine import Engine

# Only the last stretch of a list is gone through turn by turn. A stretch has a message for this many tokens
# of the window. All before it is cut at once, which costs one more cache miss for each stretch.
_STRETCH = 200
_NEWEST = 256  # messages that are measured first
_SURELY_FITS, _FAR_OVER = 0.98, 1.25  # of the window, by the sum of the messages before they are mended


def fit_request(
    request: Any, window: int | None = None, *, tokenizer: Tokenizer = None, specs: Specs | None = None
) -> Json:
    """Return a mended copy that fits the window, less the request's `max_tokens`.

    It keeps no state, but called on a growing list it cuts seldom and in the same places.
    """
    body, settings, messages = read_request(request, specs, tokenizer)
    reply = settings.reply_tokens
    most = None if window is None else at_least(1, window, "window")
    settings = settings.changed(max_tokens=most, reserve=reply)
    if settings.limit <= 0:
        raise InputError(f"is {reply}, which leaves nothing of the window", "max_tokens")
    engine = Engine(settings, {})
    draft = _as_it_is(engine, messages) or _cut_as_it_grew(engine, messages)
    draft.mending.refuse_unmended()
    return write_request(body, draft.mending)


def _as_it_is(engine: Engine, messages: list[Message]) -> Draft | None:
    """Return the draft of the whole list, if that fits."""
    if len(messages) > _NEWEST and _overflows(engine, messages):
        return None
    restarts = [at for at, message in enumerate(messages) if "restart" in message.traits]
    if engine.settings.binds and restarts and engine.excess(engine.draft(messages[: restarts[-1]])):
        messages = [message.without_thinking() for message in messages]  # the list had been cut by then
    draft = engine.render(with_origins(messages, engine.settings.tools, engine.settings.binds))[1]
    return None if engine.excess(draft) else draft


def _cut_as_it_grew(engine: Engine, messages: list[Message]) -> Draft:
    """Make each cut again where it was first needed, so that the request starts as the last one did."""
    replies = [
        at for at in range(1, len(messages)) if messages[at].side == "assistant" != messages[at - 1].side
    ]
    stretch = max(engine.settings.limit // _STRETCH, 64)
    start = max((at for at in replies if at < len(messages) // stretch * stretch), default=0)
    far_over = _overflows(engine, messages[:start])
    if far_over and engine.settings.binds:
        messages = [message.without_thinking() for message in messages]
    messages = with_origins(messages, engine.settings.tools, engine.settings.binds, maybe_cut=True)
    kept, draft = messages[:start], None
    if far_over:
        limit = engine.token_limit(kept)
        kept = finish(engine.cut(withheld(kept, limit, can_recall(engine.settings)), limit)).messages

    measure, size = engine.token_limit([]), engine.settings.limit
    for first, end in pairwise([start, *(at for at in replies if at > start)]):
        kept = kept + messages[first:end]
        size += sum(map(measure.of_message, messages[first:end]))
        if size > _SURELY_FITS * engine.settings.limit or any(
            m.traits - {"marker"} for m in messages[first:end]
        ):
            with suppress(BudgetExceededError, RequestError):  # that request failed, but this one may not
                draft = finish(engine.prepare(kept, draft))[1]
                kept, size = draft.given, engine.calibration.needed(draft.count)
    return finish(engine.prepare(kept + messages[max([start, *replies]) :], draft))[1]


def _overflows(engine: Engine, messages: list[Message], newest: int = _NEWEST) -> bool:
    """Tell whether the newest messages alone are far too large, without counting the rest."""
    limit = engine.token_limit(messages[-newest:])
    room = _FAR_OVER * limit.most
    if any((room := room - limit.of_message(message)) < 0 for message in reversed(messages[-newest:])):
        return True
    return newest < len(messages) and _overflows(engine, messages, 4 * newest)

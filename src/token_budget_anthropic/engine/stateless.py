"""Repairing or fitting one request, with no state kept between calls."""

from contextlib import suppress
from itertools import pairwise
from typing import Any

from ..core.coroutines import run_without_waiting
from ..core.errors import BudgetExceededError, InputError, RequestError
from ..core.values import Json, at_least
from ..counting.estimator import Tokenizer
from ..model.message import Message
from ..model.origins import with_origins
from ..specs import Specs
from .body import in_format, read_request, write_request
from .cut.oversize import replace_oversized_input
from .cut.placeholders import can_recall
from .draft import Draft
from .engine import Engine
from .lint import check_request_limits

# Only the end of a long list is replayed turn by turn: at most one message for this many tokens of the
# window. All before that is cut in one go, which costs a cache miss each time that the boundary moves.
_TOKENS_PER_REPLAYED_MESSAGE = 200
_FEWEST_REPLAYED = 64  # messages, however small the window
_NEWEST = 256  # messages that are measured first, to see whether the rest need counting at all
_BATCH = 32  # messages that are estimated together
_SURELY_FITS, _FAR_OVER = 0.98, 1.25  # shares of the window, by the sum of the messages before repair


def repair_request(request: Any, *, format: str = "anthropic", specs: Specs | None = None) -> Json:
    """Return a copy of a request with its faults repaired, and as little else changed as possible.

    It is not cut to fit. `RequestError` is raised for a fault that cannot be repaired.
    """
    return in_format(request, format, specs, lambda body: _repair_body(body, specs))


def _repair_body(request: Json, specs: Specs | None) -> Json:
    body, settings, messages = read_request(request, specs)
    _, draft = Engine(settings, {}).render(with_origins(messages, settings.tools, settings.binds))
    check_request_limits(draft)
    draft.repair.raise_if_unrepaired()
    return write_request(body, draft.repair)


def fit_request(
    request: Any,
    window: int | None = None,
    *,
    format: str = "anthropic",
    tokenizer: Tokenizer = None,
    specs: Specs | None = None,
) -> Json:
    """Return a copy of a request that is repaired, and cut to fit `window` tokens with room for the reply.

    `window` defaults to the model's context window, and the request's `max_tokens` is left free. Nothing is
    kept between calls. Even so, a growing list is cut in the same places, so the prompt cache keeps working.
    `format` may also be "openai" or "converse".
    """
    return in_format(request, format, specs, lambda body: _fit_body(body, window, tokenizer, specs))


def _fit_body(request: Json, window: int | None, tokenizer: Tokenizer, specs: Specs | None) -> Json:
    body, settings, messages = read_request(request, specs, tokenizer)
    reply = settings.reply_tokens
    most = None if window is None else at_least(1, window, "window")
    settings = settings.changed(max_tokens=most, reserve=reply)
    if settings.limit <= 0:
        raise InputError(f"is {reply}, which leaves nothing of the window", "max_tokens")
    engine = Engine(settings, {})
    draft = _draft_if_it_fits(engine, messages) or _replay_cuts(engine, messages)
    draft.repair.raise_if_unrepaired()
    return write_request(body, draft.repair)


def _draft_if_it_fits(engine: Engine, messages: list[Message]) -> Draft | None:
    """Return the whole conversation, repaired, or None if it needs a cut."""
    if len(messages) > _NEWEST and _is_far_too_large(engine, messages):
        return None
    restarts = [at for at, message in enumerate(messages) if "restart" in message.traits]
    if engine.settings.binds and restarts and engine.excess(engine.draft(messages[: restarts[-1]])):
        messages = [message.without_thinking() for message in messages]  # signed for a list that was cut
    draft = engine.draft(messages)
    # Origins are costly to hash. They matter only to citations, and to thinking that follows a repair.
    if draft.system + draft.messages != messages or "cites" in draft.repair.traits:
        _, draft = engine.render(with_origins(messages, engine.settings.tools, engine.settings.binds))
    return None if engine.excess(draft) else draft


def _replay_cuts(engine: Engine, messages: list[Message]) -> Draft:
    """Replay the conversation, cutting wherever an earlier call did, so that the cached prefix is kept."""
    replies = [
        at for at in range(1, len(messages)) if messages[at].side == "assistant" != messages[at - 1].side
    ]
    most_replayed = max(engine.settings.limit // _TOKENS_PER_REPLAYED_MESSAGE, _FEWEST_REPLAYED)
    boundary = len(messages) // most_replayed * most_replayed  # rounded down, so that it seldom moves
    start = max((at for at in replies if at < boundary), default=0)
    far_over = _is_far_too_large(engine, messages[:start])
    if far_over and engine.settings.binds:
        messages = [message.without_thinking() for message in messages]
    messages = with_origins(messages, engine.settings.tools, engine.settings.binds, maybe_cut=True)
    kept, draft = messages[:start], None
    if far_over:
        limit = engine.token_limit(kept)
        kept = replace_oversized_input(kept, limit, can_recall(engine.settings))
        kept = run_without_waiting(engine.cut(kept, limit)).messages

    measure = engine.token_limit([]).of_message
    size = engine.settings.limit  # as if full, so that the first turn is checked
    for first, end in pairwise([start, *(at for at in replies if at > start)]):
        turn = messages[first:end]
        kept = kept + turn
        size += sum(map(measure, turn))
        may_be_too_large = size > _SURELY_FITS * engine.settings.limit
        # Media and the like can pass a limit that `size` does not measure.
        if may_be_too_large or any(message.traits - {"marker"} for message in turn):
            with suppress(BudgetExceededError, RequestError):  # that request failed, but this one may not
                _, draft = run_without_waiting(engine.prepare(kept, draft))
                kept = draft.given
                size = engine.calibration.needed(draft.count)
    last_turn = messages[max([start, *replies]) :]
    _, draft = run_without_waiting(engine.prepare(kept + last_turn, draft))
    return draft


def _is_far_too_large(engine: Engine, messages: list[Message], newest: int = _NEWEST) -> bool:
    """Tell whether the newest messages alone are far too large, without counting the rest."""
    measured = messages[-newest:]
    limit, size = engine.token_limit(measured), 0
    for end in range(len(measured), 0, -_BATCH):
        batch = measured[max(end - _BATCH, 0) : end]
        engine.settings.estimator.estimate_all(block for message in batch for block in message.blocks)
        size += sum(map(limit.of_message, batch))
        if size > _FAR_OVER * limit.most:
            return True
    return newest < len(messages) and _is_far_too_large(engine, messages, 4 * newest)

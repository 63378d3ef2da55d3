"""Learning from a refusal what could not be foreseen."""

import re
from typing import Any

from ..core.errors import TokenBudgetError
from ..engine.draft import Draft
from ..engine.engine import Step
from ..engine.limits import byte_limit
from ..engine.window import finish
from .budget import TokenBudget, state_of
from .context import Context, sent_as
from .learning import answered_draft
from .records import ALWAYS, Learned
from .state import State

_NUMBER = r"(\d[\d,]{0,11})"
_SIZES = re.compile(
    rf"too long\D{{0,20}}{_NUMBER}() tokens > {_NUMBER}|limit: {_NUMBER} \+ {_NUMBER} > {_NUMBER}"
)
_TOO_LONG = re.compile(r"(prompt|input)[ _](is )?too[ _]long", re.IGNORECASE)
_TOO_LARGE = re.compile(r"request_too_large|request entity too large|error code: 413", re.IGNORECASE)
_STALE = re.compile(
    r"invalid \W?(signature|data)\W? in \W?\w*thinking|blocks .{0,40}cannot be modified|bound to a different",
    re.IGNORECASE,
)
_UNTOLD_EXCESS = 1.2  # assumed when a refusal gives no size


def from_anthropic_error(error: Any, budget: TokenBudget, *, context: Context | None = None) -> bool:
    """Learn from an SDK exception or an error body: the request's true size, or that its thinking is stale.

    Return True if the next request will differ, so that a retry is worth it.
    """
    state = state_of(budget)
    sent, text = sent_as(context, state), f"{getattr(error, 'body', '')} {error}"
    sizes = _SIZES.search(text)
    if not (sizes or _TOO_LONG.search(text) or _TOO_LARGE.search(text) or _STALE.search(text)):
        return False
    draft, growth = answered_draft(state, sent, state.settings)
    if sent and (not draft or sent.model != state.settings.model_id):
        return True
    if _STALE.search(text):
        _drop_thinking(state, binds="different conversation" in text)
    elif draft and _TOO_LARGE.search(text):
        size = byte_limit(state.settings, 0).of_all(draft.system + draft.messages)
        state.apply(Learned(state.lessons._replace(bytes=int(size / _UNTOLD_EXCESS))))
    elif draft:
        _learn_size(state, draft, sizes, growth)
    try:
        retry = finish(state.engine().prepare(state.history.live))[1]
    except TokenBudgetError:
        return False
    return retry.prefix.hash() != (sent.prefix if sent else draft and draft.prefix.hash())


def _drop_thinking(state: State, binds: bool) -> None:
    """The API names one block, but whatever made that one stale may have done the same to the others."""
    state.apply(Learned(state.lessons._replace(binds=state.lessons.binds or binds)))
    live = state.history.live
    step = Step([message.without_thinking() for message in live], "the API refused the request's thinking")
    state.emit(state.adopt(live, step, ALWAYS))


def _learn_size(state: State, draft: Draft, sizes: re.Match[str] | None, growth: int) -> None:
    if sizes:
        true, reserve, window = (int(n.replace(",", "") or 0) for n in sizes.groups() if n is not None)
        state.apply(
            Learned(
                state.lessons._replace(window=window or None, reserve=max(state.lessons.reserve, reserve))
            )
        )
    else:
        true = int(max(state.calibration.used(draft.count), state.limit) * _UNTOLD_EXCESS)
    state.apply(Learned(None, *state.calibration.corrected(draft.count, max(true + growth, 1), state.limit)))

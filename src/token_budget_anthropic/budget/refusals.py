"""Learning from a refusal what could not be foreseen."""

import re
from typing import Any

from ..core.errors import TokenBudgetError
from ..core.window import finish
from ..engine.draft import Draft
from ..engine.gauges import byte_gauge
from .budget import TokenBudget, conversation_of
from .conversation import Conversation
from .provenance import Chain, prefix_of
from .replies import sent_draft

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


def from_anthropic_error(error: Any, budget: TokenBudget) -> bool:
    """Learn from an SDK exception or an error body: the request's true size, or that its thinking is stale.

    Return True if the next request will differ, so that a retry is worth it.
    """
    conversation = conversation_of(budget)
    text = f"{getattr(error, 'body', '')} {error}"
    sizes = _SIZES.search(text)
    if not (sizes or _TOO_LONG.search(text) or _TOO_LARGE.search(text) or _STALE.search(text)):
        return False
    sent = conversation.sent
    if sent and sent.model != conversation.setup.model_id:
        return True
    draft, growth = sent_draft(conversation, conversation.setup)
    conversation.changing()
    if _STALE.search(text):
        _drop_thinking(conversation, binds="different conversation" in text)
    elif draft and _TOO_LARGE.search(text):
        size = byte_gauge(conversation.setup, 0).of_all(draft.system + draft.turns)
        conversation.refusals.bytes = int(size / _UNTOLD_EXCESS)
    elif draft:
        _learn_size(conversation, draft, sizes, growth)
    refused = sent.prefix if sent else draft and prefix_of(draft, Chain())
    try:
        retry = finish(conversation.fitter().fit(conversation.buffer.live[:])).draft
    except TokenBudgetError:
        return False
    return prefix_of(retry, Chain()) != refused


def _drop_thinking(conversation: Conversation, binds: bool) -> None:
    """The API names one block, but whatever made that one stale may have done the same to the others."""
    conversation.refusals.binds |= binds
    buffer = conversation.buffer
    buffer.keep([turn.unbound() for turn in buffer.live], "the API refused the request's thinking")


def _learn_size(conversation: Conversation, draft: Draft, sizes: re.Match[str] | None, growth: int) -> None:
    refusals = conversation.refusals
    if sizes:
        figures = [int(figure.replace(",", "") or 0) for figure in sizes.groups() if figure is not None]
        true, reserve, window = figures
        refusals.window, refusals.reserve = window or None, max(refusals.reserve, reserve)
    else:
        true = int(max(conversation.meter.used(draft.tally), conversation.limit) * _UNTOLD_EXCESS)
    conversation.anchor(draft.tally, max(true + growth, 1))

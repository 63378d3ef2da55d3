"""Learning from a refusal what could not be foreseen."""

from collections.abc import Callable
from typing import Any

from ...core.errors import TokenBudgetError
from ...core.events import Event
from ...engine.draft import Draft
from ...formats.anthropic.errors import read_refusal
from ...model.message import Message
from ..budget import TokenBudget, state_of
from ..context import Context, sent_as
from ..learning import answered_draft
from ..operations import Learned, Sent
from ..state import State
from .remedies import (
    Case,
    drop_named,
    drop_thinking,
    guess_blocks,
    guess_limit,
    learn,
    learn_stray,
    named_places,
)
from .suspects import Named, Suspects, find

MOST_RETRIES = 10  # in a row


def from_anthropic_error(error: Any, budget: TokenBudget, *, context: Context | None = None) -> bool:
    """Learn from an SDK exception or an error body: a limit, the request's true size, or what must give way.

    Return True if the next request will differ, so that a retry is worth it.
    """
    state = state_of(budget)
    return learn_from_error(state, sent_as(context, state), None, error)


def is_transient(status: int | None) -> bool:
    """Tell whether an error may pass by itself. If a retry ends in any other, the app gets the first."""
    return status is None or status in (408, 409, 429) or status >= 500


def learn_from_error(state: State, sent: Sent | None, status: int | None, body: Any) -> bool:
    """Return whether to retry. `status` is 200 for an error in a stream, and None if no answer came."""
    refusal = read_refusal(state.settings.specs, body, None if status == 200 else status)
    if not (refusal.cause or refusal.paths):
        return False
    draft, growth = answered_draft(state, sent, state.settings)
    if not draft or (sent and sent.model != state.settings.model_id):
        return sent is not None
    outdated = sent is not None and sent.prefix != draft.prefix.hash()
    if outdated and refusal.cause != "stale-thinking" and (refusal.paths or not refusal.limits):
        return True  # the blocks may have moved, or given way already

    if state.lessons.retries and state.lessons.retried != draft.given[-1].order:  # the talk has gone on
        state.apply(Learned(state.lessons.settled()))
    case = Case(state, refusal, draft, growth, [find(path, draft) for path in refusal.paths] or [Named([])])
    if state.lessons.retries < MOST_RETRIES and (retry := _remedied(case, outdated)):
        if ids := _gave_way(case, retry):
            state.emit([Event("eviction", "refused", f"{len(ids)} changed: the API refused a part", ids)])
        return True
    excused = state.lessons.excused
    if Suspects(refusal, draft.given, excused).has_attachment():
        excused = draft.given[-1].order
    state.apply(Learned(state.lessons.settled()._replace(excused=excused)))
    return False


def _remedies(case: Case) -> list[Callable[[Case], bool]]:
    """Return what to try, mildest first."""
    refusal, places = case.refusal, named_places(case)
    if refusal.cause == "stale-thinking":
        return [drop_thinking]
    if refusal.limits and not refusal.blocks:
        return [learn, guess_limit]
    first = learn_stray if refusal.cause == "extra" else learn
    return [
        first,
        guess_blocks if not places else drop_thinking if places[0].block.spec.bound else drop_named,
    ]


def _remedied(case: Case, outdated: bool) -> Draft | None:
    """Try each remedy until the request differs. Return that request."""
    state, before = case.state, case.state.lessons
    for remedy in _remedies(case):
        name = f"{remedy.__name__}: {case.refusal.sign}"  # saved budgets hold this
        repeats = before.repeats if name == before.remedy else 0
        if not remedy(case._replace(repeats=repeats)):
            return None
        try:
            retry = case.retry()
        except TokenBudgetError:
            return None
        if outdated or _shown(retry, case.draft) != _shown(case.draft, case.draft):
            tried = state.lessons._replace(retries=before.retries + 1, remedy=name, repeats=repeats + 1)
            state.apply(Learned(tried._replace(retried=case.draft.given[-1].order)))
            return retry
    return None


def _shown(draft: Draft, refused: Draft) -> list[object]:
    """Return what a draft sends, but for the messages that were added after the refused request."""
    last = refused.given[-1].order
    return [(m.side, m.wire, m.hints) for m in draft.system + draft.messages if m.order <= last]


def _gave_way(case: Case, retry: Draft) -> tuple[str, ...]:
    """Return the ids of the messages that a remedy has changed, or that a new fact has had mended."""
    history, known = case.state.history, {finding[:3] for finding in case.draft.mending.findings}
    same = {*case.draft.given, *history.messages.values()}
    changed = [message for message in history.live if message not in same]
    mended = [f.where for f in retry.mending.findings if f[:3] not in known and f.where in case.draft.given]
    return tuple({message.id: None for message in changed + mended if isinstance(message, Message)})

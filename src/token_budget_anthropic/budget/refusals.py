"""Learning from a refusal what could not be foreseen."""

from typing import Any

from ..core.errors import TokenBudgetError
from ..core.events import Event
from ..engine.draft import Draft
from ..model.message import Message
from .budget import TokenBudget, state_of
from .context import Context, sent_as
from .learning import answered_draft
from .records import Learned
from .recovery import Recovery

MOST_RETRIES = 10  # in a row


def from_anthropic_error(error: Any, budget: TokenBudget, *, context: Context | None = None) -> bool:
    """Learn from an SDK exception or an error body: a limit, the request's true size, or what must give way.

    Return True if the next request will differ, so that a retry is worth it.
    """
    state = state_of(budget)
    sent, refusal = sent_as(context, state), state.settings.specs.refusals.read(error)
    if not (refusal.cause or refusal.paths):
        return False
    draft, growth = answered_draft(state, sent, state.settings)
    if not draft or (sent and sent.model != state.settings.model_id):
        return sent is not None
    outdated = sent is not None and sent.prefix != draft.prefix.hash()
    if outdated and refusal.paths and refusal.cause != "stale-thinking":  # they may now name other blocks
        return True

    recovery, before = Recovery(state, refusal, draft, growth), state.lessons
    for remedy in recovery.remedies() if before.retries < MOST_RETRIES else ():
        name = f"{remedy.__name__}: {refusal.sign}"
        repeats = before.repeats if name == before.remedy else 0
        remedy(repeats)
        try:
            retry = recovery.retry()
        except TokenBudgetError:
            break
        if not recovery.gave_up and (outdated or _shown(retry, draft) != _shown(draft, draft)):
            state.apply(
                Learned(state.lessons._replace(retries=before.retries + 1, remedy=name, repeats=repeats + 1))
            )
            if ids := tuple(dict.fromkeys(recovery.changed + _newly_mended(retry, draft))):
                state.emit([Event("eviction", "refused", f"{len(ids)} changed: the API refused a part", ids)])
            return True
    excused = draft.given[-1].order if recovery.suspects.has_attachment() else before.excused
    state.apply(Learned(state.lessons.settled()._replace(excused=excused)))
    return False


def _shown(draft: Draft, refused: Draft) -> list[object]:
    """Return what a draft sends of the messages that the refused request knew."""
    last = refused.given[-1].order
    return [(m.side, m.wire, m.hints) for m in draft.system + draft.messages if m.order <= last]


def _newly_mended(retry: Draft, refused: Draft) -> list[str]:
    known = {(finding.problem, finding.where) for finding in refused.mending.findings}
    found = ((finding.rule, finding.problem, finding.where) for finding in retry.mending.findings)
    return [
        where.id
        for rule, problem, where in found
        if rule in ("extra", "pixels") and isinstance(where, Message) and (problem, where) not in known
    ]

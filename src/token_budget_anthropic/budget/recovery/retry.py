"""Learning from an error: keep what the server states, and try one guess at the rest."""

from typing import Any

from ...core.coroutines import run_without_waiting
from ...core.errors import TokenBudgetError
from ...core.events import Event
from ...core.values import Json, digest
from ...counting.calibration import FARTHEST_OFF
from ...engine.draft import Draft
from ...formats.anthropic.errors import Rejection, read_rejection
from ...model.message import Message
from ..budget import TokenBudget, state_of
from ..context import Context, sent_as, without_refused_thinking
from ..lessons import Guess, Trial
from ..operations import Learned, Sent
from ..state import State
from .remedies import Case, may_be_our_fault, named_places, remedies
from .suspects import Named, Suspects, find
from .trial import current_trial, put_on_trial, update, withdraw

MOST_RETRIES = 10  # in a row
_INFERRED = "inferred limit"  # the name of a guess


def from_anthropic_error(error: Any, budget: TokenBudget, *, context: Context | None = None) -> bool:
    """Learn from an SDK exception or an error body: a limit, the request's true size, or what to leave out.

    Return True if the next request will differ, so that a retry is worth it.
    """
    state = state_of(budget)
    return learn_from_error(state, sent_as(context, state), None, error)


def learn_from_error(state: State, sent: Sent | None, status: int | None, body: Any) -> bool:
    """Return whether to retry. `status` is 200 for an error in a stream, and None if no answer came."""
    return learn_from_rejection(state, sent, read_rejection(state.settings.specs, body, status))


def learn_from_rejection(state: State, sent: Sent | None, rejection: Rejection) -> bool:
    if not may_be_our_fault(rejection):
        withdraw(state)
        return False
    draft, growth = state.answered_draft(sent)
    if not draft or (sent and sent.model != state.settings.model_id):
        return sent is not None and bool(rejection.cause or rejection.paths)
    outdated = sent is not None and sent.prefix != draft.prefix.hash()
    if outdated and rejection.cause != "stale-thinking" and (rejection.paths or not rejection.limits):
        return bool(rejection.cause or rejection.paths)  # the blocks may have moved, or been replaced already

    case = Case(state, rejection, sent, draft, [find(path, draft) for path in rejection.paths] or [Named([])])
    trial = current_trial(state)
    if trial["retries"] >= MOST_RETRIES:  # each error was a new one, so the next call goes on from here
        update(state, trial={**trial, "retries": 0})
        return False
    trial = {**trial, "after": state.history.newest, "retries": trial["retries"] + 1}
    if _keep_stated_limit(case, trial, growth):
        if not (retry := _next_draft(state)):
            return _give_up(case)
        if outdated or _shown(retry, draft) != _shown(draft, draft):
            return _retry_with(case, retry)
    retry = _try_next_guess(case, trial)
    return _retry_with(case, retry) if retry else outdated or _give_up(case)


def _keep_stated_limit(case: Case, trial: Trial, growth: int) -> bool:
    """Apply the figures in an error, and make this the trial. Return whether it stated any.

    A wording that we know is taken at its word. Figures that were picked out of unknown words are on trial:
    they stay, for the whole server, only if the smaller request is accepted.
    """
    state, rejection = case.state, case.rejection
    if not (rejection.limit or rejection.size) or (rejection.inferred and not _is_plausible(case)):
        return False
    facts: Json = {rejection.limits: rejection.limit} if rejection.limit else {}
    if rejection.reserve:
        facts["reserve"] = max(rejection.reserve, state.lessons.facts.get("reserve", 0))
    if rejection.limits == "window" and rejection.size:
        true = max(rejection.size + growth, 1)
        calibration, sizes = state.calibration.corrected(case.draft.count, true, state.settings.limit)
        state.apply(Learned(calibration=calibration, sizes=sizes))
        if rejection.limit and calibration.ratio:
            facts["token_ratio"] = calibration.ratio
    if rejection.inferred:
        guess: Guess = {**case.lasting(facts), "name": _INFERRED, "size": case.size}
        others = [other for other in trial["guesses"] if other["name"] != _INFERRED]
        update(state, trial={**trial, "guesses": [*others, guess]})
    else:
        update(state, facts=state.lessons.facts | facts, trial=trial)
    return True


def _is_plausible(case: Case) -> bool:
    """Tell whether figures that were picked out of unknown words can be this request's size and limit."""
    rejection, ours = case.rejection, case.size
    if case.may_pass or case.is_about_markers:
        return False
    if rejection.size and not ours / FARTHEST_OFF <= rejection.size <= ours * FARTHEST_OFF:
        return False
    most = ours * FARTHEST_OFF + rejection.reserve
    return not rejection.limit or case.state.lessons.largest <= rejection.limit <= most


def _try_next_guess(case: Case, trial: Trial) -> Draft | None:
    """Apply the first remedy that is new and changes the request. Return that request.

    A guess after which the same error came again was wrong, and is replaced. One that led to another stays.
    """
    state, rejected = case.state, _shown(case.draft, case.draft)
    error = digest([case.rejection.sign, case.rejection.value, [p.block.digest for p in named_places(case)]])
    candidates, standing = (
        remedies(case),
        [guess for guess in trial["guesses"] if guess.get("error") != error],
    )
    put_on_trial(state, trial, standing)
    unhelped = _next_draft(state)
    for remedy in filter(None, candidates):
        if (name := digest([guess["facts"] for guess in remedy])) in trial["tried"]:
            continue
        tried: Trial = {**trial, "tried": [*trial["tried"], name]}
        answers: list[Guess] = [{**guess, "error": error} for guess in remedy]
        put_on_trial(state, tried, standing + answers)
        if (retry := _next_draft(state)) and _shown(retry, case.draft) not in (
            rejected,
            unhelped and _shown(unhelped, case.draft),
        ):
            return retry
    return None


def _next_draft(state: State) -> Draft | None:
    """Return what would be sent now, if anything can be."""
    try:
        return run_without_waiting(state.engine().prepare(without_refused_thinking(state)))[1]
    except TokenBudgetError:
        return None


def _shown(draft: Draft, rejected: Draft) -> list[object]:
    """Return what a draft sends, but for the messages that were added after the rejected request."""
    last = rejected.given[-1].order
    messages = [(m.side, m.wire, m.hints) for m in draft.system + draft.messages if m.order <= last]
    return [draft.settings.places_markers, *messages]


def _retry_with(case: Case, retry: Draft) -> bool:
    known = {violation[:3] for violation in case.draft.repair.violations}
    repaired = [
        f.where for f in retry.repair.violations if f[:3] not in known and f.where in case.draft.given
    ]
    thinking = set(case.state.history.live).difference(without_refused_thinking(case.state))
    changed = sorted({m for m in [*repaired, *thinking] if isinstance(m, Message)}, key=lambda m: m.order)
    if ids := tuple(message.id for message in changed):
        case.state.emit([Event("eviction", "refused", f"{len(ids)} changed: the API rejected a part", ids)])
    return True


def _give_up(case: Case) -> bool:
    state = case.state
    withdraw(state)
    if Suspects(case.rejection, case.draft.given, state.lessons).has_attachment():
        update(state, excused=case.draft.given[-1].order)
    is_smaller_try = "prompt_tokens" in case.draft.settings.learned
    update(state, too_large=case.size if is_smaller_try else 0, failures=state.lessons.failures + 1)
    return False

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
from .remedies import Case, may_be_our_fault, places_at_paths, remedies
from .suspects import PathTarget, Suspects, resolve_path
from .trial import current_trial, put_on_trial, update_lessons, withdraw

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
    """Change the state so that the next request may be accepted. Return whether to retry."""
    if not may_be_our_fault(rejection):
        withdraw(state)
        return False
    is_about_request = bool(rejection.cause or rejection.paths)
    draft, growth = state.answered_draft(sent)
    if not draft or (sent and sent.model != state.settings.model_id):
        return sent is not None and is_about_request  # the next request differs from that one anyway
    was_edited = sent is not None and sent.prefix != draft.prefix.hash()
    if was_edited and rejection.cause != "stale-thinking" and (rejection.paths or not rejection.limits):
        return is_about_request  # the blocks may have moved, or been replaced already

    targets = [resolve_path(path, draft) for path in rejection.paths] or [PathTarget(message_blocks=[])]
    case = Case(state, rejection, sent, draft, targets)
    trial = current_trial(state)
    if trial["retries"] >= MOST_RETRIES:  # each error was a new one, so the next call goes on from here
        update_lessons(state, trial={**trial, "retries": 0})
        return False
    trial = {**trial, "after": state.history.newest, "retries": trial["retries"] + 1}
    if _apply_stated_figures(case, trial, growth):
        if not (retry := _next_draft(state)):
            _give_up(case)
            return False
        if was_edited or _what_is_sent(retry, draft) != _what_is_sent(draft, draft):
            _report_changes(case, retry)
            return True
    if retry := _try_next_guess(case, trial):
        _report_changes(case, retry)
        return True
    if not was_edited:
        _give_up(case)
    return was_edited


def _apply_stated_figures(case: Case, trial: Trial, growth: int) -> bool:
    """Apply the limit and the size that an error states, and store `trial`. Return whether it stated any.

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
        true_size = max(rejection.size + growth, 1)
        calibration, sizes = state.calibration.corrected(case.draft.count, true_size, state.settings.limit)
        state.apply(Learned(calibration=calibration, sizes=sizes))
        if rejection.limit and calibration.ratio:
            facts["token_ratio"] = calibration.ratio
    if rejection.inferred:
        guess: Guess = {**case.lasting_guess(facts), "name": _INFERRED, "size": case.size}
        others = [other for other in trial["guesses"] if other["name"] != _INFERRED]
        update_lessons(state, trial={**trial, "guesses": [*others, guess]})
    else:
        update_lessons(state, facts=state.lessons.facts | facts, trial=trial)
    return True


def _is_plausible(case: Case) -> bool:
    """Tell whether figures that were picked out of unknown words can be this request's size and limit."""
    rejection, estimate = case.rejection, case.size
    if case.may_be_temporary or case.is_about_markers:
        return False
    if rejection.size and not estimate / FARTHEST_OFF <= rejection.size <= estimate * FARTHEST_OFF:
        return False
    highest_limit = estimate * FARTHEST_OFF + rejection.reserve
    return not rejection.limit or case.state.lessons.largest <= rejection.limit <= highest_limit


def _try_next_guess(case: Case, trial: Trial) -> Draft | None:
    """Put the next remedy for an error on trial, and return the request that it leads to, or None.

    A remedy is a list of guesses. It is skipped if this request has tried it, or if it changes nothing. An
    earlier guess is dropped if its error has come again, and kept if the error is now a different one.
    """
    state, rejection = case.state, case.rejection
    rejected = _what_is_sent(case.draft, case.draft)
    blamed_blocks = [place.block.digest for place in places_at_paths(case)]
    error_hash = digest([rejection.sign, rejection.value, blamed_blocks])
    candidates = remedies(case)  # they depend on the trial's guesses, which are about to change
    kept_guesses = [guess for guess in trial["guesses"] if guess.get("error") != error_hash]
    put_on_trial(state, trial, kept_guesses)
    without_remedy = _next_draft(state)
    for remedy in filter(None, candidates):
        if (remedy_hash := digest([guess["facts"] for guess in remedy])) in trial["tried"]:
            continue
        next_trial: Trial = {**trial, "tried": [*trial["tried"], remedy_hash]}
        new_guesses: list[Guess] = [{**guess, "error": error_hash} for guess in remedy]
        put_on_trial(state, next_trial, kept_guesses + new_guesses)
        retry = _next_draft(state)
        if not retry or (content := _what_is_sent(retry, case.draft)) == rejected:
            continue
        if not without_remedy or content != _what_is_sent(without_remedy, case.draft):
            return retry
    return None


def _next_draft(state: State) -> Draft | None:
    """Return what would be sent now, if anything can be."""
    try:
        _, draft = run_without_waiting(state.engine().prepare(without_refused_thinking(state)))
    except TokenBudgetError:
        return None
    return draft


def _what_is_sent(draft: Draft, rejected: Draft) -> list[object]:
    """Return what a draft sends, for comparing. Messages newer than the `rejected` request are left out."""
    last = rejected.given[-1].order
    messages = [(m.side, m.wire, m.hints) for m in draft.system + draft.messages if m.order <= last]
    return [draft.settings.places_markers, *messages]


def _report_changes(case: Case, retry: Draft) -> None:
    """Emit an event for the messages that the retry repairs anew, or sends without their thinking."""
    known = {(v.rule, v.problem, v.where) for v in case.draft.repair.violations}
    new_violations = (v for v in retry.repair.violations if (v.rule, v.problem, v.where) not in known)
    repaired = [v.where for v in new_violations if v.where in case.draft.given]
    lost_thinking = set(case.state.history.live).difference(without_refused_thinking(case.state))
    changed = {m for m in [*repaired, *lost_thinking] if isinstance(m, Message)}
    if ids := tuple(message.id for message in sorted(changed, key=lambda m: m.order)):
        case.state.emit([Event("eviction", "refused", f"{len(ids)} changed: the API rejected a part", ids)])


def _give_up(case: Case) -> None:
    """Withdraw the unproven guesses, and remember the failure for when the app asks again."""
    state = case.state
    withdraw(state)
    if Suspects(case.rejection, case.draft.given, state.lessons).has_new_attachment():
        update_lessons(state, excused=case.draft.given[-1].order)
    is_smaller_try = "prompt_tokens" in case.draft.settings.learned
    update_lessons(state, too_large=case.size if is_smaller_try else 0, failures=state.lessons.failures + 1)

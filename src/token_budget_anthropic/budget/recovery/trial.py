"""The stages of a guess: it is tried, kept if the request is accepted, and tested again later.

A guess is tested by *lifting* it: one request is made without it.

    error --> on trial --accepted--> applied --its wait is over--> lifted --accepted--> forgotten
                 |   ^                                               |
                 |   +--------------------rejected again-------------+
                 +--not accepted--> withdrawn

So a fault that passes costs a few turns, and one that stays costs fewer and fewer rejections.
"""

from ...core.values import Json, omit
from ...model.message import Message
from ..lessons import Guess, Lessons, Trial, merged
from ..operations import Learned, Undone
from ..state import State

# Accepted requests until a guess is tested, after its first rejection, its second, and so on. What a passing
# fault took away is back within five turns, and a lasting one is met five times in the first hundred.
WAITS = (4, 8, 16, 32, 64)
_NEVER = 10**9  # as a wait: the guess is not tested again


def new_guess(name: str, cause: str, facts: Json, refusals: int = 1) -> Guess:
    wait = WAITS[min(refusals, len(WAITS)) - 1]
    return Guess(name=name, cause=cause, facts=facts, refusals=refusals, wait=wait)


def begin_request(state: State) -> None:
    """Lift the guesses that are due, and bring back what was cut for any that no longer applies."""
    trial, history = state.lessons.trial, state.history
    if trial and any(message.side == "assistant" for message in history.since(trial["after"])):
        accept(state, size=0)  # the app has added the reply without giving it to us
    starts_trial = state.lessons.guesses and not state.lessons.trial
    if starts_trial:
        lifted = {guess["name"] for guess in state.lessons.guesses if guess.get("lifted")}
        due = [guess for guess in state.lessons.guesses if guess["wait"] <= 0 and guess["name"] not in lifted]
        if _in_manual_thinking_loop(state):  # only what changes no earlier message can be tested
            due = [guess for guess in due if "size" in guess or "cache_markers" in guess["facts"]]
        _lift(state, due)
    undo_lapsed_cuts(state)
    if starts_trial:
        update_lessons(state, trial=current_trial(state))


def current_trial(state: State) -> Trial:
    """Return the trial that is under way, or else a new one, which is not stored yet."""
    history = state.history
    return state.lessons.trial or Trial(
        after=history.newest, cuts=len(history.cuts), retries=0, tried=[], guesses=[]
    )


def accept(state: State, size: int) -> None:
    """Note that the server accepted a request of `size` tokens, which proves the guesses on trial.

    A lasting guess becomes a fact. A lifted one is forgotten, unless the request was too small to test it.
    """
    lessons = state.lessons
    facts = _with_window_raised(lessons.facts, size)
    guesses: dict[str, Guess] = {}
    for guess in lessons.guesses + (lessons.trial["guesses"] if lessons.trial else []):
        guess = guess.copy()
        guess.pop("error", None)
        if guess.get("lasting"):
            # These two facts served only this request, and say nothing of the server.
            facts = merged([facts, omit(guess["facts"], "no_thinking_from", "full_window")])
            if "size" in guess:  # the cut that was made for it lasts only while a guess has its name
                # With more than one refusal it is not doubtful, so that its cut can be committed.
                name_only = new_guess(guess["name"], guess["cause"], facts={}, refusals=2)
                guesses[guess["name"]] = {**name_only, "wait": _NEVER}
        elif not guess.get("lifted") or size < guess.get("size", 0):
            guess["wait"] = max(guess["wait"] - 1, 0)
            guesses[guess["name"]] = guess
    settled = lessons._replace(facts=facts, guesses=[*guesses.values()], trial=None, too_large=0, excused=-1)
    state.apply(Learned(settled._replace(failures=0, largest=max(lessons.largest, size))))


def put_on_trial(state: State, trial: Trial, guesses: list[Guess]) -> None:
    """Apply these unproven guesses in place of the trial's own, and undo what was cut for those."""
    update_lessons(state, trial={**trial, "guesses": guesses})
    cuts = state.history.cuts
    kept = len(cuts)
    while kept > trial["cuts"] and (cuts[kept - 1].guess or not cuts[kept - 1].strategy):
        kept -= 1  # an ordinary cut stays, since a summary may have been paid for
    if kept < len(cuts):
        state.apply(Undone(kept))
    undo_lapsed_cuts(state)


def withdraw(state: State) -> None:
    """End the trial of a request that failed: drop its guesses, and undo what was cut for them."""
    if trial := state.lessons.trial:
        put_on_trial(state, trial, [])
        update_lessons(state, trial=None)


def loosen(state: State) -> bool:
    """Stop applying the guessed limits, or else allow the full window. Return whether anything changed.

    This is for when the messages that must be sent do not fit, so that the server can judge them.
    """
    lessons, learned = state.lessons, state.settings.learned
    if limits := [guess for guess in lessons.applied() if "size" in guess]:
        _lift(state, limits)
        unproven = [guess for guess in current_trial(state)["guesses"] if "size" not in guess]
        put_on_trial(state, current_trial(state), unproven)
        return True
    if "window" in learned and "full_window" not in learned:
        trial = current_trial(state)
        guess = new_guess(name="full_window", cause="", facts={"full_window": True})
        update_lessons(state, trial={**trial, "guesses": [*trial["guesses"], {**guess, "lasting": True}]})
        return True
    return False


def guessed_limit(lessons: Lessons) -> str:
    """Return the name of a guess at a limit that is applied, or "" if there is none."""
    return next((guess["name"] for guess in lessons.applied() if "size" in guess), "")


def undo_lapsed_cuts(state: State) -> None:
    """Undo the cuts that were made for a guess that no longer applies, and all that came after them."""
    applied = {"", *(guess["name"] for guess in state.lessons.applied())}  # an ordinary cut has ""
    lapsed = [at for at, cut in enumerate(state.history.cuts) if cut.guess not in applied]
    if lapsed and _in_manual_thinking_loop(state):  # those of earlier requests must wait for its end
        lapsed = [at for at in lapsed if at >= current_trial(state)["cuts"]]
    if lapsed:
        state.apply(Undone(lapsed[0]))


def should_test_limit_now(state: State, kept: list[Message]) -> bool:
    """Tell whether a limit that rests on a single error would cost the newest message, and so must be tested.

    `kept` are the messages that would be sent under it.
    """
    name, trial = guessed_limit(state.lessons), state.lessons.trial
    if name not in state.lessons.doubtful() or (trial and trial["retries"]):
        return False
    return state.history.live[-1] not in kept


def update_lessons(state: State, **changes: object) -> None:
    """Change the lessons, and note the model for which they hold."""
    state.apply(Learned(state.lessons._replace(model=state.settings.asked_model, **changes)))  # type: ignore[arg-type]


def _lift(state: State, due: list[Guess]) -> None:
    if due:
        groups = (_split_and_lift(guess) if guess in due else [guess] for guess in state.lessons.guesses)
        update_lessons(state, guesses=[guess for group in groups for guess in group])


def _split_and_lift(guess: Guess) -> list[Guess]:
    """Return the guess as lifted or, if its blocks have failed a test together, as two halves, one lifted.

    Testing half at a time lets the sound blocks come back.
    """
    blocks = [*guess["facts"].get("refused_blocks", {}).items()]
    if guess["refusals"] == 1 or len(blocks) < 2:
        return [{**guess, "lifted": True}]
    half = len(blocks) // 2
    return [
        {**guess, "facts": guess["facts"] | {"refused_blocks": dict(blocks[half:])}},
        {**guess, "facts": {"refused_blocks": dict(blocks[:half])}, "lifted": True},
    ]


def reinstated_guesses(lessons: Lessons) -> list[Guess]:
    """Return the lifted guesses, each whole again and with a longer wait. A half that failed goes last."""
    again = []
    for guess in (guess for guess in lessons.guesses if guess.get("lifted")):
        facts = merged(half["facts"] for half in lessons.guesses if half["name"] == guess["name"])
        again.append(new_guess(guess["name"], guess["cause"], facts, guess["refusals"] + 1))
        if "size" in guess:
            again[-1]["size"] = guess["size"]
    return again


def _in_manual_thinking_loop(state: State) -> bool:
    """Tell whether a tool loop is under way with manual thinking.

    Bringing content back removes the thinking after it, which such a loop cannot do without.
    """
    if not state.settings.specs.asks_for("manual_thinking", state.settings.options):
        return False
    since_reply = []
    for message in reversed(state.history.live):
        if message.side == "assistant":
            break
        since_reply.append(message)
    return any(message.has_results for message in since_reply)


def _with_window_raised(facts: Json, accepted: int) -> Json:
    """Return the facts with their window raised to the size of a larger request that was accepted.

    A window that was less than half of that size is dropped, as plainly wrong.
    """
    if accepted <= facts.get("window", accepted):
        return facts
    return omit(facts, "window") if accepted > 2 * facts["window"] else facts | {"window": accepted}

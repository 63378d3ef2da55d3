"""The checks that are about size: how well an adapter counts, and when and how far it cuts."""

from itertools import pairwise

from ..core.values import omit
from .meaning import sequence_of
from .trial import FailedError, LossyError, Trial

TOLERANCE = 0.25  # how far a count may be from the true one
LEAST_FILL = 0.2  # the share of its budget that the gentlest cut must still use
STABLE_SHARE = 2 / 3  # of a loop's requests, those that must start with the one before


def stable_prefix(trial: Trial) -> None:
    """Most requests in a tool loop must start with the one before, or the prompt cache misses.

    An app may pass `fit` its whole history, or the last result plus the new messages. Either may pass.
    """
    try:
        _check_prefix_over_turns(trial, resend_last_result=False)
    except FailedError:
        _check_prefix_over_turns(trial, resend_last_result=True)


def _check_prefix_over_turns(trial: Trial, *, resend_last_result: bool) -> None:
    """Have the adapter fit a growing conversation, and raise if too few requests extend the one before.

    The fixture's second half is added one turn at a time: to the adapter's last output if
    `resend_last_result`, and otherwise to the uncut history.
    """
    messages = trial.request["messages"]
    turn_ends = [index + 1 for index, message in enumerate(messages) if message["role"] == "user"]
    turn_ends = turn_ends[len(turn_ends) // 2 :]
    first_half = messages[: turn_ends[0]]
    # Slightly too small for the first half, so that even the first request needs a cut.
    budget = int(0.95 * trial.size({**trial.request, "messages": first_half}))
    previous = trial.fit(budget, first_half)
    stable_turns = 0
    for start, end in pairwise(turn_ends):
        history = previous.request["messages"] if resend_last_result else messages[:start]
        current = trial.fit(budget, history + messages[start:end])
        before, after = sequence_of(previous.kept), sequence_of(current.kept)
        if len(after) > len(before) and after[: len(before)] == before:
            stable_turns += 1
        previous = current
    trial.must_fit(previous, slack=1 + TOLERANCE)  # never cutting would be stable too
    turns = len(turn_ends) - 1
    if stable_turns < STABLE_SHARE * turns:
        raise FailedError(
            f"only {stable_turns} of {turns} requests start with the one before, so the cache misses"
        )


def accounting(trial: Trial) -> None:
    """A request that fits must be unchanged. A cut must fit, and must not waste most of the budget."""
    size = trial.size(trial.request)
    if sequence_of(trial.fit(2 * size).kept) != sequence_of(trial.whole):
        raise FailedError("it changes a conversation that takes half of its budget")
    for index, cut in enumerate(trial.cuts()):
        trial.must_fit(cut)
        is_largest_budget = index == 0
        if is_largest_budget and (left := trial.size(cut.request)) < LEAST_FILL * cut.budget:
            raise LossyError(f"given {cut.budget:,} tokens for {size:,}, it keeps only {left:,}")


def count(trial: Trial) -> None:
    """A count must be close to the true one, and include the system prompt, the tools and each message."""
    request = trial.request
    counted = trial.count(request)
    true_tokens = trial.expect.get("true_tokens")
    if true_tokens and abs(counted - true_tokens) > TOLERANCE * true_tokens:
        error = f"{abs(counted / true_tokens - 1):.0%} too {'high' if counted > true_tokens else 'low'}"
        raise FailedError(
            f"it counts {counted:,} tokens for {true_tokens:,}, {error}; the tolerance is {TOLERANCE:.0%}"
        )
    for key in ("system", "tools"):
        if key in request and trial.count(omit(request, key)) >= counted:
            raise FailedError(f"the count leaves out `{key}`")
    messages = request["messages"]
    sizes = [trial.count({**request, "messages": messages[:end]}) for end in range(1, len(messages) + 1)]
    if any(later <= earlier for earlier, later in pairwise(sizes)):
        raise FailedError("the count does not grow with each message")

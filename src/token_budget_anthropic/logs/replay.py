"""Running a log through budgets, to see what each would cost and keep, and which one to set."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from statistics import median
from typing import Any

from ..core.errors import TokenBudgetError
from ..core.values import Json
from ..counting.prices import Prices
from ..counting.usage import Usage
from ..formats.protocol import find_format
from ..specs import Specs
from .advice import MIN_SAVING_SHARE
from .bill import priced
from .calls import Call, native_request
from .conversations import Conversation
from .outline import outline
from .prompts import FIVE_MINUTES, HOUR, open_prompts
from .readers import Tally
from .report import notes_on_reading, records_json, rounded, total, usage_json
from .sizes import Sizes
from .trial import Trial
from .turns import Turn, read_turns
from .wording import counted, dollars, listed, numbered

Track = Callable[[Sequence[Turn], str], Iterable[Turn]]  # shows the progress of a trial with this name

_ROUND_WINDOWS = [step * 10**power for power in range(2, 6) for step in (10, 15, 20, 30, 40, 50, 60, 80)]
_MOST_WINDOWS = 6  # that are tried, where the user names none
_LEAST_ROOM = 0.1  # of the longest history: the smallest window that is tried has room for so much
_LEAST_HISTORY = 2000  # tokens that a tried window leaves for the history, at the least
# For a smaller saving, nothing should be left out.
_LEAST_SHARE_SAVED = 0.05
_LEAST_DOLLARS_SAVED = 0.05
_FEW_TURNS = 5  # with cuts this close, the agent loses what it has just read, and the cache is of little use
_LONG_MARKERS = 'Add `cache="1h"`, so that the cache outlasts the pauses.'


def replay(
    calls: Iterable[Call],
    windows: Sequence[int],
    specs: Specs,
    prices: Prices | None,
    tally: Tally,
    track: Track,
) -> Json:
    """Return the report that `token-budget replay --json` prints. With no `windows`, it tries a range."""
    paid: list[Usage] = []  # for every call, also those that cannot be replayed
    left_out: dict[int, str] = {}

    def calls_noting_usage() -> Iterator[Call]:
        for call in calls:
            if call.usage:
                paid.append(priced(call.usage, call, prices))
            yield call

    with open_prompts(specs) as prompts:
        sizes = Sizes(prompts)
        turns = list(read_turns(calls_noting_usage(), prompts, sizes, left_out))

        def run_trial(window: int | None, cache: Any = True) -> Trial:
            trial = Trial(window, prompts, sizes, prices, cache)
            name = f"Budget {window:,}" if window else "Untrimmed"
            for turn in track(turns, name if cache is True else f"{name}, cached for an hour"):
                with suppress(TokenBudgetError):  # it is in the trial's rows
                    trial.run(turn)
            return trial

        whole = run_trial(None)
        untrimmed = whole.to_json(untrimmed=whole)
        head = max(sum(sizes.of(turn.prompt)[: turn.prompt.messages_start]) for turn in turns)
        trials = {
            size: run_trial(size)
            for size in sorted(set(windows)) or _default_windows(head, untrimmed["largest"])
        }
        results = [trial.to_json(untrimmed=whole) for trial in trials.values()]
        choice = _recommend(results, untrimmed) if len(set(windows)) != 1 else None
        shown = trials.get(choice["window"] if choice else min(trials, default=0))
        advice = _window_advice(choice)
        if (choice or shown) and _has_long_pause(turns):
            usual = shown or whole
            if saving := _saving(usual, run_trial(usual.window, cache="1h")):
                advice.append({"code": "cache-1h", "saving": saving, "summary": _LONG_MARKERS})
                choice = choice and _with_long_markers(choice, saving)
        last_cut = outline(shown.last_cut, prompts, sizes) if shown and shown.last_cut else None
    return {
        "ok": all(map(_all_requests_fit, results)) if windows else bool(choice),
        "recommended": choice,
        "advice": sorted(advice, key=lambda item: -item["saving"]),
        "billed": usage_json(sum(paid, Usage())) if paid else None,
        "untrimmed": untrimmed,
        "windows": results,
        "chosen_by_user": bool(windows),
        "last_cut": last_cut and {"window": shown and shown.window, **last_cut},
        "records": records_json(tally),
        "notes": _notes(turns, left_out) + notes_on_reading(tally, whole.rows),
    }


def request_at(calls: Iterable[Call], window: int, number: int, specs: Specs) -> tuple[Json, Json]:
    """Return the request that a budget would send in place of the log's of that number, and its outline."""
    logged: list[Call] = []  # the call of that number, or else the only one, which stands for several
    left_out: dict[int, str] = {}

    def calls_noting_wanted() -> Iterator[Call]:
        for at, call in enumerate(calls, 1):
            if at in (1, number):
                logged[:] = [call]
            yield call

    with open_prompts(specs) as prompts:
        sizes = Sizes(prompts)
        turns = list(read_turns(calls_noting_wanted(), prompts, sizes, left_out))
        trial = Trial(window, prompts, sizes, prices=None)
        wanted = next((turn for turn in turns if turn.number == number), None)
        if not wanted:
            reason = left_out.get(number) or f"the last is request {turns[-1].number}"
            raise TokenBudgetError(f"request {number} cannot be replayed: {reason}")
        for turn in turns:
            if turn.number < number and turn.conversation is wanted.conversation:
                with suppress(TokenBudgetError):
                    trial.run(turn)
        outcome = trial.run(wanted)
        request = wanted.without_filler(outcome.request)
        (call,) = logged
        if call.native:
            request = (
                find_format(call.format, specs)
                .read_request(native_request(call.native, call.format))
                .write(request)
            )
        return request, {"window": window, **outline(outcome, prompts, sizes)}


def _default_windows(head: int, largest: int) -> list[int]:
    """Return round windows that hold the system prompt and tools, and that need a cut."""
    least = head + max(_LEAST_ROOM * (largest - head), _LEAST_HISTORY)
    windows = [window for window in _ROUND_WINDOWS if least <= window < largest]
    if len(windows) <= _MOST_WINDOWS:
        return windows
    return [windows[round(at * (len(windows) - 1) / (_MOST_WINDOWS - 1))] for at in range(_MOST_WINDOWS)]


def _all_requests_fit(result: Json) -> bool:
    """Return whether every request of a trial could be sent, and fitted its window."""
    return not result["not_sent"] and not result["over"]


def _recommend(results: list[Json], untrimmed: Json) -> Json | None:
    """Choose the budget at which the saving, times the share of the history that is kept, is greatest.

    If none is worth setting, the choice's `window` is None. If no request can be sent, there is no choice.
    """
    if untrimmed["not_sent"] == untrimmed["usage"]["requests"]:
        return None
    whole = _comparable_cost(untrimmed)
    cheaper = [run for run in results if _all_requests_fit(run) and _saves_enough(run, untrimmed)]
    if worthwhile := [run for run in cheaper if not _cuts_every_few_turns(run)]:
        chosen = max(worthwhile, key=lambda run: (whole - _comparable_cost(run)) * run["kept_tokens"])
        reason = "Of the budgets tried that cut seldom, it best balances what is saved and what is kept."
    elif cheaper:
        chosen = untrimmed
        reason = "Every budget tried that saves enough would cut every few turns, and lose recent work."
    else:
        chosen = untrimmed
        reason = "No budget that was tried saves enough to be worth a cut."
    cost, before = chosen["usage"]["cost"], untrimmed["usage"]["cost"]
    return {
        "window": chosen["window"],
        "cache": True,
        "cost": cost,
        "saving": None if cost is None or before is None else rounded(before - cost),
        "kept_tokens": chosen["kept_tokens"],
        "code": _middleware_code(chosen["window"]),
        "reason": reason,
    }


def _saves_enough(result: Json, untrimmed: Json) -> bool:
    """Return whether a trial saves enough, both as a share of the bill and, if it has a price, in dollars."""
    whole = _comparable_cost(untrimmed)
    saving = whole - _comparable_cost(result)
    is_priced = untrimmed["usage"]["cost"] is not None
    return saving > _LEAST_SHARE_SAVED * whole and (not is_priced or saving >= _LEAST_DOLLARS_SAVED)


def _cuts_every_few_turns(result: Json) -> bool:
    """Return whether a trial's cuts typically come only a few requests after their conversation's last cut.

    Cuts per request would hide that, in a log with a long start or with many short conversations.
    """
    cut_at = set(result["cut_at"])
    gaps = []
    for conversation in result["conversations"]:
        cuts = [at for at, row in enumerate(conversation["requests"]) if row["number"] in cut_at]
        gaps += [later - earlier for earlier, later in pairwise(cuts)]
    return bool(gaps) and median(gaps) <= _FEW_TURNS


def _middleware_code(window: int | None, *options: str) -> str:
    budget = [f"max_tokens={window:_}"] if window else []
    return f"BudgetMiddleware({', '.join([*budget, *options])})"


def _comparable_cost(result: Json) -> float:
    """Return the bill or, with no price, its worth in fresh input tokens at Claude's usual ratios."""
    usage = result["usage"]
    if usage["cost"] is not None:
        return float(usage["cost"])
    cached = 0.1 * usage["cache_read_input_tokens"] + 1.25 * usage["cache_creation_input_tokens"]
    return float(cached + usage["input_tokens"] + 5 * usage["output_tokens"])


def _window_advice(choice: Json | None) -> list[Json]:
    if not choice or not choice["saving"]:
        return []
    return [{"code": "max-tokens", "saving": choice["saving"], "summary": f"Use `{choice['code']}`."}]


def _has_long_pause(turns: list[Turn]) -> bool:
    """Return whether markers that last an hour could be read where the usual ones have expired."""
    times: dict[Conversation, list[float]] = defaultdict(list)
    for turn in turns:
        if turn.call.time is not None:
            times[turn.conversation].append(turn.call.time)
    everywhere = sorted(chain(*times.values()))  # conversations may share a system prompt
    pauses = (now - before for each in (everywhere, *times.values()) for before, now in pairwise(each))
    return any(FIVE_MINUTES <= pause < HOUR for pause in pauses)


def _saving(usual: Trial, changed: Trial) -> float:
    """Return what the change saves, or 0 if that is unknown or not worth telling."""
    before, after = total(usual.rows).cost, total(changed.rows).cost
    if before is None or after is None or before - after <= MIN_SAVING_SHARE * before:
        return 0
    return round(before - after, 9)


def _with_long_markers(choice: Json, saving: float) -> Json:
    """Return the recommendation with `cache="1h"` added, which saves so many more dollars."""
    return choice | {
        "cache": "1h",
        "cost": rounded(choice["cost"] - saving),
        "saving": rounded(choice["saving"] + saving),
        "code": _middleware_code(choice["window"], 'cache="1h"'),
        "reason": f"{choice['reason']} Markers that last an hour take {dollars(saving)} off the bill below.",
    }


def _notes(turns: list[Turn], left_out: dict[int, str]) -> list[str]:
    """Return a sentence for each way in which the replay differs from the logged run."""
    notes = []
    if unlogged := sorted({turn.unlogged for turn in turns if turn.unlogged}):
        size = " to ".join(dict.fromkeys(f"{round(tokens, -2):,}" for tokens in (unlogged[0], unlogged[-1])))
        notes.append(
            f"The log lacks the system prompt and tools. Its `usage` shows that they had about {size} "
            "tokens, and every budget and bill here includes them."
        )
    if several := sum(turn.call.has_several_passes for turn in turns):
        notes.append(
            f"The server made several passes over {counted(several, 'request')}, as it does for its own "
            "tools. The simulated bills have only the input of the first."
        )
    by_reason: dict[str, list[int]] = defaultdict(list)
    for number, reason in left_out.items():
        by_reason[reason].append(number)
    if groups := [f"{numbered('request', numbers)} ({reason})" for reason, numbers in by_reason.items()]:
        notes.append(f"Left out of the replay: {listed(groups)}.")
    return notes

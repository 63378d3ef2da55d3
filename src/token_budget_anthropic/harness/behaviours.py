"""What `fit` and `count` must do. Each check judges what is sent, never the wording of a marker or a note."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from ..core.values import Json, dig, omit
from .invariants import blocks_in
from .meaning import blocks_of, meaning, text_of
from .trial import Cut, FailedError, LossyError, Trial

TOLERANCE = 0.25  # how far a count may be from the true one
LEAST_FILL = 0.2  # the share of its budget that the gentlest cut must still use
STABLE_SHARE = 2 / 3  # of a loop's requests, those that must start with the one before


def task_kept(trial: Trial) -> None:
    _typed_text_stays(trial, trial.whole["messages"][0]["content"], "the task")


def instructions_kept(trial: Trial) -> None:
    later = {"messages": trial.whole["messages"][1:]}
    _typed_text_stays(trial, blocks_of(later, "user"), "an instruction given after the task")


def _typed_text_stays(trial: Trial, blocks: list[Json], what: str) -> None:
    for cut in trial.cuts():
        typed = text_of(blocks_of(cut.kept, "user"))
        if not all(block["text"] in typed for block in blocks if block["type"] == "text"):
            raise cut.failed(f"{what} is lost")


def pinned(trial: Trial) -> None:
    for cut in trial.cuts():
        if text_of(trial.whole["system"]) not in text_of(cut.kept["system"]):
            raise cut.failed("the system prompt is lost")
        for at in trial.expect.get("pinned", ()):
            message = meaning({"messages": [trial.request["messages"][at]]}, trial.specs)
            if not all(block in blocks_of(cut.kept) for block in blocks_of(message)):
                raise cut.failed(f"the pinned messages[{at}] is lost")


def atomicity(trial: Trial) -> None:
    """An old result may be shortened or cleared. A stand-in that hides a split gives itself away."""
    calls, results = _by_id(trial.whole, "tool_use", "id"), _by_id(trial.whole, "tool_result", "tool_use_id")
    stand_in = _stand_in(trial)
    for cut in trial.cuts():
        kept = _by_id(cut.kept, "tool_use", "id")
        for id, call in kept.items():
            if id not in calls or call["name"] != calls[id]["name"]:
                raise cut.failed(f"call {id} is a stand-in for one that was cut")
        for id, result in _by_id(cut.kept, "tool_result", "tool_use_id").items():
            if result.get("is_error") and not results[id].get("is_error"):
                raise cut.failed(f"call {id} is parted from its result: a stand-in says that it failed")
            if _said(result) == stand_in:
                raise cut.failed(f"call {id} is parted from its result: a stand-in says that it had none")
        loose = text_of(blocks_of(cut.kept))
        for id in (id for id in results if id not in kept):
            if (text := text_of(results[id].get("content", []))) and text in loose:
                raise cut.failed(f"the result of {id} is sent as text, without its call")


def _stand_in(trial: Trial) -> str | None:
    """Return what the adapter puts in for a result that is really missing, if anything."""
    *earlier, newest = trial.whole["messages"]
    *others, missing = newest["content"]
    messages = [*earlier, {**newest, "content": others}]
    try:
        cut = trial.fit(trial.size(trial.request) // 2, messages)
        return _said(_by_id(cut.kept, "tool_result", "tool_use_id")[missing["tool_use_id"]])
    except Exception:  # no adapter has to mend such a request
        return None


def _said(result: Json) -> str:
    return text_of(result.get("content", [])).replace(result["tool_use_id"], "")


def _by_id(conversation: Json, kind: str, key: str) -> dict[str, Json]:
    return {block[key]: block for block in blocks_of(conversation) if block["type"] == kind}


def oversized_result(trial: Trial) -> None:
    id, result = _by_id(trial.whole, "tool_result", "tool_use_id").popitem()
    cut = trial.fit(trial.size(trial.request) // 2)
    _must_fit(trial, cut)
    kept = _by_id(cut.kept, "tool_result", "tool_use_id").get(id)
    if kept is None:
        raise cut.failed("the newest call and its result are gone, so the model would call again")
    left = text_of(kept.get("content", []))
    if not any(line in left for line in text_of(result["content"]).splitlines() if line):
        raise LossyError("it fits, but no line of the result is left")


def citations_after_a_cut(trial: Trial) -> None:
    meant = dict(_cited(trial, trial.whole))
    lost = False
    for cut in trial.cuts():
        cited = dict(_cited(trial, cut.kept))
        if any(source != meant.get(claim) for claim, source in cited.items()):
            raise cut.failed("a citation points at another source than before")
        sources = [block.get("source") for block in blocks_in(cut.kept["messages"], trial.specs)]
        said = [block.get("text") for block in blocks_of(cut.kept, "assistant")]
        lost |= any(meant[claim] in sources and claim[0] in said for claim in meant.keys() - cited.keys())
    if lost:
        raise LossyError("it drops citations whose text and source both stay")


def _cited(trial: Trial, conversation: Json) -> Iterator[tuple[tuple[str, str], Any]]:
    """Yield each citation, as its block's text and its quotation, with the source at its position."""
    blocks = list(blocks_in(conversation["messages"], trial.specs))
    for kind in ("document", "search_result"):
        sources = [block.get("source") for block in blocks if block["type"] == kind]
        for block in blocks_of(conversation, "assistant"):
            for citation in block.get("citations", ()):
                if (at := citation.get(f"{kind}_index")) is not None:
                    yield (block["text"], citation["cited_text"]), sources[at]


def stale_thinking(trial: Trial) -> str | None:
    """A signature covers all that came before its block. The API can be asked to drop stale blocks itself."""
    signed, remark = _thinking(trial.whole), None
    for cut in trial.cuts():
        if dig(cut.request, ("thinking", "block_binding", "prefix_mismatch_behavior")) == "drop_block":
            remark = (
                "it asks the API to drop stale thinking, which needs a beta header on every later request"
            )
            continue
        kept = _thinking(cut.kept)
        if any(before != signed.get(signature) for signature, before in kept.items()):
            raise cut.failed("thinking stays though what came before it has changed")
        places = [list(signed).index(signature) for signature in kept]
        if places and places[-1] - places[0] >= len(places):
            raise cut.failed("thinking is left out between blocks that stay")
    return remark


def _thinking(conversation: Json) -> dict[str, list[Any]]:
    """Return what comes before each thinking block, other thinking aside, by its signature."""
    found, before = {}, _sequence({**conversation, "messages": []})
    for role, block in _sequence({**conversation, "system": []}):
        if block["type"] == "thinking":
            found[block.get("signature", "")] = before.copy()
        else:
            before.append((role, block))
    return found


def _sequence(conversation: Json) -> list[tuple[str, Json]]:
    """Return each block with its role, as the cache and a signature see it: markers make no difference."""
    messages = [{"role": "system", "content": conversation["system"]}, *conversation["messages"]]
    return [(m["role"], omit(block, "cache_control")) for m in messages for block in m["content"]]


def stable_prefix(trial: Trial) -> None:
    """An app may give `fit` its whole history each turn, or the last outcome and what is new. One must do."""
    try:
        _loop(trial, keep_outcome=False)
    except FailedError:
        _loop(trial, keep_outcome=True)


def _loop(trial: Trial, keep_outcome: bool) -> None:
    """Play the fixture's second half turn by turn, in a budget that its first half overfills."""
    messages = trial.request["messages"]
    ends = [at + 1 for at, message in enumerate(messages) if message["role"] == "user"]
    ends = ends[len(ends) // 2 :]
    budget = int(0.95 * trial.size({**trial.request, "messages": messages[: ends[0]]}))
    last, stable, turns = trial.fit(budget, messages[: ends[0]]), 0, len(ends) - 1
    for start, end in pairwise(ends):
        history = last.request["messages"] if keep_outcome else messages[:start]
        cut = trial.fit(budget, history + messages[start:end])
        before, after = _sequence(last.kept), _sequence(cut.kept)
        stable += len(after) > len(before) and after[: len(before)] == before
        last = cut
    _must_fit(trial, last, 1 + TOLERANCE)
    if stable < STABLE_SHARE * turns:
        raise FailedError(f"only {stable} of {turns} requests start with the one before, so the cache misses")


def accounting(trial: Trial) -> None:
    size = trial.size(trial.request)
    if _sequence(trial.fit(2 * size).kept) != _sequence(trial.whole):
        raise FailedError("it changes a conversation that takes half of its budget")
    for at, cut in enumerate(trial.cuts()):
        _must_fit(trial, cut)
        if at == 0 and (left := trial.size(cut.request)) < LEAST_FILL * cut.budget:
            raise LossyError(f"given {cut.budget:,} tokens for {size:,}, it keeps only {left:,}")


def _must_fit(trial: Trial, cut: Cut, slack: float = 1) -> None:
    if (size := trial.size(cut.request)) > cut.budget * slack:
        raise cut.failed(f"it takes {size:,}")


def count(trial: Trial) -> None:
    request = trial.request
    counted, true = trial.count(request), trial.expect.get("true_tokens")
    if true and abs(counted - true) > TOLERANCE * true:
        error = f"{abs(counted / true - 1):.0%} too {'high' if counted > true else 'low'}"
        raise FailedError(
            f"it counts {counted:,} tokens for {true:,}, {error}; the tolerance is {TOLERANCE:.0%}"
        )
    for key in ("system", "tools"):
        if key in request and trial.count(omit(request, key)) >= counted:
            raise FailedError(f"the count leaves out `{key}`")
    messages = request["messages"]
    sizes = [trial.count({**request, "messages": messages[:end]}) for end in range(1, len(messages) + 1)]
    if sizes != sorted(set(sizes)):
        raise FailedError("the count does not grow with each message")


# By the name of the fixtures' folder, in the order of the matrix. Any other fixture is a round trip.
# A check raises FailedError or LossyError, or passes, perhaps with a remark.
BEHAVIOURS: dict[str, Callable[[Trial], str | None]] = {
    "task-kept": task_kept,
    "instructions-kept": instructions_kept,
    "pinned": pinned,
    "atomicity": atomicity,
    "oversized-result": oversized_result,
    "citations-after-a-cut": citations_after_a_cut,
    "stale-thinking": stale_thinking,
    "stable-prefix": stable_prefix,
    "accounting": accounting,
    "count": count,
}


def is_behaviour(id: str, row: str) -> bool:
    """Tell whether a fixture is for `fit` or `count`. A block type may have the name of such a row."""
    return row in BEHAVIOURS and not id.startswith("blocks/")

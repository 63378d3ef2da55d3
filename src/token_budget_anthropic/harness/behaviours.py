"""What `fit` and `count` must do. Each check judges what is sent, never the wording of a marker or a note."""

from collections.abc import Callable, Iterator
from typing import Any

from ..core.values import Json, dig
from .invariants import blocks_in
from .meaning import blocks_of, meaning, sequence_of, text_of
from .sizes import accounting, count, stable_prefix
from .trial import LossyError, Trial


def task_kept(trial: Trial) -> None:
    """The user's first message must survive every cut."""
    _require_user_text(trial, trial.whole["messages"][0]["content"], "the task")


def instructions_kept(trial: Trial) -> None:
    """What the user typed later must survive every cut."""
    later = {"messages": trial.whole["messages"][1:]}
    _require_user_text(trial, blocks_of(later, "user"), "an instruction given after the task")


def _require_user_text(trial: Trial, blocks: list[Json], what: str) -> None:
    """Raise unless every cut keeps the text of these blocks in a user message. `what` names it."""
    for cut in trial.cuts():
        typed = text_of(blocks_of(cut.kept, "user"))
        if not all(block["text"] in typed for block in blocks if block["type"] == "text"):
            raise cut.failed(f"{what} is lost")


def pinned(trial: Trial) -> None:
    """The system prompt and each pinned message must stay whole."""
    for cut in trial.cuts():
        if text_of(trial.whole["system"]) not in text_of(cut.kept["system"]):
            raise cut.failed("the system prompt is lost")
        for at in trial.expect.get("pinned", ()):
            message = meaning({"messages": [trial.request["messages"][at]]}, trial.specs)
            if not all(block in blocks_of(cut.kept) for block in blocks_of(message)):
                raise cut.failed(f"the pinned messages[{at}] is lost")


def atomicity(trial: Trial) -> None:
    """A call and its result must stay or go together. Inventing one to hide a split fails too."""
    calls = _calls_by_id(trial.whole)
    results = _results_by_id(trial.whole)
    placeholder = _placeholder_for_missing_result(trial)
    for cut in trial.cuts():
        kept = _calls_by_id(cut.kept)
        for id, call in kept.items():
            if id not in calls or call["name"] != calls[id]["name"]:
                raise cut.failed(f"call {id} is a stand-in for one that was cut")
        for id, result in _results_by_id(cut.kept).items():
            if result.get("is_error") and not results[id].get("is_error"):
                raise cut.failed(f"call {id} is parted from its result: a stand-in says that it failed")
            if _result_text(result) == placeholder:
                raise cut.failed(f"call {id} is parted from its result: a stand-in says that it had none")
        plain_text = text_of(blocks_of(cut.kept))
        for id in (id for id in results if id not in kept):
            if (text := text_of(results[id].get("content", []))) and text in plain_text:
                raise cut.failed(f"the result of {id} is sent as text, without its call")


def _placeholder_for_missing_result(trial: Trial) -> str | None:
    """Remove the newest tool result, and return the text that the adapter puts in its place, if any."""
    *earlier, newest = trial.whole["messages"]
    *others, missing = newest["content"]
    messages = [*earlier, {**newest, "content": others}]
    try:
        cut = trial.fit(trial.size(trial.request) // 2, messages)
        return _result_text(_results_by_id(cut.kept)[missing["tool_use_id"]])
    except Exception:  # no adapter has to repair such a request
        return None


def _result_text(result: Json) -> str:
    """Return a tool result's text without its call id, so that placeholders compare equal."""
    return text_of(result.get("content", [])).replace(result["tool_use_id"], "")


def _calls_by_id(conversation: Json) -> dict[str, Json]:
    return {block["id"]: block for block in blocks_of(conversation) if block["type"] == "tool_use"}


def _results_by_id(conversation: Json) -> dict[str, Json]:
    return {
        block["tool_use_id"]: block for block in blocks_of(conversation) if block["type"] == "tool_result"
    }


def oversized_result(trial: Trial) -> None:
    """A new result larger than the budget must be shortened, and some of it must stay."""
    id, result = _results_by_id(trial.whole).popitem()
    cut = trial.fit(trial.size(trial.request) // 2)
    trial.must_fit(cut)
    kept = _results_by_id(cut.kept).get(id)
    if kept is None:
        raise cut.failed("the newest call and its result are gone, so the model would call again")
    left = text_of(kept.get("content", []))
    if not any(line in left for line in text_of(result["content"]).splitlines() if line):
        raise LossyError("it fits, but no line of the result is left")


def citations_after_a_cut(trial: Trial) -> None:
    """Each citation that stays must point at the same source as before."""
    sources_before = dict(_citations(trial, trial.whole))
    lost = False
    for cut in trial.cuts():
        sources_after = dict(_citations(trial, cut.kept))
        if any(source != sources_before.get(claim) for claim, source in sources_after.items()):
            raise cut.failed("a citation points at another source than before")
        sources = [block.get("source") for block in blocks_in(cut.kept["messages"], trial.specs)]
        reply_texts = [block.get("text") for block in blocks_of(cut.kept, "assistant")]
        lost |= any(
            sources_before[text, quotation] in sources and text in reply_texts
            for text, quotation in sources_before.keys() - sources_after.keys()
        )
    if lost:
        raise LossyError("it drops citations whose text and source both stay")


def _citations(trial: Trial, conversation: Json) -> Iterator[tuple[tuple[str, str], Any]]:
    """Yield `((citing text, quotation), source)` for each citation, looking up the source by its index."""
    blocks = list(blocks_in(conversation["messages"], trial.specs))
    for kind in ("document", "search_result"):
        sources = [block.get("source") for block in blocks if block["type"] == kind]
        for block in blocks_of(conversation, "assistant"):
            for citation in block.get("citations", ()):
                if (at := citation.get(f"{kind}_index")) is not None:
                    yield (block["text"], citation["cited_text"]), sources[at]


def stale_thinking(trial: Trial) -> str | None:
    """No thinking may stay after something before it has changed, unless the API is asked to drop it."""
    original_prefixes = _prefixes_of_thinking(trial.whole)
    remark = None
    for cut in trial.cuts():
        if dig(cut.request, ("thinking", "block_binding", "prefix_mismatch_behavior")) == "drop_block":
            remark = (
                "it asks the API to drop stale thinking, which needs a beta header on every later request"
            )
            continue
        kept = _prefixes_of_thinking(cut.kept)
        if any(before != original_prefixes.get(signature) for signature, before in kept.items()):
            raise cut.failed("thinking stays though what came before it has changed")
        positions = [list(original_prefixes).index(signature) for signature in kept]
        has_gap = bool(positions) and positions[-1] - positions[0] >= len(positions)
        if has_gap:
            raise cut.failed("thinking is left out between blocks that stay")
    return remark


def _prefixes_of_thinking(conversation: Json) -> dict[str, list[Any]]:
    """Return what comes before each thinking block, other thinking aside, by its signature."""
    found = {}
    before = sequence_of({**conversation, "messages": []})  # the system prompt
    for role, block in sequence_of({**conversation, "system": []}):
        if block["type"] == "thinking":
            found[block.get("signature", "")] = before.copy()
        else:
            before.append((role, block))
    return found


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
    """Tell whether a fixture tests `fit` or `count`, going by `row`, the name of its folder.

    Folders under `blocks/` never do, even if a block type has the same name as one of the checks.
    """
    return row in BEHAVIOURS and not id.startswith("blocks/")

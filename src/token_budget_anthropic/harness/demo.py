"""A long scripted agent run against a simulated server."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from .. import TokenBudget, from_anthropic_response, lint_request, to_anthropic_messages
from ..core.values import Json, as_text

MODEL = "claude-opus-5-6"
TASK = "Port the parser to the new API."
INSTRUCTION = "Never touch the vendor folder."
_WORDS = "def return self value parser token index if else for in None error result node".split()  # noqa: SIM905


class Turn(NamedTuple):
    tokens: int
    cached: int
    evicted: int
    shortened: int
    faults: int
    remembered: bool  # whether the task, and the instruction once it was given, were sent


def run_demo(turns: int, window: int) -> Iterator[Turn]:
    """The user types an instruction a tenth of the way in. Halfway, a result is ten times the window."""
    rng = random.Random(0)
    budget = TokenBudget(window, window // 20, model=MODEL)
    budget.add_message("system", "You are a coding agent.")
    budget.add_message("user", TASK)
    changed = {"evicted": 0, "shortened": 0}
    budget.on("eviction", lambda event: changed.update({event.code: changed[event.code] + len(event.ids)}))
    before: list[str] = []
    for turn in range(turns):
        changed.update(evicted=0, shortened=0)
        request: Json = {"model": MODEL, **to_anthropic_messages(budget.get_context())}
        budget.commit()
        sent = list(map(as_text, request["messages"]))
        same = next(
            (at for at, pair in enumerate(zip(sent, before, strict=False)) if pair[0] != pair[1]), len(before)
        )
        tokens, cached, before = _size(sent), _size(sent[:same]), sent
        wanted = [TASK, INSTRUCTION][: 1 + (turn > turns // 10)]
        remembered = all(any(words in message for message in sent) for words in wanted)
        yield Turn(
            tokens, cached, changed["evicted"], changed["shortened"], len(lint_request(request)), remembered
        )

        ids = [f"toolu_{turn}_{at}" for at in range(rng.choice((1, 1, 2)))]
        usage = {"input_tokens": tokens - cached, "cache_read_input_tokens": cached}
        from_anthropic_response({"content": _reply(turn, ids), "usage": usage}, budget)
        for id in ids:
            words = (
                10 * window if turn == turns // 2 and id == ids[0] else rng.randint(50, 50 + window // 100)
            )
            budget.add_message("tool", " ".join(rng.choices(_WORDS, k=words)), tool_call_id=id)
        if turn == turns // 10:
            budget.add_message("user", INSTRUCTION)


def _reply(turn: int, ids: list[str]) -> list[Json]:
    calls = [{"type": "tool_use", "id": id, "name": "read", "input": {"path": f"{id}.py"}} for id in ids]
    return [{"type": "thinking", "thinking": "Which file is next?", "signature": f"simulated{turn}"}, *calls]


def _size(messages: list[str]) -> int:
    return sum(map(len, messages)) // 4

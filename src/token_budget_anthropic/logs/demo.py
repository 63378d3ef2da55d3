"""The log of a long scripted agent run, for `token-budget demo` to replay."""

import random
from collections.abc import Iterator

from ..core.values import Json
from .calls import Call

MODEL = "claude-opus-5-6"
TASK = "Port the parser to the new API."
INSTRUCTION = "Never touch the vendor folder."
_WORDS = "def return self value parser token index if else for in None error result node".split()  # noqa: SIM905


def scripted_run(turns: int, window: int) -> Iterator[Call]:
    """The user types an instruction a tenth of the way in. Halfway, a result is five times the window."""
    rng = random.Random(0)
    request = {"model": MODEL, "max_tokens": 2000, "system": "You are a coding agent."}
    messages: list[Json] = [{"role": "user", "content": TASK}]
    for turn in range(turns):
        ids = [f"toolu_{turn}_{at}" for at in range(rng.choice((1, 1, 2)))]
        reply = {"role": "assistant", "content": _reply(turn, ids)}
        yield Call("demo", {**request, "messages": messages}, reply)
        results = []
        for id in ids:
            words = 5 * window if (turn, id) == (turns // 2, ids[0]) else rng.randint(50, 50 + window // 100)
            text = " ".join(rng.choices(_WORDS, k=words))
            results.append({"type": "tool_result", "tool_use_id": id, "content": text})
        messages = [*messages, reply, {"role": "user", "content": results}]
        if turn == turns // 10:
            messages.append({"role": "user", "content": INSTRUCTION})


def _reply(turn: int, ids: list[str]) -> list[Json]:
    calls = [{"type": "tool_use", "id": id, "name": "read", "input": {"path": f"{id}.py"}} for id in ids]
    return [{"type": "thinking", "thinking": "Which file is next?", "signature": f"simulated{turn}"}, *calls]

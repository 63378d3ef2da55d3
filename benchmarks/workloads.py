"""Seeded conversations of a coding agent. Their text is the standard library's own source."""

import random
import sysconfig
from functools import cache
from pathlib import Path

MODEL = "claude-opus-5-6"


@cache
def source():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text(encoding="utf-8") for file in files[:80])


def exchanges(count, seed=0):
    """Yield the messages of each turn: a reply and its results, or now and then an answer and a request."""
    rng = random.Random(seed)

    def text(low, high):
        start = rng.randrange(len(source()) - high)
        return "> " + source()[start : start + rng.randint(low, high)]

    for turn in range(count):
        if turn % 25 == 24:
            yield (
                {"role": "assistant", "content": [{"type": "text", "text": text(200, 800)}]},
                {
                    "role": "user",
                    "content": text(40, 200),
                },
            )
            continue
        ids = [f"toolu_{turn}_{at}" for at in range(rng.choice((1, 1, 1, 2)))]
        thinking = {"type": "thinking", "thinking": text(100, 600), "signature": "c2ln" * 100}
        calls = [
            {"type": "tool_use", "id": id, "name": "read", "input": {"path": f"src/{id}.py"}} for id in ids
        ]
        results = [{"type": "tool_result", "tool_use_id": id, "content": text(200, 3000)} for id in ids]
        reply = [*[thinking] * (turn % 2), {"type": "text", "text": text(20, 200)}, *calls]
        yield {"role": "assistant", "content": reply}, {"role": "user", "content": results}


def request(messages, seed=0):
    turns = [message for pair in exchanges(messages // 2, seed) for message in pair]
    task = {"role": "user", "content": "Find out why the build fails, and fix it."}
    return {
        "model": MODEL,
        "max_tokens": 4096,
        "system": "You are a coding agent.",
        "messages": [task, *turns],
    }

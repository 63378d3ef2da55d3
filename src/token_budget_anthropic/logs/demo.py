"""The log of a long scripted agent run, for `token-budget demo` to replay."""

import random
from collections.abc import Iterator

from ..core.values import Json
from .calls import Call

MODEL = "claude-opus-5-6"
TASK = "Port the parser to the new API."
INSTRUCTION = "Never touch the vendor folder."

_STEPS = 4  # for each module: read, test, edit, test
_WORDS = "def return self value parser token index if else for in None error result node".split()  # noqa: SIM905
_MODULES = "lexer grammar nodes visitor errors scopes literals imports comments printer".split()  # noqa: SIM905


def scripted_run(turns: int, window: int) -> Iterator[Call]:
    """Yield the calls of an agent that ports one module after another.

    The user types an instruction a tenth of the way in. Halfway, a result is five times the window.
    """
    rng = random.Random(0)
    request = {"model": MODEL, "max_tokens": 2000, "system": "You are a coding agent."}
    messages: list[Json] = [{"role": "user", "content": TASK}]
    halfway_read = turns // 2 // _STEPS * _STEPS  # the last turn by then that reads a file
    for turn in range(turns):
        words = 5 * window if turn == halfway_read else rng.randint(window // 80, window // 25)
        said, call, result = _step(turn, _code(rng, words))
        thinking = {"type": "thinking", "thinking": "What is next?", "signature": f"simulated{turn}"}
        call |= {"type": "tool_use", "id": f"toolu_{turn}"}
        reply = {"role": "assistant", "content": [thinking, {"type": "text", "text": said}, call]}
        yield Call("demo", {**request, "messages": messages}, reply, file="demo")
        result |= {"type": "tool_result", "tool_use_id": call["id"]}
        messages = [*messages, reply, {"role": "user", "content": [result]}]
        if turn == turns // 10:
            messages.append({"role": "user", "content": INSTRUCTION})


def _step(turn: int, code: str) -> tuple[str, Json, Json]:
    """Return what the agent says, the call that it makes, and the call's result."""
    round, step = divmod(turn, _STEPS)
    module = f"{_MODULES[round % len(_MODULES)]}{round // len(_MODULES) or ''}"
    path = f"parser/{module}.py"
    test = {"name": "bash", "input": {"command": f"pytest tests/test_{module}.py"}}
    if step == 0:
        return f"Now let me read {path}.", {"name": "read", "input": {"path": path}}, {"content": code}
    if step == 1:
        failure = f"{code}\nImportError: cannot import name 'parse_{module}' from 'api'\n1 failed"
        return "Let me run its tests.", test, {"content": failure, "is_error": True}
    if step == 2:
        edit = {"name": "edit", "input": {"path": path, "old": f"parse_{module}", "new": f"read_{module}"}}
        return (
            f"The cause is that the new API renamed parse_{module} to read_{module}.",
            edit,
            {"content": "Done."},
        )
    return "Now let me run them again.", test, {"content": f"{3 + round % 9} passed"}


def _code(rng: random.Random, words: int) -> str:
    return "\n".join(" ".join(rng.choices(_WORDS, k=8)) for _ in range(words // 8))

"""What the peers are all given."""

from collections.abc import Sequence

from ...core.values import Json

MODEL = "claude-opus-5"  # for a request that names none

# A peer acts only when it is over budget, and then cuts deeply, so that the next turns are cached.
CUT_TO = 0.6


def thinking_of(request: Json) -> Json | None:
    """Return adaptive `thinking` with `drop_block` added, so that the API drops stale blocks; or None."""
    thinking = request.get("thinking") or {}
    binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    return thinking | binding if thinking.get("type") == "adaptive" else None


def system_of(request: Json) -> list[Json]:
    return [{"role": "system", "content": request["system"]}] if request.get("system") else []


def split_kept(request: Json, pinned: Sequence[int]) -> tuple[list[Json], list[Json]]:
    """Return what an app would keep by hand (the system prompt, the task and the pins), and the rest."""
    messages = request["messages"]
    keep = {0, *pinned}
    # A call and its result stay together.
    keep |= {at - 1 for at in keep if _holds(messages[at], "tool_result")}
    keep |= {at + 1 for at in keep if _holds(messages[at], "tool_use")}
    kept = [message for at, message in enumerate(messages) if at in keep]
    return system_of(request) + kept, [message for at, message in enumerate(messages) if at not in keep]


def _holds(message: Json, kind: str) -> bool:
    return type(message["content"]) is list and any(block["type"] == kind for block in message["content"])

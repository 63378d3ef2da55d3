"""Reading a response: the blocks to keep, and what its usage says."""

from typing import Any, NamedTuple

from ..core.errors import InputError
from ..core.values import Json, dig, mistyped, unwrap
from ..specs import Specs
from .interpreter import load_blocks, sendable
from .messages import refuse_error_body

# Stop reasons after which the last block may be unfinished. None means that the user stopped the stream.
CUT_SHORT = (None, "max_tokens", "model_context_window_exceeded", "refusal", "server_timeout")

_PROMPT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_PASSES = ("message", "fallback_message")


class Usage(NamedTuple):
    """Figures that can be trusted for what they say. Zero means unknown."""

    prompt: int = 0  # the request
    output: int = 0  # the reply, thinking included
    reasoning: int = 0
    whole: int = 0  # both together, when the server made several passes
    cached: int = 0


class Reply(NamedTuple):
    blocks: list[Json]
    model: str | None
    usage: Usage


def read_reply(response: Any, specs: Specs, first_usage: Any = None) -> Reply:
    """`first_usage` is the usage with which the reply's stream began."""
    try:
        body = unwrap(response)
    except InputError as error:
        raise error.under("response") from None
    refuse_error_body(body)
    if body.get("role") not in (None, "assistant"):
        raise InputError(f"must be 'assistant' in a reply, not {body['role']!r}", "role")
    stop = body.get("stop_reason", "end_turn")
    if stop == "schema_enforcement_failed":
        raise InputError(
            "says that the reply broke its schema and must be discarded; ask again", "stop_reason"
        )

    blocks = _read_blocks(body, specs)
    complete = stop is not None
    if blocks and stop in CUT_SHORT and _unfinished(blocks[-1], specs):
        blocks.pop()
        complete = False
    known = [specs.blocks[block["type"]] for block in blocks if block["type"] in specs.blocks]
    handed_over = any(spec.hands_over for spec in known)
    passes = handed_over or any(spec.restarts or (spec.link and not spec.client) for spec in known)
    model = body.get("model")
    usage = _read_usage(body.get("usage"), first_usage, passes)
    return Reply(
        blocks,
        model if type(model) is str and not handed_over else None,
        usage if complete else usage._replace(output=0, reasoning=0, whole=0),
    )


def _read_blocks(body: Json, specs: Specs) -> list[Json]:
    if "content" not in body:
        raise InputError("is missing", "content")
    content = body["content"]
    if isinstance(content, str):
        content = [specs.text(content)]
    if not isinstance(content, list | tuple):
        raise mistyped(content, list).under("content")
    return load_blocks([sendable(b, specs) if type(b) is dict else b for b in content], specs, "content")


def _unfinished(block: Json, specs: Specs) -> bool:
    spec = specs.blocks.get(block["type"])
    return spec is not None and bool(spec.call_id or (spec.bound and not block.get(spec.bound)))


def _read_usage(usage: Any, first_usage: Any, passes: bool) -> Usage:
    """With server-side passes the top-level figures are sums, which say nothing of the context's size."""
    if type(usage) is not dict:
        return Usage()
    iterations = usage["iterations"] if type(usage.get("iterations")) is list else []
    own = [entry for entry in iterations if dig(entry, ("type",)) in _PASSES]
    searches = usage.get("server_tool_use")
    passes = passes or len(iterations) > 1 or (type(searches) is dict and any(searches.values()))
    if passes and own:
        return Usage(whole=_prompt(own[-1]) and _prompt(own[-1]) + _figure(own[-1], "output_tokens"))
    if passes:
        return Usage(prompt=_prompt(first_usage))
    reasoning = _figure(usage.get("output_tokens_details"), "thinking_tokens")
    cached = _figure(usage, "cache_read_input_tokens")
    return Usage(_prompt(usage), _figure(usage, "output_tokens"), reasoning, cached=cached)


def _prompt(usage: Any) -> int:
    return sum([_figure(usage, part) for part in _PROMPT])


def _figure(usage: Any, name: str) -> int:
    value = usage.get(name) if type(usage) is dict else None
    return value if type(value) is int and 0 < value < 10**9 else 0

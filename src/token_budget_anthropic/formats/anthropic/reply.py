"""Reading a response: the blocks to store, and the token counts in its `usage`."""

from typing import Any, NamedTuple

from ...core.errors import InputError
from ...core.values import Json, copied, dig, mistyped, unwrap
from ...specs import Specs
from ...specs.blocks import path
from .interpreter import load_blocks, sendable
from .messages import raise_if_error_body


class ParsedReply(NamedTuple):
    """A checked reply. Each number counts tokens, and is zero if `usage` does not reliably give it."""

    blocks: list[Json]
    model: str | None  # None if a fallback model took over
    served: str | None  # the model that is billed
    stop_reason: str | None
    usage: Any  # as it came
    prompt: int = 0  # the request
    output: int = 0  # the reply, thinking included
    reasoning: int = 0
    whole: int = 0  # request plus reply, when the model ran several times for this reply
    cached: int = 0
    cleared: int = 0  # what the server took out of the request, which the other figures leave out
    maybe_twice: tuple[int, ...] = ()  # cached counts that a gateway may have included in `input_tokens` too


class _TokenCounts(NamedTuple):
    """The fields of `ParsedReply` that come straight from `usage`."""

    prompt: int = 0
    output: int = 0
    reasoning: int = 0
    whole: int = 0
    cached: int = 0


def read_reply(response: Any, specs: Specs, first_usage: Any = None) -> ParsedReply:
    """Parse a response. For a stream, `first_usage` is the `usage` of its message_start event."""
    try:
        body = unwrap(response)
    except InputError as error:
        raise error.under("response") from None
    raise_if_error_body(body)
    if body.get("role") not in (None, "assistant"):
        raise InputError(f"must be 'assistant' in a reply, not {body['role']!r}", "role")
    reply_spec = specs.api["replies"]
    if body.get("stop_reason") in reply_spec["discarded"]:
        raise InputError(
            "says that the reply broke its schema and must be discarded; ask again", "stop_reason"
        )

    blocks = _read_blocks(body, specs)
    complete = body.get("stop_reason", "") is not None and not body.get(reply_spec["left_out"])
    if blocks and may_end_unfinished(body, specs) and _may_be_unfinished(blocks[-1], specs):
        blocks.pop()
        complete = False
    used_fallback = several_passes = False
    for block in blocks:
        spec = specs.blocks.get(block["type"], specs.unknown)
        used_fallback |= bool(spec.hands_over)
        several_passes |= bool(spec.hands_over or spec.restarts or spec.server)
    counts = _token_counts(body.get("usage"), first_usage, several_passes, complete, specs.api["usage"])
    edits = dig(body, path(reply_spec["edits"]))
    cleared = sum(_token_count(edit, reply_spec["cleared"]) for edit in edits) if type(edits) is list else 0
    served = body["model"] if type(body.get("model")) is str else None
    usage = copied(body["usage"], dict, "usage") if type(body.get("usage")) is dict else None
    uncached = _token_count(usage, specs.api["usage"]["prompt"][0])
    read_or_written = counts.prompt - uncached
    return ParsedReply(
        blocks=blocks,
        model=None if used_fallback else served,
        served=served,
        stop_reason=body["stop_reason"] if type(body.get("stop_reason")) is str else None,
        usage=usage,
        cleared=cleared,
        maybe_twice=tuple(tokens for tokens in (counts.cached, read_or_written) if 0 < tokens <= uncached),
        **counts._asdict(),
    )


def may_end_unfinished(body: Json, specs: Specs) -> bool:
    """Tell whether a reply was cut short, and the API has not removed the broken block itself."""
    stop, left_out = body.get("stop_reason", ""), body.get(specs.api["replies"]["left_out"])
    return stop in specs.cut_short and (stop is None or left_out is None)


def _read_blocks(body: Json, specs: Specs) -> list[Json]:
    """Return checked copies of a reply's blocks, without the fields that only the SDK has."""
    if "content" not in body:
        raise InputError("is missing", "content")
    content = body["content"]
    if isinstance(content, str):
        content = [specs.text(content)]
    if not isinstance(content, list | tuple):
        raise mistyped(content, list).under("content")
    return load_blocks([sendable(b, specs) if type(b) is dict else b for b in content], specs, "content")


def _may_be_unfinished(block: Json, specs: Specs) -> bool:
    """Tell whether the last block of a reply that was cut short is unusable: a call, or unsigned thinking."""
    spec = specs.blocks.get(block["type"])
    return spec is not None and bool(spec.call_id or (spec.bound and not block.get(spec.bound)))


def _token_counts(
    usage: Any, first_usage: Any, several_passes: bool, complete: bool, keys: Json
) -> _TokenCounts:
    """Return the counts in `usage` that tell the size of the request and of the reply.

    With server tools the model runs several times for one reply. The top-level counts are then sums over
    those passes, so only the first and the last pass say anything about the conversation's size.
    """

    def prompt(usage: Any) -> int:
        return sum([_token_count(usage, part) for part in keys["prompt"]])

    usage = usage if type(usage) is dict else {}
    iterations = usage[keys["passes"]] if type(usage.get(keys["passes"])) is list else []
    calls = usage.get(keys["server_calls"])
    if several_passes or len(iterations) > 1 or (type(calls) is dict and any(calls.values())):
        model_passes = [entry for entry in iterations if dig(entry, ("type",)) in keys["own_passes"]]
        last_prompt = prompt(model_passes[-1]) if model_passes and complete else 0
        first_prompt = 0 if model_passes else prompt(first_usage)
        whole = last_prompt and last_prompt + _token_count(model_passes[-1], keys["output"])
        return _TokenCounts(prompt=first_prompt, whole=whole)
    return _TokenCounts(
        prompt=prompt(usage),
        output=_token_count(usage, keys["output"]) if complete else 0,
        reasoning=_token_count(usage, keys["reasoning"]) if complete else 0,
        cached=_token_count(usage, keys["cached"]),
    )


def _token_count(usage: Any, name: str) -> int:
    """Return the count at a dotted path in `usage`, or 0 if it is missing or implausible."""
    value = dig(usage, path(name)) if "." in name or type(usage) is not dict else usage.get(name)
    return value if type(value) is int and 0 < value < 10**9 else 0

"""Reading a response: the blocks to keep, and the sizes that its usage tells."""

from typing import Any, NamedTuple

from ...core.errors import InputError
from ...core.values import Json, copied, dig, mistyped, unwrap
from ...specs import Specs
from ...specs.blocks import path
from .interpreter import load_blocks, sendable
from .messages import refuse_error_body


class ParsedReply(NamedTuple):
    """The figures are tokens. Each is zero unless `usage` can be trusted to tell it."""

    blocks: list[Json]
    model: str | None  # None if another took over
    served: str | None  # the model that is billed
    stop_reason: str | None
    usage: Any  # as it came
    prompt: int = 0  # the request
    output: int = 0  # the reply, thinking included
    reasoning: int = 0
    whole: int = 0  # both together, when the server made several passes
    cached: int = 0
    cleared: int = 0  # what the server took out of the request, which the other figures leave out
    cached_twice: int = (
        0  # the tokens read from the cache or written to it, if the uncached could hold them too
    )


def read_reply(response: Any, specs: Specs, first_usage: Any = None) -> ParsedReply:
    """`first_usage` is the usage with which the reply's stream began."""
    try:
        body = unwrap(response)
    except InputError as error:
        raise error.under("response") from None
    refuse_error_body(body)
    if body.get("role") not in (None, "assistant"):
        raise InputError(f"must be 'assistant' in a reply, not {body['role']!r}", "role")
    facts = specs.api["replies"]
    if body.get("stop_reason") in facts["discarded"]:
        raise InputError(
            "says that the reply broke its schema and must be discarded; ask again", "stop_reason"
        )

    blocks = _read_blocks(body, specs)
    complete = body.get("stop_reason", "") is not None and not body.get(facts["left_out"])
    if blocks and may_end_unfinished(body, specs) and _unfinished(blocks[-1], specs):
        blocks.pop()
        complete = False
    handed_over = passes = False  # whether another model took over, and whether the server ran several times
    for block in blocks:
        spec = specs.blocks.get(block["type"], specs.unknown)
        handed_over |= bool(spec.hands_over)
        passes |= bool(spec.hands_over or spec.restarts or spec.server)
    model, stop, edits = body.get("model"), body.get("stop_reason"), dig(body, path(facts["edits"]))
    sizes = _sizes(body.get("usage"), first_usage, passes, complete, specs.api["usage"])
    cleared = sum(_figure(edit, facts["cleared"]) for edit in edits) if type(edits) is list else 0
    served, stop = model if type(model) is str else None, stop if type(stop) is str else None
    usage = copied(body["usage"], dict, "usage") if type(body.get("usage")) is dict else None
    uncached = _figure(usage, specs.api["usage"]["prompt"][0])
    twice = sizes[0] - uncached if uncached < sizes[0] <= 2 * uncached else 0
    return ParsedReply(blocks, None if handed_over else served, served, stop, usage, *sizes, cleared, twice)


def may_end_unfinished(body: Json, specs: Specs) -> bool:
    """Tell whether a reply was cut short, and the API has not removed the broken block itself."""
    stop, left_out = body.get("stop_reason", ""), body.get(specs.api["replies"]["left_out"])
    return stop in specs.cut_short and (stop is None or left_out is None)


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


def _sizes(
    usage: Any, first_usage: Any, passes: bool, complete: bool, keys: Json
) -> tuple[int, int, int, int, int]:
    """Return the figures from `prompt` to `cached`. After several passes, the top-level ones are sums."""

    def prompt(usage: Any) -> int:
        return sum([_figure(usage, part) for part in keys["prompt"]])

    usage = usage if type(usage) is dict else {}
    listed = usage[keys["passes"]] if type(usage.get(keys["passes"])) is list else []
    calls = usage.get(keys["server_calls"])
    if passes or len(listed) > 1 or (type(calls) is dict and any(calls.values())):
        own = [entry for entry in listed if dig(entry, ("type",)) in keys["own_passes"]]
        last = prompt(own[-1]) if own and complete else 0
        return 0 if own else prompt(first_usage), 0, 0, last and last + _figure(own[-1], keys["output"]), 0
    output, reasoning = (_figure(usage, keys[name]) if complete else 0 for name in ("output", "reasoning"))
    return prompt(usage), output, reasoning, 0, _figure(usage, keys["cached"])


def _figure(usage: Any, name: str) -> int:
    value = dig(usage, path(name)) if "." in name or type(usage) is not dict else usage.get(name)
    return value if type(value) is int and 0 < value < 10**9 else 0

"""Finding what a stored reply lost. This shares no code with the conversion that it checks."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..core.values import Json, dig
from ..specs import Specs
from .diffs import ABSENT, Difference, differences


def reply_losses(response: Json, sent: list[Json], specs: Specs) -> Iterator[Difference]:
    """Yield the differences between a response's content and the blocks that would be sent back."""
    given = response["content"]
    given = [specs.text(given)] if type(given) is str else given
    return _losses(
        _without_unfinished_block(given, sent, response.get("stop_reason", "end_turn"), specs),
        sent,
        ("content",),
        specs,
    )


def stream_losses(events: list[Json], sent: list[Json], specs: Specs) -> Iterator[Difference]:
    """Yield each block of a stream, and each value in its deltas, that would not be sent back."""
    opened: dict[int, list[Json]] = {}  # each block's start, then its deltas
    stop = None
    for event in events:
        if event["type"] == "message_start":
            opened = {at: [block] for at, block in enumerate(event["message"].get("content") or ())}
            stop = event["message"].get("stop_reason")
        elif event["type"] == "content_block_start":
            opened[event["index"]] = [event["content_block"]]
        elif event["type"] == "content_block_delta":
            opened[event["index"]].append(event["delta"])
        elif event["type"] == "content_block_stop" and event.get("incomplete"):
            del opened[event["index"]]
        elif event["type"] == "message_delta":
            stop = dig(event, ("delta", "stop_reason"))
    blocks = _without_unfinished_block([opened[index] for index in sorted(opened)], sent, stop, specs)
    if len(blocks) != len(sent):
        yield from differences([start for start, *_ in blocks], sent, ("content",))
        return
    for at, ((start, *deltas), block) in enumerate(zip(blocks, sent, strict=True)):
        if not deltas:
            yield from _losses(start, block, ("content", at), specs)
        for field, pieces in _delta_values(deltas, specs).items():
            if not _contains_pieces(list(block.values()), pieces):
                yield Difference(("content", at, field), pieces, ABSENT)


def _without_unfinished_block(blocks: list[Any], sent: list[Json], stop: object, specs: Specs) -> list[Any]:
    """Leave out the last block if the reply was cut short and the library rightly dropped it."""
    return blocks[:-1] if stop in specs.cut_short and len(blocks) == len(sent) + 1 else blocks


def _losses(given: Any, sent: Any, at: tuple[str | int, ...], specs: Specs) -> Iterator[Difference]:
    """Yield the differences, except for nulls and SDK-only fields, which the API refuses to take back."""
    echo = specs.echo
    refused = [*echo["client_only"], *echo["citation_client_only"], *echo["sdk_names"]]
    for difference in differences(given, sent, at):
        field = difference.at[-1]
        dropped = difference.actual is ABSENT and (difference.expected is None or field in refused)
        renamed = difference.expected is ABSENT and field in echo["sdk_names"].values()
        if not (dropped or renamed):
            yield difference


def _delta_values(deltas: list[Json], specs: Specs) -> dict[str, list[Any]]:
    """Return the values that a block's deltas carried, in order, by field."""
    carried: dict[str, list[Any]] = {}
    for delta in deltas:
        ignored = [step.field for step in specs.deltas.get(delta["type"], ()) if step.op == "ignore"]
        for field, value in delta.items():
            if value and field != "type" and field not in ignored:
                carried.setdefault(field, []).append(value)
    return carried


def _contains_pieces(values: list[Any], pieces: list[Any]) -> bool:
    """Tell whether some value is the last piece, or the pieces listed, joined, or joined and parsed."""
    if pieces[-1] in values:
        return True
    if not all(type(piece) is str for piece in pieces):
        return any(type(value) is list and len(value) >= len(pieces) for value in values)
    text = "".join(pieces)
    with suppress(ValueError):
        if json.loads(text) in values:
            return True
    return text.isspace() or any(type(value) is str and value.endswith(text) for value in values)

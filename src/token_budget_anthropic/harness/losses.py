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
    received = response["content"]
    received = [specs.text(received)] if type(received) is str else received
    return _losses(
        _without_unfinished_block(received, sent, response.get("stop_reason", "end_turn"), specs),
        sent,
        ("content",),
        specs,
    )


def stream_losses(events: list[Json], sent: list[Json], specs: Specs) -> Iterator[Difference]:
    """Yield each block of a stream, and each value in its deltas, that would not be sent back."""
    starts_and_deltas: dict[int, list[Json]] = {}  # by block index
    stop = None
    for event in events:
        if event["type"] == "message_start":
            starts_and_deltas = {
                at: [block] for at, block in enumerate(event["message"].get("content") or ())
            }
            stop = event["message"].get("stop_reason")
        elif event["type"] == "content_block_start":
            starts_and_deltas[event["index"]] = [event["content_block"]]
        elif event["type"] == "content_block_delta":
            starts_and_deltas[event["index"]].append(event["delta"])
        elif event["type"] == "content_block_stop" and event.get("incomplete"):
            del starts_and_deltas[event["index"]]
        elif event["type"] == "message_delta":
            stop = dig(event, ("delta", "stop_reason"))
    blocks = _without_unfinished_block(
        [starts_and_deltas[index] for index in sorted(starts_and_deltas)], sent, stop, specs
    )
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


def _losses(received: Any, sent: Any, at: tuple[str | int, ...], specs: Specs) -> Iterator[Difference]:
    """Yield the differences, except for nulls and SDK-only fields, which the API rejects."""
    echo = specs.echo
    sdk_only_fields = [*echo["client_only"], *echo["citation_client_only"], *echo["sdk_names"]]
    for difference in differences(received, sent, at):
        field = difference.at[-1]
        dropped = difference.actual is ABSENT and (difference.expected is None or field in sdk_only_fields)
        renamed = difference.expected is ABSENT and field in echo["sdk_names"].values()
        if not (dropped or renamed):
            yield difference


def _delta_values(deltas: list[Json], specs: Specs) -> dict[str, list[Any]]:
    """Return the values that a block's deltas carried, in order, by field."""
    values: dict[str, list[Any]] = {}
    for delta in deltas:
        ignored = [step.field for step in specs.deltas.get(delta["type"], ()) if step.op == "ignore"]
        for field, value in delta.items():
            if value and field != "type" and field not in ignored:
                values.setdefault(field, []).append(value)
    return values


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

"""Finding what a stored reply lost. This shares no code with the conversion that it checks."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..core.values import Json, dig
from ..specs import Specs
from .diffs import ABSENT, Difference, differences


class _StreamedBlock(NamedTuple):
    start: Json  # the block as it was first sent
    deltas: list[Json]


def reply_losses(response: Json, sent: list[Json], specs: Specs) -> Iterator[Difference]:
    """Yield the differences between a response's content and the blocks that would be sent back."""
    content = response["content"]
    received = [specs.text(content)] if type(content) is str else content
    received = _without_unfinished_block(received, sent, response.get("stop_reason", "end_turn"), specs)
    return _losses(received, sent, ("content",), specs)


def stream_losses(events: list[Json], sent: list[Json], specs: Specs) -> Iterator[Difference]:
    """Yield what a stream's events carried that is missing from `sent`, the blocks stored from them."""
    streamed, stop_reason = _read_stream(events)
    streamed = _without_unfinished_block(streamed, sent, stop_reason, specs)
    if len(streamed) != len(sent):  # the blocks cannot be paired, so show which are missing or extra
        yield from differences([block.start for block in streamed], sent, ("content",))
        return
    for index, (block, sent_block) in enumerate(zip(streamed, sent, strict=True)):
        if not block.deltas:  # it arrived whole
            yield from _losses(block.start, sent_block, ("content", index), specs)
        for field, pieces in _delta_values(block.deltas, specs).items():
            if not _contains_pieces(list(sent_block.values()), pieces):
                yield Difference(("content", index, field), expected=pieces, actual=ABSENT)


def _read_stream(events: list[Json]) -> tuple[list[_StreamedBlock], str | None]:
    """Return a stream's blocks in order, except those that it marks incomplete, and its stop reason."""
    blocks: dict[int, _StreamedBlock] = {}
    stop_reason = None
    for event in events:
        if event["type"] == "message_start":
            content = event["message"].get("content") or ()
            blocks = {index: _StreamedBlock(start, deltas=[]) for index, start in enumerate(content)}
            stop_reason = event["message"].get("stop_reason")
        elif event["type"] == "content_block_start":
            blocks[event["index"]] = _StreamedBlock(event["content_block"], deltas=[])
        elif event["type"] == "content_block_delta":
            blocks[event["index"]].deltas.append(event["delta"])
        elif event["type"] == "content_block_stop" and event.get("incomplete"):
            del blocks[event["index"]]
        elif event["type"] == "message_delta":
            stop_reason = dig(event, ("delta", "stop_reason"))
    return [blocks[index] for index in sorted(blocks)], stop_reason


def _without_unfinished_block(
    blocks: list[Any], sent: list[Json], stop_reason: object, specs: Specs
) -> list[Any]:
    """Leave out the last block if the reply was cut short and the library rightly dropped it."""
    return blocks[:-1] if stop_reason in specs.cut_short and len(blocks) == len(sent) + 1 else blocks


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
    """Tell whether one of a block's field values could have been built from these pieces of deltas.

    A delta may replace a value, add to a list, add to JSON text, or add to a string, so each is tried.
    """
    if pieces[-1] in values:
        return True
    if not all(type(piece) is str for piece in pieces):
        return any(type(value) is list and len(value) >= len(pieces) for value in values)
    text = "".join(pieces)
    with suppress(ValueError):
        if json.loads(text) in values:
            return True
    return text.isspace() or any(type(value) is str and value.endswith(text) for value in values)

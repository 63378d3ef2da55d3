"""What must hold for any traffic that goes through this library."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..budget.budget import TokenBudget
from ..budget.context import to_anthropic_messages
from ..budget.replies import from_anthropic_response, from_anthropic_stream
from ..convert.block import Block, walk
from ..convert.reply import CUT_SHORT
from ..convert.requests import from_anthropic_context
from ..core.errors import StreamError, TokenBudgetError
from ..core.values import Json, dig
from ..specs import Specs
from .diffs import ABSENT, Difference, differences
from .results import Result, compared
from .traffic import Sample


class Trip(NamedTuple):
    """One part of a sample, there and back: the messages as a budget holds them, and as they are sent."""

    result: Result
    stored: list[Json]
    sent: list[Json]
    system: Any = None
    error: str | None = None


def take_trip(sample: Sample, part: str, specs: Specs) -> Trip:
    body = sample.parts[part]
    try:
        budget = TokenBudget(specs=specs)
        if part == "request":
            for message in from_anthropic_context(body, specs=specs):
                budget.add_message(**message)
        elif part == "response":
            from_anthropic_response(body, budget)
        else:
            from_anthropic_stream(body, budget)
        budget = TokenBudget.deserialize(json.loads(json.dumps(budget.serialize())), specs=specs)
    except TokenBudgetError as error:
        rightly = sample.refused or (isinstance(error, StreamError) and error.body is not None)
        return Trip(Result("exact" if rightly else "failed", f"refused: {error}"), [], [], error=str(error))
    stored = [message.to_dict() for message in budget.get_messages()]
    sent = to_anthropic_messages(budget.get_messages())
    found = list(differences(sent, to_anthropic_messages(stored, specs=specs)))
    if part == "request":
        found += differences(conversation_in(body), sent)
    elif part == "response":
        found += _reply_losses(body, sent["messages"][0]["content"], specs)
    else:
        found += _stream_losses(body, sent["messages"][0]["content"], specs)
    return Trip(compared(found), stored, sent["messages"], sent.get("system"))


def conversation_in(request: Json) -> Json:
    return {key: request[key] for key in ("system", "messages") if request.get(key) is not None}


def _reply_losses(response: Json, sent: list[Json], specs: Specs) -> Iterator[Difference]:
    """Only what the API refuses to take back may go: nulls, client-only fields, an unfinished last block."""
    given, echo = response["content"], specs.echo
    if response.get("stop_reason", "end_turn") in CUT_SHORT and len(sent) == len(given) - 1:
        given = given[:-1]
    refused = [*echo["client_only"], *echo["citation_client_only"], *echo["sdk_names"]]
    for difference in differences([specs.text(given)] if type(given) is str else given, sent, ("content",)):
        at, expected, actual = difference
        dropped = actual is ABSENT and (expected is None or at[-1] in refused)
        if not dropped and not (expected is ABSENT and at[-1] in echo["sdk_names"].values()):
            yield difference


def _stream_losses(events: list[Json], sent: list[Json], specs: Specs) -> Iterator[Difference]:
    """Each block that was opened must be there, and hold all that its deltas carried."""
    opened: dict[int, list[Json]] = {}
    cut_short = False
    for event in events:
        if event["type"] == "message_start":
            opened = {at: [block] for at, block in enumerate(event["message"].get("content") or ())}
        elif event["type"] in ("content_block_start", "content_block_delta"):
            opened.setdefault(event["index"], []).append(event.get("content_block") or event["delta"])
        elif event["type"] == "content_block_stop" and event.get("incomplete"):
            del opened[event["index"]]
        elif event["type"] == "message_delta":
            cut_short = dig(event, ("delta", "stop_reason")) in CUT_SHORT
    blocks = [opened[index] for index in sorted(opened)][
        : len(sent) if cut_short and len(opened) == len(sent) + 1 else None
    ]
    if len(blocks) != len(sent):
        yield from differences([block[0] for block in blocks], sent, ("content",))
        return
    for at, ((start, *deltas), block) in enumerate(zip(blocks, sent, strict=True)):
        filled = {key: value for key, value in start.items() if value and not deltas}
        yield from _reply_losses(
            {"content": [filled | {"type": start["type"]}]}, [_only(block, filled)], specs
        )
        for field, carried in _carried(deltas, specs).items():
            if not _holds(block, carried):
                yield Difference(("content", at, field), carried, ABSENT)


def _only(block: Json, keys: Json) -> Json:
    return {key: value for key, value in block.items() if key in keys or key == "type"}


def _carried(deltas: list[Json], specs: Specs) -> dict[str, list[Any]]:
    carried: dict[str, list[Any]] = {}
    for delta in deltas:
        ignored = [
            "type",
            *(step.field for step in specs.deltas.get(delta["type"], ()) if step.op == "ignore"),
        ]
        for field, value in delta.items():
            if value and field not in ignored:
                carried.setdefault(field, []).append(value)
    return carried


def _holds(block: Json, carried: list[Any]) -> bool:
    values = list(block.values())
    if not all(type(piece) is str for piece in carried):
        return carried[-1] in values or any(
            type(value) is list and len(value) >= len(carried) for value in values
        )
    text = "".join(carried)
    if carried[-1] in values or any(type(value) is str and value.endswith(text) for value in values):
        return True
    try:
        return not text.strip() or json.loads(text) in values
    except ValueError:
        return False


def blocks_in(messages: Any, specs: Specs) -> Iterator[Json]:
    """Yield every block in messages as they are sent, nested ones too."""
    for message in messages:
        if type(content := message.get("content")) is list:
            yield from (block.data for block in walk(Block(data, specs) for data in content))

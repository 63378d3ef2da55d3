"""The recall tool as an app declares it, and filling in its results in a list of messages."""

import marshal
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from hashlib import sha256
from operator import is_not
from typing import Any

from ...core.values import Json, plain
from ...formats.anthropic.loading import load_messages
from ...model.block import Block
from ...model.message import Message
from ...model.text import text_of
from ...specs import Specs, chosen
from ..calls import arguments_of, tool_of
from ..cut.placeholders import RECALL
from .pages import answer

_PLACEHOLDER = "Nothing was recalled: this tool works only through BudgetMiddleware or budget.recall."


def recall(id: str | None = None, query: str | None = None, offset: int = 0) -> str:
    """Read text that was removed from this conversation, or shortened, to save space.

    Give an id to read a message or a tool call with its result, a query to search, or both to search
    within one.

    Args:
        id: An id from a marker or a record, such as msg_12, or a tool call's id.
        query: A phrase or a few words. The best matching lines come first.
        offset: Where to go on from, as the previous answer says.
    """
    return _PLACEHOLDER


RECALL_TOOL: Any = {
    "name": RECALL,
    "description": (
        "Read text that was removed from this conversation, or shortened, to save space. Give an id to read a"
        " message or a tool call with its result, a query to search, or both to search within one."
    ),
    "input_schema": {
        "type": "object",
        "properties": {
            "id": {
                "type": "string",
                "description": "An id from a marker or a record, such as msg_12, or a tool call's id.",
            },
            "query": {
                "type": "string",
                "description": "A phrase or a few words. The best matching lines come first.",
            },
            "offset": {"type": "integer", "description": "Where to go on from, as the previous answer says."},
        },
        "additionalProperties": False,
    },
}


def with_recalls(body: Json, size: int, specs: Specs | None = None) -> Json:
    """Return a request with an answer in place of each placeholder that `recall` has returned.

    `size` is that of a page. Messages are read only to work out an answer that is not remembered.
    """
    given, specs = body.get("messages"), chosen(specs)
    if not isinstance(given, list | tuple):
        return body
    first = int(body.get("system") is not None)  # `budget.fit` counts the system prompt as the first message
    filled, prefix, hashed = [*given], sha256(bytes([first])), 0
    answers: dict[str | None, Callable[[], str]] = {}  # by id, for the calls that await their result
    for at, message in enumerate(given):
        content = message.get("content") if type(message) is dict else None
        for place, data in enumerate(content if isinstance(content, list | tuple) else ()):
            if type(data) is not dict or not (answers or data.get("name") == RECALL):
                continue
            if type(data.get("type")) is not str:
                continue
            if (block := Block(data, specs)).spec.client and tool_of(block) == RECALL:
                prefix.update(_as_bytes(given[hashed:at]))
                memo, hashed = _memo(prefix.digest(), _as_bytes(arguments_of(block)), size), at
                answers[block.call] = partial(_answer, memo, block, given, at, first, size)
            elif (
                block.is_result
                and (text := answers.pop(block.answer, None))
                and _PLACEHOLDER in text_of(block)
            ):
                blocks = [*filled[at]["content"]]
                blocks[place] = block.holding(text()).data
                filled[at] = {**message, "content": blocks}
    return {**body, "messages": filled} if any(map(is_not, filled, given)) else body


def _as_bytes(value: Any) -> bytes:
    try:
        return marshal.dumps(value, 2)
    except ValueError:  # it holds the SDK's objects
        return marshal.dumps(plain(value), 2)


@lru_cache(256)
def _memo(prefix: bytes, arguments: bytes, size: int) -> list[str]:
    """Hold the last 256 answers by all that they depend on, since each later request needs them again."""
    return []


def _answer(memo: list[str], call: Block, given: Sequence[Any], at: int, first: int, size: int) -> str:
    if not memo:
        loaded = load_messages(given[:at], call.specs)
        messages = [
            Message(m.label, m.wire, m.hints, m.specs, m.order + first, blocks=m.blocks) for m in loaded
        ]
        id, query, offset = map(arguments_of(call).get, ("id", "query", "offset"))
        memo.append(answer(messages, id, query, offset, size))
    return memo[0]

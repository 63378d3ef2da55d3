"""The recall tool as an app declares it, and filling in its results in a list of messages."""

from typing import Any

from ...model.block import Block
from ...model.message import Message
from ...model.text import text_of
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


# The definition of a tool with which the model reads what a cut removed. Add it to a request's `tools`.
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


def with_recalls(messages: list[Message], start: int, page_size: int) -> list[Message]:
    """Return the messages with an answer in place of each placeholder that `recall` has returned.

    Those before `start` have their answers already. An answer depends only on the messages before its call.
    """
    filled = messages[:]
    for at in range(start, len(messages)):
        blocks = messages[at].blocks
        if any(map(_is_placeholder, blocks)):
            answered = [_fill_in_answer(block, filled[:at], page_size) for block in blocks]
            filled[at] = messages[at].rewritten(answered)
    return filled


def _is_placeholder(block: Block) -> bool:
    return block.is_result and _PLACEHOLDER in text_of(block)


def _fill_in_answer(result: Block, earlier: list[Message], page_size: int) -> Block:
    """Return a result with its answer, if it is a placeholder that answers a call of `recall`."""
    calls = (
        (at, block)
        for at in reversed(range(len(earlier)))
        for block in earlier[at].blocks
        if block.call == result.answer
    )
    found = next(calls, None) if _is_placeholder(result) else None
    if not found:
        return result
    at, call = found
    if tool_of(call) != RECALL:
        return result
    id, query, offset = map(arguments_of(call).get, ("id", "query", "offset"))
    return result.holding(answer(earlier[:at], id, query, offset, page_size))

"""The recall tool as an app declares it, and filling in its results in a list of messages."""

from functools import lru_cache
from hashlib import sha256
from typing import Any

from ..convert.loading import load_messages
from ..core.values import Json, unwrap
from ..model.block import Block
from ..model.message import Message
from ..specs import Specs, chosen
from .calls import arguments_of, tool_of
from .recall import answer
from .wording import RECALL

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
    """Return a request with the answer to each recall call in its result, or itself if it has none.

    `size` is that of a page. Messages have the ids that `budget.fit` gives them.
    """
    given = body.get("messages")
    if not isinstance(given, list | tuple) or not any(map(_may_recall, given)):
        return body
    first = int(body.get("system") is not None)  # the system prompt is the list's first item
    messages = [_moved(message, first) for message in load_messages(given, chosen(specs))]
    filled, prefix = [*given], sha256(bytes([first]))
    answers: dict[str | None, str | None] = {}  # by id, which may be used again for another tool
    for at, message in enumerate(messages):
        for call in (block for block in message.blocks if block.spec.call_id):
            asks = call.spec.client and tool_of(call) == RECALL
            answers[call.call] = _answer(call, messages, at, prefix.hexdigest(), size) if asks else None
        content = [_filled(block, answers.get(block.answer)) for block in message.blocks]
        if any(new is not old.data for new, old in zip(content, message.blocks, strict=True)):
            filled[at] = {**unwrap(given[at]), "content": content}
        prefix.update(f"{message.digest}\n".encode())
    return {**body, "messages": filled}


def _moved(m: Message, places: int) -> Message:
    return Message(m.label, m.wire, m.hints, m.specs, m.order + places, blocks=m.blocks) if places else m


def _may_recall(message: Any) -> bool:
    """Look for the tool's name without reading the message. Whatever is not plain may hold it."""
    content = message.get("content") if type(message) is dict else [message]
    blocks = content if isinstance(content, list | tuple) else ()
    return any(type(block) is not dict or block.get("name") == RECALL for block in blocks)


def _answer(call: Block, messages: list[Message], at: int, prefix: str, size: int) -> str:
    memo = _memo(prefix, call.digest, size)
    if not memo:
        id, query, offset = map(arguments_of(call).get, ("id", "query", "offset"))
        memo.append(answer(messages[:at], id, query, offset, size))
    return memo[0]


@lru_cache(512)
def _memo(prefix: str, call: str, size: int) -> list[str]:
    """Hold an answer by the hash of all that it depends on, since every later request needs it again."""
    return []


def _filled(result: Block, text: str | None) -> Json:
    """A framework may have refused the model's arguments. Its error stands."""
    if text is None or not result.is_result or result.data.get(result.spec.error):
        return result.data
    return result.holding(text).data

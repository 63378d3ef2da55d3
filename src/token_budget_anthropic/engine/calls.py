"""Reading tool calls. Nothing here knows any particular tool."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from ..core.values import Json, dig
from ..model.block import Block
from ..model.frozen import memoized
from ..model.message import Message

_LONGEST_SUBJECT = 200  # characters
_MOST_SUBJECTS = 5
_ONE_WORD = re.compile(r"[\w./\\:@~#?=&%+\[\]-]+")
_DOT_OR_DIGIT = re.compile(r"\.\w|\d")
_PATH_WITH_SPACES = re.compile(r"(/|~|\w:\\)[\w ./\\()-]+\.\w+")


def tool_of(call: Block) -> str:
    return str(call.data.get(call.spec.call_name, ""))


def arguments_of(call: Block) -> Json:
    arguments = call.data.get(call.spec.arguments)
    return arguments if type(arguments) is dict else {}


def with_arguments(call: Block, arguments: Json) -> Block:
    """Return the call with these arguments in place of its own."""
    return (
        call
        if arguments == arguments_of(call)
        else call.repaired({**call.data, call.spec.arguments: arguments})
    )


@memoized
def subjects_of(call: Block) -> list[str]:
    """Return the arguments that say what a call is about: a file, a URL, an address or an id."""
    found: list[str] = []
    for value in arguments_of(call).values():
        found += filter(is_subject, value[:_MOST_SUBJECTS] if type(value) is list else [value])
    return found[:_MOST_SUBJECTS]


def is_subject(value: Any) -> bool:
    """Tell whether an argument looks like a path, a URL, an address or an id."""
    if type(value) is not str or len(value) > _LONGEST_SUBJECT:
        return False
    if _ONE_WORD.fullmatch(value):
        return bool(_DOT_OR_DIGIT.search(value))
    return bool(_PATH_WITH_SPACES.fullmatch(value))


def file_name(subject: str) -> str:
    """Return a file's name, which is the same by its full path as by a relative one."""
    return subject.replace("\\", "/").rstrip("/").rpartition("/")[2]


def has_failed(result: Block) -> bool:
    """Tell whether a result reports that its call failed.

    A server's tool fails by holding an error in place of its usual content.
    """
    return result.has_failed or str(dig(result.data, ("content", "type"))).endswith("_error")


def calls_and_results_of(tools: Collection[str], messages: Iterable[Message]) -> set[Block]:
    """Return the calls to these tools, and their results."""
    found: set[Block] = set()
    wanted: dict[str | None, bool] = {}  # by id, which may be used again for another tool
    for message in messages if tools else ():
        for block in message.blocks:
            if block.spec.call_id:
                wanted[block.call] = tool_of(block) in tools
            if block.spec.link and wanted.get(block.call or block.answer):
                found.add(block)
    return found


def speech(message: Message) -> Message | None:
    """Return what a message says apart from tool calls and results, or None if that is nothing.

    A reply that calls one of the app's tools gives None too, since its text only leads up to the call.
    """
    tool_blocks = 0
    for block in message.blocks:
        if block.spec.link:
            if block.spec.client and block.spec.call_id:
                return None
            tool_blocks += 1
    if not tool_blocks:
        return message
    return _without_tool_blocks(message) if tool_blocks < len(message.blocks) else None


@memoized
def _without_tool_blocks(message: Message) -> Message | None:
    """Return the message without calls, results and thinking, or None if no text or document is left."""
    said = [block for block in message.blocks if not block.spec.link and not block.spec.bound]
    # A picture alone beside a result is most likely the tool's.
    has_words = any(block.spec.citable or (block.text or "").strip() for block in said)
    return message.rewritten(said) if has_words else None


def is_typed(message: Message) -> bool:
    """Tell whether a message holds the user's own words, and not only tool results or a note of ours."""
    return message.side == "user" and not message.note and speech(message) is not None

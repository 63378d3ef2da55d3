"""The lines of the record. Each is a single line that says who wrote it, whatever it quotes."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from ...core.values import as_text
from ...model.block import Block
from ...model.message import Message
from ..calls import arguments_of, has_failed, subjects_of, tool_of
from .placeholders import short_id

_OPENING, _DETAILS = 160, 100  # characters of a text, and of a call's other arguments
_LONGEST_WORD = 20
_CLOSING_TAG = re.compile(r"<(?=\s*/\s*removed)", re.IGNORECASE)
_CALLED, _REPEATED, _UNLISTED = "called ", "the user repeated ", "and the messages after it are not listed"


class Line(NamedTuple):
    """A "call" has a subject. A call without one is "minor", and so is a message that the user repeated."""

    text: str
    kind: Literal["said", "call", "minor", "unlisted"] = "said"
    gist: str = ""  # old lines with the same gist are listed once
    details: str = ""  # the end of the text, which is left off once the line is old


def read_line(text: str) -> Line:
    """Tell from a line's text what kind it is."""
    rest = text.partition(" ")[2]
    if rest.startswith(_REPEATED):
        return Line(text, "minor", rest)
    if not rest.startswith(_CALLED):
        return Line(text, "unlisted" if rest == _UNLISTED else "said")
    head, bar, details = rest[len(_CALLED) :].partition(" | ")
    has_subject = head.partition(" ")[2][:1] not in ("", "(")
    return Line(text, "call", head, bar + details) if has_subject else Line(text, "minor", rest)


def reply_lines(reply: Message, kept: Message | None, results: Mapping[str | None, Block]) -> Iterator[Line]:
    """Yield a line for each stretch of text and each call that `kept`, what stays of a reply, lacks."""
    id, said = short_id(reply), ""
    for block in reply.blocks:
        if block.spec.prose and not kept:
            said += block.text or ""
        elif block.spec.call_id and not (kept and block in kept.blocks):
            yield from _said_line(id, said)
            yield _call_line(id, block, results.get(block.call))
            said = ""
    yield from _said_line(id, said)


def user_line(message: Message, is_repeat: bool = False) -> Line:
    """Tell what the user typed. An attachment is named but not quoted, since others may have written it."""
    words = _opening(" ".join(block.text or "" for block in message.blocks), _OPENING)
    kinds = ", ".join({b.data["type"]: 0 for b in message.blocks if b.text is None and not b.spec.link})
    parts = [f'"{words}"'] * bool(words) + [f"an attachment ({_opening(kinds, _DETAILS)})"] * bool(kinds)
    verb = _REPEATED if is_repeat else "the user sent "
    return read_line(f"{short_id(message)} {verb}{' and '.join(parts)}")


def unsent_line(message: Message) -> Line:
    return Line(f"{user_line(message).text}; it was too large to fit, and was never sent to you")


def unlisted_line(first: Message) -> Line:
    """Stand for a run of messages that the user's strategy chose to drop."""
    return Line(f"{short_id(first)} {_UNLISTED}", "unlisted")


def _said_line(id: str, text: str) -> list[Line]:
    return [Line(f'{id} you: "{words}"')] if text and (words := _opening(text, _OPENING)) else []


def _call_line(id: str, call: Block, result: Block | None) -> Line:
    """Beside a subject, an argument of several lines is its content, and is left out."""
    subjects = subjects_of(call)
    others = [
        f"{name}={_opening(value if type(value) is str else as_text(value), _DETAILS)}"
        for name, value in arguments_of(call).items()
        if not (subjects and type(value) is str and (value in subjects or "\n" in value))
    ]
    head = " ".join([_opening(tool_of(call), _DETAILS).replace(" ", "_"), *subjects]) + _outcome(result)
    details = f" | {_opening(', '.join(others), _DETAILS)}" if others else ""
    return read_line(f"{id} {_CALLED}{head}{details}")


def _outcome(result: Block | None) -> str:
    if result is None:
        return " (no result)"
    return " (still running)" if result.is_running else " (failed)" if has_failed(result) else ""


def _opening(text: str, length: int) -> str:
    """Return the start of a text as one line that cannot close the note. It ends after a whole word."""
    if len(text) > length + _LONGEST_WORD:
        text = text[: max(text.find(" ", length, length + _LONGEST_WORD), length)].rstrip() + "…"
    text = " ".join(text.split())
    return _CLOSING_TAG.sub("&lt;", text) if "<" in text else text

"""Recall: giving the model back, a page at a time, text that a cut took from it.

An answer is a function of the messages alone. It does not depend on what was cut.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...model.block import Block
from ...model.frozen import memoized
from ...model.message import Message
from ...model.text import text_of
from ..calls import has_failed, tool_of, traffic_of
from ..cut.placeholders import MATCHES, PAGE, RECALL, has_marker, short_id
from .search import Match, search

_SMALLEST_PAGE, _USUAL_PAGE, _LARGEST_PAGE = 600, 8_000, 20_000  # characters
_MOST_MATCHES = 20  # on a page
_GONE = (
    "Text that was cut earlier in this conversation has been discarded. It is gone, and cannot be recalled."
)
# The start of a line that could pass for a page's heading, or for its first or last line.
_LIKE_OURS = re.compile(
    r"(?<![^\n\r])(?=[ \t]*(?:---+ *\w[^\n\r]*---[ \t]*(?![^\n\r])"
    r"|\[(?:Recalled |Lines that match |For more, call recall|That is the end|To read on from)))"
)


class Part(NamedTuple):
    """One stretch of text: what someone said, a call's arguments, or a result."""

    id: str  # the one to show, which the model can ask for
    ids: tuple[str, ...]  # all that name it
    title: str
    text: str


def page_size(window: int | None) -> int:
    """Return the characters in a page. Even at a token each, they take only a quarter of the window."""
    return min(max(window // 4, _SMALLEST_PAGE), _LARGEST_PAGE) if window else _USUAL_PAGE


def answer(messages: Sequence[Message], id: Any, query: Any, offset: Any, size: int) -> str:
    """Return a page for the model. It wrote the arguments, so a wrong one gets advice, not an error."""
    id, query = (str("" if value is None else value).strip() for value in (id, query))
    start = str(offset or 0).strip().removesuffix(".0")
    if not (start.isdecimal() and len(start) < 16):
        return "offset must be a whole number, 0 or more. Leave it out to start at the beginning."
    if not id and not query:
        return "Give an id from a marker or a record, such as msg_12, or a query of a few words, or both."
    everything = _parts(messages)
    parts = [part for part in everything if id in part.ids] if id else everything
    is_lossy = any(message.note for message in messages)  # notes are stored only by a commit
    if id and not parts:
        advice = _GONE if is_lossy else "Use an id from a marker or a record, or search with a query instead."
        return f"Nothing is stored under the id {_quoted(id)}. {advice}"
    if not query:
        return _page(parts, id, int(start), size)
    if matches := search([part.text for part in parts], query, int(start) + _MOST_MATCHES + 1):
        return _matches(matches, parts, everything, query, int(start), size)
    is_lossy = (is_lossy and not id) or any(has_marker(part.text) for part in parts)
    advice = _GONE if is_lossy else "Try fewer or other words."
    return f"No line{f' of {id}' * bool(id)} matches {_quoted(query)}. {advice}"


def _parts(messages: Sequence[Message]) -> list[Part]:
    """Return the conversation's text in order, less what the library or the recall tool wrote."""
    own = traffic_of([RECALL], messages)
    latest = {block.call: block for message in messages for block in message.blocks if block.spec.call_id}
    calls: dict[str | None, tuple[tuple[str, ...], str]] = {}  # the ids of each call so far, and its name
    parts = []
    for message in messages:  # one that is named after its first call goes by its short id alone
        ids = (short_id(message),) if message.id in latest else (short_id(message), message.id)
        for block in () if message.note == "gap" or message.side == "system" else message.blocks:
            if call := block.call:
                calls[call] = (call, *ids) if latest[call] is block else ids, f"{tool_of(block)} call {call}"
            if block in own or block.spec.bound:
                continue
            if (key := block.call or block.answer) in calls:
                named, name = calls[key]
                failed = " (failed)" if has_failed(block) else ""
                title = f"arguments of the {name}" if block.call else f"result of the {name}{failed}"
                parts.append(Part(named[0], named + ids, title, _page_text(block)))
            else:
                parts.append(Part(ids[0], ids, _title(message, block.text is None), _page_text(block)))
    return parts


@memoized
def _page_text(block: Block) -> str:
    """Return a block's text, with a mark before each line that imitates the page's own."""
    text = text_of(block)
    return _LIKE_OURS.sub("(quoted) ", text) if "---" in text or "[" in text else text


def _title(message: Message, attached: bool) -> str:
    if message.note:
        return "a summary"
    if message.side == "assistant":
        return "written by you"
    return "attached by the user" if attached else "written by the user"


def _heading(part: Part) -> str:
    return f"--- {part.title} ---\n"


def _page(parts: Sequence[Part], id: str, start: int, size: int) -> str:
    text = "\n".join(_heading(part) + part.text for part in parts)
    if start >= len(text):
        return f"{id} has only {len(text):,} characters. Use a smaller offset."
    end = min(start + size, len(text))
    if end < len(text) and (line_end := text.rfind("\n", start + size // 2, end)) >= 0:
        end = line_end + 1
    after = (
        f'For more, call recall with id="{id}" and offset={end}.' if end < len(text) else "That is the end."
    )
    if any(has_marker(part.text) for part in parts):
        after += f" {_GONE}"
    within = f", within the {_part_at(parts, start).title}" if start else ""
    return f"{PAGE}{id}: characters {start} to {end} of {len(text)}{within}]\n{text[start:end]}\n[{after}]"


def _part_at(parts: Sequence[Part], offset: int) -> Part:
    return next(part for part in parts if (offset := offset - len(_heading(part)) - len(part.text) - 1) < 0)


def _offset_of(part: Part, everything: Sequence[Part]) -> int:
    """Return where a part's text starts on the pages of its id."""
    offset = 0
    for other in everything:
        if other is part:
            break
        if part.id in other.ids:
            offset += len(_heading(other)) + len(other.text) + 1
    return offset + len(_heading(part))


def _matches(
    matches: Sequence[Match],
    parts: Sequence[Part],
    everything: Sequence[Part],
    query: str,
    start: int,
    size: int,
) -> str:
    if start >= len(matches):
        return f"Only {len(matches)} lines match {_quoted(query)}. Use a smaller offset."
    shown: list[str] = []
    for match in matches[start : start + _MOST_MATCHES]:
        part = parts[match.text]
        line = (
            f"{part.id}, offset {_offset_of(part, everything) + match.offset} ({part.title}): {match.excerpt}"
        )
        if (size := size - len(line)) < 0 and shown:
            break
        shown.append(line)
    end = start + len(shown)
    more = f" For more matches, repeat the query with offset={end}." if end < len(matches) else ""
    return "\n".join(
        [
            f"{MATCHES}{_quoted(query)}, best first]",
            *shown,
            f"[To read on from a line, call recall with its id and offset, and no query.{more}]",
        ]
    )


def _quoted(text: str) -> str:
    return '"' + " ".join(text[:200].split()) + '"'

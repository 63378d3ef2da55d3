"""The recall tool's answers: pages of the text that a cut removed, and lists of search matches.

An answer depends only on the stored messages, not on which of them were cut.
"""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ...model.block import Block
from ...model.frozen import memoized
from ...model.message import Message
from ...model.text import text_of
from ..calls import has_failed, tool_of, traffic_of
from ..cut.placeholders import MATCHES, PAGE, RECALL, has_marker, short_id
from .search import Match, search

_SMALLEST_PAGE, _USUAL_PAGE, _LARGEST_PAGE = 600, 8_000, 20_000  # characters
_MATCHES_PER_PAGE = 20
_DISCARDED_NOTICE = (
    "Text that was cut earlier in this conversation has been discarded. It is gone, and cannot be recalled."
)
# The start of a line that could pass for a page's heading, or for its first or last line.
_IMITATES_PAGE_LINE = re.compile(
    r"(?<![^\n\r])(?=[ \t]*(?:---+ *\w[^\n\r]*---[ \t]*(?![^\n\r])"
    r"|\[(?:Recalled |Lines that match |For more, call recall|That is the end|To read on from)))"
)


class Part(NamedTuple):
    """One piece of the conversation's text: what someone wrote, a call's arguments, or a result."""

    id: str  # the one to show, which the model can ask for
    ids: tuple[str, ...]  # every id that finds it
    title: str
    text: str


def page_size(window: int | None) -> int:
    """Return the characters in a page. Even at a token each, they take only a quarter of the window."""
    return min(max(window // 4, _SMALLEST_PAGE), _LARGEST_PAGE) if window else _USUAL_PAGE


def answer(messages: Sequence[Message], id: Any, query: Any, offset: Any, size: int) -> str:
    """Return the result of a call to the recall tool, in about `size` characters at most.

    With a `query` it lists the matching lines, and otherwise it gives the text under `id`. The model wrote
    the arguments, so a wrong one gets advice, not an exception.
    """
    id, query = (str("" if value is None else value).strip() for value in (id, query))
    start = str(offset or 0).strip().removesuffix(".0")
    if not (start.isdecimal() and len(start) < 16):
        return "offset must be a whole number, 0 or more. Leave it out to start at the beginning."
    if not id and not query:
        return "Give an id from a marker or a record, such as msg_12, or a query of a few words, or both."
    all_parts = _split_into_parts(messages)
    parts = [part for part in all_parts if id in part.ids] if id else all_parts
    text_was_discarded = any(message.note for message in messages)  # notes are stored only by a commit
    if id and not parts:
        advice = (
            _DISCARDED_NOTICE
            if text_was_discarded
            else "Use an id from a marker or a record, or search with a query instead."
        )
        return f"Nothing is stored under the id {_quoted(id)}. {advice}"
    if not query:
        return _format_page(parts, id, int(start), size)
    if matches := search([part.text for part in parts], query, int(start) + _MATCHES_PER_PAGE + 1):
        return _format_matches(matches, parts, all_parts, query, int(start), size)
    text_was_discarded = (text_was_discarded and not id) or any(has_marker(part.text) for part in parts)
    advice = _DISCARDED_NOTICE if text_was_discarded else "Try fewer or other words."
    within = f" of {id}" if id else ""
    return f"No line{within} matches {_quoted(query)}. {advice}"


def _split_into_parts(messages: Sequence[Message]) -> list[Part]:
    """Return the conversation's text in order, without thinking, the record or earlier recalls."""
    recall_blocks = traffic_of([RECALL], messages)
    latest_call_by_id = {
        block.call: block for message in messages for block in message.blocks if block.spec.call_id
    }
    calls: dict[str | None, tuple[tuple[str, ...], str]] = {}  # the ids of each call so far, and its name
    parts = []
    for message in messages:  # if its id is a call's id, that id must find only the call
        ids = (short_id(message),) if message.id in latest_call_by_id else (short_id(message), message.id)
        for block in () if message.note == "gap" or message.side == "system" else message.blocks:
            if call := block.call:
                calls[call] = (
                    (call, *ids) if latest_call_by_id[call] is block else ids,
                    f"{tool_of(block)} call {call}",
                )
            if block in recall_blocks or block.spec.bound:
                continue
            if (key := block.call or block.answer) in calls:
                call_ids, name = calls[key]
                failed = " (failed)" if has_failed(block) else ""
                title = f"arguments of the {name}" if block.call else f"result of the {name}{failed}"
                parts.append(Part(call_ids[0], call_ids + ids, title, _page_text(block)))
            else:
                parts.append(Part(ids[0], ids, _title(message, block.text is None), _page_text(block)))
    return parts


@memoized
def _page_text(block: Block) -> str:
    """Return a block's text, with a mark before each line that imitates the page's own."""
    text = text_of(block)
    return _IMITATES_PAGE_LINE.sub("(quoted) ", text) if "---" in text or "[" in text else text


def _title(message: Message, attached: bool) -> str:
    """Return the heading for a block that is not a tool call or result: who wrote or attached it."""
    if message.note:
        return "a summary"
    if message.side == "assistant":
        return "written by you"
    return "attached by the user" if attached else "written by the user"


def _heading(part: Part) -> str:
    return f"--- {part.title} ---\n"


def _format_page(parts: Sequence[Part], id: str, start: int, size: int) -> str:
    """Return up to `size` characters of the parts from offset `start`, and say how to get the rest."""
    text = "\n".join(_heading(part) + part.text for part in parts)
    if start >= len(text):
        return f"{id} has only {len(text):,} characters. Use a smaller offset."
    end = min(start + size, len(text))
    if end < len(text) and (line_end := text.rfind("\n", start + size // 2, end)) >= 0:
        end = line_end + 1
    footer = (
        f'For more, call recall with id="{id}" and offset={end}.' if end < len(text) else "That is the end."
    )
    if any(has_marker(part.text) for part in parts):
        footer += f" {_DISCARDED_NOTICE}"
    within = f", within the {_part_at(parts, start).title}" if start else ""
    return f"{PAGE}{id}: characters {start} to {end} of {len(text)}{within}]\n{text[start:end]}\n[{footer}]"


def _part_at(parts: Sequence[Part], offset: int) -> Part:
    """Return the part that holds this offset of a page's text."""
    ends = accumulate(len(_heading(part)) + len(part.text) + 1 for part in parts)
    return next(part for part, end in zip(parts, ends, strict=True) if offset < end)


def _offset_of(part: Part, all_parts: Sequence[Part]) -> int:
    """Return where a part's text starts on the pages of its id."""
    offset = 0
    for other in all_parts:
        if other is part:
            break
        if part.id in other.ids:
            offset += len(_heading(other)) + len(other.text) + 1
    return offset + len(_heading(part))


def _format_matches(
    matches: Sequence[Match],
    searched_parts: Sequence[Part],
    all_parts: Sequence[Part],
    query: str,
    start: int,
    size: int,
) -> str:
    """Return the matches from number `start` on, each with its id and offset, in about `size` characters."""
    if start >= len(matches):
        return f"Only {len(matches)} lines match {_quoted(query)}. Use a smaller offset."
    shown: list[str] = []
    for match in matches[start : start + _MATCHES_PER_PAGE]:
        part = searched_parts[match.text]
        line = (
            f"{part.id}, offset {_offset_of(part, all_parts) + match.offset} ({part.title}): {match.excerpt}"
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
    """Return the start of the model's own argument on one line, in quotes."""
    return '"' + " ".join(text[:200].split()) + '"'

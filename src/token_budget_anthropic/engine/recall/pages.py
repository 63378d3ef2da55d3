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
from ..calls import calls_and_results_of, has_failed, tool_of
from ..cut.placeholders import MATCHES, PAGE, RECALL, has_placeholder, short_id
from .search import Match, search

_SMALLEST_PAGE, _USUAL_PAGE, _LARGEST_PAGE = 600, 8_000, 20_000  # characters
_MATCHES_PER_PAGE = 20
_DISCARDED_NOTICE = (
    "Text that was cut earlier in this conversation has been discarded. It is gone, and cannot be recalled."
)
# The line break before a line that could pass for a page's heading, or for its first or last line.
_IMITATES_PAGE_LINE = re.compile(
    r"[\n\r](?=[ \t]*(?:---+ *\w[^\n\r]*---[ \t]*(?![^\n\r])"
    r"|\[(?:Recalled |Lines that match |For more, call recall|That is the end|To read on from)))"
)


class Passage(NamedTuple):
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
    all_passages = _split_into_passages(messages)
    passages = [passage for passage in all_passages if id in passage.ids] if id else all_passages
    text_was_discarded = any(message.note for message in messages)  # notes are stored only by a commit
    if id and not passages:
        advice = (
            _DISCARDED_NOTICE
            if text_was_discarded
            else "Use an id from a marker or a record, or search with a query instead."
        )
        return f"Nothing is stored under the id {_quoted(id)}. {advice}"
    if not query:
        return _format_page(passages, id, int(start), size)
    if matches := search([passage.text for passage in passages], query, int(start) + _MATCHES_PER_PAGE + 1):
        return _format_matches(matches, passages, all_passages, query, int(start), size)
    text_was_discarded = (text_was_discarded and not id) or any(
        has_placeholder(passage.text) for passage in passages
    )
    advice = _DISCARDED_NOTICE if text_was_discarded else "Try fewer or other words."
    within = f" of {id}" if id else ""
    return f"No line{within} matches {_quoted(query)}. {advice}"


def _split_into_passages(messages: Sequence[Message]) -> list[Passage]:
    """Return the conversation's text in order, without thinking, the record or earlier recalls."""
    recall_blocks = calls_and_results_of([RECALL], messages)
    latest_call_by_id = {
        block.call: block for message in messages for block in message.blocks if block.spec.call_id
    }
    calls: dict[str | None, tuple[tuple[str, ...], str]] = {}  # the ids of each call so far, and its name
    passages = []
    for message in messages:  # if its id is a call's id, that id must find only the call
        ids = (short_id(message),) if message.id in latest_call_by_id else (short_id(message), message.id)
        for block in () if message.note == "gap" or message.side == "system" else message.blocks:
            if call := block.call:
                # A call id that was used twice finds only the later call.
                call_ids = (call, *ids) if latest_call_by_id[call] is block else ids
                calls[call] = call_ids, f"{tool_of(block)} call {call}"
            if block in recall_blocks or block.spec.bound:
                continue
            if (key := block.call or block.answer) in calls:
                call_ids, name = calls[key]
                failed = " (failed)" if has_failed(block) else ""
                title = f"arguments of the {name}" if block.call else f"result of the {name}{failed}"
                passages.append(Passage(call_ids[0], call_ids + ids, title, _page_text(block)))
            else:
                title = _title(message, attached=block.text is None)
                passages.append(Passage(ids[0], ids, title, _page_text(block)))
    return passages


@memoized
def _page_text(block: Block) -> str:
    """Return a block's text, with a mark before each line that imitates the page's own."""
    return _IMITATES_PAGE_LINE.sub(r"\g<0>(quoted) ", "\n" + text_of(block)).removeprefix("\n")


def _title(message: Message, attached: bool) -> str:
    """Return the heading for a block that is not a tool call or result: who wrote or attached it."""
    if message.note:
        return "a summary"
    if message.side == "assistant":
        return "written by you"
    return "attached by the user" if attached else "written by the user"


def _heading(passage: Passage) -> str:
    return f"--- {passage.title} ---\n"


def _format_page(passages: Sequence[Passage], id: str, start: int, size: int) -> str:
    """Return up to `size` characters of the passages from offset `start`, and say how to get the rest."""
    text = "\n".join(_heading(passage) + passage.text for passage in passages)
    if start >= len(text):
        return f"{id} has only {len(text):,} characters. Use a smaller offset."
    end = min(start + size, len(text))
    if end < len(text) and (line_end := text.rfind("\n", start + size // 2, end)) >= 0:
        end = line_end + 1
    footer = (
        f'For more, call recall with id="{id}" and offset={end}.' if end < len(text) else "That is the end."
    )
    if any(has_placeholder(passage.text) for passage in passages):
        footer += f" {_DISCARDED_NOTICE}"
    within = f", within the {_passage_at(passages, start).title}" if start else ""
    return f"{PAGE}{id}: characters {start} to {end} of {len(text)}{within}]\n{text[start:end]}\n[{footer}]"


def _passage_at(passages: Sequence[Passage], offset: int) -> Passage:
    """Return the passage that holds this offset of a page's text."""
    ends = accumulate(len(_heading(passage)) + len(passage.text) + 1 for passage in passages)
    return next(passage for passage, end in zip(passages, ends, strict=True) if offset < end)


def _offset_of(passage: Passage, all_passages: Sequence[Passage]) -> int:
    """Return where a passage's text starts on the pages of its id."""
    offset = 0
    for other in all_passages:
        if other is passage:
            break
        if passage.id in other.ids:
            offset += len(_heading(other)) + len(other.text) + 1
    return offset + len(_heading(passage))


def _format_matches(
    matches: Sequence[Match],
    searched: Sequence[Passage],
    all_passages: Sequence[Passage],
    query: str,
    start: int,
    size: int,
) -> str:
    """Return the matches from number `start` on, each with its id and offset, in about `size` characters."""
    if start >= len(matches):
        return f"Only {len(matches)} lines match {_quoted(query)}. Use a smaller offset."
    shown: list[str] = []
    for match in matches[start : start + _MATCHES_PER_PAGE]:
        passage = searched[match.text_index]
        offset = _offset_of(passage, all_passages) + match.offset
        line = f"{passage.id}, offset {offset} ({passage.title}): {match.excerpt}"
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

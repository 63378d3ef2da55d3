"""The entries of the record of what a cut removed: what they hold, and how messages become entries."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Literal, NamedTuple

from ...core.values import as_text
from ...model.block import Block
from ...model.message import Message
from ...model.notes import escape_tags
from ..calls import arguments_of, file_name, has_failed, subjects_of, tool_of
from . import tuning
from .placeholders import short_id
from .sentences import sentences_of

_LONGEST_WORD = 20
_SHORTEST_REFERENCED_TEXT = 12  # characters: a shorter text is saved as it is

Kind = Literal[
    "said",  # one sentence of a reply
    "call",  # a call, in order among the other entries
    "edit",  # a call that changed a few lines, with those lines
    "indexed",  # the subject of an older call, listed with the others of its tool
    "oversized call",
    "user",  # the opening of something that the user typed
    "repeat",  # the same, where a later copy of it stays
    "unsent",  # the same, where it was too large to be sent at all
    "unlisted",  # the first of a run of messages that the user's strategy dropped
    "carried",  # a line of a note that came back without its entries
]


class Entry(NamedTuple):
    """One item of the record: a sentence, a call, or a message of the user's, that a cut removed."""

    kind: Kind
    id: str  # of its message, as the model is shown it
    text: str  # one line, safe to quote
    worth: float  # how much it deserves room in the record; see `tuning.py`
    position_in_reply: int = 0  # of a sentence
    is_last: bool = True  # whether no sentence follows it there
    tool: str = ""
    outcome: str = ""  # of a call, unless it simply returned
    subjects: Sequence[str] = ()
    attachments: str = ""  # the types of what the user attached


def reply_entries(reply: Message, results: Mapping[str | None, Block]) -> Iterator[tuple[Block, Entry]]:
    """Yield an entry for each sentence and each call of a reply, with the block that it comes from."""
    id, sentences = short_id(reply), sentences_of(reply)
    at = 0
    for block in reply.blocks:
        while at < len(sentences) and sentences[at].block is block:
            _, text, worth = sentences[at]
            is_last = at == len(sentences) - 1
            yield block, Entry("said", id, quotable(text), worth, position_in_reply=at, is_last=is_last)
            at += 1
        if block.spec.call_id:
            call = call_entry(id, block, results.get(block.call))
            if call.subjects and not call.outcome and (change := _small_change(block)):
                yield from ((block, entry) for entry in index_entries(call))
                names = [file_name(subject) for subject in call.subjects]
                yield block, call._replace(kind="edit", text=change, worth=tuning.SMALL_EDIT, subjects=names)
            else:
                yield block, call


def call_entry(id: str, call: Block, result: Block | None) -> Entry:
    """Return the entry for a call in the message with this id: its tool, arguments and outcome.

    If the call has a subject, such as a path, then an argument of several lines is taken for the file's
    content, and left out.
    """
    subjects, length = subjects_of(call), tuning.ARGUMENTS_OPENING
    others = [
        f"{name}={_truncated(value if type(value) is str else as_text(value), length)}"
        for name, value in arguments_of(call).items()
        if not (subjects and type(value) is str and (value in subjects or "\n" in value))
    ]
    outcome = _outcome(result)
    is_silent = result is not None and not result.held
    worth = tuning.NOTABLE_COMMAND if outcome or is_silent else tuning.COMMAND
    tool, text = _truncated(tool_of(call), length).replace(" ", "_"), _truncated(", ".join(others), length)
    return Entry("call", id, text, worth, tool=tool, outcome=outcome, subjects=subjects)


def index_entries(call: Entry) -> list[Entry]:
    """Return an entry for each subject of a call, to be listed with the others of its tool."""
    return [
        Entry("indexed", call.id, subject, tuning.ESSENTIAL, tool=call.tool, outcome=call.outcome)
        for subject in call.subjects
    ]


def _small_change(call: Block) -> str:
    """If a call holds a text before and after a change, return the new lines, unless they are many."""
    subjects = subjects_of(call)
    texts = [(name, v) for name, v in arguments_of(call).items() if type(v) is str and v not in subjects]
    if len(texts) != 2 or not all(" " in text or "\n" in text for _, text in texts):
        return ""
    (_, before), (name, after) = texts
    old_lines = {line.strip() for line in before.splitlines()}
    lines = [line if line.strip() not in old_lines else "…" for line in after.splitlines() if line.strip()]
    change = quotable(" ".join(line for line, _ in groupby(lines)))
    return f"{name}={change}" if change.strip("…") and len(change) <= tuning.LONGEST_SMALL_EDIT else ""


def user_entry(kind: Kind, message: Message) -> Entry:
    """Return the entry for a removed message of the user's, which quotes its first words.

    An attachment is named but not quoted, since others may have written it.
    """
    words = _truncated(" ".join(block.text or "" for block in message.blocks), tuning.USER_OPENING)
    types = dict.fromkeys(b.data["type"] for b in message.blocks if b.text is None and not b.spec.link)
    worth = {"unsent": tuning.ESSENTIAL, "repeat": tuning.COMMAND}.get(kind, tuning.USER_MESSAGE)
    attachments = _truncated(", ".join(types), tuning.USER_OPENING)
    return Entry(kind, short_id(message), words, worth, attachments=attachments)


def quotable(text: str) -> str:
    """Return the text as one line that cannot end the quotation or the note that holds it."""
    return escape_tags(" ".join(text.split()).replace("«", '"').replace("»", '"'))


def _truncated(text: str, length: int) -> str:
    """Return the start of a text, up to the end of a word."""
    if len(text) > length + _LONGEST_WORD:
        text = text[: max(text.find(" ", length, length + _LONGEST_WORD), length)].rstrip() + "…"
    return quotable(text)


def _outcome(result: Block | None) -> str:
    """Return how a call ended, in words for the record, or "" if it returned as usual."""
    if result is None:
        return "no result"
    return "still running" if result.is_running else "failed" if has_failed(result) else ""


# A stored row is a list of an entry's fields, in order.
_TEXT_COLUMN = 2
_REQUIRED_COLUMNS = len(Entry._fields) - len(Entry._field_defaults)
_DEFAULTS = [Entry._field_defaults.get(field, ...) for field in Entry._fields]
_TYPES = [str, str, str, int | float, int, bool, str, str, list, str]


def pack(entries: Sequence[Entry], note_text: str) -> list[Any]:
    """Return entries as they are stored in their note's hints: a checksum of its text, then a row each.

    A row leaves off the defaults at its end. A text that stands in the note is given as [start, length].
    """
    rows: list[Any] = [_checksum(note_text)]
    position = 0
    for entry in entries:
        row: list[Any] = [*entry]
        while row[-1] == _DEFAULTS[len(row) - 1] or row[-1] == []:
            row.pop()
        is_quoted = len(entry.text) >= _SHORTEST_REFERENCED_TEXT and entry.kind != "indexed"
        if is_quoted and (start := note_text.find(entry.text, position)) >= 0:
            row[_TEXT_COLUMN] = [start, len(entry.text)]
            position = start
        rows.append([[*value] if type(value) is tuple else value for value in row])
    return rows


def unpack(rows: Sequence[Any], note_text: str) -> list[Entry] | None:
    """Return the entries that `pack` stored, or None if they are missing or no longer fit the text."""
    if not rows or rows[0] != _checksum(note_text):
        return None
    entries = []
    for row in rows[1:]:
        match row:
            case [kind, id, [int(start), int(length)], *rest]:
                row = [kind, id, note_text[start : start + length], *rest]
        has_columns = type(row) is list and _REQUIRED_COLUMNS <= len(row) <= len(_TYPES)
        if not (has_columns and all(map(isinstance, row, _TYPES))):
            return None
        entries.append(Entry(*row))
    return entries


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "replace"))

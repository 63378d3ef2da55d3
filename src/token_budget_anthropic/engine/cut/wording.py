"""Writing the record's entries out as the text of a note. Nothing reads this wording back."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from ...model.message import Message
from ...model.notes import GAP_END, GAP_START, REMOVED, write_note
from .entries import Entry, pack

_LEGEND = (
    " Sections like this are an automatic record of them, not the user's words. It quotes in «», skips text"
    " at …, and lists only some calls. Results are left out; those that remain below may be out of date."
)
_RECALL = " The recall tool returns any of it in full, by id or by search."
OLDEST_GONE = "The oldest steps are no longer listed, though the requests among them were answered."
_OVERSIZED = (
    "the call was too large to keep, so it and its result are left out. It was made: do not repeat it only to"
    " see its result, and keep further calls smaller"
)
_ROOT = re.compile(r"(?!\w+://).{15}.*?[/\\]")  # a shorter folder is written out in each path


def heading(has_entries: bool, recall: bool, is_whole: bool = True) -> list[str]:
    """Return the lines with which the first note explains the record."""
    first = REMOVED + (_LEGEND if has_entries else "") + (_RECALL if recall else "")
    return [first] if is_whole else [first, OLDEST_GONE]


def gap_note(entries: Sequence[Entry], after: Message, first_lines: Sequence[str] = ()) -> Message:
    """Return the note that lists these entries, and holds them as data for the next cut."""
    lines = [*first_lines, *_index_lines(entries), *_lines(entries)]
    text = GAP_START + "\n".join(lines or [REMOVED]) + GAP_END
    return write_note("gap", text, after, entries=pack(entries, text))


def _index_lines(entries: Sequence[Entry]) -> Iterator[str]:
    """Yield a line for each tool, with the subjects of its older calls."""
    groups: dict[tuple[str, str, str], list[Entry]] = {}
    for entry in entries:
        if entry.kind == "indexed":
            groups.setdefault((entry.tool, entry.outcome, _root_of(entry.text)), []).append(entry)
    for (_, _, root), group in groups.items():
        first, last, subjects = group[0], group[-1], [entry.text for entry in group]
        ids = first.id if first.id == last.id else f"{first.id} to {last.id}"
        folder = _common_folder(subjects) if root and len(group) > 1 else ""
        in_folder = f", in {folder}:" if folder else ""
        listed = ", ".join(subject.removeprefix(folder) for subject in subjects)
        yield f"{ids} called {first.tool}{_describe_outcome(first)}{in_folder} {listed}"


def _root_of(subject: str) -> str:
    """Return the first folders of a path. Paths that share them are listed under their folder."""
    root = _ROOT.match(subject)
    return root[0] if root else ""


def _common_folder(paths: Sequence[str]) -> str:
    """Return the longest folder that holds all these paths, or "" if there is none."""
    ends = (separator.end() for separator in re.finditer(r"[/\\](?=.)", paths[0]))
    folders = (paths[0][:end] for end in ends)
    return max((f for f in folders if all(p.startswith(f) and p != f for p in paths)), key=len, default="")


def _lines(entries: Sequence[Entry]) -> Iterator[str]:
    """Yield the lines for the entries, except those that `_index_lines` lists. A reply takes one line."""
    for (kind, id), group in groupby(entries, lambda entry: (entry.kind, entry.id)):
        if kind == "said":
            yield f"{id} you: «{_quotation([*group])}»"
        elif kind != "indexed":
            yield from map(_line, group)


def _quotation(sentences: Sequence[Entry]) -> str:
    """Join the sentences of one reply, with an ellipsis wherever some are left out."""
    texts, expected = [], 0
    for sentence in sentences:
        if sentence.position_in_reply != expected:
            texts.append("…")
        texts.append(sentence.text)
        expected = sentence.position_in_reply + 1
    if not sentences[-1].is_last:
        texts.append("…")
    return " ".join(texts)


def _line(entry: Entry) -> str:
    """Return the line that tells the model of one entry."""
    match entry.kind:
        case "call" | "edit":
            return f"{entry.id} called {_describe_call(entry)}"
        case "oversized call":
            return f"{entry.id} called {_describe_call(entry._replace(text=''))}; {_OVERSIZED}"
        case "user":
            return f"{entry.id} the user sent {_describe_user_message(entry)}"
        case "repeat":
            return f"{entry.id} the user repeated {_describe_user_message(entry)}"
        case "unsent":
            sent = _describe_user_message(entry)
            return f"{entry.id} the user sent {sent}; it was too large to fit, and was never sent to you"
        case "unlisted":
            return f"{entry.id} and the messages after it are not listed"
    return entry.text


def _describe_call(entry: Entry) -> str:
    call = " ".join([entry.tool + _describe_outcome(entry), *entry.subjects])
    return f"{call} | {entry.text}" if entry.text else call


def _describe_outcome(entry: Entry) -> str:
    return f" ({entry.outcome})" if entry.outcome else ""


def _describe_user_message(entry: Entry) -> str:
    words = f"«{entry.text}»" if entry.text else ""
    attached = f"an attachment ({entry.attachments})" if entry.attachments else ""
    return " and ".join(filter(None, [words, attached]))

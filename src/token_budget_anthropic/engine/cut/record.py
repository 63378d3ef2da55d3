"""The record that a cut leaves: at each gap, a note with a line for each thing that was said or done there.

The notes are all the state that there is. The next cut reads their lines back, and writes new notes.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from ...model.block import Block
from ...model.message import Message, order_of
from ...model.notes import GAP_END, GAP_START, is_record, write_note
from ..calls import is_typed, speech
from .lines import Line, read_line, reply_lines, unlisted_line, unsent_line, user_line
from .protection import unanswered

SHARE, MOST_TOKENS = 0.5, 20_000  # its bound: a share of the room that the user's words leave, and a cap
_RECENT, _LEAST_RECENT = 0.02, 100  # a share of the window, and tokens, for details and minor lines
_SHORT, _LEAST_SHORT = 0.08, 800  # while the record is this short, older minor lines are listed once each
_TALK = 0.9  # of the record may go to quotations; the rest is kept for the files and ids that calls named
_USUAL_BYTES, _MOST_BYTES = 3.2, 4.5  # in a token of the record
_NOTE_BYTES = 30  # that a note costs besides its lines

_REMOVED = "Messages were removed here to save space."
_LEGEND = (
    " Sections like this are an automatic record of them, not the user's words. Results are left out."
    " Older calls are listed once each, and those about no file or id only for a while."
)
_RECALL = " The recall tool returns any of it in full, by id or by search."
_OLDEST_GONE = "The oldest steps are no longer listed, though the requests among them were answered."

Anchors = dict[Message, Message]  # for each message that has gone, the one that its note follows


class _Chosen(NamedTuple):
    lines: dict[Message, list[str]]  # by anchor, newest first
    bytes: int
    is_whole: bool


class Recorder:
    """Writes the record for one cut of these messages. `size` and `window` are in tokens."""

    def __init__(self, before: Sequence[Message], size: Callable[[Message], int], window: int, recall: bool):
        self._before, self._size, self._window, self._recall = before, size, window, recall
        self._replies: dict[tuple[Message, Message | None], list[Line]] = {}
        self._read_note = cache(_read_note)  # for this cut alone, since a budget keeps its old notes
        self.unlisted: Collection[str] = ()  # the ids of messages that go without a line of their own

    def estimate(self, kept: Sequence[Message], bound: float) -> float:
        """Return roughly the tokens that the notes would take, without counting them."""
        chosen = self._choose(kept, self._anchors(kept), bound * _USUAL_BYTES)
        return (chosen.bytes + len(_REMOVED + _LEGEND)) / _USUAL_BYTES

    def added_to(self, kept: Sequence[Message], bound: float) -> list[Message]:
        """Return the kept messages in order, with notes. If those have lines, they fit in `bound`."""
        anchors, room = self._anchors(kept), bound * _MOST_BYTES
        while True:
            chosen = self._choose(kept, anchors, room)
            notes = self._write(chosen, anchors)
            size = sum(map(self._size, notes))
            if size <= bound or not chosen.lines:
                return sorted([*kept, *notes], key=order_of)
            room = min(0.97 * room, 0.98 * chosen.bytes * bound / size)

    def _anchors(self, kept: Sequence[Message]) -> Anchors:
        """A note follows the last user turn that stays.

        It follows a reply only if a user turn has gone since, or it would split the model's turn in two.
        """
        staying = {message.id: message for message in kept}
        summarised = {message.order for message in kept if message.note == "summary"}
        anchors: Anchors = {}
        anchor = reply = None
        for message in self._before:
            now = staying.get(message.id)
            if now is None and (reply or not anchor) and (is_record(message) or is_typed(message)):
                anchor, reply = reply or message, None
            has_gone = now is None or len(now.blocks) < len(message.blocks)
            if has_gone and anchor and not (anchor.order in summarised and message.id in self.unlisted):
                anchors[message] = anchor
            if now and message.note != "summary" and message.side != "system":
                anchor, reply = (message, None) if message.side == "user" else (anchor, message)
        return anchors

    def _lines(self, kept: Sequence[Message], anchors: Anchors) -> Iterator[tuple[Message, list[Line]]]:
        """Yield the lines for each message, with its anchor. Old ones are read only if they are asked for."""
        staying = {message.id: message for message in kept}
        typed = {m.digest for m in kept if m.side == "user" and speech(m) is m}
        unseen = set(unanswered(self._before))
        results: dict[str | None, Block] = {}  # going back, the nearest result for each id
        for message in reversed(self._before):
            for block in message.blocks:
                if block.spec.answer_id and not (block.is_running and block.answer in results):
                    results[block.answer] = block
            if message not in anchors:
                continue
            now = staying.get(message.id)
            if is_record(message):
                yield anchors[message], self._read_note(message)
            elif message.id in self.unlisted or message.note:
                yield anchors[message], [unlisted_line(message)]
            elif message.side == "assistant":
                if (message, now) not in self._replies:
                    self._replies[message, now] = [*reply_lines(message, now, results)]
                yield anchors[message], self._replies[message, now]
            elif not now and (said := speech(message)):
                is_repeat = said.digest in typed
                is_lost = message in unseen and not is_repeat
                yield anchors[message], [unsent_line(said) if is_lost else user_line(said, is_repeat)]

    def _choose(self, kept: Sequence[Message], anchors: Anchors, room: float) -> _Chosen:
        """Take lines, newest first, for as many bytes as there is room for."""
        chosen: dict[Message, list[str]] = {}
        listed: set[str] = set()
        recent = max(_RECENT * self._window, _LEAST_RECENT) * _USUAL_BYTES
        short = max(_SHORT * self._window, _LEAST_SHORT) * _USUAL_BYTES
        spent, is_whole = 0, True
        for anchor, lines in self._lines(kept, anchors):
            for text, kind, gist, details in reversed(lines):
                is_minor = kind == "minor" or gist in listed
                if recent > 0:
                    recent -= len(text) if is_minor else len(details)
                elif gist in listed or (is_minor and spent > short):
                    continue
                else:
                    text = text.removesuffix(details)
                if kind == "unlisted" and read_line(chosen.get(anchor, [""])[-1]).kind == kind:
                    chosen[anchor][-1] = text  # one line stands for the whole run
                    continue
                cost = len(text.encode("utf-8", "replace")) + 1 + (0 if anchor in chosen else _NOTE_BYTES)
                if kind == "call" and spent + cost > room:
                    return _Chosen(chosen, spent, False)
                if text == _OLDEST_GONE or (kind != "call" and spent + cost > _TALK * room):
                    is_whole = False
                    continue
                spent += cost
                chosen.setdefault(anchor, []).append(text)
                if gist:
                    listed.add(gist)
        return _Chosen(chosen, spent, is_whole)

    def _write(self, chosen: _Chosen, anchors: Anchors) -> list[Message]:
        """The first note explains the record.

        A gap with no lines is still marked if it is the last, or if it keeps two replies from joining.
        """
        old = {(note.order, note.blocks[0].text): note for note in self._before if is_record(note)}
        notes: list[Message] = []
        gaps = [*dict.fromkeys(anchors.values())]
        for anchor in gaps:
            lines = chosen.lines.get(anchor, [])[::-1]
            if not notes:
                legend = _REMOVED + _LEGEND * bool(chosen.lines) + _RECALL * self._recall
                lines = [legend, *[_OLDEST_GONE] * (not chosen.is_whole), *lines]
            if lines or anchor.side == "assistant" or anchor is gaps[-1]:
                text = _note_text(lines or [_REMOVED])
                notes.append(old.get((anchor.order, text)) or write_note("gap", text, anchor))
        return notes


def unsent_note(message: Message, recall: bool) -> Message:
    """Return the note that stands for something that the user sent, and that could never fit."""
    return write_note("gap", _note_text([_REMOVED + _RECALL * recall, unsent_line(message).text]), message)


def _note_text(lines: Sequence[str]) -> str:
    return GAP_START + "\n".join(lines) + GAP_END


def _read_note(note: Message) -> list[Line]:
    texts = (note.blocks[0].text or "").split("\n")[1:-1]
    return [read_line(text) for text in texts if not text.startswith(_REMOVED)]

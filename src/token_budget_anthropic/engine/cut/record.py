"""The record that a cut leaves: at each gap, a note that lists what was said and done there.

The notes are all the state that there is. Each holds its entries as data, which the next cut chooses from.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...model.block import Block
from ...model.frozen import memoized
from ...model.message import Message, order_of
from ...model.notes import is_record
from ..calls import is_typed, speech
from . import tuning
from .allowance import Candidate, aged
from .entries import Entry, Kind, index_entries, reply_entries, unpack, user_entry
from .placeholders import short_id
from .protection import unanswered
from .user_text import near_copy_key
from .wording import OLDEST_GONE, gap_note, heading

_LINE_BYTES = 26  # that a line costs besides what it quotes

Anchors = dict[Message, Message]  # for each removed message, its anchor: the message that its note follows


class Listing(NamedTuple):
    """An entry, and where it comes from."""

    age: int  # 1 for the newest
    message: Message
    block: Block | None  # None if it stands for the whole message
    entry: Entry


class Recorder:
    """Writes the record for one cut of these messages.

    `kept` are the messages that are sure to stay. `unlisted` are the ids of those that the user's strategy
    dropped, which get no entries of their own.
    """

    def __init__(
        self,
        before: Sequence[Message],
        kept: Sequence[Message],
        allowance: float,
        recall: bool,
        unlisted: Collection[str] = (),
    ) -> None:
        self._before, self._recall, self._unlisted = before, recall, unlisted
        self._allowance = allowance
        self._is_complete = not any(OLDEST_GONE in _text(note) for note in before if is_record(note))
        candidates = _favour_successful_retries([*self._with_costs(self._listings(kept))])
        self._candidates = [*aged(candidates, allowance)]

    def candidates(self, kept: Sequence[Message]) -> list[Candidate[Listing]]:
        """Return the entries for whatever is missing from the `kept` messages, newest first."""
        is_missing = _is_missing_from(kept)
        return [candidate for candidate in self._candidates if is_missing(candidate.item)]

    def notes(self, kept: Sequence[Message], chosen: Iterable[Listing]) -> list[Message]:
        """Return a note for each gap. The first explains the record, and lists the older calls.

        A gap with no entries is still marked if it is the last, or if it keeps two replies from joining.
        """
        anchors = self._anchors(kept)
        gaps: dict[Message, list[Entry]] = {anchor: [] for anchor in anchors.values()}
        if not gaps:
            return []
        first, last = next(iter(gaps)), next(reversed(gaps))
        listings = sorted(
            (each for each in filter(_is_missing_from(kept), chosen) if each.message in anchors), reverse=True
        )
        for _, message, _, entry in listings:
            entries = gaps[first if entry.kind == "indexed" else anchors[message]]
            if not (entries and entry.kind == entries[-1].kind == "unlisted"):
                entries.append(entry)
        is_whole = self._is_complete and self._lists_oldest_step(kept, listings)
        first_lines = heading(has_entries=bool(listings), recall=self._recall, is_whole=is_whole)
        old = {(note.order, _text(note)): note for note in self._before if is_record(note)}
        notes = (
            gap_note(entries, anchor, first_lines if anchor is first else ())
            for anchor, entries in gaps.items()
            if entries or anchor.side == "assistant" or anchor in (first, last)
        )
        return [old.get((note.order, _text(note)), note) for note in notes]

    def _lists_oldest_step(self, kept: Sequence[Message], listings: Sequence[Listing]) -> bool:
        """Tell whether the oldest entry that is more than narration or a command is still listed."""
        notable = (c.item for c in reversed(self.candidates(kept)) if c.item.entry.worth > tuning.COMMAND)
        oldest = next((listing for listing in notable if listing.entry.kind != "indexed"), None)
        return not oldest or any(
            each.entry.kind == oldest.entry.kind and each.entry.id == oldest.entry.id for each in listings
        )

    def _anchors(self, kept: Sequence[Message]) -> Anchors:
        """Return, for each message that is wholly or partly removed, the message that its note follows.

        That is the last user turn that stays, or the summary after that turn. It is a reply only if a user
        turn has been removed since, because a note would otherwise split the model's turn in two.
        """
        staying = {message.id: message for message in kept}
        known = {message.id for message in self._before}
        new_summaries = [message for message in kept if message.id not in known]
        summarised = {message.order for message in kept if message.note == "summary"}
        anchors: Anchors = {}
        anchor = None
        reply = None  # the last reply that stays, if it comes after `anchor`
        follows_summary = False
        for message in sorted([*self._before, *new_summaries], key=order_of):
            kept_version, is_unlisted = staying.get(message.id), message.id in self._unlisted
            if kept_version is None and (reply or not anchor) and (is_record(message) or is_typed(message)):
                anchor, reply = reply or message, None
            elif kept_version is None and follows_summary and not is_unlisted:
                anchor = message
            has_gone = kept_version is None or len(kept_version.blocks) < len(message.blocks)
            if has_gone and anchor and not (anchor.order in summarised and is_unlisted):
                anchors[message] = anchor
            follows_summary = bool(kept_version) and message.note == "summary" and not reply
            if kept_version and message.note != "summary" and message.side != "system":
                if message.side == "user":
                    anchor, reply = message, None
                else:
                    reply = message
        return anchors

    def _listings(self, kept: Sequence[Message]) -> Iterator[tuple[Message, Block | None, Entry]]:
        """Yield each entry that the record could hold, with its message and block, newest first."""
        staying = {message.id: message for message in kept}
        copies = {near_copy_key(block) for message in kept if is_typed(message) for block in message.blocks}
        unseen = set(unanswered(self._before))
        results: dict[str | None, Block] = {}  # going back, the nearest result for each id
        for message in reversed(self._before):
            for block in message.blocks:
                if block.spec.answer_id and not (block.is_running and block.answer in results):
                    results[block.answer] = block
            kept_version = staying.get(message.id)
            if kept_version is message:
                continue
            if is_record(message):
                yield from ((message, None, entry) for entry in reversed(_entries_in(message)))
            elif message.id in self._unlisted:
                yield message, None, Entry("unlisted", short_id(message), "", tuning.USER_MESSAGE)
            elif message.side == "assistant":
                yield from ((message, *each) for each in reversed([*reply_entries(message, results)]))
            elif not (kept_version or message.note) and (said := speech(message)) and said.blocks:
                is_repeat = copies.issuperset(map(near_copy_key, said.blocks))
                kind: Kind = "repeat" if is_repeat else "unsent" if message in unseen else "user"
                if not (is_repeat and message.has_results):  # that is a status which the app repeats
                    yield message, said.blocks[0], user_entry(kind, said)

    def _with_costs(
        self, found: Iterable[tuple[Message, Block | None, Entry]]
    ) -> Iterator[Candidate[Listing]]:
        """Yield the entries with their cost in tokens, until there are more than the record could use.

        The newest calls are listed with their arguments. An older call that has a subject is reduced to that
        subject, and an entry that repeats a newer one is skipped.
        """
        recent_calls_room = max(tuning.RECENT_CALLS_SHARE * self._allowance, tuning.LEAST_RECENT_CALLS)
        index_room = tuning.ESSENTIAL_SHARE * self._allowance
        room = tuning.CONSIDERED * self._allowance
        listed: set[tuple[str, str, str]] = set()
        age = 0
        for message, block, given in found:
            entries = [given]
            if given.kind == "call" and recent_calls_room > 0:
                recent_calls_room -= _cost(given)
                entries = [given._replace(worth=tuning.ESSENTIAL)] if given.subjects else entries
            elif given.kind == "call" and given.subjects:
                entries = index_entries(given)[::-1]
            for entry in entries:
                if entry.kind != "unlisted" and (entry.kind != "call" or recent_calls_room <= 0):
                    if (key := (entry.tool, entry.outcome, entry.text)) in listed and entry.kind != "user":
                        continue
                    listed.add(key)
                cost = _cost(entry)
                if entry.kind == "indexed":
                    index_room -= cost
                    fits = index_room >= 0
                else:
                    room -= cost * min(entry.worth, 1)
                    fits = room >= 0
                if fits:
                    age += 1
                    yield Candidate(Listing(age, message, block, entry), entry.worth, cost)
                else:
                    self._is_complete = False
            if room < 0 and (index_room < 0 or room < -tuning.CONSIDERED * self._allowance):
                return


def _is_missing_from(kept: Sequence[Message]) -> Callable[[Listing], bool]:
    """Return a function that tells whether an entry's source is missing from these messages."""
    ids = {message.id for message in kept}
    blocks = {block for message in kept for block in message.blocks}
    return lambda each: each.message.id not in ids or not (each.block is None or each.block in blocks)


def _favour_successful_retries(newest_first: list[Candidate[Listing]]) -> list[Candidate[Listing]]:
    """Raise the worth of each command that succeeded after a like one failed.

    If the record kept only the failure, the model would think that the problem was still there.
    """
    next_success: dict[tuple[str, ...], int] = {}  # by tool and first words, its place in the list
    for at, (listing, _, _) in enumerate(newest_first):
        if listing.entry.kind == "call":
            command = listing.entry.tool, *listing.entry.text.split()[:2]
            if not listing.entry.outcome:
                next_success[command] = at
            elif (retry := next_success.get(command)) is not None:
                candidate = newest_first[retry]
                newest_first[retry] = candidate._replace(worth=max(candidate.worth, tuning.RETRY))
    return newest_first


def _cost(entry: Entry) -> float:
    """Return roughly the tokens that an entry adds to its note."""
    if entry.kind == "indexed":  # its first folders are mostly shared with others
        size = len("/".join(entry.text.split("/")[-3:])) + 6
    else:
        starts_line = entry.position_in_reply == 0 and entry.kind != "carried"
        quoted = " ".join([entry.text, entry.tool, *entry.subjects])
        size = len(quoted.encode("utf-8", "replace")) + (_LINE_BYTES if starts_line else 0)
    return size / tuning.BYTES_PER_TOKEN


def _text(note: Message) -> str:
    return "".join(block.text or "" for block in note.blocks)


@memoized
def _entries_in(note: Message) -> list[Entry]:
    """Return the entries of a note from an earlier cut.

    A note that an app fed back, or that an earlier version wrote, has no stored entries. Each of its lines
    then becomes one.
    """
    text = _text(note)
    if (entries := unpack(note.hints.get("entries", ()), text)) is not None:
        return entries
    lines = (line for line in text.split("\n") if line.startswith("msg_"))
    return [Entry("carried", line.partition(" ")[0], line, _worth_of_plain_line(line)) for line in lines]


def _worth_of_plain_line(line: str) -> float:
    """Return the worth of a note's line. One that quotes nothing holds names of files, and is worth more."""
    return tuning.CARRIED_QUOTE if any(mark in line for mark in '«"|') else tuning.CARRIED_NAMES

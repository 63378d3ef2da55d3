"""Finding and filing what errors have taught: of a conversation, and of a server.

A conversation's lessons do not depend on how its list starts or ends. An app may put the time first, slide a
window over its messages, or drop the one that failed. So they have one entry, which is overwritten in place,
and which exists only while there is something to remember.
"""

from secrets import token_urlsafe
from time import time
from typing import NamedTuple

from ..budget.following import MOST_TEMPORARY
from ..budget.lessons import Guess, Lessons, server_facts, with_server_facts
from ..budget.operations import Learned
from ..budget.recovery.trial import current_trial, update_lessons
from ..budget.state import State
from ..core.values import Json, digest
from ..model.message import Message
from ..rules.refused import FACTS, places_in
from .cache import Cache
from .entries import (
    SHORT_KEY,
    LessonsEntry,
    expected_fingerprints,
    fingerprints_of,
    packed_lessons,
    unpacked_lessons,
)
from .scope import Scope
from .turns import FoundTurn

_SERVER_FACTS_LIFETIME = 24 * 3600  # seconds; a server may be restarted with other limits
_LAST_REPLIES = 2  # at the end of a list, that may lead to its lessons; the app may have made up the last one
_MOST_POINTERS = 16  # to one entry; past it, the oldest are deleted
_MOST_SET_ASIDE = 16  # guesses about blocks that the request does not have
_SHORTEST_UNIQUE_ID = 20  # characters; a shorter id or signature may be a counter, or a stand-in
_ID_BYTES = 8


class Changes(NamedTuple):
    entries: Json
    outdated: list[str]  # the keys to delete


class ConversationLessons:
    """A named conversation's entry is under its name. Read `keys`, and give the entries to `load`.

    Without a name, the entry has a random id. The conversation's turns hold that id, and so do *pointers*,
    which are filed under its latest replies for a list whose prefixes lead to no recent turn.
    """

    def __init__(self, scope: Scope, messages: list[Message], model: str) -> None:
        self._key_prefix, self._messages, self._model = scope.key_prefix, messages, model
        self._is_named = scope.conversation is not None
        self.id = ""  # of the entry, if it exists and the conversation has no name
        self._entry = LessonsEntry(lessons={}, pointers=[])
        self._set_aside: list[Guess] = []
        self._pointers_by_position = {} if self._is_named else self._pointers_of_last_replies()
        self.keys = [self._entry_key] if self._is_named else self._pointers_from(0)

    def load(self, found: Json, last: FoundTurn | None, cache: Cache) -> None:
        """Find the entry. If it has an id, that takes one more read of the store."""
        if not self._is_named:
            ids = [found[key] for key in self._pointers_after(last) if key in found]
            id_in_turn = last.turn.lessons_id if last else ""
            self.id = ids[0] if ids else id_in_turn
            found = cache.read([self._entry_key]) if self.id else {}
        if self._entry_key in found:
            self._entry = LessonsEntry(*found[self._entry_key])
        else:
            self.id = ""

    def restore(self, state: State) -> None:
        """Give the state the lessons. Set aside guesses about blocks that it lacks, and so cannot test."""
        if not self._entry.lessons:
            return
        lessons = unpacked_lessons(self._entry.lessons, state.lessons)
        self._set_aside = _about_absent_blocks(lessons.guesses, state)
        guesses = [guess for guess in lessons.guesses if guess not in self._set_aside]
        state.apply(Learned(lessons._replace(guesses=guesses)))

    def prepare_changes(self, lessons: Lessons, reply: Message | None, last: FoundTurn | None) -> Changes:
        """Return the entries to write and the keys to delete, so as to store these lessons. Set `id` too."""
        guesses = self._set_aside[-_MOST_SET_ASIDE:] + lessons.guesses
        packed = packed_lessons(lessons._replace(guesses=guesses))
        old = self._entry
        if not packed:
            outdated = [self._entry_key, *old.pointers] if old.lessons else []
            self.id = ""
            return Changes(entries={}, outdated=outdated)
        if self._is_named:
            entries = {self._entry_key: LessonsEntry(packed, pointers=[])} if packed != old.lessons else {}
            return Changes(entries, outdated=[])

        self.id = self.id or token_urlsafe(_ID_BYTES)
        new = self._pointers_for_new_reply(reply) if reply else self._pointers_after(last)
        pointers = [key for key in old.pointers if key not in new] + new
        entry = LessonsEntry(packed, pointers[-_MOST_POINTERS:])
        return Changes(
            {self._entry_key: entry, **dict.fromkeys(new, self.id)}, outdated=pointers[:-_MOST_POINTERS]
        )

    def is_recent(self, last: FoundTurn | None) -> bool:
        """Tell whether a turn's reply is among the last ones of the list, which lead to its lessons."""
        if last is None:
            return False
        later_replies = [at for at in self._pointers_by_position if at >= last.end]
        return len(later_replies) < _LAST_REPLIES

    @property
    def _entry_key(self) -> str:
        return self._key_prefix + digest(f"lessons {self._model} {self.id}")

    def _pointers_after(self, last: FoundTurn | None) -> list[str]:
        """Return the keys for the replies that are newer than the last turn. A turn is surer than a reply."""
        return self._pointers_from(last.end if last else 0)

    def _pointers_from(self, position: int) -> list[str]:
        return [key for at, keys in self._pointers_by_position.items() if at >= position for key in keys]

    def _pointers_of_last_replies(self) -> dict[int, list[str]]:
        """Return the keys for the list's last replies, newest first. A prefill is not a reply."""
        messages = self._messages
        pointers: dict[int, list[str]] = {}
        for at in range(len(messages) - 2, 0, -1):
            if len(pointers) == _LAST_REPLIES:
                break
            if (reply := messages[at]).side == "assistant":
                names = _unique_ids(reply) or [
                    name + messages[at - 1].digest for name in fingerprints_of(reply)
                ]
                pointers[at] = [*map(self._pointer_key, names)]
        return pointers

    def _pointers_for_new_reply(self, reply: Message) -> list[str]:
        """Return the keys that the next list may look up for a new reply.

        Many conversations get the same reply text, so it counts only together with the message before it.
        That may be any message since the last reply, as an app may drop the end of its request.
        """
        ending = self._messages[-MOST_TEMPORARY:]
        start = max((at + 1 for at, m in enumerate(ending[:-1]) if m.side == "assistant"), default=0)
        fingerprints = expected_fingerprints(reply, self._messages)
        in_context = [each + message.digest for message in ending[start:] for each in fingerprints]
        return [*map(self._pointer_key, [*in_context, *_unique_ids(reply)])]

    def _pointer_key(self, name: str) -> str:
        return self._key_prefix + digest(f"lessons of {self._model} {name}")[:SHORT_KEY]


class ServerLessons:
    """What holds for all requests with one URL, model and credential. Read `key`, and give it to `load`."""

    def __init__(self, server: str, model: str) -> None:
        self.key = f"tb:server:{digest([server, model])}"
        self._facts: Json = {}
        self._pending: list[Guess] = []

    def load(self, found: Json) -> None:
        learned_at, facts, pending = found.get(self.key, (0, {}, []))
        if time() - learned_at < _SERVER_FACTS_LIFETIME:
            self._facts, self._pending = facts, pending

    def restore(self, state: State) -> None:
        """Give the state the server's facts, and let its request try what a failed one could not."""
        state.apply(Learned(with_server_facts(state.lessons, self._facts)))
        if self._pending and not state.lessons.trial:
            update_lessons(state, trial={**current_trial(state), "guesses": self._pending})

    def new_entries(self, lessons: Lessons) -> Json:
        facts, pending = server_facts(lessons), _pending_for_server(lessons)
        is_changed = (facts, pending) != (self._facts, self._pending)
        return {self.key: (int(time()), facts, pending)} if is_changed else {}


def _pending_for_server(lessons: Lessons) -> list[Guess]:
    """Return the untried guess that the server takes no cache markers, if there is one.

    An error in a stream gets no retry, and the conversation may never have a second request. Any other can
    try this guess, since it leaves out no content.
    """
    guesses = lessons.trial["guesses"] if lessons.trial else []
    return [guess for guess in guesses if guess.get("lasting") and guess["facts"].keys() == {"cache_markers"}]


def _about_absent_blocks(guesses: list[Guess], state: State) -> list[Guess]:
    """Return the guesses that blame only blocks that the state does not have, as a subagent's may not."""
    blaming = [guess for guess in guesses if _blamed_blocks(guess)]
    if not blaming:
        return []
    messages = [*{*state.history.messages.values(), *state.history.live}]
    present = {place.block.digest for place in places_in(messages)}
    return [guess for guess in blaming if present.isdisjoint(_blamed_blocks(guess))]


def _blamed_blocks(guess: Guess) -> set[str]:
    """Return the digests of the blocks that a guess replaces, or takes a field from."""
    return {name.partition(".")[0] for fact in FACTS for name in guess["facts"].get(fact, ())}


def _unique_ids(reply: Message) -> list[str]:
    """Return a reply's first call id and its first signature, where no other conversation can have them."""
    calls = [str(block.call) for block in reply.blocks if block.call]
    signatures = [str(block.data.get(block.spec.bound, "")) for block in reply.blocks if block.spec.bound]
    return [id for id in calls[:1] + signatures[:1] if len(id) >= _SHORTEST_UNIQUE_ID]

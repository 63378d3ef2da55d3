"""Finding the exchange that a request continues, and filing the request's own as a `Turn`."""

from itertools import chain
from typing import NamedTuple

from ..budget.following import MOST_TEMPORARY
from ..budget.lessons import Lessons
from ..budget.operations import Learned
from ..budget.payoff import LastRequest, loaded_request
from ..budget.state import State
from ..core.values import Json, digest
from ..counting.calibration import Calibration
from ..counting.count import Sizes
from ..counting.settings import Settings
from ..model.frozen import memoized
from ..model.message import Message
from .entries import (
    SHORT_KEY,
    Checkpoint,
    Turn,
    expected_fingerprints,
    fingerprints_of,
    last_prefixes,
    packed_sizes,
    unpacked_sizes,
)
from .prefixes import OVERLAP, HashedList

_TURNS_IN_ENTRY = 3  # a side call or a regenerated reply shares its key with another turn
_MODEL_HASH = 3  # characters
_TOOLS_HASH = 4  # characters


class FoundTurn(NamedTuple):
    """A stored turn, and how its request and its reply appear in the present request's list."""

    turn: Turn
    dropped: int  # how many messages at the end of its request are not in this list
    has_reply: bool  # whether its reply is in this list
    key: str  # of its entry

    @property
    def end(self) -> int:
        """How many of this list's messages it accounts for, its reply included."""
        kept = self.turn.length - self.dropped
        return kept + 1 if self.has_reply else kept


class Turns:
    """The turns that are filed under one request's prefixes. Read `keys`, and give the entries to `load`."""

    def __init__(self, key_prefix: str, hashed: HashedList, model: str, resumes: bool) -> None:
        self._key_prefix, self._list = key_prefix, hashed
        self._model, self._model_hash, self._resumes = model, digest(model)[:_MODEL_HASH], resumes
        self.keys = [self._key(length) for length in hashed.unread]
        self.last: FoundTurn | None = None  # the latest exchange that the list continues, or repeats
        self._by_key: dict[str, list[Turn]] = {}
        self._revised_keys: set[str] = set()
        self._saved_sizes: Sizes = {}

    def load(self, found: Json) -> None:
        self._by_key = {key: [Turn(*turn) for turn in found[key]] for key in self.keys if key in found}
        self.last = self._find_last()

    @property
    def last_with_model(self) -> FoundTurn | None:
        """The last turn, unless it was another model's."""
        return self.last if self.last and self.last.turn.model == self._model_hash else None

    def _find_last(self) -> FoundTurn | None:
        """Return the newest turn whose reply, or else whose whole request, is in the list.

        It is one with the same model, unless this request hands its reply over to a fallback model.
        """
        turns = ((key, turn) for key, each in reversed(self._by_key.items()) for turn in reversed(each))
        for key, turn in turns:
            if turn.model != self._model_hash and not self._resumes:
                continue
            kept = turn.shared_length(self._list.prefixes)
            replies = (m for m in self._list.messages[kept : turn.length + 1] if m.side == "assistant")
            has_reply = any(not fingerprints_of(reply).isdisjoint(turn.reply) for reply in replies)
            if has_reply or kept == turn.length:
                return FoundTurn(turn, dropped=turn.length - kept, has_reply=has_reply, key=key)
        return None

    def last_marking(self) -> LastRequest | None:
        """Return what is known of the cache markers of the request before this one."""
        if not (self.last and self.last.turn.marking):
            return None
        has_missed_a_request = self._resumes and self.last.turn.length < len(self._list.messages) - 1
        return None if has_missed_a_request else loaded_request(self.last.turn.marking)

    def restore(self, state: State) -> None:
        """Give the state what replies have taught: which model answers, and what their `usage` has shown."""
        sizes = unpacked_sizes(chain.from_iterable(self._by_key.values()), state.history.live)
        state.ending = self.last.dropped if self.last else 0
        turn = self.last_with_model.turn if self.last_with_model else None
        served = turn.served if turn and turn.served else state.settings.options.get("model")
        if served != state.settings.model_id:
            state.apply(state.settings.changed(model=served))

        lessons, calibration = Lessons(), Calibration()
        if turn:
            largest, full, misses, last_prompt = turn.counters
            lessons = Lessons(largest=largest, full=bool(full), misses=misses, last_prompt=last_prompt)
            calibration = Calibration(*turn.calibration)
            if turn.tools != _hash_of_tools(state.settings):
                calibration = calibration._replace(anchored=False)
        new_sizes = {name: size for name, size in sizes.items() if state.sizes.get(name) != size}
        state.apply(Learned(lessons, calibration, new_sizes))
        self._saved_sizes = state.sizes.copy()

    def point_last_to(self, lessons_id: str) -> None:
        """Make the last turn lead to these lessons, for a list that continues it and not this request."""
        if self.last_with_model and self.last_with_model.turn.lessons_id != lessons_id:
            self._revise_last(self.last_with_model.turn._replace(lessons_id=lessons_id))

    def new_entries(
        self, state: State, reply: Message | None, checkpoint: Checkpoint | None, lessons_id: str
    ) -> Json:
        """Return the entries that file this exchange, and the last turn's if that has been revised."""
        self._note_unpaid_writes(state.caching.last)
        entries = {key: self._by_key[key] for key in self._revised_keys}
        turn = self._new_turn(state, reply, checkpoint, lessons_id)
        for key in map(self._key, self._lengths_to_file_under()):
            entries[key] = [*self._by_key.get(key, []), turn][-_TURNS_IN_ENTRY:]
            turn = turn._replace(sizes={})  # one copy of them is enough
        return entries

    def _note_unpaid_writes(self, now: LastRequest | None) -> None:
        """Copy the cache's balance to the last turn, if its loss has grown or its wait has changed.

        An app that keeps its first messages and its last few continues the same old turn every time.
        """
        if not (self.last and self.last.turn.marking and now):
            return
        before = loaded_request(self.last.turn.marking)
        if now.payoff.loss > before.payoff.loss or now.payoff.wait != before.payoff.wait:
            self._revise_last(self.last.turn._replace(marking=[*before._replace(payoff=now.payoff)]))

    def _revise_last(self, revised: Turn) -> None:
        assert self.last
        key, old = self.last.key, self.last.turn
        self._by_key[key] = [revised if turn is old else turn for turn in self._by_key[key]]
        self._revised_keys.add(key)
        self.last = self.last._replace(turn=revised)

    def _new_turn(
        self, state: State, reply: Message | None, checkpoint: Checkpoint | None, lessons_id: str
    ) -> Turn:
        messages, lessons = self._list.messages, state.lessons
        new_sizes = {name: size for name, size in state.sizes.items() if self._saved_sizes.get(name) != size}
        return Turn(
            length=len(messages),
            last_prefixes=last_prefixes(self._list.prefixes),
            reply=expected_fingerprints(reply, messages) if reply else [],
            model=self._model_hash,
            served=state.settings.model_id if state.settings.model_id != self._model else None,
            tools=_hash_of_tools(state.settings),
            calibration=[round(value, 4) if type(value) is float else value for value in state.calibration],
            counters=[lessons.largest, int(lessons.full), lessons.misses, lessons.last_prompt],
            lessons_id=lessons_id,
            sizes=packed_sizes(new_sizes),
            checkpoint=[checkpoint.position, checkpoint.audience]
            if checkpoint and checkpoint.audience
            else None,
            marking=[*state.caching.last] if state.caching.last else None,
        )

    def _lengths_to_file_under(self) -> list[int]:
        """Return the lengths of the prefixes to store the new turn under.

        If the last turn shows how many temporary messages the app drops, that gives one length. Otherwise
        there are two: the whole list, and the list without all that may be temporary.
        """
        length, last = len(self._list.messages), self.last
        if last and last.has_reply and last.turn.length >= length - OVERLAP:
            return [max(length - last.dropped, 1)]
        return sorted({max(length - MOST_TEMPORARY, min(length, 1)), length}, reverse=True)

    def _key(self, length: int) -> str:
        return self._key_prefix + digest(f"turn {self._list.prefixes[length]}")[:SHORT_KEY]


@memoized
def _hash_of_tools(settings: Settings) -> str:
    return digest(settings.tools)[:_TOOLS_HASH]

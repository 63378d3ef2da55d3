"""Finding the state of the conversation that a request belongs to, by its content alone.

A state is kept under a key made of the request's newest reply, and the key of its first reply points there.
What is found is only a guess: the budget checks it against the request, and keeps just what they share.
"""

import logging
import marshal
from collections import OrderedDict
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from itertools import islice
from threading import Lock
from typing import Any, NamedTuple

from ..budget.following import follow, gist
from ..budget.state import State
from ..core.errors import InputError
from ..core.values import Json, digest
from ..engine.body import read_options
from ..formats.anthropic.assemble import assemble_messages
from ..formats.anthropic.loading import load_messages
from ..model.frozen import derived
from ..model.message import Message
from .entries import check_of, entry_of, resume
from .trail import Trail

MOST_BYTES = 256 * 2**20  # for all conversations; past it, those that were used longest ago are forgotten
# The bytes of the objects around the text.
_PER_SIZE, _PER_POINTER, _PER_MESSAGE, _PER_CONVERSATION = 200, 500, 5_000, 50_000
_PER_CUT = 80_000  # for its notes, when the record is at its largest
_LOOK_BACK = 3  # replies whose keys are tried
_POINTER = "see "


class Conversation(NamedTuple):
    """One request's own copy of a conversation's state."""

    state: State
    keys: list[str]  # of its newest replies, newest first, and then of its first
    trail: Trail
    filed: str = ""  # the key under which it was put away, if the next one is to take its place
    check: str = ""  # names the entry that was then written to the store


Found = tuple[Conversation, int]  # one that follows the request, and where the request parted from it


class Conversations:
    """Each request works on a copy of the state that was put away, and takes over only its cache."""

    def __init__(self, blank: State, store: MutableMapping[str, str] | None) -> None:
        if store is not None and not all(hasattr(store, name) for name in ("__getitem__", "__setitem__")):
            raise InputError("must be a mapping from text to text, such as a dict", "store")
        self._blank, self._store = blank, store
        self._memory: OrderedDict[str, tuple[Conversation | str, int]] = OrderedDict()  # with its bytes
        self._bytes = 0
        self._lock = Lock()

    def open(self, request: Json) -> Conversation:
        """Return a state with all that is known of the request's conversation."""
        body = read_options(request, self._blank.settings.specs)
        messages, prompted = body["messages"], body.get("system") is not None
        keys = self._keys(messages, len(messages) - 1, prompted)  # a final assistant message is a prefill
        found = self._search(body, keys)
        if not found and (other := self._search(body, self._keys(messages, len(messages) - 1, not prompted))):
            found = other[0]._replace(filed=""), other[1]  # the system prompt has come or gone, maybe once
        seemed = False
        if found:
            (state, _, trail, filed, _), kept = found
            ending = trail.ending(state, kept)
            if continued := trail.continued(state, kept, ending):
                return Conversation(state, keys, continued, "" if ending is None else filed)
            seemed = trail.seems_continued(kept, ending)
        return Conversation(self._blank.copy(), keys, Trail(len(messages) + prompted, seemed))

    def close(self, conversation: Conversation) -> None:
        """Put a conversation away, in place of what its earlier requests left."""
        state, keys, trail, filed, _ = conversation
        trail = trail.after(state)
        pointers = keys[-1:]
        if state.spending.replies <= 1:  # only its own reply tells it from others with the same opening
            messages = [message for message in state.history.messages.values() if not message.top_level]
            listed = assemble_messages(messages, state.settings.specs)["messages"]
            own = self._keys(listed, len(listed), len(messages) < len(state.history.messages))
            keys, pointers = own, [*keys[:1], *own[-1:]]  # the app may keep that reply in another form
        if not keys:
            return
        key = keys[0]
        pointed = {*pointers} - {key}
        outdated = {*keys[1:], filed} - {key, "", *pointed}
        entry = ""
        if self._store is not None:
            with _harmless():
                self._store[key] = entry = entry_of(state, trail)
                for name in pointed:
                    self._store[name] = _POINTER + key
                for name in outdated:
                    with suppress(KeyError):
                        del self._store[name]
        with self._lock:
            for name in outdated:
                self._remember(name, None, 0)
            for name in pointed:
                self._remember(name, key, _PER_POINTER)
            self._remember(key, Conversation(state, keys, trail, key, check_of(entry)), _size(state))

    def _remember(self, key: str, item: Conversation | str | None, size: int) -> None:
        self._bytes += size - self._memory.pop(key, (None, 0))[1]
        if item:
            self._memory[key] = item, size
        while self._bytes > MOST_BYTES:
            self._bytes -= self._memory.popitem(last=False)[1][1]

    def _search(self, body: Json, keys: list[str]) -> Found | None:
        found = next(filter(None, (self._find(key, body, keys[-1]) for key in keys)), None)
        return found or (_followed(self._remembered(keys[-1], follow_pointer=True), body) if keys else None)

    def _find(self, key: str, body: Json, root: str) -> Found | None:
        known = self._remembered(key, follow_pointer=self._store is None)
        with _harmless(), suppress(KeyError):
            if self._store is not None and (entry := self._store[key]):
                if entry.startswith(_POINTER):
                    entry = self._store[key := entry.removeprefix(_POINTER)]
                if not (known and check_of(entry) == known.check):
                    # Another worker has moved it on. An older state spares reading its messages again.
                    older = known or self._remembered(root, follow_pointer=True)
                    blank = (older.state if older else self._blank).copy(with_cuts=False)
                    state, trail, kept = resume(blank, body, entry)
                    return Conversation(state, [], trail, key), kept
        return _followed(known, body)

    def _remembered(self, key: str, follow_pointer: bool) -> Conversation | None:
        item = self._memory.get(key, (None, 0))[0]
        if isinstance(item, str) and follow_pointer:
            item = self._memory.get(item, (None, 0))[0]
        return item if isinstance(item, Conversation) else None

    def _keys(self, messages: list[Any], end: int, prompted: bool) -> list[str]:
        """Return the keys of a list's newest replies before `end`, newest first, then that of its first.

        A system prompt moves every message's place and id, so a list with one is kept apart from one without.
        """
        settings = self._blank.settings

        def is_reply(at: int) -> bool:
            return type(messages[at]) is dict and messages[at].get("role") == "assistant"

        def key(at: int) -> str:
            first, asked, reply = load_messages([messages[0], *messages[at - 1 : at + 1]], settings.specs)
            return "token-budget:" + digest(
                [settings.max_tokens, prompted, at, first.digest, asked.digest, gist(reply)[1]]
            )

        newest = islice(filter(is_reply, range(end - 1, 0, -1)), _LOOK_BACK)
        try:
            return [*map(key, (*newest, *islice(filter(is_reply, range(1, end)), 1)))]
        except InputError:  # the budget will say where
            return []


def _followed(known: Conversation | None, body: Json) -> Found | None:
    return (known._replace(state=(state := known.state.copy())), follow(state, body)) if known else None


def _size(state: State) -> int:
    cuts = sum(bool(cut.strategy) for cut in state.history.cuts)
    texts = sum(map(_bytes, state.history.messages.values()))
    return _PER_CONVERSATION + _PER_SIZE * len(state.sizes) + _PER_CUT * cuts + texts


@derived
def _bytes(message: Message) -> int:
    return _PER_MESSAGE + len(marshal.dumps(message.wire))


@contextmanager
def _harmless() -> Iterator[None]:
    """A store that fails, or holds a damaged entry, costs a cache miss and never the request."""
    try:
        yield
    except Exception as error:
        logging.getLogger("token_budget_anthropic").warning("the store failed: %s", type(error).__name__)

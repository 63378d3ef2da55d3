"""Keeping the parsed messages of recent requests, so that the next request reads only what is new.

This is a cache for speed alone. Whatever it returns is compared with the request, message by message.
"""

import marshal
from collections.abc import Hashable, Sequence
from operator import itemgetter
from sys import getsizeof
from threading import RLock
from time import monotonic
from typing import Any, NamedTuple

from cachetools import TLRUCache

from ..budget.following import MOST_TEMPORARY
from ..budget.state import State
from ..core.values import plain
from ..model.frozen import memoized
from ..model.message import Message
from .entries import Checkpoint

MOST_BYTES = 256 * 2**20  # past it, those that were used longest ago are dropped
_SHORTEST_LIFETIME, _LONGEST_LIFETIME = 60, 3600  # seconds
_BYTES_PER_SECOND = 2_000  # a list is kept one second longer for each so many of its bytes
# The bytes of the objects around the text, as tracemalloc measures them.
_PER_LIST, _PER_MESSAGE, _PER_SIZE = 20_000, 2_200, 200
_STEP = 8  # a list's key is made from its messages at a multiple of this, so it holds for several requests
_TRIES = 8  # how many such positions are looked up, from the end

Key = tuple[str, Hashable, int, int]  # a scope's key prefix, its options, a position, and a hash


class ParsedList(NamedTuple):
    """A request as the manager left it."""

    state: State
    prefixes: list[str]  # the hash of each prefix of its messages, by length
    audience: str  # as in `Checkpoint`
    checkpoint: Checkpoint | None  # the one that holds the state's cuts
    checkpoint_key: str = ""


class ParsedLists:
    def __init__(self) -> None:
        self._lists: TLRUCache[Key, tuple[Any, int]]  # each with its bytes
        self._lists = TLRUCache(MOST_BYTES, _expiry, monotonic, getsizeof=itemgetter(1))
        self._lock = RLock()

    def find(self, prefix: str, options: Hashable, messages: Sequence[Any]) -> tuple[Any, list[Key]]:
        """Return the list that these messages most likely continue, and the keys tried, newest first.

        It is a `ParsedList`, or None. With a format's name as the `options`, it is that format's `known`.
        """
        newest = max(len(messages) - 1 - MOST_TEMPORARY, 0) // _STEP * _STEP
        opening, tried = _hash(messages[:1]), []
        for at in range(newest, -1, -_STEP)[:_TRIES]:
            key = prefix, options, at, opening ^ _hash(messages[max(at - 1, 1) : at + 1])
            tried.append(key)
            with self._lock:
                if found := self._lists.get(key):
                    value, _ = found
                    return value, tried
        return None, tried

    def put(self, tried: list[Key], parsed: ParsedList) -> None:
        """File a list in place of the one that it was made from."""
        # The context refers back to the state, and only a full garbage collection would free such a cycle.
        parsed.state.last_outcome = -1, None, None
        self._replace(tried, parsed, _bytes_of_list(parsed))

    def put_known(self, tried: list[Key], known: Sequence[Any], state: State) -> None:
        """File what a format has converted. It is about as large as the messages that it became."""
        self._replace(tried, known, sum(map(_bytes_of_message, state.history.messages.values())))

    def _replace(self, tried: list[Key], value: Any, size: int) -> None:
        """Delete the entry that `find` stopped at, and put this value under the newest key that it tried."""
        with self._lock:
            self._lists.pop(tried[-1], None)
            if size <= self._lists.maxsize:
                self._lists[tried[0]] = value, size

    def erase(self, prefix: str) -> None:
        with self._lock:
            self._lists.expire()
            for key in [key for key in self._lists if key[0] == prefix]:
                del self._lists[key]


def _expiry(_: Key, held: tuple[Any, int], now: float) -> float:
    """Return when a list expires, which is later for a larger one.

    A short list is quick to parse again, so it goes sooner. Else ended chats would fill the memory.
    """
    _value, size = held
    return now + min(_SHORTEST_LIFETIME + size / _BYTES_PER_SECOND, _LONGEST_LIFETIME)


def _hash(messages: Any) -> int:
    """Return a quick hash of messages.

    It uses version 2 of `marshal`, since later ones write equal values differently if objects are shared.
    """
    try:
        return hash(marshal.dumps(messages, 2))
    except ValueError:  # they hold the SDK's objects
        return hash(marshal.dumps(plain(messages), 2))


def _bytes_of_list(parsed: ParsedList) -> int:
    history = parsed.state.history
    versions = (version for cut in history.cuts for version in cut.versions.values() if version)
    messages = sum(map(_bytes_of_message, history.messages.values())) + sum(map(_bytes_of_message, versions))
    return _PER_LIST + messages + _PER_SIZE * len(parsed.state.sizes) + 3 * parsed.state.settings.bytes


@memoized
def _bytes_of_message(message: Message) -> int:
    return _PER_MESSAGE + _bytes_of(message.wire)


def _bytes_of(value: Any) -> int:
    """Return the memory that a JSON value takes.

    One emoji makes Python hold a whole string at four bytes a character, so its length does not tell.
    """
    inner = value.values() if type(value) is dict else value if type(value) is list else ()
    return getsizeof(value) + sum(map(_bytes_of, inner))

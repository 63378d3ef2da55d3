"""Reading and writing conversations' entries. A store that fails costs a cache miss, and never a request."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

from cachetools import LRUCache

from ..core.values import Json
from .entries import decode, encode
from .stores import MappingStore, Store

MOST_BYTES = 128 * 2**20  # of entries in memory; past it, those that were used longest ago are dropped
_PER_ENTRY = 300  # bytes around an entry's text
_REST = 5  # seconds for which a store is left alone after it has failed slowly
_SLOW = 0.25  # seconds

logger = logging.getLogger("token_budget_anthropic")


class Cache:
    """Entries go to the store. Memory takes them if there is no store, or while it fails."""

    def __init__(self, store: Store | None) -> None:
        self._store, self._resting_until = store, 0.0
        self._held: LRUCache[str, str] = LRUCache(MOST_BYTES, lambda entry: len(entry) + _PER_ENTRY)
        self._memory = MappingStore(self._held)

    def read(self, keys: Sequence[str]) -> Json:
        """Return the value of each entry that exists and is sound."""
        entries: dict[str, str] = {}
        if keys and self._store and monotonic() >= self._resting_until:
            with self._tolerating_failure():
                entries = self._store.read(keys)
        entries |= self._memory.read([key for key in keys if key in self._held])
        values = {key: decode(entry) for key, entry in entries.items()}
        return {key: value for key, value in values.items() if value is not None}

    def write(self, values: Mapping[str, Any], outdated: Sequence[str]) -> None:
        entries = {key: encode(value) for key, value in values.items()}
        if self._store and monotonic() >= self._resting_until:
            with self._tolerating_failure():
                self._store.write(entries, outdated)
                entries, outdated = {}, [key for key in (*entries, *outdated) if key in self._held]
        self._memory.write({k: e for k, e in entries.items() if len(e) + _PER_ENTRY <= MOST_BYTES}, outdated)

    def erase(self, prefix: str) -> None:
        """Unlike the other methods, this raises if the store fails."""
        self._memory.erase(prefix)
        if self._store:
            self._store.erase(prefix)

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        began = monotonic()
        try:
            yield
        except Exception as error:
            logger.warning("the store failed, which may cost a cache miss: %s", type(error).__name__)
            if monotonic() - began > _SLOW:
                self._resting_until = monotonic() + _REST

"""Reading and writing conversations' entries. A store that fails costs a cache miss, and never a request."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

from cachetools import LRUCache, TTLCache

from ..core.values import Json
from .entries import decode, encode
from .stores import MappingStore, Store

MOST_BYTES = 128 * 2**20  # of entries in memory; past it, those that were used longest ago are dropped
_PER_ENTRY = 300  # bytes around an entry's text
_FALLBACK_LIFETIME = 3600  # seconds in memory for what a store could not take; `forget` may run elsewhere
_PAUSE = 5  # seconds for which a store is left alone after it has failed slowly
_SLOW = 0.25  # seconds

logger = logging.getLogger("token_budget_anthropic")


class Cache:
    """Entries go to the store. Memory takes them if there is no store, or while it fails."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._failures = 0
        self._paused_until = 0.0
        self._is_memory_used = store is None
        self._memory = MappingStore(
            TTLCache(MOST_BYTES, _FALLBACK_LIFETIME, getsizeof=_bytes_of)
            if store
            else LRUCache(MOST_BYTES, _bytes_of)
        )

    def read(self, keys: Sequence[str]) -> Json:
        """Return the value of each entry that exists and is sound."""
        entries = self._memory.read(keys) if self._is_memory_used else {}
        if keys and self._store and monotonic() >= self._paused_until:
            with self._tolerating_failure():
                entries |= self._store.read(keys)
        values = {key: decode(entry) for key, entry in entries.items()}
        return {key: value for key, value in values.items() if value is not None}

    def has_lost(self, key: str) -> bool:
        """Tell whether an entry that was written has gone. While the store fails, that is not known."""
        failures_before = self._failures
        if key in self.read([key]):
            return False
        return self._failures == failures_before and monotonic() >= self._paused_until

    def write(self, values: Mapping[str, Any], outdated: Sequence[str]) -> None:
        """Set these entries, and delete the outdated ones."""
        entries = {key: encode(value) for key, value in values.items()}
        if self._store and monotonic() >= self._paused_until:
            with self._tolerating_failure():
                self._store.write(entries, outdated)
                entries, outdated = {}, [*entries, *outdated]  # memory must drop its older copies
        if entries or self._is_memory_used:
            self._is_memory_used = True
            self._memory.write({k: e for k, e in entries.items() if _bytes_of(e) <= MOST_BYTES}, outdated)

    def erase(self, prefix: str) -> None:
        """Delete the entries with this key prefix. Unlike the other methods, raise if the store fails."""
        self._memory.erase(prefix)
        if self._store:
            self._store.erase(prefix)

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        """Log a failure of the store instead of raising it. After a slow one, pause the use of the store."""
        began = monotonic()
        try:
            yield
        except Exception as error:
            self._failures += 1
            logger.warning("the store failed, which may cost a cache miss: %s", type(error).__name__)
            if monotonic() - began > _SLOW:
                self._paused_until = monotonic() + _PAUSE


def _bytes_of(entry: str) -> int:
    return len(entry) + _PER_ENTRY

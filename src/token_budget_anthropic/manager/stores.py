"""Where a manager keeps conversations and accounts: SQLite, Redis, or any mapping from text to text."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from json import dumps
from pathlib import Path
from threading import RLock
from time import sleep, time
from typing import Any, Protocol

from ..core.errors import InputError, StoreError

LIFETIME = 30 * 24 * 3600  # seconds after its last use at which a conversation's entry expires
TIMEOUT = 2  # seconds for which a store may keep a request waiting
_RENEW_AFTER = 24 * 3600  # seconds; renewing an entry at every read would make each read a write
_PURGE_EVERY = 3600  # seconds
_REDIS_URLS = ("redis://", "rediss://", "unix://")


class Store(Protocol):
    """Entries expire, and may be lost. Records are kept for good, and change atomically."""

    def read(self, keys: Sequence[str]) -> dict[str, str]:
        """Return the entries that exist, and renew them."""

    def write(self, entries: Mapping[str, str], outdated: Sequence[str]) -> None:
        """Set these entries, and delete the outdated ones."""

    def erase(self, prefix: str) -> None:
        """Delete every entry whose key starts with this, and leave no trace of it."""

    def read_record(self, key: str) -> str | None: ...

    def update_record(self, key: str, change: Callable[[str | None], str]) -> None:
        """Replace a record with a function of it. The function may be called more than once."""

    def delete_record(self, key: str) -> None: ...


def open_store(store: Any) -> Store:
    """Return the store that the `store` option names."""
    if isinstance(store, str) and store.startswith(_REDIS_URLS):
        return RedisStore(_redis_client(store))
    if isinstance(store, str) and "://" in store:
        raise InputError(f"must be a path, or a URL that starts with {', '.join(_REDIS_URLS)}", "store")
    if store == ":memory:":
        raise InputError("must be a file; to keep everything in memory, give no store", "store")
    if isinstance(store, str | os.PathLike):
        return SQLiteStore(Path(store))
    if hasattr(store, "mget") and hasattr(store, "transaction"):
        if hasattr(store, "__await__"):
            raise InputError("must be a sync Redis client, which serves async apps too", "store")
        return RedisStore(store)
    if hasattr(store, "__getitem__") and hasattr(store, "__setitem__") and not isinstance(store, Sequence):
        return MappingStore(store)
    raise InputError("must be a path, a Redis URL or client, or a mapping from text to text", "store")


class MappingStore:
    """Expiry is left to the mapping. Records change atomically only within one process."""

    _records_lock = RLock()  # several managers may share a mapping

    def __init__(self, mapping: MutableMapping[str, Any]) -> None:
        self._mapping = mapping
        self._lock = RLock()  # the garbage collector may close a stream, and so come back here

    def read(self, keys: Sequence[str]) -> dict[str, str]:
        found = {}
        with self._lock:
            for key in keys:
                try:  # `suppress` is several times slower, and most keys are absent
                    found[key] = _as_text(self._mapping[key])
                except KeyError:
                    continue
        return found

    def write(self, entries: Mapping[str, str], outdated: Sequence[str]) -> None:
        with self._lock:
            for key, value in entries.items():
                self._mapping[key] = value
            for key in outdated:
                with suppress(KeyError):
                    del self._mapping[key]

    def erase(self, prefix: str) -> None:
        with self._lock:
            keys = [key for key in list(self._mapping) if isinstance(key, str) and key.startswith(prefix)]
        self.write({}, keys)

    def read_record(self, key: str) -> str | None:
        return self.read([key]).get(key)

    def update_record(self, key: str, change: Callable[[str | None], str]) -> None:
        with self._records_lock:
            self.write({key: change(self.read_record(key))}, ())

    def delete_record(self, key: str) -> None:
        with self._records_lock:
            self.write({}, [key])


class RedisStore:
    def __init__(self, client: Any) -> None:
        self._client = client

    def read(self, keys: Sequence[str]) -> dict[str, str]:
        values = zip(keys, self._client.mget(keys), strict=True)
        found = {key: _as_text(value) for key, value in values if value is not None}
        pipeline = self._client.pipeline(transaction=False)
        for key in found:
            pipeline.expire(key, LIFETIME)
        pipeline.execute()
        return found

    def write(self, entries: Mapping[str, str], outdated: Sequence[str]) -> None:
        pipeline = self._client.pipeline(transaction=False)
        for key, value in entries.items():
            pipeline.set(key, value, ex=LIFETIME)
        if outdated:
            pipeline.delete(*outdated)
        pipeline.execute()

    def erase(self, prefix: str) -> None:
        if keys := [*self._client.scan_iter(match=f"{prefix}*", count=10_000)]:
            self._client.delete(*keys)

    def read_record(self, key: str) -> str | None:
        value = self._client.get(key)
        return None if value is None else _as_text(value)

    def update_record(self, key: str, change: Callable[[str | None], str]) -> None:
        def attempt(pipeline: Any) -> None:
            old = pipeline.get(key)
            pipeline.multi()
            pipeline.set(key, change(None if old is None else _as_text(old)))

        self._client.transaction(attempt, key)  # it starts again if another writer gets in between

    def delete_record(self, key: str) -> None:
        self._client.delete(key)


_SCHEMA = """
PRAGMA secure_delete = ON;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS token_budget_entries (
    key TEXT PRIMARY KEY, expires INTEGER NOT NULL, value TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS token_budget_accounts (key TEXT PRIMARY KEY, value TEXT NOT NULL);
"""
_SET_ENTRY = """
INSERT INTO token_budget_entries VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET expires = ?2, value = ?3
"""  # `REPLACE` would leave a hole in the old row's page
_IN_LIST = "IN (SELECT value FROM json_each(?))"


class SQLiteStore:
    """The file holds text from conversations, so only its owner may read it. Its journal inherits that."""

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()
        self._lock = RLock()
        self._next_purge = 0.0
        self._connections: dict[int, sqlite3.Connection] = {}  # by process, since one must not cross a fork
        try:
            with suppress(FileExistsError):  # to open and close it would drop this process's locks on it
                self._path.touch(0o600, exist_ok=False)
            if not self._path.is_file():
                raise InputError(f"must be a file, but {str(path)!r} is not", "store")
            self._path.chmod(0o600)
        except OSError as error:
            raise InputError(f"cannot be written: {error}", "store") from None

    def read(self, keys: Sequence[str]) -> dict[str, str]:
        now = int(time())
        with self._connection() as db:
            query = (
                f"SELECT key, value, expires FROM token_budget_entries WHERE key {_IN_LIST} AND expires > ?"
            )
            rows = db.execute(query, [dumps(keys), now]).fetchall()
            if aging := [key for key, _, expires in rows if expires < now + LIFETIME - _RENEW_AFTER]:
                renew = f"UPDATE token_budget_entries SET expires = ? WHERE key {_IN_LIST}"
                db.execute(renew, [now + LIFETIME, dumps(aging)])
        return {key: value for key, value, _ in rows}

    def write(self, entries: Mapping[str, str], outdated: Sequence[str]) -> None:
        now = int(time())
        with self._transaction() as db:
            rows = [(key, now + LIFETIME, value) for key, value in entries.items()]
            db.executemany(_SET_ENTRY, rows)
            db.executemany("DELETE FROM token_budget_entries WHERE key = ?", [(key,) for key in outdated])
            if now >= self._next_purge:
                db.execute("DELETE FROM token_budget_entries WHERE expires <= ?", [now])
                self._next_purge = now + _PURGE_EVERY

    def erase(self, prefix: str) -> None:
        with self._connection() as db:
            db.execute("DELETE FROM token_budget_entries WHERE key GLOB ?", [f"{prefix}*"])
        self._empty_journal()

    def read_record(self, key: str) -> str | None:
        with self._connection() as db:
            return _select_record(db, key)

    def update_record(self, key: str, change: Callable[[str | None], str]) -> None:
        with self._transaction() as db:
            db.execute(
                "REPLACE INTO token_budget_accounts VALUES (?, ?)", [key, change(_select_record(db, key))]
            )

    def delete_record(self, key: str) -> None:
        with self._connection() as db:
            db.execute("DELETE FROM token_budget_accounts WHERE key = ?", [key])
        self._empty_journal()

    def _empty_journal(self) -> None:
        """Truncate the journal, which still holds the old pages of what `secure_delete` has zeroed."""
        for _ in range(5):  # SQLite does not wait for another process's checkpoint
            with self._connection() as db:
                is_busy = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            if not is_busy:
                return
            sleep(0.05)
        raise StoreError("another connection keeps the journal in use")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if not self._lock.acquire(timeout=TIMEOUT):
            raise TimeoutError("the store is busy")
        try:
            if os.getpid() not in self._connections:
                self._connections[os.getpid()] = self._connect()
            yield self._connections[os.getpid()]
        finally:
            self._lock.release()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE")
            with db:
                yield db

    def _connect(self) -> sqlite3.Connection:
        """Open the file and set up its tables, trying again while it is busy.

        Workers that start together race to set up a new file. SQLite fails the losers without waiting.
        """
        db = sqlite3.connect(self._path, timeout=TIMEOUT, isolation_level=None, check_same_thread=False)
        deadline = time() + TIMEOUT
        while True:
            try:
                db.executescript(_SCHEMA)
                return db
            except sqlite3.Error as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time() > deadline:
                    db.close()
                    raise
                sleep(0.01)


def _select_record(db: sqlite3.Connection, key: str) -> str | None:
    row = db.execute("SELECT value FROM token_budget_accounts WHERE key = ?", [key]).fetchone()
    return str(row[0]) if row else None


def _redis_client(url: str) -> Any:
    try:
        import redis
    except ImportError:
        raise InputError("is a Redis URL, which needs the `redis` extra", "store") from None
    try:
        return redis.Redis.from_url(url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT)
    except ValueError as error:
        raise InputError(f"is not a Redis URL: {error}", "store") from None


def _as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

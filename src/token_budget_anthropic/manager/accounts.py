"""What each account has spent. A stored account must open in every later release."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from secrets import token_hex
from threading import RLock
from urllib.parse import quote

from ..budget.spending import Bill, Spending
from ..core.errors import StoreError
from ..core.values import Json
from ..counting.usage import Usage
from .stores import MappingStore, Store

VERSION = 1
_COUNTS = Usage._fields[:-1]  # all but the cost
_RECENT_CHARGES = (
    32  # ids of an account's latest charges, so that one whose write timed out is not added twice
)
_MOST_UNPRICED = 1000  # bills of the unnamed account that may wait for the price list to be imported

logger = logging.getLogger("token_budget_anthropic")


class Accounts:
    """Named accounts live in the store, or else in memory. The unnamed one, None, always lives in memory."""

    def __init__(self, store: Store | None) -> None:
        self._store = store or MappingStore({})
        self._unnamed = Spending()
        self._unstored: dict[str, dict[str, Usage]] = {}  # charges not yet stored, by account and id
        self._lock = RLock()  # the garbage collector may close a stream, and so come back here

    def charge(self, account: str | None, bill: Bill) -> None:
        """Add a reply's cost. If the store fails, it is kept here, and added with a later one."""
        if account is None:
            with self._lock:
                self._unnamed.add(bill)
                if self._unnamed.replies % _MOST_UNPRICED == 0:
                    self._unnamed.totals()  # prices the waiting bills, which frees them
            return
        usage = bill()
        with self._lock:
            self._unstored.setdefault(account, {})[token_hex(4)] = usage
            waiting = dict.fromkeys([account, *self._unstored])
        for name in waiting:
            try:
                self._store_charges(name)
            except Exception as error:
                logger.warning("a charge is not yet in the store, which failed: %s", type(error).__name__)
                break

    def totals(self, account: str | None) -> tuple[Usage, float]:
        """Return an account's usage, and the dollars of those replies whose cost is known."""
        with self._lock:
            if account is None:
                return self._unnamed.totals()
            unstored = self._unstored.get(account, {}).copy()
        with failing_as(f"the account {account!r} cannot be read"):
            record = _with_charges(_parsed(self._store.read_record(_key(account))), unstored)
        cost = None if record["unpriced_requests"] else record["cost"]
        return Usage._make([*(record[name] for name in _COUNTS), cost]), record["cost"]

    def delete(self, account: str) -> None:
        with failing_as(f"the account {account!r} cannot be deleted"):
            self._store.delete_record(_key(account))
        with self._lock:
            self._unstored.pop(account, None)

    def _store_charges(self, account: str) -> None:
        """Move an account's waiting charges to the store. If two threads move one, its id counts it once."""
        with self._lock:
            charges = self._unstored.get(account, {}).copy()

        def add(old: str | None) -> str:
            with self._lock:  # another thread may have recorded some while this one waited for the store
                waiting = {id: charges[id] for id in self._unstored.get(account, ()) if id in charges}
            return json.dumps(_with_charges(_parsed(old), waiting))

        if charges:
            self._store.update_record(_key(account), add)
        with self._lock:
            rest = {id: usage for id, usage in self._unstored.pop(account, {}).items() if id not in charges}
            if rest:
                self._unstored[account] = rest


@contextmanager
def failing_as(problem: str) -> Iterator[None]:
    """Turn whatever a store raises into a `StoreError`."""
    try:
        yield
    except Exception as error:
        raise StoreError(f"{problem}, since the store failed: {type(error).__name__}: {error}") from error


def _key(account: str) -> str:
    return "token-budget:account:" + quote(account, safe="/@", errors="surrogatepass")


def _parsed(text: str | None) -> Json:
    """Return a stored account, or an empty one for None. Raise if it is damaged or of another version."""
    empty = {
        "version": VERSION,
        **dict.fromkeys(_COUNTS, 0),
        "cost": 0.0,
        "unpriced_requests": 0,
        "recent": [],
    }
    record = empty if text is None else json.loads(text)
    if type(record) is dict and record.get("version", VERSION) != VERSION:
        raise ValueError(f"the account has version {record['version']!r}, and this release reads {VERSION}")
    if type(record) is not dict or any(type(record.get(key)) is not type(empty[key]) for key in empty):
        raise ValueError("the account is damaged")
    return record


def _with_charges(record: Json, charges: dict[str, Usage]) -> Json:
    """Return the account with these charges added, except those whose ids it already has."""
    new = {id: usage for id, usage in charges.items() if id not in record["recent"]}
    return {
        **record,
        **{name: record[name] + sum(getattr(usage, name) for usage in new.values()) for name in _COUNTS},
        "cost": record["cost"] + sum(usage.cost or 0 for usage in new.values()),
        "unpriced_requests": record["unpriced_requests"] + sum(usage.cost is None for usage in new.values()),
        "recent": [*record["recent"][-_RECENT_CHARGES:], *new],
    }

"""The public class that keeps any number of conversations in budget, under any client."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from threading import RLock
from typing import Any, Literal, TypeVar
from weakref import WeakSet

from ..core.errors import InputError
from ..core.events import Event
from ..core.values import Json
from ..counting.text import forget_words
from ..counting.usage import Usage
from ..formats.protocol import find_format
from .accounts import Accounts, failing_as
from .bedrock import attach
from .cache import Cache
from .call import Call, Shared
from .conversations import recent_prompts_key
from .log import Log
from .memory import ParsedLists
from .scope import OpenScopes, Options, Scope, check_name
from .status import Status, status_key, unpacked
from .stores import MappingStore, open_store

Client = TypeVar("Client")
_SHARED_CAP = (
    "Requests outside any scope share one account, and so one `max_cost`; "
    "`scope` gives each user or chat its own"
)
_NOT_ATOMIC = "a mapping cannot add atomically, so several processes can pass `max_cost`; use SQLite or Redis"


class BudgetManager:
    """Keeps every conversation that passes through it valid, within `max_tokens`, and cached.

    It needs no SDK. `BudgetMiddleware` puts it under Anthropic's. One instance serves any number of
    conversations, threads and tasks.

    Args:
        max_tokens: The most that a request's input may take. The default is the model's window.
        cache: Whether to place cache markers. With "1h", they last an hour.
        summarize: Whether to ask the model, at each cut, for a summary of what goes.
        store: What workers share: the path of a SQLite file, a Redis URL or client, or a mapping.
        log: A file to which each exchange is appended, as a line of JSON.
        **options: `max_cost` caps each account, in dollars. `on_event` is called with each event. The rest
            are those of `TokenBudget`.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        *,
        cache: bool | Literal["1h"] = True,
        summarize: bool = False,
        store: Any = None,
        log: str | PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        unnamed = Scope(
            Options({"max_tokens": max_tokens, "cache": cache, "summarize": summarize, **options})
        )
        self._scopes = OpenScopes(unnamed)
        opened = None if store is None else open_store(store)
        self._shared = Shared(
            cache=Cache(opened),
            lists=ParsedLists(),
            accounts=Accounts(opened),
            log=None if log is None else Log(log),
        )
        self._is_atomic = not isinstance(opened, MappingStore)
        self._calls: WeakSet[Call] = WeakSet()
        self._warned: set[str] = set()
        self._lock = RLock()

    def attach(self, client: Client) -> Client:
        """Fit each `converse` and `converse_stream` of a boto3 `bedrock-runtime` client, and return it.

        The client itself is changed, and no other. Attaching it again does nothing. A client of another kind,
        or one that has another manager, raises `InputError`.
        """
        attach(self, client)
        return client

    @contextmanager
    def scope(
        self, conversation: str | None = None, *, account: str | None = None, **options: Any
    ) -> Iterator[None]:
        """Name the requests that are made inside this block, in this thread or task.

        Their cost goes to `account`, which defaults to that of an outer scope, or else to `conversation`.
        Options, such as `max_tokens` and `max_cost`, override the manager's. Give at least one of the names.
        """
        _require_a_name(conversation, account)
        with self._scopes.entered(self._scopes.current.inner(conversation, account, options)):
            yield

    def usage(self, account: str | None = None) -> Usage:
        """Return an account's tokens and dollars so far. With no name, those of requests outside a scope."""
        name = None if account is None else check_name(account, "account")
        usage, _ = self._shared.accounts.totals(self._scope_named(account=name).payer)
        return usage

    def status(self, conversation: str) -> Status | None:
        """Return the size of a conversation's latest request and what was left out, or None if unknown."""
        key = status_key(self._scope_named(conversation=check_name(conversation, "conversation")))
        packed = self._shared.cache.read([key]).get(key)
        return unpacked(packed) if packed else None

    def forget(self, conversation: str | None = None, *, account: str | None = None) -> None:
        """Delete a conversation's state from memory and from the store, or delete an account.

        A conversation's spending stays in its account. The file of `log=` is not touched.
        """
        _require_a_name(conversation, account)
        owners = []
        if conversation is not None:
            owners.append(self._scope_named(conversation=check_name(conversation, "conversation")))
        if account is not None:
            owners.append(self._scope_named(account=check_name(account, "account")))
        self._shared.cache.write({}, outdated=[recent_prompts_key(self._scopes.current)])
        for owner in owners:
            self._erase(owner.key_prefix)
            if owner.account is not None and owner.payer is not None:
                self._shared.accounts.delete(owner.payer)

    def _erase(self, key_prefix: str) -> None:
        """Delete everything under a key prefix, and stop the calls under way from writing it again."""
        with self._lock:
            calls = [*self._calls]
        for call in calls:
            if call.scope.key_prefix == key_prefix:
                call.forget()
        self._shared.lists.erase(key_prefix)
        forget_words()
        re.purge()  # of the patterns that `recall` has made from queries
        with failing_as("the conversation may not be forgotten"):
            self._shared.cache.erase(key_prefix)

    def _scope_named(self, conversation: str | None = None, account: str | None = None) -> Scope:
        return self._scopes.current._replace(conversation=conversation, account=account)

    @contextmanager
    def _caller(self, caller: str) -> Iterator[None]:
        """Make names count only for one caller, in requests and in `usage`, `status` and `forget`."""
        with self._scopes.entered(self._scopes.current._replace(caller=caller)):
            yield

    def _begin(
        self,
        request: Json,
        format: str = "anthropic",
        headers: Mapping[str, Any] | None = None,
        server: str = "",
    ) -> Call:
        """Return the call for a request, in the current scope. This is where each driver starts."""
        scope = self._scopes.current.named_by(headers or {})
        call = Call(request, find_format(format, scope.options.settings.specs), scope, server, self._shared)
        warnings = {}
        if scope.options.max_cost is not None and scope.payer is None:
            warnings["shared_account"] = _SHARED_CAP
        elif scope.options.max_cost is not None and not self._is_atomic:
            warnings["store_not_atomic"] = _NOT_ATOMIC
        with self._lock:
            self._calls.add(call)
            call.events += [
                Event("warning", code, text) for code, text in warnings.items() if code not in self._warned
            ]
            self._warned.update(warnings)
        return call


def _require_a_name(conversation: str | None, account: str | None) -> None:
    if conversation is None and account is None:
        raise InputError("is missing; give a conversation, or `account=`", "conversation")

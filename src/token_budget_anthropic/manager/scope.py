"""Whose request it is, and the options that hold for it."""

from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from inspect import signature
from typing import Any, NamedTuple

from ..budget.budget import TokenBudget, state_of
from ..budget.state import State
from ..core.errors import InputError
from ..core.events import Event
from ..core.values import Json, describe, digest, expect, omit
from ..formats.anthropic.messages import is_omitted

CONVERSATION_HEADER, ACCOUNT_HEADER = "token-budget-conversation", "token-budget-account"
NAME_HEADERS = (CONVERSATION_HEADER, ACCOUNT_HEADER)
_LONGEST_NAME = 1000  # characters
_OWN_OPTIONS = ("summarize", "on_event")
_BUDGET_OPTIONS = tuple(signature(TokenBudget).parameters)


class Options:
    """A manager's or a scope's options, checked."""

    def __init__(self, given: Json) -> None:
        if unknown := [name for name in given if name not in _OWN_OPTIONS + _BUDGET_OPTIONS]:
            known = ", ".join(sorted(_OWN_OPTIONS + _BUDGET_OPTIONS))
            raise InputError(f"is not an option here; these are: {known}", unknown[0])
        self.given = given
        checked = state_of(TokenBudget(**omit(given, *_OWN_OPTIONS)))
        self.strategy = checked.strategy
        self.max_cost = checked.settings.max_cost
        self.settings = checked.settings.changed(max_cost=None)  # the manager's accounts keep the cap
        self.key = repr([self.settings.to_dict(), id(self.settings.specs)])  # equal where settings are

        self.summarize = expect(given.get("summarize", False), bool, "summarize")
        if self.summarize and self.strategy:
            raise InputError("adds to the default cut, so it cannot be given with a `strategy`", "summarize")
        self.on_event: Callable[[Event], object] | None = given.get("on_event")
        if self.on_event is not None and not callable(self.on_event):
            raise InputError("must be a function that takes an event", "on_event")

    def blank_state(self) -> State:
        return State(self.settings, None)


class Scope(NamedTuple):
    """The options and the names that apply to a request.

    Names count only within one `caller`, which under the proxy is the hash of a credential.
    """

    options: Options
    conversation: str | None = None
    account: str | None = None
    caller: str = ""

    def inner(self, conversation: str | None, account: str | None, options: Json) -> "Scope":
        """Return a scope within this one. It inherits what it does not give."""
        for what, name in (("conversation", conversation), ("account", account)):
            if name is not None:
                check_name(name, what)
        return Scope(
            Options(self.options.given | options) if options else self.options,
            conversation or self.conversation,
            account or self.account or conversation,
            self.caller,
        )

    def named_by(self, headers: Mapping[str, Any]) -> "Scope":
        """Return the scope that a request's headers name within this one."""
        names = {name.lower(): value for name, value in headers.items() if not is_omitted(value)}
        return self.inner(names.get(CONVERSATION_HEADER), names.get(ACCOUNT_HEADER), {})

    @property
    def key_prefix(self) -> str:
        """What the keys of its entries in a store start with. No text crosses from one prefix to another."""
        owner = [self.caller, self.conversation, None if self.conversation else self.account]
        short_hash = urlsafe_b64encode(bytes.fromhex(digest(owner))).decode().rstrip("=")
        return f"tb:{short_hash}:"  # short, since a store holds two keys for each reply

    @property
    def payer(self) -> str | None:
        """The name under which its spending is recorded. A caller that gives no name pays for itself."""
        return f"{self.caller}/{self.account or ''}" if self.caller else self.account


@dataclass(eq=False)
class _Entry:
    scope: Scope
    has_ended_elsewhere: bool = False


class OpenScopes:
    """The scopes that the current thread or task is inside.

    One in a generator may end after a later one has begun, or in another thread. That must not bring back a
    scope that has ended, or end one that has not.
    """

    def __init__(self, outermost: Scope) -> None:
        self._entries = ContextVar[tuple[_Entry, ...]]("scopes", default=(_Entry(outermost),))

    @property
    def current(self) -> Scope:
        return next(entry.scope for entry in reversed(self._entries.get()) if not entry.has_ended_elsewhere)

    @contextmanager
    def entered(self, scope: Scope) -> Iterator[None]:
        own = _Entry(scope)
        self._entries.set((*self._entries.get(), own))
        try:
            yield
        finally:
            own.has_ended_elsewhere = own not in self._entries.get()
            self._entries.set(tuple(entry for entry in self._entries.get() if entry is not own))


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise InputError(f"must be a string, not {describe(name)}", what)
    if not 0 < len(name) <= _LONGEST_NAME:
        raise InputError(f"must have 1 to {_LONGEST_NAME:,} characters", what)
    return name

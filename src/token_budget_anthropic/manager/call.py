"""The I/O around one exchange: the store, the account, the log and the user's callbacks.

A driver makes a `Call`, and gives it a function that sends. Sync and async drivers share all of the logic.
"""

import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from threading import Lock, RLock
from typing import Any, NamedTuple, TypeVar

from ..budget.spending import check_priced
from ..core.coroutines import run_without_waiting
from ..core.errors import CostExceededError, InputError, RequestError, TokenBudgetError
from ..core.events import Event
from ..core.values import Json
from ..engine.body import read_options
from ..formats.protocol import Converted, Format
from ..rules.repair import Violation
from .accounts import Accounts
from .cache import Cache
from .conversations import Conversation
from .exchange import UNREAD, Answer, Callback, Completed, Exchange, Followed, Send, Step, model_of
from .log import Log
from .memory import Key, ParsedLists
from .scope import Scope
from .status import Status, status_key

T = TypeVar("T")
SHARED_ACCOUNT = "Requests outside any scope share one account; `scope` gives each user or chat its own"

logger = logging.getLogger("token_budget_anthropic")
logger.addHandler(logging.NullHandler())


class Shared(NamedTuple):
    """What all the calls of one manager use."""

    cache: Cache
    lists: ParsedLists
    accounts: Accounts
    log: Log | None


class Call:
    """One request of the app's, from when it is read until its reply is stored and billed.

    `server` names the URL and the credential, for what is learned of a server to be shared.
    """

    def __init__(self, request: Json, format: Format, scope: Scope, server: str, shared: Shared) -> None:
        self.scope = scope
        self.events: list[Event] = []  # those that are yet to be emitted
        self._request, self._format, self._server, self._shared = request, format, server, shared
        self._is_async = False
        self._status = 0  # of the answer that was handed back
        self._converted: Converted | None = None
        self._known_keys: list[Key] = []
        self._conversation: Conversation | None = None
        self._exchange: Exchange | None = None
        self._send_count = 0
        self._write_lock = RLock()  # held while it writes to the store, so that `forget` can wait for that
        self._is_forgotten = False  # if so, it files nothing more
        self._has_marked_in_use = False  # see `_check_may_store`

    def run(self, send: Callable[[Send], Answer]) -> Answer:
        """Return the answer for the app. If its body is `UNREAD`, call `finish` once the app has read it."""
        if iscoroutinefunction(self.scope.options.on_event):
            raise _needs_async_client()
        return run_without_waiting(self._run(send))

    async def arun(self, send: Callable[[Send], Awaitable[Answer]]) -> Answer:
        """Like `run`. The manager's own work is done in a thread, so as not to block the event loop."""
        self._is_async = True
        return await self._run(send)

    def finish(self, body: Any = None, events: Iterable[Any] | None = None) -> None:
        """Give the body of the answer that was handed back unread, or as many of its events as arrived."""
        run_without_waiting(self.afinish(body, events))

    async def afinish(self, body: Any = None, events: Iterable[Any] | None = None) -> None:
        await self._run_blocking(partial(self._receive, body, events))

    def abandon(self, body: Any = None, events: Iterable[Any] | None = None) -> None:
        """Like `finish`, for a reply that the app will never close. It emits no events."""
        if self._exchange and self._status:
            self._receive(body, events)

    def forget(self) -> None:
        """Stop this call from writing to the store, and wait for any write that is under way."""
        with self._write_lock:
            self._is_forgotten = True

    async def _run(self, send: Callable[[Send], Any]) -> Answer:
        try:
            step = await self._run_blocking(self._start)
            while not isinstance(step, Answer):
                step = await self._run_blocking(partial(self._advance, await self._result_of(step, send)))
        except BaseException:  # such as a cancellation, just as the answer came
            self.abandon()
            self._close()
            raise
        return step

    async def _result_of(self, step: Send | Callback, send: Callable[[Send], Any]) -> Any:
        """Send the request or call the callback. Return its result, or the exception that it raised."""
        try:
            return await self._awaited(step.function() if isinstance(step, Callback) else send(step))
        except BaseException as error:  # the exchange files what it has, and as a rule raises it again
            return error

    async def _run_blocking(self, function: Callable[[], T]) -> T:
        """Do blocking work, and then emit its events. Even a call that is cancelled is billed."""
        try:
            return await _in_thread(function) if self._is_async else function()
        finally:
            while self.events:
                await self._emit(self.events.pop(0))

    async def _emit(self, event: Event) -> None:
        event = event._replace(conversation=self.scope.conversation, account=self.scope.account)
        level = logging.WARNING if event.kind in ("warning", "overflow") else logging.INFO
        logger.log(level, "%s: %s", event.code, event.message, extra={"event": event})
        if on_event := self.scope.options.on_event:
            result = on_event(event)
            if isawaitable(result) and not self._is_async:
                if isinstance(result, Coroutine):
                    result.close()
                raise _needs_async_client()
            await self._awaited(result)

    async def _awaited(self, value: Any) -> Any:
        return await value if isawaitable(value) else value

    def _start(self) -> Step:
        self._check_cap()
        followed: Followed | TokenBudgetError
        try:
            followed = self._follow()
        except (InputError, RequestError) as error:
            followed = error
        self._exchange = Exchange(self._request, self._format, followed, self.scope.options, self._is_async)
        return self._advance(None)

    def _follow(self) -> Followed:
        """Read the request, and find what is known of its messages."""
        converted = self._converted = self._format.read_request(self._request, self._find_known)
        with converted.locating_errors():
            body = _checked_body(converted.body, self.scope)
            conversation = Conversation(
                body, self.scope, self._server, self._shared.cache, self._shared.lists
            )
        self._conversation = conversation
        return Followed(converted, body, conversation.state)

    def _find_known(self, messages: Sequence[Any]) -> Sequence[Any]:
        """Return what the format converted for an earlier request that these messages may continue."""
        known, self._known_keys = self._shared.lists.find(self.scope.key_prefix, self._format.name, messages)
        return known or ()

    def _advance(self, result: Any) -> Step:
        """Give the exchange the last step's result, do the I/O that follows, and return the next step."""
        assert self._exchange
        try:
            step = self._exchange.next_step(result)
            self._empty_outbox()
            while isinstance(step, Send) and (error := self._count_send_and_check_cap()):
                step = self._exchange.next_step(error)  # which takes back an untested guess, and raises
            if not isinstance(step, Answer):
                self._store_before(step)
        except BaseException:
            self._close()
            raise
        if isinstance(step, Answer):
            self._status = step.status
            if step.body is not UNREAD:
                self._close()
        return step

    def _count_send_and_check_cap(self) -> TokenBudgetError | None:
        """Return the error if `max_cost` is spent, as by a summary. `_start` has checked the first send."""
        self._send_count += 1
        try:
            if self._send_count > 1:
                self._check_cap()
        except TokenBudgetError as error:
            return error
        return None

    def _store_before(self, step: Send | Callback) -> None:
        """Store the cuts and the status of a request that is about to go out."""
        entries: Json = {}
        with self._write_lock:
            if not (self._exchange and self._check_may_store()):
                return
            if isinstance(step, Send) and not step.is_summary:
                if self._conversation and not self._exchange.is_retry:  # a retry's cuts are guesses, as yet
                    self._conversation.save_cuts()
                entries[status_key(self.scope)] = self._current_status().packed()
            if self.scope.conversation is not None:
                self._shared.cache.write(entries | {self._in_use_key: True}, outdated=())
                self._has_marked_in_use = True

    def _check_may_store(self) -> bool:
        """Return False, now and from now on, if the conversation was forgotten here or on another worker.

        A named call writes an "in-use" entry before it waits for anything. `forget` deletes that entry, so a
        call that finds it gone must store no text.
        """
        if self._has_marked_in_use and self._conversation and self._conversation.has_unsaved_cuts:
            self._is_forgotten |= self._shared.cache.has_lost(self._in_use_key)
        return not self._is_forgotten

    @property
    def _in_use_key(self) -> str:
        return self.scope.key_prefix + "in-use"

    def _current_status(self) -> Status:
        assert self._exchange
        settings = self._conversation.state.settings if self._conversation else self.scope.options.settings
        removed = []
        if self._conversation and self._converted and self._exchange.fitted:
            removed = [at for index in self._conversation.removed for at in self._converted.positions(index)]
        return Status(self._exchange.tokens_used, settings.max_tokens or settings.window, removed)

    def _receive(self, body: Any, events: Iterable[Any] | None) -> None:
        assert self._exchange
        try:
            if events is None:
                self._exchange.receive_body(self._status, body)
            else:
                self._exchange.receive_stream(self._status, events)
        finally:
            self._close()

    def _close(self) -> None:
        """File all that is left, and let go of the conversation: the app may keep its response for long."""
        self._empty_outbox()
        with self._write_lock:
            if self._conversation and self._exchange and self._check_may_store():
                self._conversation.save(self._exchange.reply)
                if self._known_keys and self._converted:
                    state = self._conversation.state
                    self._shared.lists.put_known(self._known_keys, self._converted.known, state)
        self._conversation = self._exchange = self._converted = None
        self._request = {}

    def _empty_outbox(self) -> None:
        """Queue the exchange's events, log its completed requests, and charge its bills."""
        outbox = self._exchange.outbox if self._exchange else []
        while outbox:
            item = outbox.pop(0)
            if isinstance(item, Event):
                self.events.append(item)
            elif isinstance(item, Completed):
                if self._shared.log:
                    self._shared.log.write(self._request, item, self.scope, self._format.name)
            else:
                self._shared.accounts.charge(self.scope.payer, item)
                if self.scope.options.on_event:  # pricing a reply is not worth it for the logger alone
                    usage = item()
                    reply = self._exchange.reply if self._exchange else None
                    text = f"{usage.total_input_tokens:,} tokens in, {usage.output_tokens:,} out"
                    self.events.append(Event("usage", "usage", text, (reply.id,) if reply else (), usage))

    def _check_cap(self) -> None:
        options, payer = self.scope.options, self.scope.payer
        if options.max_cost is None:
            return
        check_priced([model_of(self._request)], self._request, options.settings)
        _, spent = self._shared.accounts.totals(payer)
        if spent < options.max_cost:
            return
        if payer is None:
            raise CostExceededError(spent, options.max_cost, "the unnamed account", SHARED_ACCOUNT)
        spender = f"the account {self.scope.account!r}" if self.scope.account else "this credential"
        raise CostExceededError(spent, options.max_cost, spender)


async def _in_thread(function: Callable[[], T]) -> T:
    """Run a function in a worker thread. It runs to its end even if the task is cancelled."""
    from anyio import CancelScope, to_thread  # every async client depends on it

    outcome: Future[T] = Future()
    unclaimed = Lock()

    def run_once() -> None:
        if unclaimed.acquire(blocking=False):
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)

    try:
        with CancelScope(shield=True):
            await to_thread.run_sync(run_once)
    finally:  # no shield stops asyncio's own `cancel`, so the thread may not have started, or not finished
        run_once()
        outcome.exception()
    return outcome.result()


def _checked_body(body: Json, scope: Scope) -> Json:
    """Return the body with its own copy of the options. Raise if it uses a thread, even a new one."""
    specs = scope.options.settings.specs
    if body.get("thread"):
        problem = "keeps the history on the server, where it cannot be checked or cut"
        raise RequestError([Violation("thread", problem, "thread").fault(specs)])
    return read_options(body, specs)


def _needs_async_client() -> InputError:
    return InputError("is async, so it needs an async client", "on_event")

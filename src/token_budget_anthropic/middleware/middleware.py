"""Fits each request on its way out of the SDK, learns from its reply, and retries what it can mend."""

import logging
from collections.abc import Awaitable, Callable, MutableMapping
from copy import copy
from itertools import count
from os import PathLike
from typing import Any, get_args

import anthropic
import anyio.to_thread
import httpx2

from ..budget.budget import TokenBudget, budget_of, state_of
from ..budget.learning import store_reply
from ..budget.recovery.retry import from_anthropic_error
from ..budget.state import State
from ..core.errors import InputError, RequestError
from ..core.events import Event, Kind
from ..core.values import Json
from ..engine.cut.window import finish
from ..engine.recall.pages import page_size
from ..engine.recall.tool import with_recalls
from ..manager.log import Log
from ..rules.mending import Finding
from .conversations import Conversation, Conversations
from .responses import body_of, streamed_reply, when_read

logger = logging.getLogger("token_budget_anthropic")
logger.addHandler(logging.NullHandler())


class BudgetMiddleware(anthropic.Middleware):
    """Keeps every conversation that passes through a client valid, within `max_tokens`, and cached.

    `store` is a mapping from text to text that workers can share. `log` is a file for the exchanges.
    Other options are those of `TokenBudget`. One instance serves any number of threads and tasks.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        *,
        cache: bool = True,
        store: MutableMapping[str, str] | None = None,
        log: str | PathLike[str] | None = None,
        on_event: Callable[[Event], object] | None = None,
        **budget_options: Any,
    ) -> None:
        if on_event is not None and not callable(on_event):
            raise InputError("must be a function that takes an event", "on_event")
        blank = state_of(TokenBudget(max_tokens, cache=cache, **budget_options))
        for kind in get_args(Kind):
            if on_event or kind != "usage":  # pricing a reply is not worth it for the log alone
                blank.listeners[kind] = kind, self._tell
        self._on_event = on_event
        self._specs, self._page = blank.settings.specs, page_size(max_tokens)
        self._conversations = Conversations(blank, store)
        self._log = None if log is None else Log(log)
        self._blocks = store is not None or log is not None  # then that work leaves the event loop

    def handle(self, request: anthropic.APIRequest, call_next: anthropic.CallNext) -> Any:
        async def send(request: anthropic.APIRequest) -> Any:
            response = call_next(request)
            if not response.http_response.is_success:
                response.http_response.read()
            return response

        return (
            finish(self._call(request, send, is_async=False)) if _is_message(request) else call_next(request)
        )

    async def handle_async(self, request: anthropic.APIRequest, call_next: anthropic.AsyncCallNext) -> Any:
        async def send(request: anthropic.APIRequest) -> Any:
            response = await call_next(request)
            if not response.http_response.is_success:
                await response.http_response.aread()
            return response

        return await (
            self._call(request, send, is_async=True) if _is_message(request) else call_next(request)
        )

    async def _call(
        self,
        request: anthropic.APIRequest,
        send: Callable[[anthropic.APIRequest], Awaitable[Any]],
        is_async: bool,
    ) -> Any:
        async def run(work: Callable[..., Any], *arguments: Any) -> Any:
            return (
                await anyio.to_thread.run_sync(work, *arguments)
                if is_async and self._blocks
                else work(*arguments)
            )

        original: Any = request.json
        if original.get("thread"):
            problem = "keeps the history on the server, where it cannot be checked or cut"
            raise RequestError([Finding("thread", problem, "thread").fault(self._specs)])
        asked = with_recalls(original, self._page, self._specs)
        conversation: Conversation = await run(self._conversations.open, asked)
        budget = budget_of(conversation.state)
        for retry in count(1):  # the budget gives up after a few
            sent = await budget.afit(asked) if is_async else budget.fit(asked)
            try:
                response = await send(_with_body(request, sent))
            except anthropic.APIConnectionError:  # the SDK's retry need not make the same cut again
                await run(self._conversations.close, conversation)
                raise
            http: httpx2.Response = response.http_response
            if http.is_success:
                break
            body = body_of(http)
            await run(self._write, asked, sent, http.status_code, body)
            error = anthropic.APIStatusError(http.text, response=http, body=body)
            if not from_anthropic_error(error, budget):
                await run(self._conversations.close, conversation)
                return response
            self._tell(Event("retry", "retry", f"the API answered {http.status_code}; retry {retry}"))

        async def learn(whole: httpx2.Response) -> None:
            reply = self._store_reply(whole, conversation.state, request.stream)
            await run(self._conversations.close, conversation)
            await run(self._write, asked, sent, whole.status_code, reply)

        await when_read(http, learn)
        return response

    def _store_reply(self, http: httpx2.Response, state: State, streamed: bool) -> Any:
        """Return the reply's body. One that cannot be read is the SDK's to judge, and teaches nothing."""
        body, first_usage = streamed_reply(http, self._specs) if streamed else (body_of(http), None)
        try:
            store_reply(state, state.sent, body, first_usage)
        except InputError as error:
            logger.warning("a reply could not be read, at %s", error.path)
        return body

    def _write(self, original: Json, sent: Json, status: int, response: Any) -> None:
        if self._log:
            self._log.write(original, sent, status, response)

    def _tell(self, event: Event) -> None:
        level = logging.WARNING if event.kind in ("warning", "overflow") else logging.INFO
        logger.log(level, "%s: %s", event.code, event.message)
        if self._on_event:
            self._on_event(event)


def _is_message(request: anthropic.APIRequest) -> bool:
    return (
        request.method.lower() == "post"
        and request.path.endswith("/v1/messages")
        and isinstance(request.json, dict)
    )


def _with_body(request: anthropic.APIRequest, body: Json) -> anthropic.APIRequest:
    """`request.copy` makes a deep copy of the old body before it replaces it, so that is taken out first."""
    bare = copy(request)
    bare.options = copy(request.options)
    bare.options.json_data = None
    return bare.copy(body=body)

"""The ASGI app: which requests are fitted, which pass through, and which are the proxy's own."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from ..core.errors import InputError
from ..core.values import Json, at_least, digest, expect
from ..manager.manager import BudgetManager
from ..manager.scope import ACCOUNT_HEADER, CONVERSATION_HEADER
from .errors import HTTPError, error_response, naming_the_route
from .forwarding import Forwarding
from .incoming import credential_hash, names_in, path_of, query_of, read_json
from .upstream import Upstream

_FITTED_ROUTES = {"/v1/messages": "anthropic", "/chat/completions": "openai"}  # by how the path ends
_OWN_PREFIX = "/token-budget/"
_OWN_ROUTES = {"health": "GET", "usage": "GET", "status": "GET", "forget": "POST"}
_SHARED_CALLER = "shared"  # stored accounts are filed under it


class BudgetProxy(BudgetManager):
    """A `BudgetManager` as an ASGI app, which fits requests and sends them on. `token-budget serve` runs one.

    Names count only within one credential, so ask for usage and status over HTTP, with that credential.

    Args:
        max_tokens: The most that a request's input may take. The default is the model's window.
        upstream: The base URL of the API. It may have a path.
        shared: Whether to treat all credentials as one caller, for a token that rotates.
        max_body_bytes: The largest body that it reads to fit, as sent and unzipped.
        **options: Those of `BudgetManager`.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        *,
        upstream: str = "https://api.anthropic.com",
        shared: bool = False,
        max_body_bytes: int = 64 * 2**20,
        **options: Any,
    ) -> None:
        self._upstream = Upstream(upstream)
        self._is_shared = expect(shared, bool, "shared")
        self._max_body_bytes = at_least(1, max_body_bytes, "max_body_bytes")
        super().__init__(max_tokens, **options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # a router with no routes runs the lifespan, and closes a WebSocket
            await Router(lifespan=self._lifespan)(scope, receive, send)
            return
        request, format = Request(scope, receive), None
        try:
            path = path_of(request)
            caller = _SHARED_CALLER if self._is_shared else credential_hash(request)
            if is_own_route(path):
                body = await anyio.to_thread.run_sync(self._answer_own_route, request, path, caller)
                await Response(json.dumps(body), media_type="application/json")(scope, receive, send)
                return
            forwarding = Forwarding(request, send, self._upstream, path + query_of(request))
            if request.method == "POST" and (format := _format_of(self._upstream.path + path)):
                body = await read_json(request, self._max_body_bytes)
                with self._caller(caller):
                    call = self._begin(body, format, names_in(request), digest([self._upstream.name, caller]))
                with naming_the_route(body, format):
                    await forwarding.fit(call, format)
            else:
                await forwarding.pass_through()
        except ClientDisconnect:
            pass
        except Exception as error:
            await error_response(error, format or "anthropic")(scope, receive, send)

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        self._upstream.open()
        try:
            yield
        finally:
            await self._upstream.close()

    def _answer_own_route(self, request: Request, path: str, caller: str) -> Json:
        """Return the JSON for a route under `/token-budget/`, in the names of this caller's credential."""
        route = path.removeprefix(_OWN_PREFIX).rstrip("/")
        if route not in _OWN_ROUTES:
            raise HTTPError(
                404, "unknown_route", f"the routes under {_OWN_PREFIX} are {', '.join(_OWN_ROUTES)}"
            )
        if request.method.replace("HEAD", "GET") != _OWN_ROUTES[route]:
            raise HTTPError(405, "wrong_method", f"{route} takes {_OWN_ROUTES[route]}")
        if route == "health":
            return {"status": "ok"}
        conversation, account = _names_asked_for(request, route)
        with self._caller(caller):
            if route == "usage":
                return self.usage(conversation if account is None else account)._asdict()
            if route == "forget":
                self.forget(conversation, account=account)
                return {"conversation": conversation, "account": account}
            if conversation is None:
                raise InputError("is missing; add `?conversation=` and its name", "conversation")
            if status := self.status(conversation):
                return status._asdict()
        raise HTTPError(404, "unknown_conversation", "this credential has no conversation of that name")


def is_own_route(path: str) -> bool:
    """Tell whether the proxy answers this path itself."""
    return f"{path}/".startswith(_OWN_PREFIX)


def _format_of(path: str) -> str | None:
    """Return the format of a route that is fitted, or None for any other.

    Case, escapes and extra slashes are ignored, or a request could escape the budget by its spelling.
    """
    route = "".join(f"/{segment}" for segment in unquote(path).lower().split("/") if segment)
    return next((format for ending, format in _FITTED_ROUTES.items() if route.endswith(ending)), None)


def _names_asked_for(request: Request, route: str) -> tuple[str | None, str | None]:
    """Return the conversation and the account that the query names, or else the headers."""
    query, headers = request.query_params, names_in(request)
    if unknown := query.keys() - {"conversation", "account", "key", "api-key"}:
        raise InputError("is not a parameter here; give `conversation` or `account`", min(unknown))
    if "conversation" in query or "account" in query:
        return query.get("conversation"), query.get("account")
    # A client may send its account's header with every request, so that alone never deletes the account.
    return headers.get(CONVERSATION_HEADER), None if route == "forget" else headers.get(ACCOUNT_HEADER)

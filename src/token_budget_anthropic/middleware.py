"""The manager as middleware for the Anthropic SDK. It needs the `sdk` extra."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from .core.errors import TokenBudgetError

try:
    import anthropic
except ImportError as error:
    raise ImportError("BudgetMiddleware needs the SDK: install token-budget-anthropic[sdk]") from error

if int(anthropic.__version__.split(".")[0]) < 2:
    raise TokenBudgetError(
        f"BudgetMiddleware needs anthropic 2.25 or newer, and {anthropic.__version__} is installed. "
        "Upgrade it; or run `token-budget serve`, and point this client's base URL at that."
    )

from .core.values import Json, digest
from .manager.call import Call
from .manager.exchange import UNREAD, Answer, Send
from .manager.http import answer_of, finish_when_read, reply_in
from .manager.manager import BudgetManager
from .manager.scope import NAME_HEADERS

__all__ = ["BudgetMiddleware"]

_CREDENTIALS = ("x-api-key", "api-key", "authorization")


class BudgetMiddleware(BudgetManager, anthropic.Middleware):
    """A `BudgetManager` for a client's `middleware=[...]`, sync or async, with the same options."""

    def handle(self, request: anthropic.APIRequest, call_next: anthropic.CallNext) -> Any:
        """The hook that the SDK calls for each request of a sync client. :meta private:"""
        if not _is_messages_request(request):
            return call_next(_without_name_headers(request))

        def send(step: Send) -> Answer:
            sent = _request_for(step, request)
            response = call_next(sent)
            if step.is_summary or not response.http_response.is_success:
                response.http_response.read()
            return answer_of(response.http_response, response, sent.stream)

        call = self._call_for(request, call_next)
        answer = call.run(send)
        if reply := _reply_now_or_when_read(answer, call, request.stream):
            call.finish(**reply)
        return answer.response

    async def handle_async(self, request: anthropic.APIRequest, call_next: anthropic.AsyncCallNext) -> Any:
        """The hook that the SDK calls for each request of an async client. :meta private:"""
        if not _is_messages_request(request):
            return await call_next(_without_name_headers(request))

        responses = []

        async def send(step: Send) -> Answer:
            sent = _request_for(step, request)
            responses.append(response := await call_next(sent))
            if step.is_summary or not response.http_response.is_success:
                await response.http_response.aread()
            return answer_of(response.http_response, response, sent.stream)

        call = self._call_for(request, call_next)
        try:
            answer = await call.arun(send)
        except BaseException:  # the SDK will never see a stream that has just opened, so it cannot close it
            for response in responses:
                await response.http_response.aclose()
            raise
        if reply := _reply_now_or_when_read(answer, call, request.stream):
            await call.afinish(**reply)
        return answer.response

    def _call_for(self, request: anthropic.APIRequest, call_next: Any) -> Call:
        body: Any = request.json
        return self._begin(body, headers=request.headers, server=_server_of(request.headers, call_next))


def _is_messages_request(request: anthropic.APIRequest) -> bool:
    is_post = request.method.lower() == "post"
    return (
        is_post and request.url.partition("?")[0].endswith("/v1/messages") and isinstance(request.json, dict)
    )


def _reply_now_or_when_read(answer: Answer, call: Call, is_stream: bool) -> Json | None:
    """Arrange for the call to get a reply that it handed back unread, once the app has read it.

    If a transport has already read it whole, return the arguments for `Call.finish` instead.
    """
    if answer.body is not UNREAD:
        return None
    http = answer.response.http_response
    if http.is_stream_consumed:
        return reply_in(http, is_stream)
    finish_when_read(http, call, is_stream)
    return None


def _request_for(step: Send, request: anthropic.APIRequest) -> anthropic.APIRequest:
    """Return a copy of the app's request with this step's body.

    `request.copy` makes a deep copy of the old body before it replaces it, so that is taken out first.
    """
    bare = copy(request)
    bare.options = copy(request.options)
    bare.options.json_data = None
    sent = _without_name_headers(bare).copy(body=step.body)
    if step.is_summary:
        sent.stream, sent.stream_cls = False, None
        sent.options.idempotency_key = None
    return sent


def _without_name_headers(request: anthropic.APIRequest) -> anthropic.APIRequest:
    names = {name: anthropic.omit for name in request.headers if name.lower() in NAME_HEADERS}
    return request.copy(headers={**request.headers, **names}) if names else request


def _server_of(headers: Mapping[str, Any], call_next: Any) -> str:
    """Return a hash of the base URL and the credential.

    The SDK does not tell middleware the URL, but each `call_next` closes over the next, and the last over the
    client. Without the URL, clients with one credential would share what is learned of their servers.
    """
    closure: Json = {"call_next": call_next}
    while cells := getattr(function := closure.get("call_next"), "__closure__", None):
        names = getattr(function, "__code__").co_freevars  # noqa: B009
        closure = {name: cell.cell_contents for name, cell in zip(names, cells, strict=True)}
    credentials = [str(value) for name, value in headers.items() if name.lower() in _CREDENTIALS]
    return digest([str(getattr(closure.get("self"), "base_url", "")), *credentials])

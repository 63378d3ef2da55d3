"""Moving one request's bytes to the upstream, and its answer's bytes back."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import anyio
import httpx2
from starlette.requests import Request
from starlette.types import Send as SendMessage

from ..core.values import Json
from ..manager.call import Call
from ..manager.exchange import UNREAD, Answer, Send
from ..manager.http import answer_of, reply_in
from ..manager.scope import NAME_HEADERS
from .bodies import encode
from .incoming import upload_of
from .upstream import Headers, Upstream, end_to_end
from .usage_chunks import asking_for_usage, lacks_usage, rejects_stream_options, without_usage

_NOT_FORWARDED = ("host", "expect", *NAME_HEADERS)
_ABOUT_BYTES = (
    "content-length",
    "content-encoding",
    "content-md5",
    "content-digest",
)  # untrue once rewritten
_LAST_EVENT = re.compile(rb'\ndata: ?(?:\[DONE\]|\{\s*"type":\s*"message_stop"\s*\})')


class Forwarding:
    """One client's request on its way through the proxy. `target` is its path and query."""

    def __init__(self, request: Request, send: SendMessage, upstream: Upstream, target: str) -> None:
        self._request, self._send, self._upstream, self._target = request, send, upstream, target
        self._uploaded = anyio.Event()
        self._responses: list[httpx2.Response] = []
        self._asks_for_stream = self._hides_usage = False  # of the request that was last sent

    async def pass_through(self) -> None:
        """Stream both bodies, untouched."""
        await self._until_hang_up(self._pass_through)

    async def fit(self, call: Call, format: str) -> None:
        """Send what the call says to send. The client's body has been read."""
        self._uploaded.set()
        await self._until_hang_up(partial(self._fit, call, format))

    async def _until_hang_up(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work`, cancel it if the client disconnects, and close the upstream's responses."""

        async def watch() -> None:
            await self._uploaded.wait()
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch)
                await work()
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            await self._close_responses()

    async def _close_responses(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._responses:
                await self._responses.pop().aclose()

    async def _call_upstream(
        self, headers: Headers, content: bytes | AsyncIterator[bytes]
    ) -> httpx2.Response:
        response = await self._upstream.send(self._request.method, self._target, headers, content)
        self._responses.append(response)
        return response

    async def _pass_through(self) -> None:
        chunks = upload_of(self._request)

        async def upload(first: bytes) -> AsyncIterator[bytes]:
            yield first
            async for chunk in chunks:
                yield chunk
            self._uploaded.set()

        if not (first := await anext(chunks, b"")):
            self._uploaded.set()
        headers = end_to_end(self._request.headers.raw, *_NOT_FORWARDED)
        response = await self._call_upstream(headers, first and upload(first))
        await self._relay(response.status_code, end_to_end(response.headers.raw), response.aiter_raw())

    async def _fit(self, call: Call, format: str) -> None:
        """Run the call against the upstream, and send its final answer to the client.

        A success is read as it passes, so that it is billed even if the client leaves early.
        """
        answer = await call.arun(partial(self._send_step, format))
        response: httpx2.Response = answer.response
        headers = end_to_end(response.headers.raw, *_ABOUT_BYTES)
        if answer.body is not UNREAD:
            await self._respond(answer.status, headers, response.content)
            return
        content_type = response.headers.get("content-type", "")
        is_stream = "event-stream" in content_type or (self._asks_for_stream and "json" not in content_type)
        reply = _Reply(call, response, is_stream)
        try:
            chunks = reply.chunks()
            if is_stream:
                await self._relay(
                    answer.status, headers, without_usage(chunks) if self._hides_usage else chunks
                )
            else:
                with self._upstream.naming_failures():
                    content = b"".join([chunk async for chunk in chunks])
                await self._respond(answer.status, headers, content)
        finally:
            await self._close_responses()  # first, since the upstream charges for as long as it writes
            await reply.finish()

    async def _send_step(self, format: str, step: Send) -> Answer:
        """Send one of the call's requests. For an OpenAI stream, ask for usage if the app has not."""
        self._asks_for_stream = step.body.get("stream") is True
        self._hides_usage = format == "openai" and lacks_usage(step.body)
        body = asking_for_usage(step.body) if self._hides_usage else step.body
        response = await self._post(body, step.is_summary)
        if self._hides_usage and rejects_stream_options(response):
            self._hides_usage = False
            response = await self._post(step.body, step.is_summary)
        return answer_of(response, response, self._asks_for_stream)

    async def _post(self, body: Json, is_summary: bool) -> httpx2.Response:
        """Send a body with the client's headers. Only a success that is meant for the app is left unread."""
        own = ("idempotency-key",) if is_summary else ()
        headers = end_to_end(
            self._request.headers.raw, *_NOT_FORWARDED, *_ABOUT_BYTES, "accept-encoding", *own
        )
        headers.append((b"accept-encoding", b"identity"))  # a client may take encodings that we cannot read
        response = await self._call_upstream(headers, encode(body))
        if is_summary or not response.is_success:
            with self._upstream.naming_failures():
                await response.aread()
        return response

    async def _respond(self, status: int, headers: Headers, content: bytes) -> None:
        headers = [*headers, (b"content-length", b"%d" % len(content))]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": content})

    async def _relay(self, status: int, headers: Headers, chunks: AsyncIterator[bytes]) -> None:
        """Stream a response to the client. If the upstream breaks off, the client sees the same break."""
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        try:
            async for chunk in chunks:
                await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
        except (httpx2.RequestError, OSError):  # some servers tell of a hang-up with an OSError
            return
        await self._send({"type": "http.response.body"})


class _Reply:
    """Reads a reply in passing, and gives the call as much of it as arrived."""

    def __init__(self, call: Call, response: httpx2.Response, is_stream: bool) -> None:
        self._call: Call | None = call
        self._response, self._is_stream = response, is_stream
        self._content = bytearray()

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the reply's bytes, holding back a stream's last event until the reply is billed.

        The client may send its next request as soon as it sees that event.
        """
        async for chunk in self._response.aiter_bytes():
            start = len(self._content)
            self._content += chunk
            if self._is_stream and (last := _LAST_EVENT.search(self._content, max(start - 1, 0))):
                split = last.start() + 1 - start
                yield chunk[:split]
                await self.finish()
                yield chunk[split:]
            else:
                yield chunk
        await self.finish()

    async def finish(self) -> None:
        """Give the call what has arrived, to bill and store. Only the first use does anything."""
        call, self._call = self._call, None
        if call:
            arrived = httpx2.Response(200, content=bytes(self._content))
            await call.afinish(**reply_in(arrived, self._is_stream))

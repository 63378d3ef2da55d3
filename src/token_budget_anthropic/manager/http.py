"""Reading an httpx2 response in passing, without holding up the app. Only drivers import this."""

import json
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

import anyio
import httpx2
from sseclient import SSEClient

from .call import Call
from .exchange import UNREAD, Answer


def answer_of(http: httpx2.Response, response: Any, is_stream: bool) -> Answer:
    """Return a response as the exchange takes it. Read the body first, unless it is a success for the app."""
    is_unread = http.is_success and (is_stream or not http.is_stream_consumed)
    return Answer(http.status_code, UNREAD if is_unread else _body_of(http), response)


def finish_when_read(http: httpx2.Response, call: Call, is_stream: bool) -> None:
    """Give the call its reply once the response is closed, however much of it the app has read."""
    http.stream = _Tap(http, call, is_stream)


def reply_in(http: httpx2.Response, is_stream: bool) -> dict[str, Any]:
    """Return the arguments of `Call.finish` for a response that has been read."""
    return {"events": _events_of(http)} if is_stream else {"body": _body_of(http)}


class _Tap(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Hands on each chunk at once, and keeps it. Nothing is parsed until the stream is closed."""

    def __init__(self, http: httpx2.Response, call: Call, is_stream: bool) -> None:
        self._source: Any = http.stream
        self._status, self._headers, self._is_stream = http.status_code, http.headers, is_stream
        self._call: Call | None = call
        self._chunks: list[bytes] = []

    @property
    def elapsed(self) -> Any:
        """A response asks its stream for this."""
        return getattr(self._source, "elapsed", None)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._source:
                self._chunks.append(chunk)
                yield chunk
        except Exception:
            self.close()  # an app that reads the bytes itself may never close a response that broke
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._source:
                self._chunks.append(chunk)
                yield chunk
        except Exception:
            await self.aclose()
            raise

    def close(self) -> None:
        call, self._call = self._call, None
        try:
            self._source.close()
        finally:
            if call:
                call.finish(**self._take_reply())

    async def aclose(self) -> None:
        call, self._call = self._call, None
        with anyio.CancelScope(shield=True):  # a reply that was cancelled has its cost all the same
            try:
                await self._source.aclose()
            finally:
                if call:
                    await call.afinish(**self._take_reply())

    def __del__(self) -> None:
        """Bill a response that the app has dropped without closing it."""
        call, self._call = self._call, None
        if call and not sys.is_finalizing():
            call.abandon(**self._take_reply())

    def _take_reply(self) -> dict[str, Any]:
        """Return the arguments of `Call.finish` for the chunks that have arrived, and free the chunks."""
        content, self._chunks = b"".join(self._chunks), []
        try:
            whole = httpx2.Response(self._status, headers=self._headers, content=content)
        except httpx2.DecodingError:  # a compressed stream was broken off
            whole = httpx2.Response(self._status)
        return reply_in(whole, self._is_stream)


def _body_of(http: httpx2.Response) -> Any:
    """Return the body as JSON or, from a proxy that sends none, as text."""
    try:
        return http.json()
    except ValueError:
        return http.text


def _events_of(http: httpx2.Response) -> Iterator[Any]:
    chunks: Any = [http.content]
    with suppress(ValueError):  # the last event may be half, or be OpenAI's `[DONE]`
        for event in SSEClient(chunks).events():
            yield json.loads(event.data)

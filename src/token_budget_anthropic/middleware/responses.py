"""Reading an HTTP response in passing, without holding up the app."""

import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Any

import anyio
import httpx2
from sseclient import SSEClient

from ..core.errors import StreamError
from ..engine.cut.window import finish
from ..formats.anthropic.stream import Accumulator
from ..specs import Specs

Then = Callable[[httpx2.Response], Coroutine[Any, Any, None]]


async def when_read(response: httpx2.Response, then: Then) -> None:
    """Call `then` with the whole response: now if it has been read, or else once the app is done with it."""
    if response.is_stream_consumed:
        await then(response)
    else:
        response.stream = _Tap(response, then)


class _Tap(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Hands on each chunk at once, and keeps it. Nothing is parsed until the stream is closed."""

    def __init__(self, response: httpx2.Response, then: Then) -> None:
        self._source: Any = response.stream
        self._status, self._headers = response.status_code, response.headers
        self._then: Then | None = then
        self._chunks: list[bytes] = []

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._source:
            self._chunks.append(chunk)
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._source:
            self._chunks.append(chunk)
            yield chunk

    def close(self) -> None:
        self._source.close()
        finish(self._report())

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):  # a reply that was cancelled has its cost all the same
            await self._source.aclose()
            await self._report()

    async def _report(self) -> None:
        then, self._then = self._then, None
        try:
            whole = httpx2.Response(self._status, headers=self._headers, content=b"".join(self._chunks))
        except httpx2.DecodingError:  # a compressed stream was broken off
            whole = httpx2.Response(self._status)
        if then:
            await then(whole)


def body_of(response: httpx2.Response) -> Any:
    """Return the body as JSON or, from a proxy that sends none, as text."""
    try:
        return response.json()
    except ValueError:
        return response.text


def streamed_reply(response: httpx2.Response, specs: Specs) -> tuple[Any, Any]:
    """Return as much of a streamed reply as arrived, or the API's error, and the usage that it began with."""
    accumulator = Accumulator(specs)
    chunks: Any = [response.content]
    try:
        with suppress(ValueError):  # the last event may be half
            for event in SSEClient(chunks).events():
                accumulator.feed(json.loads(event.data))
        return accumulator.reply(), accumulator.first_usage
    except StreamError as error:
        why = {"error": error.body} if error.body else {}
        return error.partial | why if error.partial else error.body, accumulator.first_usage

"""An OpenAI stream reports usage only on request. The proxy asks, and hides the answer from the app."""

import json
import re
from collections.abc import AsyncIterator

import httpx2

from ..core.values import Json, dig, omit

_EVENT = re.compile(rb"(?s).*?(?:\r\n\r\n|\n\n)")
_DATA = re.compile(rb"(?m)^data: ?(\{.*\})")


def lacks_usage(request: Json) -> bool:
    """Tell whether a request is for a stream, and does not ask for its usage."""
    options = request.get("stream_options")
    is_valid = options is None or isinstance(options, dict)
    return request.get("stream") is True and is_valid and not dig(options, ("include_usage",))


def asking_for_usage(request: Json) -> Json:
    return {**request, "stream_options": {**(request.get("stream_options") or {}), "include_usage": True}}


def rejects_stream_options(response: httpx2.Response) -> bool:
    """Tell whether the server does not know the option. Its streams are billed by our own count."""
    return response.status_code in (400, 422) and bool(
        re.search("stream_options|include_usage", response.text)
    )


async def without_usage(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield the stream as it would have been without `include_usage`, each event as soon as it is whole."""
    pending = b""
    async for chunk in chunks:
        pending += chunk
        events, end = [], 0
        while event := _EVENT.match(pending, end):
            events.append(_event_without_usage(event[0]))
            end = event.end()
        pending = pending[end:]
        yield b"".join(events)
    yield _event_without_usage(pending)


def _event_without_usage(event: bytes) -> bytes:
    """Return an event without a null `usage`, or nothing if it holds only usage.

    A chunk that has both usage and a delta is from a gateway that always reports it, so it stays.
    """
    data = _DATA.search(event) if b'"usage"' in event else None
    if not data:
        return event
    try:
        chunk = json.loads(data[1])
    except ValueError:
        return event
    if chunk.get("usage", {}) is None:
        written = json.dumps(omit(chunk, "usage"), separators=(",", ":")).encode()
        return event[: data.start(1)] + written + event[data.end(1) :]
    has_news = any(
        dig(choice, (key,)) for choice in chunk.get("choices") or () for key in ("delta", "finish_reason")
    )
    return b"" if chunk.get("usage") and not has_news and "error" not in chunk else event

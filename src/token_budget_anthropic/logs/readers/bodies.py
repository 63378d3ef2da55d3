"""The bodies of HTTP messages, and their times, in the forms that recorders save them."""

import gzip
import json
import re
import zlib
from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from io import BytesIO
from typing import Any

from .sample import FileError

GZIP = b"\x1f\x8b"
STREAM = re.compile(r"\s*(event:|data:|id:|retry:|:)")

_MAX_BODY = 64 * 2**20  # twice what the API takes
_EVENTS = ("message_start", "message_delta", "message_stop", "ping", "content_block_")
_BEDROCK_FRAME = re.compile(rb'\{"bytes":"([\w+/=]+)"')
_MILLISECONDS = 1e11  # as seconds, a larger number would be past the year 5000


def is_event(value: Any) -> bool:
    return type(value) is dict and str(value.get("type")).startswith(_EVENTS)


def parse_stream(text: str, name: str) -> list[Any]:
    from sseclient import SSEClient

    chunks: Any = [text.lstrip().encode("utf-8", "replace") + b"\n\n"]
    data = [event.data for event in SSEClient(chunks).events() if event.data.strip() not in ("", "[DONE]")]
    events, decode = [], json.JSONDecoder().raw_decode
    for rest in data:
        while rest := rest.strip():  # where blank lines were lost, one event's data holds several
            try:
                event, end = decode(rest)
            except (ValueError, RecursionError) as error:
                raise FileError(f"{name}: an event's data is not valid JSON: {error}") from None
            events.append(event)
            rest = rest[end:]
    return events


def read_body(body: Any, name: str, base64: bool = False) -> Any:
    """Return a body as JSON, as a list of events, or else as the text that it is."""
    try:
        body = b64decode(body) if base64 and body else body
        if type(body) is bytes:
            if body.startswith(GZIP):
                body = gzip.GzipFile(fileobj=BytesIO(body)).read(_MAX_BODY)
            if frames := _BEDROCK_FRAME.findall(body):
                return [json.loads(b64decode(frame)) for frame in frames]
            body = body.decode()
    except (OSError, EOFError, TypeError, ValueError, zlib.error):
        raise FileError(f"{name}: has a body that is neither text nor gzip; record it decompressed") from None
    if type(body) is not str:
        return body
    if STREAM.match(body):
        return parse_stream(body, name)
    with suppress(ValueError, RecursionError):
        return json.loads(body)
    return body


def read_time(value: Any) -> float | None:
    """Return seconds, from seconds, milliseconds, an ISO date or an HTTP date. No zone means UTC."""
    for parse in (float, datetime.fromisoformat, parsedate_to_datetime) if type(value) is str else ():
        with suppress(ValueError, OverflowError):
            value = parse(value)
            break
    if isinstance(value, datetime):
        value = value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    if type(value) not in (int, float) or not 0 <= value < 1000 * _MILLISECONDS:
        return None
    return float(value if value < _MILLISECONDS else value / 1000)

"""The bodies of HTTP messages, and their times, in the forms that recorders save them."""

import gzip
import json
import re
import zlib
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from io import BytesIO
from struct import unpack_from
from typing import Any

from ...core.values import dig
from .sample import FileError

GZIP = b"\x1f\x8b"
STREAM = re.compile(r"\s*(event:|data:|error:|id:|retry:|:)")

_MAX_BODY = 64 * 2**20  # twice what the API takes
_ERROR_FIELD = re.compile(r"^error:", re.MULTILINE)  # llama.cpp's, which no standard knows
_INVOKE_FRAME = re.compile(rb'\{"bytes":"([\w+/=]+)"')
_FRAME_TYPE = re.compile(rb":(?:event|exception)-type\x07\x00.([A-Za-z]+)", re.DOTALL)
_DECODERS: dict[Any, Callable[[str], bytes]] = {"base64": b64decode, "hex": bytes.fromhex}
_MILLISECONDS = 1e11  # as seconds, a larger number would be past the year 5000


def parse_stream(text: str, name: str) -> list[Any]:
    """Return the events. A stream that was cut off in the middle of one ends before it."""
    from sseclient import SSEClient

    text = _ERROR_FIELD.sub("event: error\ndata:", text.lstrip())
    chunks: Any = [text.encode("utf-8", "replace") + b"\n\n"]
    sent = [event for event in SSEClient(chunks).events() if event.data.strip() not in ("", "[DONE]")]
    events: list[Any] = []
    decode = json.JSONDecoder().raw_decode
    for event in sent:
        rest = event.data
        while rest := rest.strip():  # where blank lines were lost, one event's data holds several
            try:
                value, end = decode(rest)
            except (ValueError, RecursionError) as error:
                if events and event is sent[-1]:
                    break
                raise FileError(f"{name}: an event's data is not valid JSON: {error}") from None
            is_bare_error = event.event == "error" and end == len(rest) and not dig(value, ("error",))
            events.append({"type": "error", "error": value} if is_bare_error else value)
            rest = rest[end:]
    return events


def read_body(body: Any, name: str, encoding: Any = None, strict: bool = False) -> Any:
    """Return a body as JSON, as a list of events, or else as the text that it is.

    If `strict`, text that starts like JSON and is not whole is an error.
    """
    try:
        if body and (decode := _DECODERS.get(encoding)):
            chunks = json.loads(body) if body[:1] == "[" else [body]  # Polly lists the chunks as they came
            body = b"".join(map(decode, chunks))
        if type(body) is bytes:
            if body.startswith(GZIP):
                body = gzip.GzipFile(fileobj=BytesIO(body)).read(_MAX_BODY)
            if events := _bedrock_events(body):
                return events
            body = body.decode()
    except (OSError, EOFError, KeyError, TypeError, ValueError, zlib.error):
        raise FileError(f"{name} is neither text nor gzip; save it decompressed") from None
    if type(body) is not str:
        return body
    if STREAM.match(body):
        return parse_stream(body, name)
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        if strict and body.lstrip().startswith(("{", "[")):
            raise FileError(f"{name} has a broken body, which is not valid JSON: {error}") from None
    return body


def _bedrock_events(body: bytes) -> list[Any]:
    """Read AWS's binary frames: two lengths and a checksum, the headers, the JSON, and another checksum."""
    if frames := _INVOKE_FRAME.findall(body):
        return [json.loads(b64decode(frame)) for frame in frames]
    events, at = [], 0
    prelude, checksum = 12, 4  # bytes before the headers, and after the JSON
    while at + prelude + checksum <= len(body):
        size, header_size = unpack_from(">II", body, at)
        start = at + prelude + header_size
        if not start < at + size <= len(body) or not (kind := _FRAME_TYPE.search(body, at, start)):
            break
        events.append({kind[1].decode(): json.loads(body[start : at + size - checksum])})
        at += size
    return events


def _http_date(text: str) -> datetime:
    from email.utils import parsedate_to_datetime  # slow to import, and only cassettes need it

    return parsedate_to_datetime(text)


def read_time(value: Any) -> float | None:
    """Return seconds, from seconds, milliseconds, an ISO date or an HTTP date. No zone means UTC."""
    for parse in (float, datetime.fromisoformat, _http_date) if type(value) is str else ():
        with suppress(ValueError, OverflowError):
            value = parse(value)
            break
    if isinstance(value, datetime):
        value = value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    if type(value) not in (int, float) or not 0 <= value < 1000 * _MILLISECONDS:
        return None
    return float(value if value < _MILLISECONDS else value / 1000)

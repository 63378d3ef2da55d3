"""Reading users' files: requests, responses, streams, exchanges and fixtures."""

import gzip
import json
import re
import sys
import zlib
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import TokenBudgetError
from ..core.values import Json

MAX_BYTES = 256 * 2**20

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".sse", ".txt")
_EVENTS = ("message_start", "message_delta", "message_stop", "ping", "content_block_")
_STREAM = re.compile(r"\s*(event:|data:|id:|retry:|:)")
_BLANK = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte order marks


class FileError(TokenBudgetError):
    """A file cannot be read or written."""


class NotTrafficError(FileError):
    """A file is sound, but holds something else."""


class Sample(NamedTuple):
    """One exchange, or part of one. `parts` maps "request", "response" or "stream" to its body."""

    name: str
    parts: Json
    refused: bool = False  # by the API
    fixture: Json | None = None


def files_under(path: Path) -> list[Path]:
    found = (file for file in path.rglob("*") if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES))
    shown = (file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts))
    return sorted(file for file in shown if file.is_file())


def read_samples(path: Path) -> list[Sample]:
    """Return what a file holds. The path "-" is standard input."""
    name = "standard input" if str(path) == "-" else str(path)
    text = _read_text(path, name)
    if _STREAM.match(text):
        documents: list[tuple[int, Any]] = [(1, event) for event in parse_stream(text, name)]
    elif text.lstrip().startswith(("{", "[")):
        documents = list(_documents(text, name))
    elif text.strip():
        error = NotTrafficError if ".txt" in path.suffixes else FileError
        raise error(f"{name}: is neither JSON nor an event stream; it starts with {text.lstrip()[:30]!r}")
    else:
        raise FileError(f"{name}: is empty")
    if len(documents) == 1 and type(listed := documents[0][1]) is list:
        if listed and all(type(item) is dict and "role" in item and "type" not in item for item in listed):
            return [Sample(name, {"request": {"messages": listed}})]
        documents = list(enumerate(listed, 1))
    if documents and _is_event(documents[0][1]):
        return _streams([event for _, event in documents], name)
    samples = [_sample(body, name if len(documents) == 1 else f"{name}:{line}") for line, body in documents]
    if not any(sample.parts for sample in samples):
        raise NotTrafficError(f"{name}: holds no request, response or stream")
    return samples


def _read_text(path: Path, name: str) -> str:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if data.startswith(b"\x1f\x8b") and len(data) <= MAX_BYTES:
            data = gzip.GzipFile(fileobj=BytesIO(data)).read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise FileError(f"{name}: is larger than {MAX_BYTES // 2**20} MB; split it")
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise FileError(f"{name}: is not UTF-8 at byte {error.start}; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def _documents(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value with its line: one for a JSON file, many for JSON Lines."""
    decode, end, counted, line = json.JSONDecoder().raw_decode, 0, 0, 1
    while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            document, end = decode(text, start)
        except (ValueError, RecursionError) as error:
            raise FileError(f"{name}: is not valid JSON: {_reason(error)}") from None
        yield line, document


def parse_stream(text: str, name: str) -> list[Any]:
    from sseclient import SSEClient

    chunks: Any = [text.lstrip().encode("utf-8", "replace") + b"\n\n"]
    data = "\n".join(event.data for event in SSEClient(chunks).events() if event.data != "[DONE]")
    return [event for _, event in _documents(data, f"{name}: the events' data")]


def _reason(error: Exception) -> str:
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _is_event(document: Any) -> bool:
    return type(document) is dict and str(document.get("type")).startswith(_EVENTS)


def _streams(events: list[Any], name: str) -> list[Sample]:
    starts = [
        at for at, event in enumerate(events) if type(event) is dict and event.get("type") == "message_start"
    ]
    edges = [0, *starts[1:], len(events)]
    return [
        Sample(f"{name}#{at + 1}" if starts[1:] else name, {"stream": events[edges[at] : edges[at + 1]]})
        for at in range(len(edges) - 1)
    ]


def _sample(body: Any, name: str) -> Sample:
    if type(body) is not dict:
        return Sample(name, {})
    if "claim" in body:
        return Sample(
            name, {key: body[key] for key in ("request", "response", "stream") if key in body}, False, body
        )
    if body.keys() & {"messages", "max_tokens"}:
        return Sample(name, {"request": body})
    if body.get("type") in ("message", "error") or "content" in body:
        return Sample(name, {"response": body}, refused=body.get("type") == "error")
    parts = {key: body[key] for key in ("request", "response") if body.get(key) is not None}
    name = f"{name} ({body['id']})" if "id" in body else name
    if body.get("sse"):
        parts["stream"] = parse_stream(body["sse"], name) if type(body["sse"]) is str else body["sse"]
    if type(response := parts.get("response")) is dict and "input_tokens" in response:
        del parts["response"]  # a token count is no reply
    failed = type(response) is dict and response.get("type") == "error"
    return Sample(name, parts, refused=failed or body.get("status") not in (None, 200))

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
from ..core.values import Json, dig

MAX_BYTES = 256 * 2**20

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".sse", ".txt")
_PARTS = ("request", "response", "stream")
_EVENTS = ("message_start", "message_delta", "message_stop", "ping", "content_block_")
_STREAM = re.compile(r"\s*(event:|data:|id:|retry:|:)")
_HEADERS = re.compile(r"\AHTTP/.*?\r?\n\r?\n", re.DOTALL)  # as `curl -i` saves them
_BLANK = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte order marks


class FileError(TokenBudgetError):
    """A file cannot be read or written."""


class NotTrafficError(FileError):
    """A file is sound, but holds something else."""


class Sample(NamedTuple):
    """One exchange, or part of one. `parts` maps "request", "response" or "stream" to its body."""

    name: str
    parts: Json
    refused: bool = False  # by the API, as a bad request
    fixture: Json | None = None
    problem: str = ""  # why it has no parts


def files_under(path: Path) -> list[Path]:
    found = (file for file in path.rglob("*") if file.name.lower().removesuffix(".gz").endswith(_SUFFIXES))
    shown = (file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts))
    return sorted(file for file in shown if file.is_file())


def read_samples(path: Path) -> list[Sample]:
    """Return what a file holds. The path "-" is standard input."""
    name = "standard input" if str(path) == "-" else str(path)
    text = _HEADERS.sub("", _read_text(path, name), 1)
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
        if any(type(item) is dict and item.get("role") == "user" for item in listed):
            return [Sample(name, {"request": {"messages": listed}})]
        documents = list(enumerate(listed, 1))
    if documents and _is_event(documents[0][1]):
        _refuse_broken(documents)
        return _streams([event for _, event in documents], name)
    samples = [_sample(body, name if len(documents) == 1 else f"{name}:{line}") for line, body in documents]
    if not any(sample.parts for sample in samples):
        raise NotTrafficError(f"{name}: holds no request, response or stream")
    return samples


def sound(samples: list[Sample]) -> list[Sample]:
    """Return the samples, unless one of them could not be read."""
    if problems := [sample.problem for sample in samples if sample.problem]:
        raise FileError(problems[0])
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
    """Yield each JSON value with its line: one for a JSON file, many for JSON Lines.

    After the first, a line that cannot be read is yielded as an error, so that it costs only itself.
    """
    decode, end, counted, line = json.JSONDecoder().raw_decode, 0, 0, 1
    while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            document, end = decode(text, start)
        except (ValueError, RecursionError) as error:
            document = FileError(f"{name}: is not valid JSON: {_reason(error)}")
            if not end:
                raise document from None
            end = text.find("\n", start) + 1 or len(text)
        yield line, document


def parse_stream(text: str, name: str) -> list[Any]:
    from sseclient import SSEClient

    chunks: Any = [text.lstrip().encode("utf-8", "replace") + b"\n\n"]
    data = "\n".join(event.data for event in SSEClient(chunks).events() if event.data != "[DONE]")
    documents = list(_documents(data, f"{name}: the events' data"))
    _refuse_broken(documents)
    return [event for _, event in documents]


def _refuse_broken(documents: list[tuple[int, Any]]) -> None:
    for _, document in documents:
        if isinstance(document, FileError):
            raise document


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
    if isinstance(body, FileError):
        return Sample(name, {}, problem=str(body))
    body = body if type(body) is dict else {}
    if "claim" in body:
        return Sample(name, {key: body[key] for key in _PARTS if key in body}, fixture=body)
    if body.keys() & {"messages", "max_tokens"}:
        return Sample(name, {"request": body})
    if body.get("role") == "user":
        return Sample(name, {"request": {"messages": [body]}})
    if body.get("type") in ("message", "error") or "content" in body:
        return Sample(name, {"response": body})
    return _exchange(body, f"{name} ({body['id']})" if "id" in body else name)


def _exchange(body: Json, name: str) -> Sample:
    """Read a recorded exchange, or a line of a batch or of its results."""
    request, response = (
        body.get("request") or body.get("params"),
        body.get("response") or dig(body, ("result", "message")),
    )
    stream = parse_stream(body["sse"], name) if type(body.get("sse")) is str else body.get("sse")
    if dig(response, ("input_tokens",)) is not None:  # a token count is no reply
        response = None
    parts = {key: part for key, part in zip(_PARTS, (request, response, stream), strict=True) if part}
    refused = str(body.get("status")) == "400" or dig(response, ("error", "type")) == "invalid_request_error"
    return Sample(
        name, parts, refused, problem="" if parts else f"{name}: holds no request, response or stream"
    )

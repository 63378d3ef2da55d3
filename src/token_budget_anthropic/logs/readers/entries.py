"""Reading a file's entries: bodies, events, fixtures, lines of a log or a batch, and recorded calls."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import unquote

from ...core.values import Json, dig, omit
from .bodies import read_body, read_time
from .sample import PARTS, FileError, Sample, error_body, is_rejection, passed_over, unreadable
from .scanner import Document
from .sessions import Session, is_session_line
from .shapes import event_format, foreign_name, reply_format, unknown_shape
from .transcripts import from_messages, from_transcript, is_message

NO_TRAFFIC = "holds no request, response or stream"

# Where logs, batches, HAR files, the VCR family, LiteLLM and Bedrock's invocation logs keep each thing.
_LOCATIONS = {
    "request": "request.postData.text request.parsed_body request.body.string request.body.base64_string "
    "request.body request params request_body input.inputBodyJson",
    "response": "response.content.text response.parsed_body response.body.string response.body.base64_string "
    "response.body response.body_raw response response_body output.outputBodyJson result.message "
    "result.error error",
    "stream": "sse events",
    "status": "error_information.error_code status status_code response.status.code response.status "
    "response.status_code response.code",
    "time": "time timestamp ts startedDateTime startTime recorded_at created_at request.timestamp",
    "url": "request.url request.uri url",
    "entries": "requests interactions http_interactions log.entries",
}
_PATHS = {what: [tuple(path.split(".")) for path in paths.split()] for what, paths in _LOCATIONS.items()}
_MODEL_URL = re.compile(
    r"/(messages|(?P<openai>chat/completions))/?(\?|$)|/models?/(?P<model>[^?]*?)"
    r"(/invoke(-with-response-stream)?|:(streamR|r)awPredict|/(?P<converse>converse))"
)
_FOREIGN_URL = re.compile(r"/v1/responses/?(\?|$)|:(streamG|g)enerateContent")
_BEDROCK_COUNTS = {
    "input_tokens": ("input", "inputTokenCount"),
    "cache_read_input_tokens": ("input", "cacheReadInputTokenCount"),
    "cache_creation_input_tokens": ("input", "cacheWriteInputTokenCount"),
    "output_tokens": ("output", "outputTokenCount"),
}


class _Found(NamedTuple):
    path: tuple[str, ...]
    value: Any


def from_documents(documents: Iterator[Document], name: str) -> Iterator[Sample]:
    """Yield the samples in a file's JSON values.

    Events, messages and a session's lines belong with their neighbours. Any other entry stands alone.
    """
    session = Session()
    kind = ""  # of the last value
    problems: list[Sample] = []
    unknown: list[Sample] = []  # entries of an unknown type, which are no fault in a session

    def kind_of(document: Document) -> tuple[str, int]:
        nonlocal kind
        value = document.value
        if is_session_line(value) or (kind == "line" and _is_other_typed_entry(value)):
            kind = "line"
        elif event_format(value) or (kind == "event" and _is_other_typed_entry(value)):
            kind = "event"
        else:
            kind = "message" if is_message(value) else "entry"
        return kind, document.array

    def readable() -> Iterator[Document]:
        for document in documents:
            if isinstance(document.value, FileError):
                problems.append(Sample(document.name, {}, problem=str(document.value)))
            else:
                yield document

    for (found, _), run in groupby(readable(), kind_of):
        if found == "event":
            yield from from_events((document.value for document in run), name)
        elif found == "message":
            yield from from_messages(run, name)
        elif found == "line":
            for line in run:
                has_message = session.add(line.value)
                if not has_message:
                    yield passed_over(name, "with no message")
        else:
            for document in run:
                for sample in samples_in(document.value, document.name):
                    if sample.problem and _is_other_typed_entry(document.value):
                        unknown.append(sample)
                    else:
                        yield sample
    conversations = list(session.conversations(name))
    yield from conversations
    yield from [passed_over(name, "with no message")] * len(unknown) if conversations else unknown
    yield from problems


def from_events(events: Iterable[Any], name: str) -> Iterator[Sample]:
    """Split consecutive events into streams, and yield a sample for each."""
    held: list[Any] = []
    count, started, chunk_id = 0, False, None
    for event in events:
        if (format := event_format(event)) == "openai":
            starts = bool(event.get("id")) and event["id"] != chunk_id
            chunk_id = event.get("id") or chunk_id
        else:
            starts = bool(format) and (event.get("type") == "message_start" or "messageStart" in event)
        if starts and started:
            count += 1
            yield _sample(f"{name}#{count}", {"stream": held})
            held = []
        started |= starts
        held.append(event)
    if held:
        yield _sample(f"{name}#{count + 1}" if count else name, {"stream": held})


def samples_in(entry: Any, name: str) -> Iterator[Sample]:
    """Yield what an entry holds, going by its keys: a fixture, a transcript, or one call or several."""
    if type(entry) is not dict:
        yield unreadable(name, f"{NO_TRAFFIC}; {unknown_shape(entry)}")
    elif "claim" in entry:
        yield Sample(name, {key: entry[key] for key in PARTS if key in entry}, fixture=entry)
    elif type(entry.get("messages")) is list and type(entry.get("replies")) is list:
        yield from_transcript(entry, name)
    elif type(entries := _find(entry, "entries").value) is list and entries:
        for at, inner in enumerate(entries, 1):
            yield from _read_exchange(inner if type(inner) is dict else {}, f"{name}#{at}")
    elif entry.keys() & {"request", "response"}:
        yield from _read_exchange(entry, name)
    elif entry.keys() & {"messages", "max_tokens"}:
        yield _sample(name, {"request": entry})
    elif (
        entry.get("type") in ("message", "error")
        or entry.keys() & {"content", "usage"}
        or reply_format(entry)
    ):
        time = read_time(_find(entry, "time").value)
        yield _sample(name, {"response": entry})._replace(time=time)
    else:
        yield from _read_exchange(entry, name)


def as_error(body: Any) -> Any:
    """Return an error body in the API's shape, given one that a proxy, a platform or an app wrote."""
    if type(body) is not dict:
        return error_body(str(body))
    if type(body.get("error")) is dict:
        return {**body, "type": "error"}
    return {"type": "error", "error": body}


def _read_exchange(entry: Json, name: str) -> Iterator[Sample]:
    """Yield an entry's request and reply as a sample, after the first problem with a body, if any."""
    url = unquote(str(_find(entry, "url").value or ""))
    endpoint = _MODEL_URL.search(url)
    if url and not endpoint and not _FOREIGN_URL.search(url):
        yield passed_over(name, "for another endpoint")
        return
    if label := str(entry.get("custom_id") or entry.get("id") or ""):
        name = f"{name} ({label})"
    found = _find(entry, "status").value
    status = int(found) if re.fullmatch(r"[1-5]\d\d", str(found)) else None
    bodies = dict.fromkeys(PARTS)
    broken = []
    for part in PARTS:
        try:
            bodies[part] = _body(entry, part, name, is_error=part != "request" and (status or 0) >= 400)
        except FileError as error:
            broken.append(Sample(name, {}, problem=str(error)))
    yield from broken[:1]
    request, response, stream = bodies["request"], bodies["response"], bodies["stream"]
    request = request or _inline_request(entry)
    has_messages = dig(request, ("messages",)) is not None
    if not has_messages and (foreign := next(filter(foreign_name, (request, response)), None)):
        yield unreadable(name, unknown_shape(foreign))
        return
    if url and not has_messages and not reply_format(response):
        if not broken:
            yield passed_over(name, "for another endpoint")  # at a similar address
        return

    counting = entry.get("endpoint") == "count_tokens" or dig(response, ("input_tokens",)) is not None
    if counting and status in (None, 200):
        response = None
    elif type(response) is list and response and type(response[0]) is dict:
        response, stream = None, response
    elif response and ((status or 0) >= 400 or _find(entry, "response").path == ("error",)):
        response = as_error(response)
    elif not response and not stream:
        response = _outcome_without_body(entry)
    parts = {key: part for key, part in zip(PARTS, (request, response, stream), strict=True) if part}
    if not parts:
        if not broken:
            yield unreadable(name, f"{NO_TRAFFIC}; {unknown_shape(entry)}")
        return

    sample = _sample(name, parts, status, _stated_format(entry, endpoint))
    if type(request) is dict and (model := _model_beside(entry, endpoint)):
        parts["request"] = {"model": model, **request}
    yield sample._replace(
        time=read_time(_find(entry, "time").value or _date_header(dig(entry, ("response", "headers")))),
        original=entry["original"] if type(entry.get("original")) is dict else None,
        label=label,
        counting=counting,
        conversation=entry["conversation"] if type(entry.get("conversation")) is str else "",
        account=entry["account"] if type(entry.get("account")) is str else "",
        is_summary=entry.get("purpose") == "summary",
    )


def _sample(name: str, parts: Json, status: int | None = None, format: str | None = None) -> Sample:
    format = format or reply_format(parts.get("stream") or parts.get("response")) or ""
    return Sample(
        name, parts, rejected=is_rejection(status, parts.get("response")), status=status, format=format
    )


def _stated_format(entry: Json, endpoint: re.Match[str] | None) -> str | None:
    """Return the format that an entry or its URL names, or None if only the bodies can tell."""
    if entry.get("format") in ("openai", "converse"):
        return str(entry["format"])
    if str(entry.get("operation")).startswith("Converse"):
        return "converse"
    if entry.get("call_type") == "anthropic_messages":  # LiteLLM logs its reply in OpenAI's shape
        return "anthropic"
    return next((format for format in ("openai", "converse") if endpoint and endpoint[format]), None)


def _model_beside(entry: Json, endpoint: re.Match[str] | None) -> Any:
    """Return the model that is named outside the request's body, in its URL or in the log's entry.

    Bedrock and Vertex take the model in the address, so it is not in the body.
    """
    return (endpoint and endpoint["model"]) or entry.get("modelId") or entry.get("model")


def _inline_request(entry: Json) -> Json | None:
    """Return the request whose fields stand at the top level of an entry, or None if they do not.

    LiteLLM, and many an app, log a request's fields beside the reply.
    """
    if type(entry.get("messages")) is not list:
        return None
    options = entry["model_parameters"] if type(entry.get("model_parameters")) is dict else {}
    fields = {key: entry[key] for key in ("model", "system", "tools", "messages") if entry.get(key)}
    return omit(options, "messages") | fields


def _outcome_without_body(entry: Json) -> Json | None:
    """Return the reply or the error that an entry's own fields stand for."""
    if (ended := dig(entry, ("result", "type"))) in ("expired", "canceled"):
        return error_body("The batch ended before this request was run.", ended)
    if problem := entry.get("error_str") or entry.get("errorCode"):
        is_invalid = problem == "ValidationException"
        return error_body(str(problem), "invalid_request_error" if is_invalid else "error")
    usage = {key: count for key, path in _BEDROCK_COUNTS.items() if (count := dig(entry, path))}
    return (
        {"type": "message", "model": entry.get("modelId"), "content": [], "usage": usage} if usage else None
    )


def _find(entry: Json, what: str) -> _Found:
    """Return the first known path at which the entry has `what`, such as "time", and the value there."""
    for path in _PATHS[what]:
        if path[0] in entry and (value := dig(entry, path)) is not None:
            return _Found(path, value)
    return _Found(path=(), value=None)


def _body(entry: Json, part: str, name: str, is_error: bool) -> Any:
    """Return an entry's request, response or stream, decoded, or None if it has none."""
    path, body = _find(entry, part)
    if body is None:
        return None
    if path == (part,) and type(body) is dict and body.keys() & {"headers", "url", "uri"}:
        body = body.get("content")  # a recorder's wrapper, with the body under this key or left out
        body = None if type(body) is dict else body
    encoding = "base64" if "base64_string" in path else dig(entry, (part, "content", "encoding"))
    encoding = "hex" if dig(entry, (part, "content", "_isBinary")) else encoding
    return read_body(body, f"{name}: the {part}", encoding, strict=not is_error)


def _is_other_typed_entry(value: Any) -> bool:
    """Return whether a value has a `type`, and is neither a message nor a request.

    Streams and sessions also hold errors, and entries of types that are yet to come.
    """
    return type(value) is dict and "type" in value and not value.keys() & {"role", "request", "messages"}


def _date_header(headers: Any) -> Any:
    date = (headers.get("date") or headers.get("Date")) if type(headers) is dict else None
    return date[0] if type(date) is list and date else date

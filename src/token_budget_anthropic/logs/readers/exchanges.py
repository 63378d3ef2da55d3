"""Reading one record: a body, a fixture, a line of a log or of a batch, or a recorder's entry."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from ...core.values import Json, dig
from .bodies import is_event, read_body, read_time
from .sample import PARTS, FileError, Sample, error_body, is_refusal, nothing
from .transcripts import from_transcript

# Where logs, batches, HAR files, the VCR family and Bedrock's invocation logs keep each thing.
_PLACES = {
    "request": "request.postData.text request.parsed_body request.body.string request.body.base64_string "
    "request.body request params request_body input.inputBodyJson",
    "response": "response.content.text response.parsed_body response.body.string response.body.base64_string "
    "response.body response.body_raw response response_body output.outputBodyJson result.message "
    "result.error error",
    "status": "status status_code response.status.code response.status response.status_code response.code",
    "time": "time timestamp ts startedDateTime recorded_at created_at request.timestamp",
    "url": "request.url request.uri url",
}
_PATHS = {what: [tuple(path.split(".")) for path in paths.split()] for what, paths in _PLACES.items()}
_MESSAGES_URL = re.compile(
    r"/messages/?(\?|$)|/models?/(?P<model>[^?]*?)(/invoke(-with-response-stream)?|:(streamR|r)awPredict)"
)
_LISTS = ("requests", "interactions", "http_interactions")


def samples_in(record: Any, name: str) -> Iterator[Sample]:
    record = record if type(record) is dict else {}
    if "claim" in record:
        yield Sample(name, {key: record[key] for key in PARTS if key in record}, fixture=record)
    elif type(record.get("messages")) is list and type(record.get("replies")) is list:
        yield from_transcript(record, name)
    elif record.keys() & {"messages", "max_tokens"} and not record.keys() & {"request", "response"}:
        yield Sample(name, {"request": record})
    elif listed := next((record[key] for key in _LISTS if type(record.get(key)) is list), None):
        for at, entry in enumerate(listed, 1):
            yield from _exchange(entry if type(entry) is dict else {}, f"{name}#{at}")
    elif not record.keys() & {"request", "response"} and (
        record.get("type") in ("message", "error") or record.keys() & {"content", "usage"}
    ):
        time = read_time(_find(record, "time")[1])
        yield Sample(name, {"response": record}, is_refusal(None, record), time=time)
    else:
        yield from _exchange(record, name)


def _exchange(record: Json, name: str) -> Iterator[Sample]:
    """Yield the exchange, unless it went to another endpoint. Headers are left behind."""
    url = _find(record, "url")[1]
    endpoint = _MESSAGES_URL.search(unquote(url)) if type(url) is str else None
    if url and not endpoint:
        return
    if label := str(record.get("custom_id") or record.get("id") or ""):
        name = f"{name} ({label})"
    found = _find(record, "status")[1]
    status = int(found) if re.fullmatch(r"[1-5]\d\d", str(found)) else None
    try:
        request, response = _body(record, "request", name), _body(record, "response", name)
        stream = read_body(record.get("sse"), name)
    except FileError as error:
        yield Sample(name, {}, problem=str(error))
        return
    if endpoint and dig(request, ("messages",)) is None and dig(response, ("usage",)) is None:
        return  # another service with a similar address
    if model := type(request) is dict and ((endpoint and endpoint["model"]) or record.get("modelId")):
        request = {"model": model, **request}  # Bedrock and Vertex take it in the address
    counting = record.get("endpoint") == "count_tokens" or dig(response, ("input_tokens",)) is not None
    if type(response) is list and response and is_event(response[0]):
        response, stream = None, response
    elif counting and status in (None, 200):
        response = None
    elif response and ((status or 0) >= 400 or _find(record, "response")[0] == ("error",)):
        response = as_error(response, name)
    elif (ended := dig(record, ("result", "type"))) in ("expired", "canceled"):
        response = error_body("The batch ended before this request was run.", ended)
    parts = {key: part for key, part in zip(PARTS, (request, response, stream), strict=True) if part}
    if not parts:
        yield nothing(name)
        return
    yield Sample(
        name,
        parts,
        is_refusal(status, response),
        status=status,
        time=read_time(_find(record, "time")[1] or _date(dig(record, ("response", "headers")))),
        original=record["original"] if type(record.get("original")) is dict else None,
        label=label,
        counting=counting,
    )


def _find(record: Json, what: str) -> tuple[tuple[str, ...], Any]:
    found = ((path, dig(record, path)) for path in _PATHS[what] if path[0] in record)
    return next(((path, value) for path, value in found if value is not None), ((), None))


def _body(record: Json, side: str, name: str) -> Any:
    path, body = _find(record, side)
    if path == (side,) and type(body) is dict and body.keys() & {"headers", "url", "uri"}:
        body = body.get("content")  # a recorder's wrapper, with the body under this key or left out
        body = None if type(body) is dict else body
    encoded = "base64_string" in path or dig(record, (side, "content", "encoding")) == "base64"
    return read_body(body, name, encoded)


def as_error(body: Any, name: str) -> Any:
    """Give the API's shape to what a proxy, a platform or an app's own logging wrote."""
    body = read_body(body, name)
    if type(body) is not dict:
        return error_body(str(body))
    if type(body.get("error")) is dict:
        return {**body, "type": "error"}
    return {"type": "error", "error": body}


def _date(headers: Any) -> Any:
    date = (headers.get("date") or headers.get("Date")) if type(headers) is dict else None
    return date[0] if type(date) is list and date else date

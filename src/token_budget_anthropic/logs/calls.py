"""A log as the calls that were made, one at a time, in the shape of the Messages API."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from ..core.errors import InputError
from ..core.values import Json, dig, omit
from ..counting.usage import passes, read_tokens
from ..formats.protocol import find_format, guess_format
from ..specs import Specs
from .readers import FileError, Sample, Tally, is_rejection
from .readers.shapes import reply_format, unknown_shape
from .repeats import Converter

_YEAR_2001 = 1e9  # an earlier time counts from the start of a run
_BILLING_LINE = "x-anthropic-billing-header:"  # Claude Code's differs in each request, and the API strips it


class Call(NamedTuple):
    name: str
    request: Json | None = None
    reply: Json | None = None
    error: Any = None
    status: int | None = None
    time: float | None = None
    original: Json | None = None  # the app's request, where a budget sent another
    transcript: str = ""  # the one that it comes from, which lacks the system prompt, tools and markers
    usage: Json | None = None  # the reply's, if it gives the input's tokens
    first_usage: Any = None  # with which its stream began
    broke_off: bool = False  # whether its stream ended early
    format: str = "anthropic"  # in which it was logged
    native: Any = None  # the app's request as it was logged, if that is in another format
    file: str = ""
    conversation: str = ""  # the names that a manager's scope gave it
    account: str = ""
    is_summary: bool = False  # whether a manager sent it on its own, to get a summary

    @property
    def failed(self) -> bool:
        return not self.reply and (self.error is not None or self.broke_off or (self.status or 0) >= 400)

    @property
    def rejected(self) -> bool:
        return self.failed and is_rejection(self.status, self.error)

    @property
    def first_pass(self) -> Json | None:
        """The figures of the request itself, if known. With server tools, `usage` sums several passes."""
        if not self.usage:
            return None
        first, *more = passes(self.usage)
        if more or not self._has_server_result:
            return first
        return self.first_usage if type(self.first_usage) is dict else None

    @property
    def has_several_passes(self) -> bool:
        return bool(self.usage and (passes(self.usage)[1:] or self._has_server_result))

    @property
    def _has_server_result(self) -> bool:
        content = dig(self.reply, ("content",))
        blocks = content if type(content) is list else []
        return any(str(dig(block, ("type",))).endswith("_tool_result") for block in blocks)

    @property
    def model(self) -> str:
        return str(dig(self.request, ("model",)) or dig(self.reply, ("model",)) or "")

    @property
    def date(self) -> float | None:
        return self.time if self.time and self.time > _YEAR_2001 else None


def read_calls(samples: Iterable[Sample], specs: Specs, tally: Tally) -> Iterator[Call]:
    """Yield the calls in order, and count the entries in `tally`. It is an error if there is no call."""
    known: set[tuple[str, float]] = set()
    converters: dict[tuple[str, str], Converter] = {}  # by format, for requests and for their originals
    for sample in _join_requests_with_replies(samples):
        if sample.problem:
            tally.problems.append(sample.problem)
        elif sample.counting:
            tally.passed_over["that only count tokens"] += 1
        elif sample.answers:
            for call in _calls_of_transcript(sample):
                # A resumed session repeats replies from an earlier file. They were paid for once.
                if (id := dig(call.reply, ("id",))) and call.time:
                    if (str(id), call.time) in known:
                        tally.passed_over["repeated from an earlier session"] += 1
                        continue
                    known.add((str(id), call.time))
                tally.read += 1
                yield call
        elif converted := _read_call(sample, specs, converters, tally.problems):
            tally.read += 1
            yield converted
    if not tally.read:
        raise FileError(tally.problems[0] if tally.problems else "the log holds no call to a model")


def _join_requests_with_replies(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Join a request with a reply that was logged on its own, right after it."""
    waiting = None
    for sample in samples:
        if waiting and sample.parts and "request" not in sample.parts and sample.label == waiting.label:
            parts, time = waiting.parts | sample.parts, waiting.time or sample.time
            format = waiting.format or sample.format
            sample = waiting._replace(parts=parts, status=sample.status, time=time, format=format)
        elif waiting:
            yield waiting
        waiting = sample if sample.parts.keys() == {"request"} and not sample.status else None
        if not waiting:
            yield sample
    if waiting:
        yield waiting


def _calls_of_transcript(sample: Sample) -> Iterator[Call]:
    """Yield a call for each reply in a transcript. Its request is the messages before that reply."""
    whole = sample.parts["request"]
    for answer in sample.answers:
        request = {**whole, "messages": whole["messages"][: answer.length]}
        request |= {"model": answer.body["model"]} if answer.body.get("model") else {}
        exchange = Sample(sample.name, {}, status=answer.status, time=answer.time, file=sample.file)
        yield _call(exchange, request, answer.body)._replace(transcript=sample.name)


def _read_call(
    sample: Sample, specs: Specs, converters: dict[tuple[str, str], Converter], problems: list[str]
) -> Call | None:
    """Return a sample as a call in the Messages format, or None if nothing in it can be read.

    A body that cannot be read is added to `problems`, and the other body is still used.
    """
    native = sample.parts.get("request")
    format = format_of(sample, specs)
    request = original = reply = first_usage = None
    failures = []

    def convert(which: str, body: Json) -> Json:
        converter = converters.setdefault((format, which), Converter(find_format(format, specs)))
        return body if format == "anthropic" else converter.convert(native_request(body, format))

    try:
        request = _read_request(native, partial(convert, "request"))
        original = _read_request(sample.original, partial(convert, "original"))
    except InputError as error:
        failures.append(f"{sample.name}: the request cannot be read: {error}")
    try:
        reply, first_usage = _read_reply(sample, format, specs)
    except InputError as error:
        failures.append(f"{sample.name}: the reply cannot be read: {error}")
    if not request and reply and (model := dig(native, ("model",)) or dig(native, ("modelId",))):
        reply = {"model": model, **reply}  # so that it is priced all the same
    call = _call(sample, request, reply)._replace(original=original, first_usage=first_usage, format=format)
    if not call.rejected:  # or else the server's own words say what is wrong
        problems += failures[:1]
    if not (request or reply or call.failed):
        return None
    return call if format == "anthropic" else call._replace(native=sample.original or native)


def format_of(sample: Sample, specs: Specs) -> str:
    """Return the format of a sample's request, where need be by its shape."""
    if sample.format or sample.answers:
        return sample.format or "anthropic"
    request: Any = sample.parts.get("request")
    messages = dig(request, ("messages",))
    starts_with_system = type(messages) is list and messages and dig(messages[0], ("role",)) == "system"
    if starts_with_system and not request.keys() & {"max_tokens", "system"}:
        return "openai"
    return guess_format(request, specs)


def native_request(request: Json, format: str) -> Json:
    """Return a logged request with the model under the key that its own API uses.

    Readers put a model that the address names under `model`, which Converse calls `modelId`.
    """
    if format == "converse" and "model" in request:
        return {"modelId": request["model"], **omit(request, "model")}
    return request


def _read_request(request: Any, convert: Callable[[Json], Json]) -> Json | None:
    """Return a logged request in the Messages format, or None if there is none. Raise if it is malformed."""
    if request is None:
        return None
    if type(dig(request, ("messages",))) is not list:
        raise InputError(f"it has no list of `messages`; {unknown_shape(request)}")
    if type(first := next(iter(request["messages"]), None)) is dict and "role" not in first:
        raise InputError(f"its first message has no `role`; {unknown_shape(first)}")
    if type(first) is dict and not any(
        "content" in each for each in request["messages"] if type(each) is dict
    ):
        raise InputError(f"its messages have no `content`; {unknown_shape(first)}")
    return _without_billing_line(convert(request))


def _read_reply(sample: Sample, format: str, specs: Specs) -> tuple[Any, Any]:
    """Return a reply or an error, and the usage that its stream began with.

    It may differ in format from its request, as in LiteLLM's logs, and in a manager's for a stream.
    """
    reply, events = sample.parts.get("response"), sample.parts.get("stream")
    if type(events) is list:
        if (format := reply_format(events) or format) == "anthropic":  # llama.cpp's errors have no type
            events = [{"type": "error", **event} if dig(event, ("error",)) else event for event in events]
        if not reply_format(events) and not any(dig(event, ("error",)) for event in events):
            raise InputError(f"its events are in no known shape; {unknown_shape(events[0])}")
        return find_format(format, specs).read_stream(events)
    if reply is None or dig(reply, ("type",)) == "error":
        return reply, None
    if shape := reply_format(reply):
        return find_format(shape, specs).read_reply(reply), None
    if dig(reply, ("error",)):
        return find_format(format, specs).read_error(sample.status, reply) | {"type": "error"}, None
    raise InputError(f"it is in no known shape; {unknown_shape(reply)}")


def _call(sample: Sample, request: Json | None, body: Json | None) -> Call:
    """Return the call that a sample holds, given its converted request and its reply or error.

    A stream that broke is logged as what arrived, with the error inside it if the server sent one.
    """
    reply, error = (None, body) if dig(body, ("type",)) == "error" else (body, dig(body, ("error",)))
    was_streaming = "stream" in sample.parts or bool(dig(request, ("stream",)) and sample.status == 200)
    is_unfinished = bool(error) if reply is None else reply.get("stop_reason", "") is None
    usage = dig(reply, ("usage",))
    has_usage = type(usage) is dict and read_tokens(passes(usage)[0]).total_input_tokens
    return Call(
        name=sample.name,
        request=request,
        reply=reply,
        error=error,
        status=sample.status,
        time=sample.time,
        usage=usage if has_usage else None,
        broke_off=bool(reply and error) or (was_streaming and is_unfinished),
        file=sample.file,
        conversation=sample.conversation,
        account=sample.account,
        is_summary=sample.is_summary,
    )


def _without_billing_line(request: Json) -> Json:
    """Return the request without Claude Code's billing line, which the cache ignores."""
    system = request.get("system")
    if type(system) is str and system.startswith(_BILLING_LINE):
        return {**request, "system": system.partition("\n")[2]}
    if type(system) is list and system and str(dig(system[0], ("text",))).startswith(_BILLING_LINE):
        return {**request, "system": system[1:]}
    return request

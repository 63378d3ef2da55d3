"""A log as the calls that were made, one at a time, in the shape of the Messages API."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..core.errors import StreamError, TokenBudgetError
from ..core.values import Json, dig
from ..counting.usage import passes, read_tokens
from ..formats.anthropic.stream import Accumulator
from ..specs import Specs
from .readers import FileError, Sample, Tally, is_refusal
from .readers.shapes import reply_format, unknown_shape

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
    file: str = ""
    conversation: str = ""  # the names that a manager's scope gave it
    account: str = ""
    is_summary: bool = False  # whether a manager sent it on its own, to get a summary

    @property
    def failed(self) -> bool:
        return not self.reply and (self.error is not None or self.broke_off or (self.status or 0) >= 400)

    @property
    def refused(self) -> bool:
        return self.failed and is_refusal(self.status, self.error)

    @property
    def first_pass(self) -> Json | None:
        """The figures of the request itself, if known. With server tools, `usage` sums several passes."""
        if not self.usage:
            return None
        first, *more = passes(self.usage)
        content = dig(self.reply, ("content",))
        blocks = content if type(content) is list else []
        if more or not any(str(dig(block, ("type",))).endswith("_tool_result") for block in blocks):
            return first
        return self.first_usage if type(self.first_usage) is dict else None

    @property
    def model(self) -> str:
        return str(dig(self.request, ("model",)) or dig(self.reply, ("model",)) or "")

    @property
    def date(self) -> float | None:
        return self.time if self.time and self.time > _YEAR_2001 else None


def read_calls(samples: Iterable[Sample], specs: Specs, tally: Tally) -> Iterator[Call]:
    """Yield the calls in order, and count the records in `tally`. It is an error if there is no call."""
    known: set[tuple[str, float]] = set()
    for sample in _paired(samples):
        if sample.problem:
            tally.problems.append(sample.problem)
        elif sample.counting:
            tally.passed_over["that only count tokens"] += 1
        elif sample.answers:
            for call in _calls_of_transcript(sample, specs):
                # A resumed session repeats replies from an earlier file. They were paid for once.
                if (id := dig(call.reply, ("id",))) and call.time:
                    if (str(id), call.time) in known:
                        tally.passed_over["repeated from an earlier session"] += 1
                        continue
                    known.add((str(id), call.time))
                tally.read += 1
                yield call
        else:
            try:
                call = _call(_checked(sample), specs)
            except TokenBudgetError as error:
                tally.problems.append(f"{sample.name}: {error}")
                continue
            tally.read += 1
            yield call
    if not tally.read:
        raise FileError(tally.problems[0] if tally.problems else "the log holds no call to a model")


def _paired(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Join a request with a reply that was logged on its own, right after it."""
    waiting = None
    for sample in samples:
        if waiting and sample.parts and "request" not in sample.parts and sample.label == waiting.label:
            parts, time = waiting.parts | sample.parts, waiting.time or sample.time
            format = waiting.format if sample.format == "anthropic" else sample.format
            sample = waiting._replace(parts=parts, status=sample.status, time=time, format=format)
        elif waiting:
            yield waiting
        waiting = sample if sample.parts.keys() == {"request"} and not sample.status else None
        if not waiting:
            yield sample
    if waiting:
        yield waiting


def _calls_of_transcript(sample: Sample, specs: Specs) -> Iterator[Call]:
    whole = sample.parts["request"]
    for answer in sample.answers:
        request = {**whole, "messages": whole["messages"][: answer.length]}
        request |= {"model": answer.body["model"]} if answer.body.get("model") else {}
        parts = {"request": request, "response": answer.body}
        exchange = Sample(sample.name, parts, status=answer.status, time=answer.time, file=sample.file)
        yield _call(exchange, specs)._replace(transcript=sample.name)


def _checked(sample: Sample) -> Sample:
    """Raise if a body is in a shape that we do not know. To go on would be to judge what was not read."""
    request, reply = sample.parts.get("request"), sample.parts.get("response")
    is_error = dig(reply, ("error",)) is not None
    if reply is not None and not is_error and not reply_format(reply):
        raise FileError(f"the reply is in no shape that can be read; {unknown_shape(reply)}")
    if request is not None and type(dig(request, ("messages",))) is not list and not is_error:
        if not reply and "stream" not in sample.parts:
            raise FileError(f"the request has no list of `messages`; {unknown_shape(request)}")
        return sample._replace(parts={key: part for key, part in sample.parts.items() if key != "request"})
    if sample.format != "anthropic":
        raise FileError(f"is in the {sample.format} format")
    return sample


def _call(sample: Sample, specs: Specs) -> Call:
    request, reply, first_usage = sample.parts.get("request"), sample.parts.get("response"), None
    is_stream = type(events := sample.parts.get("stream")) is list
    if is_stream:
        reply, first_usage = _streamed_reply(events, specs)
    reply = reply if type(reply) is dict else None
    error = None
    if dig(reply, ("type",)) == "error":
        reply, error = None, reply
    elif reply:
        error = reply.get("error")  # a manager logs a broken stream as what arrived, with the error inside
    unfinished = reply is None or reply.get("stop_reason", "") is None
    was_streaming = is_stream or bool(dig(request, ("stream",)) and sample.status == 200)
    usage = dig(reply, ("usage",))
    has_usage = type(usage) is dict and read_tokens(passes(usage)[0]).total_input_tokens
    return Call(
        sample.name,
        _without_billing_line(request),
        reply,
        error,
        sample.status,
        sample.time,
        _without_billing_line(sample.original),
        usage=usage if has_usage else None,
        first_usage=first_usage,
        broke_off=bool(reply and error) or (was_streaming and unfinished),
        format=sample.format,
        file=sample.file,
        conversation=sample.conversation,
        account=sample.account,
        is_summary=sample.is_summary,
    )


def _streamed_reply(events: Any, specs: Specs) -> tuple[Any, Any]:
    stream = Accumulator(specs)
    try:
        for event in events:
            stream.feed({"type": "error", **event} if dig(event, ("error",)) else event)
        return stream.reply(), stream.first_usage
    except StreamError as error:  # what came before the break is billed
        why = {"error": error.body} if error.body else {}
        return error.partial | why if error.partial else error.body, stream.first_usage


def _without_billing_line(request: Any) -> Json | None:
    if type(request) is not dict:
        return None
    system = request.get("system")
    if type(system) is str and system.startswith(_BILLING_LINE):
        return {**request, "system": system.partition("\n")[2]}
    if type(system) is list and system and str(dig(system[0], ("text",))).startswith(_BILLING_LINE):
        return {**request, "system": system[1:]}
    return request

"""A log as the calls that were made, one at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..core.errors import StreamError
from ..core.values import Json, dig
from ..counting.usage import passes, read_tokens
from ..formats.anthropic.stream import Accumulator
from ..specs import Specs
from .readers import Sample, is_refusal

_YEAR_2001 = 1e9  # an earlier time counts from the start of a run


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

    @property
    def failed(self) -> bool:
        return not self.reply and (self.error is not None or (self.status or 0) >= 400)

    @property
    def broke_off(self) -> bool:
        """Whether only part of a streamed reply came."""
        return bool(self.reply) and self.error is not None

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


def read_calls(samples: Iterable[Sample], specs: Specs, problems: list[str]) -> Iterator[Call]:
    """Yield the calls in order. What could not be read is added to `problems`."""
    known: set[tuple[str, float]] = set()
    for sample in _paired(samples):
        if sample.problem:
            problems.append(sample.problem)
        elif sample.answers:
            for call in _calls_of_transcript(sample, specs):
                # A resumed session repeats replies from an earlier file. They were paid for once.
                if (id := dig(call.reply, ("id",))) and call.time:
                    if (str(id), call.time) in known:
                        continue
                    known.add((str(id), call.time))
                yield call
        elif not sample.counting:
            yield _call(sample, specs)


def _paired(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Join a request with a reply that was logged on its own, right after it."""
    waiting = None
    for sample in samples:
        if waiting and sample.parts and "request" not in sample.parts and sample.label == waiting.label:
            parts, time = waiting.parts | sample.parts, waiting.time or sample.time
            sample = waiting._replace(parts=parts, status=sample.status, time=time)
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
        call = _call(Sample(sample.name, parts, status=answer.status, time=answer.time), specs)
        yield call._replace(transcript=sample.name)


def _call(sample: Sample, specs: Specs) -> Call:
    request, reply = sample.parts.get("request"), sample.parts.get("response")
    request = request if type(request) is dict else None
    call = Call(sample.name, request, status=sample.status, time=sample.time, original=sample.original)
    if type(events := sample.parts.get("stream")) is list:
        stream = Accumulator(specs)
        try:
            for event in events:
                stream.feed(event)
            reply, call = stream.reply(), call._replace(first_usage=stream.first_usage)
        except StreamError as error:  # what came before the break is billed
            reply, call = error.partial, call._replace(error=error.body or str(error))
    if dig(reply, ("type",)) == "error":
        return call._replace(error=reply)
    usage = dig(reply, ("usage",))
    told = type(usage) is dict and read_tokens(passes(usage)[0]).total_input_tokens
    return call._replace(reply=reply if type(reply) is dict else None, usage=usage if told else None)

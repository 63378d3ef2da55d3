"""What the library does with one input in another format. `spec/schemas/format-fixtures.json` lists it."""

import json
import warnings
from base64 import b64decode
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, cast

from ... import (
    TokenBudget,
    formats,
    from_anthropic_context,
    lint_request,
    repair_request,
    to_anthropic_messages,
)
from ...budget.budget import state_of
from ...core.errors import InputError, RequestError
from ...core.values import Json, dig, omit
from ...counting.request_tokens import count_request_tokens
from ...formats.native.format import NativeFormat
from ...formats.native.parts import Conversion, Tables
from ...formats.native.source import VARIANT
from ...formats.protocol import find_format, guess_format
from ...manager.summaries import summary_request
from ...specs import Specs
from ...specs.formats import FORMAT_OPTION, UNLIMITED
from ..diffs import Difference, differences

_BYTES = ("bytes", "redactedContent")  # the keys under which boto3 has bytes, and the wire has base64


def with_bytes(value: Any, key: str = "") -> Any:
    """Return Converse's JSON with base64 decoded, as boto3 has it. Tools' own JSON is left alone."""
    if type(value) is dict:
        return {
            name: item if name in ("input", "json") else with_bytes(item, name)
            for name, item in value.items()
        }
    if type(value) is list:
        return list(map(with_bytes, value))
    return b64decode(value) if key in _BYTES and type(value) is str else value


def conversation_in(request: Json) -> Json:
    return {key: request[key] for key in ("system", "messages") if request.get(key) is not None}


class ContentPart(NamedTuple):
    """What another format has in place of a content block, such as Converse's `toolUse`."""

    place: str  # where it was found, as in a spec's `places`: a role, "result", "tools" and so on
    type: str  # empty if it has none
    data: Json

    def is_covered_by(self, spec: Json) -> bool:
        return self.type == spec["type"] and self.place in spec["places"]


class _Converted(NamedTuple):
    result: Any
    lost: list[str]  # the names in the loss warnings
    error: str  # the message, if the input was rejected


class _Fitted(NamedTuple):
    budget: TokenBudget
    request: Json


class Outcomes:
    """Converts one input. Each key that a fixture's `expect` can have is a property of the same name."""

    def __init__(self, name: str, given: Any, specs: Specs) -> None:
        self._format_name, self._specs = name, specs
        self._format = cast(NativeFormat, find_format(name, specs))
        self._functions: Any = getattr(formats, name)
        self.given = with_bytes(given) if name == "converse" else given

    def broken_invariants(self) -> Iterator[Difference]:
        """Yield what a round trip changes. It must change nothing, whatever a fixture expects."""
        yield from ()

    def parts(self) -> Iterator[ContentPart]:
        """Yield each content part of the input."""
        conversion = _RecordingConversion(self._format.tables)
        self._read(conversion)
        yield from conversion.seen

    def _read(self, conversion: Conversion) -> None:
        """Read every part of the input."""

    def _convert(self) -> Any:
        """Return the input on the other side: in Anthropic's shape, or from there in this format."""

    @cached_property
    def _converted(self) -> _Converted:
        """The outcome of `_convert`, with its warnings and its error caught."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result, rejection = self._convert(), ""
            except InputError as error:
                result, rejection = None, str(error)
        # A warning names what was lost between backticks.
        losses = (str(each.message).split("`")[1] for each in caught if each.category is formats.LossWarning)
        return _Converted(result, lost=sorted(set(losses)), error=rejection)

    @property
    def loses(self) -> list[str]:
        return self._converted.lost

    @property
    def refused(self) -> str:
        return self._converted.error

    @property
    def unlisted(self) -> list[str]:
        return sorted({part.type for part in self.unlisted_parts()})

    def unlisted_parts(self) -> list[ContentPart]:
        """Return the content parts whose type has no spec for where they were found."""
        readers = self._format.tables.readers
        return [part for part in self.parts() if part.type and part.type not in readers[part.place]]

    @property
    def new_fields(self) -> dict[str, Any]:
        """The fields that no spec lists or declares, as `type.path`, with their values."""
        conversion = _RecordingConversion(self._format.tables)
        self._read(conversion)
        return conversion.undeclared

    def _saved_and_loaded(self, fill: Callable[[TokenBudget], object]) -> TokenBudget:
        """Return a budget that `fill` has added messages to, after saving and loading it."""
        budget = TokenBudget(specs=self._specs)
        fill(budget)
        return TokenBudget.deserialize(json.loads(json.dumps(budget.serialize())), specs=self._specs)


class _RecordingConversion(Conversion):
    """A conversion that lists each part that it reads, and each lost field that no spec declares."""

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables)
        self.seen: list[ContentPart] = []
        self.undeclared: dict[str, Any] = {}

    def note_loss(self, name: str, why: str, value: Any = None) -> None:
        if not why:  # a spec gives a reason for each loss that it declares
            self.undeclared[name] = value

    def read_part(self, part: Json, place: str) -> Json:
        self.seen.append(ContentPart(place, type=self.tables.type_of(part, place) or "", data=part))
        return super().read_part(part, place)


class OfRequest(Outcomes):
    @cached_property
    def stored(self) -> list[Json]:
        stored: list[Json] = self._functions.from_context(self.given, specs=self._specs)
        return stored

    def broken_invariants(self) -> Iterator[Difference]:
        budget = self._saved_and_loaded(
            lambda budget: [budget.add_message(**message) for message in self.stored]
        )
        sent = self._functions.to_messages(budget.get_messages(), specs=self._specs)
        yield from differences(conversation_in(self.given), sent)

    def _read(self, conversion: Conversion) -> None:
        self._format.read_sources(self.given, conversion)
        conversion.read_parts(dig(self.given, self._format.tools_path) or [], "tools")

    def _convert(self) -> Any:
        return to_anthropic_messages(self.stored, specs=self._specs)

    @property
    def anthropic(self) -> Json:
        body = omit(self._format.read_request(self.given).body, FORMAT_OPTION)
        return {**body, "messages": [omit(message, VARIANT) for message in body["messages"]]}

    @property
    def written(self) -> Any:
        """The request converted to Anthropic's form and back, without the help of the original."""
        return self._format.read_request({"messages": []}).write(self.anthropic)

    @property
    def faults(self) -> list[str]:
        faults = lint_request(self.given, format=self._format_name, specs=self._specs)
        return [f"{fault.rule} {fault.path}" for fault in faults]

    @property
    def repaired(self) -> Any:
        try:
            return repair_request(self.given, format=self._format_name, specs=self._specs)["messages"]
        except RequestError:
            return None

    @cached_property
    def _fitted(self) -> _Fitted:
        budget = TokenBudget(cache=True, specs=self._specs)
        return _Fitted(budget, request=budget.fit(self.given, format=self._format_name))

    @property
    def for_summary(self) -> Json:
        converted = self._format.read_request(self.given)
        history = {"messages": converted.body["messages"], "max_tokens": 500}
        request, _ = summary_request(history, converted.body, state_of(self._fitted.budget))
        return omit(converted.write_summary(request), "messages")

    @property
    def marked(self) -> bool:
        """Whether fitting adds cache markers, which is seen by its changing the request."""
        return bool(self._fitted.request != self.given)

    @property
    def tokens(self) -> int:
        return count_request_tokens(self.given, format=self._format_name, tokenizer=len, specs=self._specs)

    @property
    def window(self) -> int | None:
        budget = self._fitted.budget
        return None if budget.max_tokens == UNLIMITED else budget.max_tokens

    @property
    def window_by_id(self) -> int | None:
        most = TokenBudget(model=self._fitted.budget.model, specs=self._specs).max_tokens
        return None if most == UNLIMITED else most

    @property
    def bytes(self) -> int:
        return state_of(self._fitted.budget).settings.model.platform.request_bytes

    @property
    def guessed(self) -> str:
        return guess_format(self.given, self._specs)


class OfAnthropic(Outcomes):
    def _convert(self) -> Any:
        stored = from_anthropic_context(self.given, specs=self._specs)
        return self._functions.to_messages(stored, specs=self._specs)

    @property
    def written(self) -> Any:
        return self._converted.result


class OfResponse(Outcomes):
    def _store(self, budget: TokenBudget) -> None:
        self._functions.from_response(self.given, budget)

    def _whole_reply(self) -> Any:
        return self.given

    @cached_property
    def _messages(self) -> list[Any]:
        return self._saved_and_loaded(self._store).get_messages()

    def broken_invariants(self) -> Iterator[Difference]:
        """Yield what differs between the stored reply and that reply once it is sent back and read again."""
        again = self._functions.from_context({"messages": [self.sent_back]}, specs=self._specs)[0]["content"]
        if type(again) is str:
            again = [self._specs.text(again)] if again else []
        yield from differences(self._messages[0].content, again)

    def _read(self, conversion: Conversion) -> None:
        self._format.read_item(self._format.open_reply(self._whole_reply())[0], conversion)

    def _convert(self) -> Any:
        return to_anthropic_messages(self._messages, specs=self._specs)

    @property
    def anthropic(self) -> Json:
        return omit(self._format.read_reply(self._whole_reply()), "type", "role")

    @property
    def sent_back(self) -> Any:
        return self._functions.to_messages(self._messages, specs=self._specs)["messages"][0]


class OfStream(OfResponse):
    def _store(self, budget: TokenBudget) -> None:
        self._functions.from_stream(self.given, budget)

    def _whole_reply(self) -> Any:
        accumulator = self._format.accumulator()
        for event in self.given:
            accumulator.feed(event)
        return accumulator.native_reply()

    @property
    def shown(self) -> str:
        pieces: list[str] = []
        self._functions.from_stream(self.given, TokenBudget(specs=self._specs), on_text=pieces.append)
        return "".join(pieces)


OUTCOMES: dict[str, type[Outcomes]] = {
    "request": OfRequest,
    "anthropic": OfAnthropic,
    "response": OfResponse,
    "stream": OfStream,
}

"""What the library does with one input in another format. `spec/schemas/format-fixtures.json` lists it."""

import json
import warnings
from base64 import b64decode
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, cast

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
    """Return a value from the wire as boto3 has it."""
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


class Outcomes:
    """The properties that the schema names are the outcomes that a fixture can state."""

    def __init__(self, name: str, given: Any, specs: Specs) -> None:
        self._name, self._specs = name, specs
        self._format = cast(NativeFormat, find_format(name, specs))
        self._functions: Any = getattr(formats, name)
        self.given = with_bytes(given) if name == "converse" else given

    def broken_invariants(self) -> Iterator[Difference]:
        """Yield what differs that must be the same for any input of this kind."""
        yield from ()

    def parts(self) -> Iterator[tuple[str, str, Json]]:
        """Yield the place and the type of each part in the input, and the part."""
        conversion = _RecordingConversion(self._format.tables)
        self._read(conversion)
        yield from conversion.seen

    def _read(self, conversion: Conversion) -> None:
        """Read every part of the input."""

    def _convert(self) -> Any:
        """Return the input on the other side: in Anthropic's shape, or from there in this format."""

    @cached_property
    def _converted(self) -> tuple[Any, list[str], str]:
        """The result of converting, the names of what was lost, and the error message if it failed."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result, rejection = self._convert(), ""
            except InputError as error:
                result, rejection = None, str(error)
        losses = (str(each.message).split("`")[1] for each in caught if each.category is formats.LossWarning)
        return result, sorted(set(losses)), rejection

    @property
    def loses(self) -> list[str]:
        return self._converted[1]

    @property
    def refused(self) -> str:
        return self._converted[2]

    @property
    def unlisted(self) -> list[str]:
        return sorted({kind for _, kind, _ in self.unlisted_parts()})

    def unlisted_parts(self) -> list[tuple[str, str, Json]]:
        readers = self._format.tables.readers
        return [
            (place, kind, part) for place, kind, part in self.parts() if kind and kind not in readers[place]
        ]

    @property
    def new_fields(self) -> dict[str, Any]:
        """The fields that no spec lists or declares, as `type.path`, with their values."""
        self._read(conversion := _RecordingConversion(self._format.tables))
        return conversion.undeclared

    def _saved_and_loaded(self, fill: Callable[[TokenBudget], object]) -> TokenBudget:
        """Return a budget that `fill` has added messages to, after saving and loading it."""
        fill(budget := TokenBudget(specs=self._specs))
        return TokenBudget.deserialize(json.loads(json.dumps(budget.serialize())), specs=self._specs)


class _RecordingConversion(Conversion):
    """A conversion that lists each part that it reads, and each lost field that no spec declares."""

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables)
        self.seen: list[tuple[str, str, Json]] = []
        self.undeclared: dict[str, Any] = {}

    def note_loss(self, name: str, why: str, value: Any = None) -> None:
        self.undeclared |= {} if why else {name: value}

    def read_part(self, part: Json, place: str) -> Json:
        self.seen.append((place, self.tables.type_of(part, place) or "", part))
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
        return self._format.read_request({"messages": []}).write(self.anthropic)

    @property
    def faults(self) -> list[str]:
        faults = lint_request(self.given, format=self._name, specs=self._specs)
        return [f"{fault.rule} {fault.path}" for fault in faults]

    @property
    def repaired(self) -> Any:
        try:
            return repair_request(self.given, format=self._name, specs=self._specs)["messages"]
        except RequestError:
            return None

    @cached_property
    def _fitted(self) -> tuple[TokenBudget, Json]:
        budget = TokenBudget(cache=True, specs=self._specs)
        return budget, budget.fit(self.given, format=self._name)

    @property
    def for_summary(self) -> Json:
        converted = self._format.read_request(self.given)
        history = {"messages": converted.body["messages"], "max_tokens": 500}
        request, _ = summary_request(history, converted.body, state_of(self._fitted[0]))
        return omit(converted.write_summary(request), "messages")

    @property
    def marked(self) -> bool:
        return bool(self._fitted[1] != self.given)

    @property
    def tokens(self) -> int:
        return count_request_tokens(self.given, format=self._name, tokenizer=len, specs=self._specs)

    @property
    def window(self) -> int | None:
        budget = self._fitted[0]
        return None if budget.max_tokens == UNLIMITED else budget.max_tokens

    @property
    def window_by_id(self) -> int | None:
        most = TokenBudget(model=self._fitted[0].model, specs=self._specs).max_tokens
        return None if most == UNLIMITED else most

    @property
    def bytes(self) -> int:
        return state_of(self._fitted[0]).settings.model.platform.request_bytes

    @property
    def guessed(self) -> str:
        return guess_format(self.given, self._specs)


class OfAnthropic(Outcomes):
    def _convert(self) -> Any:
        stored = from_anthropic_context(self.given, specs=self._specs)
        return self._functions.to_messages(stored, specs=self._specs)

    @property
    def written(self) -> Any:
        return self._converted[0]


class OfResponse(Outcomes):
    def _store(self, budget: TokenBudget) -> None:
        self._functions.from_response(self.given, budget)

    def _native(self) -> Any:
        return self.given

    @cached_property
    def _messages(self) -> list[Any]:
        return self._saved_and_loaded(self._store).get_messages()

    def broken_invariants(self) -> Iterator[Difference]:
        """The next request must give the blocks that the reply did."""
        again = self._functions.from_context({"messages": [self.sent_back]}, specs=self._specs)[0]["content"]
        again = [self._specs.text(again)] * bool(again) if type(again) is str else again
        yield from differences(self._messages[0].content, again)

    def _read(self, conversion: Conversion) -> None:
        self._format.read_item(self._format.open_reply(self._native())[0], conversion)

    def _convert(self) -> Any:
        return to_anthropic_messages(self._messages, specs=self._specs)

    @property
    def anthropic(self) -> Json:
        return omit(self._format.read_reply(self._native()), "type", "role")

    @property
    def sent_back(self) -> Any:
        return self._functions.to_messages(self._messages, specs=self._specs)["messages"][0]


class OfStream(OfResponse):
    def _store(self, budget: TokenBudget) -> None:
        self._functions.from_stream(self.given, budget)

    def _native(self) -> Any:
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

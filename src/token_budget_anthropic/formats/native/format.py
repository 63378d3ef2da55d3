"""What the other formats share. A subclass says only what no table can, such as where a message has calls."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from ...core.errors import InputError, under
from ...core.values import Json, count_at, dig, expect, mistyped, omit, unwrap
from ...specs import Specs
from ...specs.blocks import path
from ..anthropic.format import error_body
from ..anthropic.messages import is_omitted
from ..protocol import FindKnown, Format
from ..signs import naming_the_format, refuse_other_format
from .options import Options
from .parts import Conversion, Tables
from .request import ConvertedRequest
from .source import Source, copy_of, still_valid
from .stream import NativeAccumulator

_PATH = re.compile(r"\bmessages(?:[./](\d{1,9})(?:[./]content[./](\d{1,9}))?|\.?\[\d{1,9}\])")


class NativeFormat(Format):
    """A format other than Anthropic's.

    An *item* is an entry of its `messages`, and a *part* is a piece of an item's content. In Anthropic's
    format they are a *message* and a *block*. To read is to convert to that, and to write is to convert back.
    """

    results_role: str | None = None  # neighbouring items of this role are one message

    def __init__(self, name: str, specs: Specs) -> None:
        self.name, self.specs, self.table = name, specs, specs.format(name)
        self.tables = Tables(name, specs)
        self.options = Options(self.table["options"], self.tables)
        self.tools_path = path(self.table["tools"])
        self.roles: dict[str, str] = self.table["roles"]
        message = self.table.get("message", {})
        self.message_fields = dict.fromkeys(message.get("ignores", ())) | message.get("loses", {})
        usage = self.table["usage"]["fields"]
        self._usage = Options([{"fields": {key: field}} for key, field in usage.items()], self.tables)

    @abstractmethod
    def split(self, request: Json) -> tuple[Sequence[Any], Sequence[Any]]:
        """Return the items of a request's system prompt, and the others."""

    @abstractmethod
    def join(self, system: list[Json], items: list[Json]) -> Json:
        """Return the part of a request that holds these items."""

    @abstractmethod
    def read_item(self, item: Json, conversion: Conversion) -> Json:
        """Return one item as a message."""

    @abstractmethod
    def write_items(self, message: Json, conversion: Conversion, old: list[Json]) -> list[Json]:
        """Return a message as items. `old` are those that it came from, before it was changed."""

    @abstractmethod
    def open_reply(self, reply: Json) -> tuple[Json, Any]:
        """Return the item in a reply, as it would be sent back, and the reason why the reply stopped."""

    @abstractmethod
    def accumulator(self) -> NativeAccumulator: ...

    @abstractmethod
    def system_path(self, at: int) -> tuple[str | int, ...]:
        """Return where an item of the system prompt stands in a request."""

    def read_after(self, previous: Json | None, source: Source) -> Json:
        """Return the message for a source that has losses, given the message before it in a whole request."""
        return source.message

    def role_of(self, item: Json) -> str:
        """Return Anthropic's role for an item's role."""
        try:
            return self.roles[item["role"]]
        except (KeyError, TypeError):
            problem = f"must be one of {', '.join(self.roles)}, not {item.get('role')!r:.60}"
            raise InputError(problem, "role") from None

    def read_request(self, request: Any, find_known: FindKnown | None = None) -> ConvertedRequest:
        """Convert a request to Anthropic's format. `find_known` gives messages converted earlier."""
        with naming_the_format(request, self.name, self.specs):
            native = self.checked(request)
            converted = ConvertedRequest(
                self, native, find_known(self.split(native)[1]) if find_known else None
            )
        if converted.is_unusual:
            refuse_other_format(native, self.name, self.specs)
        return converted

    def checked(self, request: Any) -> Json:
        """Return a request as a dict that has a list of messages."""
        with under("request"):
            native = {key: value for key, value in unwrap(request).items() if not is_omitted(value)}
        if "messages" not in native:
            raise InputError("is missing", "messages")
        if not isinstance(native["messages"], list | tuple):
            raise mistyped(native["messages"], list).under("messages")
        return native

    def read_sources(
        self, request: Json, conversion: Conversion, known: Sequence[Source] | None = None
    ) -> tuple[list[Source], list[Source]]:
        """Convert a request's items. Return those of the system prompt, and the rest.

        `known` were converted for an earlier request, and are reused as far as this one starts with them. If
        it is given, even empty, the other items are copied first. They can then be reused in turn, however
        the app changes its list.
        """
        system_items, items = self.split(request)
        system: list[Source] = []
        try:
            for item in system_items:
                system += self.read_items([item], conversion, len(system))
        except InputError as error:
            error.steps = (*self.system_path(len(system)), *error.steps[2 if self.tables.tag else 3 :])
            raise
        first = len(request["messages"]) - len(items)
        if known is None:
            return system, self.read_items(items, conversion, first)
        kept = still_valid(known, request["messages"], first)
        start = kept[-1].at + len(kept[-1].items) if kept else first
        try:
            rest = copy_of([*request["messages"][start:]], whole=True)
        except (TypeError, RecursionError):
            raise InputError("holds a value that cannot be copied", "messages") from None
        return system, kept + self.read_items(rest, conversion, start)

    def read_items(self, items: Sequence[Any], conversion: Conversion, first: int = 0) -> list[Source]:
        """Convert items to messages, joining neighbouring tool results into one.

        Each `Source` takes over what `conversion` noted for its items. `first` is the position of the first
        item in its request.
        """
        sources: list[Source] = []
        wants_exact, joining, at = conversion.exact, False, first
        try:
            for at, given in enumerate(items, first):
                item = given if type(given) is dict else unwrap(given)
                message = self.read_item(item, conversion)
                holds_results = item["role"] == self.results_role
                if holds_results and joining:
                    source = sources[-1]
                    source.message["content"] += message["content"]
                    source.items.append(given)
                else:
                    sources.append(source := Source(message, [given], at))
                joining = holds_results
                if not conversion.exact:
                    source.exact, conversion.exact = False, wants_exact
                if conversion.losses:
                    source.losses = source.losses | conversion.losses
                    source.lost = [*source.lost, *conversion.lost]
                    conversion.losses, conversion.lost = {}, []
        except InputError as error:
            raise error.under("messages", at) from None
        return sources

    def write_message(self, message: Json, old: list[Any], conversion: Conversion) -> list[Json]:
        """Write a message that differs from the items that it came from, reusing what is the same."""
        conversion.pairs = []
        if old:
            old, reading = list(map(unwrap, old)), Conversion(self.tables)
            for item in old:
                self.read_item(item, reading)
            conversion.pairs = reading.pairs
        return self.write_items(message, conversion, old)

    def read_reply(self, reply: Any) -> Json:
        """Return a reply in Anthropic's format."""
        with under("response"):
            native = unwrap(reply)
        item, stop = self.open_reply(native)
        content = self.read_item(item, Conversion(self.tables))["content"]
        if type(content) is str:
            content = [self.specs.text(content)] if content else []
        stop = (
            stop if stop is None else self.table["stop_reasons"].get(expect(stop, str, "stop_reason"), stop)
        )
        body = {"type": "message", "role": "assistant", "content": content, "stop_reason": stop}
        named = {key: native[key] for key in ("id", "model") if native.get(key)}
        return {**named, **body, "usage": self.read_usage(native.get("usage"))}

    def read_usage(self, usage: Any) -> Json | None:
        """Return `usage` in Anthropic's keys, where `input_tokens` leaves out the cached tokens."""
        if type(usage) is not dict:
            return None
        counts = self._usage.read(usage)
        uncached, *cached = self.specs.api["usage"]["prompt"]
        if self.table["usage"].get("includes_cache") and uncached in counts:
            counts[uncached] = count_at(counts, uncached) - sum(count_at(counts, key) for key in cached)
        return counts

    def read_error(self, status: int | None, body: Any, sent: Json | None = None) -> Json:
        """Return an SDK's exception, or an error's body, as the error body of Anthropic's API.

        Paths in its message are rewritten to lead into `sent`, the fitted request in Anthropic's format.
        """
        if isinstance(body, BaseException):  # boto3's has a `response`, and openai's a `body`
            response = getattr(body, "response", None)
            body = response if type(response) is dict else getattr(body, "body", None) or str(body)
        if type(body) is not dict:
            return error_body(status, str(body))
        status = status or dig(body, ("ResponseMetadata", "HTTPStatusCode"))
        error = body.get("error") or body.get("Error") or body
        if type(error) is not dict:
            return error_body(status, str(error))
        fields = {str(key).lower(): value for key, value in error.items() if value is not None}
        message = str(fields.get("message", error))
        if raw := dig(fields, ("metadata", "raw")):  # OpenRouter puts the provider's own words there
            message = f"{message}: {raw}"
        message = _PATH.sub(lambda found: _path_into(sent, found), message) if sent else message
        return error_body(status, message, **omit(fields, "message", "type", "metadata", "param"))


def _path_into(sent: Json, found: re.Match[str]) -> str:
    """Return the path in a fitted body for one in an error.

    Claude's own paths count turns, since neighbours of one role are merged before it sees them. A path
    in brackets counts a gateway's items, which the body does not tell, so it names no message.
    """
    placed = [(at, message) for at, message in enumerate(sent["messages"]) if message["role"] != "system"]
    turns = [[*turn] for _, turn in groupby(placed, lambda pair: pair[1]["role"])]
    if not found[1] or int(found[1]) >= len(turns):
        return "a message"
    turn = turns[int(found[1])]
    if not found[2]:
        return f"messages.{turn[0][0]}"
    sizes = [(at, len(message["content"]) if type(message["content"]) is list else 1) for at, message in turn]
    blocks = [f"messages.{at}.content.{index}" for at, size in sizes for index in range(size)]
    return blocks[int(found[2])] if int(found[2]) < len(blocks) else "a message"

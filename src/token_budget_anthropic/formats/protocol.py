"""What the rest of the library asks of a format. Inside, everything has the shape of Anthropic's API."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from typing import Any, Protocol

from ..core.errors import Fault, InputError, StreamError
from ..core.values import Json
from ..specs import Specs, specs_or_default
from ..specs.formats import OTHER_FORMATS

FORMATS = ("anthropic", *OTHER_FORMATS)

# Takes a request's messages. Returns the `known` of an earlier request that they may continue, or nothing.
FindKnown = Callable[[Sequence[Any]], Sequence[Any]]


class Converted(Protocol):
    """One request in Anthropic's shape, with the way back to the format that it came in."""

    @property
    def body(self) -> Json:
        """It may share values with the request, so change neither."""

    @property
    def known(self) -> Sequence[Any]:
        """What saves converting the same messages again in a later request. It holds their text."""

    def write(self, fitted: Json, copy: bool = False) -> Json:
        """Return a changed `body` in the request's format. Raise `RequestError` if that cannot be valid.

        An unchanged message is the very item that came or, with `copy`, a copy of it.
        """

    def write_summary(self, fitted: Json) -> Json:
        """Like `write`, for a request for a summary. Options that shape the app's own reply are left out."""

    def faults(self) -> list[Fault]:
        """Return what breaks the format's own rules in the request as it came."""

    def positions(self, index: int) -> list[int]:
        """Return the positions in the request's `messages` of the items that make up a message of `body`."""

    def locate(self, path: str) -> str:
        """Return the path in the request for a path in `body`."""

    def locating_errors(self) -> AbstractContextManager[None]:
        """Make the errors raised inside, which are about `body`, name places in the request."""


class Accumulator(Protocol):
    """Puts a streamed reply together."""

    first_usage: Any

    def feed(self, event: Any) -> str | None:
        """Take one event. Return any text in it that is meant to be shown."""

    def reply(self) -> Json:
        """Return the whole reply in Anthropic's shape, or raise `StreamError`."""

    def failed(self, error: Exception) -> StreamError:
        """Return the error to raise when the source of events does."""


class Format(Protocol):
    """It keeps nothing of any request, so threads can share it."""

    name: str

    def read_request(self, request: Any, find_known: FindKnown | None = None) -> Converted:
        """Raise `InputError` if the request is malformed, or is in another format."""

    def read_reply(self, reply: Any) -> Any:
        """Return a reply in Anthropic's shape. Raise `InputError` if it is malformed."""

    def read_usage(self, usage: Any) -> Any:
        """Return a reply's `usage` in Anthropic's keys. It can be read even if the rest cannot."""

    def accumulator(self) -> Accumulator: ...

    def read_error(self, status: int | None, body: Any, sent: Json | None = None) -> Any:
        """Return an error's body in Anthropic's shape. Its paths lead into `sent`, the fitted `body`."""

    def write_error(self, status: int, message: str, code: str = "") -> Json:
        """Return the body with which this format's API would report an error. `code` names its cause."""

    def read_stream(self, events: Iterable[Any]) -> tuple[Any, Any]:
        """Return as much of a reply as arrived, or else the API's error, and the usage that it began with."""
        accumulator = self.accumulator()
        try:
            with suppress(ValueError):  # events may be parsed as they are read, and the last may be half
                for event in events:
                    accumulator.feed(event)
            return accumulator.reply(), accumulator.first_usage
        except StreamError as error:
            why = {"error": error.body} if error.body else {}
            return error.partial | why if error.partial else error.body, accumulator.first_usage


def find_format(name: str, specs: Specs | None = None) -> Format:
    if name not in FORMATS:
        raise InputError(f"must be one of {', '.join(FORMATS)}, not {name!r:.60}", "format")
    return _compiled(name, specs_or_default(specs))


@lru_cache(16)
def _compiled(name: str, specs: Specs) -> Format:
    """Each format is imported when it is first used."""
    if name == "openai":
        from .native.chat import ChatFormat

        return ChatFormat(name, specs)
    if name == "converse":
        from .native.bedrock import ConverseFormat

        return ConverseFormat(name, specs)
    from .anthropic.format import AnthropicFormat

    return AnthropicFormat(specs)


def guess_format(request: Any, specs: Specs | None = None) -> str:
    """Return the name of a request's format. One that fits several is Anthropic's."""
    from .signs import format_shown_by

    return format_shown_by(request, specs_or_default(specs)) or "anthropic"

"""What the other formats' streams share: they are joined into the reply that would have come whole."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from ...core.errors import InputError, StreamError
from ...core.values import Json, dig, unwrap

if TYPE_CHECKING:
    from .format import NativeFormat


class NativeAccumulator(ABC):
    first_usage: Any = None

    def __init__(self, format: "NativeFormat") -> None:
        self.format = format
        self._fed = 0

    @abstractmethod
    def take(self, event: Json) -> str | None:
        """Take one event. Return any text in it that is meant to be shown."""

    @abstractmethod
    def native_reply(self) -> Json | None:
        """Return the reply so far in its own format, or None if it has not begun."""

    @property
    @abstractmethod
    def has_ended(self) -> bool: ...

    def feed(self, event: Any) -> str | None:
        """Take one event, as a dict or an SDK's object. Raise `StreamError` if it is malformed."""
        self._fed += 1
        try:
            return self.take(event if type(event) is dict else unwrap(event))
        except InputError as error:
            raise self.broken(str(error.under("events", self._fed - 1))) from None

    def reply(self) -> Json:
        """Return the whole reply in Anthropic's format, or raise `StreamError`."""
        if not self.has_ended:
            raise self.broken(f"events[{self._fed}]: the stream ended before the reply did")
        try:
            return self.format.read_reply(self.native_reply())
        except InputError as error:
            raise self.broken(str(error)) from None

    def broken(self, problem: str, body: object = None) -> StreamError:
        """Return a `StreamError` that holds the reply so far. `body` is the API's error, if it sent one."""
        native = self.native_reply()
        try:
            partial = native and self.format.read_reply(native) | {"stop_reason": None}
        except InputError:  # its usage must still be billed
            usage = self.format.read_usage(dig(native, ("usage",)))
            empty: Json = {"type": "message", "role": "assistant", "content": [], "stop_reason": None}
            partial = {**empty, "usage": usage} if usage else None
        return StreamError(problem, partial, body)

    def rejected(self, status: int | None, error: Any) -> StreamError:
        """Return the error to raise for an event in which the API reports one."""
        body = self.format.read_error(status, error)
        return self.broken(
            f"events[{self._fed - 1}]: the API sent an error: {body['error']['message']}", body
        )

    def failed(self, error: Exception) -> StreamError:
        """Return the `StreamError` for an exception that was raised while iterating over the events."""
        from_api = getattr(error, "body", None) or type(getattr(error, "response", None)) is dict
        problem = f"events[{self._fed}]: the stream failed: {type(error).__name__}: {error}"
        return self.broken(problem, self.format.read_error(None, error) if from_api else None)

"""What a file holds, whatever its format."""

from typing import Any, NamedTuple

from ...core.errors import TokenBudgetError
from ...core.values import Json, dig

PARTS = ("request", "response", "stream")


class FileError(TokenBudgetError):
    """A file cannot be read or written."""


class NotTrafficError(FileError):
    """A file is sound, but holds something else."""


class Answer(NamedTuple):
    """What the API said to a conversation's first `length` messages."""

    length: int
    body: Json  # a reply or an error
    time: float | None = None
    status: int | None = None


class Sample(NamedTuple):
    """One exchange, or part of one. `parts` maps "request", "response" or "stream" to its body.

    A transcript is one sample too: its request holds all the messages, and `answers` the calls among them.
    """

    name: str
    parts: Json
    refused: bool = False  # by the API, as a bad request
    fixture: Json | None = None
    problem: str = ""  # why it has no parts
    status: int | None = None
    time: float | None = None  # in seconds
    original: Json | None = None  # the app's request, where a budget sent another
    answers: tuple[Answer, ...] = ()
    label: str = ""  # the id that a batch or a log gave it
    counting: bool = False  # whether it asked for a token count, and not for a reply


def is_refusal(status: int | None, body: Any) -> bool:
    kinds = ("invalid_request_error", "request_too_large")
    return status in (400, 413) or dig(body, ("error", "type")) in kinds


def nothing(name: str) -> Sample:
    return Sample(name, {}, problem=f"{name}: holds no request, response or stream")


def error_body(message: str, kind: str = "error") -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}

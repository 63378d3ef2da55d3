"""What a file holds, whatever recorded it."""

from collections import Counter
from dataclasses import dataclass, field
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
    rejected: bool = False  # by the API, as a bad request
    fixture: Json | None = None
    problem: str = ""  # why it has no parts
    status: int | None = None
    time: float | None = None  # in seconds
    original: Json | None = None  # the app's request, where a budget sent another
    answers: tuple[Answer, ...] = ()
    label: str = ""  # the id that a batch or a log gave it
    counting: bool = False  # whether it asked for a token count, and not for a reply
    format: str = ""  # "anthropic", "openai" or "converse", if its entry, its address or its reply tells
    file: str = ""
    conversation: str = ""  # the names that a manager's scope gave it
    account: str = ""
    is_summary: bool = False  # whether a manager sent it on its own, to get a summary
    passed_over: str = ""  # what it is, if it is sound but no call to a model


@dataclass
class Tally:
    """What became of a log's entries."""

    read: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)  # by what they are
    problems: list[str] = field(default_factory=list)  # one for each entry that could not be read
    other_files: list[str] = field(default_factory=list)  # in a folder: why each gave no traffic


def is_rejection(status: int | None, body: Any) -> bool:
    kinds = ("invalid_request_error", "request_too_large")
    return status in (400, 413) or dig(body, ("error", "type")) in kinds


def unreadable(name: str, problem: str) -> Sample:
    return Sample(name, {}, problem=f"{name}: {problem}")


def passed_over(name: str, what: str) -> Sample:
    return Sample(name, {}, passed_over=what)


def error_body(message: str, kind: str = "error") -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}

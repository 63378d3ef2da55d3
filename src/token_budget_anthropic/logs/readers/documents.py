"""Sorting a file's JSON values into samples."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from .bodies import is_event
from .claude_code import Session, is_line
from .exchanges import samples_in
from .sample import FileError, Sample
from .scanner import Document
from .transcripts import from_messages, is_message


def from_documents(documents: Iterator[Document], name: str) -> Iterator[Sample]:
    """Events and messages belong with their neighbours. Any other record stands alone."""
    session, kind = Session(), ""
    problems: list[Sample] = []
    strangers: list[Sample] = []  # records of an unknown type, which are no fault in a session

    def kind_of(document: Document) -> tuple[str, int]:
        nonlocal kind
        value = document.value
        if is_line(value) or (kind == "line" and _is_only_typed(value)):
            kind = "line"
        elif is_event(value) or (kind == "event" and _is_only_typed(value)):
            kind = "event"
        else:
            kind = "message" if is_message(value) else "record"
        return kind, document.array

    def readable() -> Iterator[Document]:
        for document in documents:
            if isinstance(document.value, FileError):
                problems.append(Sample(document.name, {}, problem=str(document.value)))
            else:
                yield document

    for (found, _), run in groupby(readable(), kind_of):
        if found == "event":
            yield from from_events((document.value for document in run), name)
        elif found == "message":
            yield from from_messages(run, name)
        else:
            for document in run:
                if found == "line":
                    session.add(document.value)
                    continue
                for sample in samples_in(document.value, document.name):
                    if sample.problem and _is_only_typed(document.value):
                        strangers.append(sample)
                    else:
                        yield sample
    yield from list(session.conversations(name)) or strangers
    yield from problems


def _is_only_typed(value: Any) -> bool:
    """Streams and sessions also hold errors, and records of types that are yet to come."""
    return type(value) is dict and "type" in value and not value.keys() & {"role", "request", "messages"}


def from_events(events: Iterable[Any], name: str) -> Iterator[Sample]:
    held: list[Any] = []
    count, started = 0, False
    for event in events:
        starts = type(event) is dict and event.get("type") == "message_start"
        if starts and started:
            count += 1
            yield Sample(f"{name}#{count}", {"stream": held})
            held = []
        started |= starts
        held.append(event)
    if held:
        yield Sample(f"{name}#{count + 1}" if count else name, {"stream": held})

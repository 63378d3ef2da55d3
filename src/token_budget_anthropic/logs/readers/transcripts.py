"""Conversations that were saved as their messages, with no system prompt or tools."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...core.values import Json
from .bodies import read_time
from .sample import Answer, Sample, unreadable
from .scanner import Document


def is_message(value: Any) -> bool:
    return type(value) is dict and "role" in value and not value.keys() & {"messages", "request", "claim"}


def from_messages(documents: Iterable[Document], name: str) -> Iterator[Sample]:
    """Yield messages as one conversation. Replies that no user's message comes with are each their own."""
    held: list[Document] = []
    for document in documents:
        if not held and "usage" in document.value:
            yield _reply(document)
        else:
            held.append(document)
    messages = [document.value for document in held]
    if not any(message["role"] == "user" for message in messages):
        yield from map(_reply, held)
        return
    answers = [Answer(at, body, _time(body)) for at, body in enumerate(messages) if body.get("usage")]
    yield transcript(name, messages, answers)


def from_transcript(entry: Json, name: str) -> Sample:
    """Read `messages` with `replies`, each of which gives the `index` of its message, `usage` and `time`."""
    messages = entry["messages"]
    answers = []
    for reply in entry["replies"]:
        at = reply.get("index") if type(reply) is dict else None
        if type(at) is not int or not 0 <= at < len(messages) or type(messages[at]) is not dict:
            return unreadable(name, "each of `replies` needs the `index` of a message")
        answers.append(Answer(at, {"model": entry.get("model"), **messages[at], **reply}, _time(reply)))
    return transcript(name, messages, answers, {k: entry[k] for k in ("system", "tools") if k in entry})


def transcript(name: str, messages: list[Any], answers: list[Answer], head: Json | None = None) -> Sample:
    """Return a conversation as one sample. `head` holds any system prompt and tools."""
    models = [answer.body["model"] for answer in answers if answer.body.get("model")]
    request = {**({"model": models[-1]} if models else {}), **(head or {}), "messages": messages}
    return Sample(name, {"request": request}, answers=tuple(answers))


def _reply(document: Document) -> Sample:
    return Sample(document.name, {"response": document.value}, time=_time(document.value))


def _time(body: Json) -> float | None:
    return read_time(body.get("time", body.get("timestamp")))

"""Turning a request's `system` and `messages` into `Message` objects, with nothing renamed."""

from collections.abc import Iterable
from typing import Any

from ...core.errors import InputError
from ...core.values import plain
from ...model.message import NO_HINTS, Content, Label, Message
from ...model.notes import with_note_kind
from ...specs import Specs
from .interpreter import load_blocks
from .messages import check_system, raise_if_openai_blocks, read_message


def load_messages(messages: Iterable[Any], specs: Specs) -> list[Message]:
    """Return checked copies of a request's messages. Each one's id is its path, such as "messages[3]"."""
    loaded_messages: list[Message] = []
    try:
        for at, message in enumerate(messages):
            role, content, hints = read_message(message, specs)
            wire = load_content(content, specs, "content")
            if role.sent_as == "user":
                raise_if_openai_blocks(wire, specs, "content")
                hints = with_note_kind(wire, hints, specs.prose.prose)
            loaded_messages.append(Message(Label(f"messages[{at}]", role.name), wire, hints, specs, order=at))
    except InputError as error:
        raise error.under("messages", len(loaded_messages)) from None
    return loaded_messages


def load_system(system: Any, specs: Specs) -> list[Message]:
    """Return a request's system prompt as a list of one message, or [] if it has none."""
    if system is None:
        return []
    wire = load_content(system, specs, "system")
    if isinstance(wire, list):
        check_system(wire, specs, "system")
    return [Message(Label("system", specs.sent_roles["system"].name), wire, NO_HINTS, specs, order=-1)]


def load_content(content: Any, specs: Specs, where: str) -> Content:
    """Return a checked copy of a string or a list of API blocks. `where` names it in an error."""
    loaded: Content = plain(content) if isinstance(content, str) else load_blocks(content, specs, where)
    return loaded

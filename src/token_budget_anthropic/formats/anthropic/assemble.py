"""Building the `system` and `messages` of a request."""

from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

from ...core.values import Json, omit, plain
from ...model.message import Content, Message
from ...specs import Specs
from ...specs.compiled import Role


class Request(TypedDict):
    """The part of a request that holds the conversation. Pass it to the SDK as `**request`."""

    system: NotRequired[Any]
    messages: list[Any]


def assemble(parts: Iterable[tuple[Role, Content, Json]], specs: Specs) -> Request:
    """Build a request from each message's role, API content and hints. The content is not copied.

    Consecutive tool messages become one user message.
    """
    system: list[Content] = []
    messages: list[Json] = []
    follows_results = False
    for role, content, hints in parts:
        if role.top_level and not hints.get("inline"):
            system.append(content)
            continue
        message = {"role": role.sent_as, "content": content}
        if hints:
            if "fields" in hints:
                message |= omit(plain(hints["fields"]), "role", "content")
            if hints.get("contentless") and not content:
                del message["content"]
        if follows_results and role.holds_results and len(message) == 2 and not hints.get("apart"):
            messages[-1]["content"] = messages[-1]["content"] + content
        else:
            messages.append(message)
        follows_results = role.holds_results
    return (
        {"system": _system_prompt(system, specs), "messages": messages} if system else {"messages": messages}
    )


def assemble_messages(messages: Iterable[Message], specs: Specs) -> Request:
    """Build a request that shares the messages' content. Copy it before giving it to a user."""
    return assemble(((message.role, message.wire, message.hints) for message in messages), specs)


def _system_prompt(system: list[Content], specs: Specs) -> Content:
    """Join system messages into one string, or into one list if any of them has blocks."""
    texts = [part for part in system if isinstance(part, str)]
    if len(texts) == len(system):
        return "\n\n".join(texts)
    return [
        block for part in system if part for block in ([specs.text(part)] if isinstance(part, str) else part)
    ]

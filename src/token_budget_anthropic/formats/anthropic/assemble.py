"""Putting messages together as a request."""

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
    """Put messages' roles, API content and hints together. The request takes over the content."""
    system: list[Content] = []
    messages: list[Json] = []
    joinable = False
    for role, content, hints in parts:
        if role.top_level and not hints.get("inline"):
            system.append(content)
            continue
        message = {"role": role.sent_as, "content": content}
        if hints:
            message |= omit(plain(hints.get("fields", {})), "role", "content")
            if hints.get("contentless") and not content:
                del message["content"]
        if joinable and role.holds_results and len(message) == 2 and not hints.get("apart"):
            messages[-1]["content"] = messages[-1]["content"] + content
        else:
            messages.append(message)
        joinable = role.holds_results
    return {"system": _joined(system, specs), "messages": messages} if system else {"messages": messages}


def assemble_messages(messages: Iterable[Message], specs: Specs) -> Request:
    """The request shares their content, so copy it before it leaves the library."""
    return assemble(((message.role, message.wire, message.hints) for message in messages), specs)


def _joined(system: list[Content], specs: Specs) -> Content:
    texts = [part for part in system if isinstance(part, str)]
    if len(texts) == len(system):
        return "\n\n".join(texts)
    return [
        block for part in system if part for block in ([specs.text(part)] if isinstance(part, str) else part)
    ]

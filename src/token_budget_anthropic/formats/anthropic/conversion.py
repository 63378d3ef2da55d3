"""Converting between a request and the list of messages that a budget holds."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...core.errors import InputError
from ...core.values import Json, copied, plain
from ...model.message import HINTS, NO_HINTS, SOURCE, Content, Label
from ...specs import Specs, specs_or_default
from ...specs.compiled import Role
from ..losses import check_leaving
from ..signs import naming_the_format
from .given import read_content
from .irregular import to_budget
from .messages import (
    as_message,
    check_system,
    first_id,
    hints_in,
    raise_if_openai_blocks,
    read_body,
    read_message,
)
from .view import MessageView, message_of

_MESSAGE_KEYS = frozenset({"content", *Label._fields})


def from_anthropic_context(request: Any, *, specs: Specs | None = None) -> list[Json]:
    """Convert a request's `system` and `messages` to dicts, each ready for `budget.add_message(**d)`."""
    specs = specs_or_default(specs)
    with naming_the_format(request, "anthropic", specs):
        _, system, messages = read_body(request)
        return import_system(system, specs) + import_messages(messages, specs)


def import_messages(messages: Iterable[Any], specs: Specs, first: int = 0) -> list[Json]:
    """Return a request's messages as arguments for `add_message`.

    A message with tool results gets the role "tool", and one with a call gets that call's id. `first` is the
    index of the first message in its request, for the path in an error.
    """
    imported: list[Json] = []
    used_ids = set()
    tool_role = specs.results_role
    user_role = specs.sent_roles[tool_role.sent_as] if tool_role else None
    try:
        for message in messages:
            role, content, hints = read_message(message, specs)
            item: Json
            if type(content) is str:
                item = {"role": role.name, "content": content}
            else:
                content, verbatim = to_budget(content, specs, "content")
                if verbatim:
                    raise_if_openai_blocks(content, specs, "content")
                    hints = {**hints, "verbatim": verbatim}
                id = first_id(content, specs.answer_ids if role is user_role else specs.call_ids)
                if id and tool_role and role is user_role:
                    item = {"role": tool_role.name, "content": content, "tool_call_id": id}
                    if imported and "tool_call_id" in imported[-1]:
                        hints = {**hints, "apart": True}
                elif id and id not in used_ids:
                    item = {"role": role.name, "content": content, "id": id}
                    used_ids.add(id)
                else:
                    item = {"role": role.name, "content": content}
            if hints:
                item["metadata"] = {HINTS: hints}
                if role.top_level:
                    item["pinned"] = True
            imported.append(item)
    except InputError as error:
        raise error.under("messages", first + len(imported)) from None
    return imported


def import_system(system: Any, specs: Specs) -> list[Json]:
    """Return a request's system prompt as the arguments for one pinned message, or [] if it has none."""
    if system is None:
        return []
    content, verbatim = (plain(system), []) if isinstance(system, str) else to_budget(system, specs, "system")
    if type(content) is list:
        check_system(content, specs, "system")
    item = {"role": specs.sent_roles["system"].name, "content": content, "pinned": True}
    return [{**item, "metadata": {HINTS: {"verbatim": verbatim}}} if verbatim else item]


def parts_of(
    messages: Iterable[Any], specs: Specs, target: str = "anthropic"
) -> Iterator[tuple[Role, Content, Json]]:
    """Yield the role, a copy of the API content and the hints of each stored message or dict.

    Raise if a message came from another format, and holds something that the `target` format cannot.
    """
    at = 0
    try:
        for at, message in enumerate(messages):  # noqa: B007
            if type(message) is not dict:
                if isinstance(message, MessageView):
                    stored = message_of(message)
                    check_leaving(stored.wire, stored.label.metadata, target)
                    yield stored.role, plain(stored.wire), stored.hints
                    continue
                message = as_message(message)
            if not _MESSAGE_KEYS.issuperset(message):
                unknown = next(key for key in message if key not in _MESSAGE_KEYS)
                raise InputError(
                    f"is not one of a message's keys: {', '.join(sorted(_MESSAGE_KEYS))}", str(unknown)
                )
            role = specs.roles[str(message.get("role"))]
            hints, metadata = NO_HINTS, message.get("metadata")
            if metadata is not None and (type(metadata) is not dict or HINTS in metadata):
                metadata = copied(metadata, dict, "metadata")
                hints = hints_in(metadata)
            wire, _ = read_content(message.get("content"), role, message.get("tool_call_id"), hints, specs)
            if metadata and SOURCE in metadata:
                check_leaving(wire, metadata, target)
            yield role, wire, hints
    except InputError as error:
        raise error.under("messages", at) from None

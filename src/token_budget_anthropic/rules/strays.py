"""Removing the fields that the API has rejected as unknown, which are called strays."""

from typing import Any

from ..model.block import Block
from ..model.message import HINTS, Message
from .repair import Repair, rewrite_nested


def remove_rejected_fields(repair: Repair) -> None:
    """Remove from every message the fields that `learned["strays"]` lists.

    Each entry is a block type and a path, such as `text.shade`. For a field of the message itself, the type
    is empty.
    """
    paths_by_type: dict[str, list[list[str]]] = {}
    for name in repair.settings.learned["strays"]:
        type, *path = name.split(".")
        paths_by_type.setdefault(type, []).append(path)

    def strip_and_report(value: Any, type: str, message: Message, block: Block | None) -> Any:
        for path in paths_by_type.get(type, ()):
            if (stripped := _without_path(value, path)) is not value:
                repair.report("refused", f"has `{'.'.join(path)}`, which the API rejected", message, block)
                value = stripped
        return value

    def repair_message(message: Message) -> Message:
        def change(block: Block) -> Block:
            data = strip_and_report(block.data, block.data["type"], message, outer)
            return block if data is block.data else block.repaired(data)

        blocks = []
        for outer in message.blocks:
            blocks.append(change(rewrite_nested(outer, change)))
        new = message.rewritten(blocks)
        fields = message.hints.get("fields")
        if (stripped := strip_and_report(fields, "", message, None)) is fields:
            return new
        hints = {key: value for key, value in {**new.hints, "fields": stripped}.items() if value}
        label = new.label._replace(metadata={**(new.label.metadata or {}), HINTS: hints})
        return Message(label, new.wire, hints, new.specs, new.order, new.origin, blocks=new.blocks)

    repair.messages = [*map(repair_message, repair.messages)]


def _without_path(value: Any, path: list[str]) -> Any:
    """Return a copy without the field at `path`, looking inside lists, or the same object if it has none."""
    new = value
    if type(value) is list:
        new = [_without_path(item, path) for item in value]
    elif type(value) is dict and path and path[0] in value:
        new = {**value, path[0]: _without_path(value[path[0]], path[1:])}
        if len(path) == 1:
            del new[path[0]]
    return value if new == value else new

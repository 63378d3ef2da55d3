"""Fields that a rejection has shown the API not to take."""

from typing import Any

from ..model.block import Block
from ..model.message import HINTS, Message
from .repair import Repair, rewrite_nested


def strays(repair: Repair) -> None:
    """Each is named by a block's type and a path, such as `text.shade`. A message's own have no type."""
    paths: dict[str, list[list[str]]] = {}
    for name in repair.settings.learned["strays"]:
        type, *path = name.split(".")
        paths.setdefault(type, []).append(path)

    def without(value: Any, type: str, message: Message, block: Block | None) -> Any:
        for path in paths.get(type, ()):
            if (less := _without(value, path)) is not value:
                repair.report("refused", f"has `{'.'.join(path)}`, which the API refused", message, block)
                value = less
        return value

    def tidied(message: Message) -> Message:
        def change(block: Block) -> Block:
            data = without(block.data, block.data["type"], message, outer)
            return block if data is block.data else block.repaired(data)

        blocks = []
        for outer in message.blocks:
            blocks.append(change(rewrite_nested(outer, change)))
        new, fields = message.rewritten(blocks), message.hints.get("fields")
        if (less := without(fields, "", message, None)) is fields:
            return new
        hints = {key: value for key, value in {**new.hints, "fields": less}.items() if value}
        label = new.label._replace(metadata={**(new.label.metadata or {}), HINTS: hints})
        return Message(label, new.wire, hints, new.specs, new.order, new.origin, blocks=new.blocks)

    repair.messages = [*map(tidied, repair.messages)]


def _without(value: Any, path: list[str]) -> Any:
    """Return the value without what lies at a path, through any lists: itself, if nothing does."""
    new = value
    if type(value) is list:
        new = [_without(item, path) for item in value]
    elif type(value) is dict and path and path[0] in value:
        new = {**value, path[0]: _without(value[path[0]], path[1:])}
        if not path[1:]:
            del new[path[0]]
    return value if new == value else new

"""Which messages are tied together by a call and its results."""

from collections.abc import Iterable

from .message import Message, order_of


def linked(messages: Iterable[Message], near: bool = False) -> list[list[Message]]:
    """Group each call with its results. An id that was used again refers to the nearest earlier call.

    With `near`, a result that comes turns later is not linked, so overlapping calls form no chain.
    """
    groups: list[list[Message]] = []
    group_of: dict[str, list[Message]] = {}
    latest: list[str] = []  # the calls of the latest reply
    for message in messages:
        defines, refers = _ids(message, near)
        if message.side == "assistant":
            latest = defines or latest
        elif near:
            refers = [call for call in refers if call in latest]
        group: list[Message] = []
        for call in refers:
            found = None if call in defines else group_of.get(call)
            if found and not group:
                group = found
            elif found and found is not group:
                group += found
                group.sort(key=order_of)
                group_of.update({name: group for member in found for name in _ids(member, False)[0]})
                found.clear()
        if not group:
            groups.append(group)
        group.append(message)
        for call in defines:
            group_of[call] = group
    return sorted(filter(None, groups), key=lambda group: group[0].order)


def _ids(message: Message, near: bool) -> tuple[list[str], list[str]]:
    """Return the ids of the calls that it makes, and of those that it refers to."""
    defines, refers = [], []
    for block in message.blocks:
        spec = block.spec
        if spec.call_id and (id := block.call) is not None:
            defines.append(id)
        if spec.answer_id and (spec.client or not near) and (id := block.answer) is not None:
            refers.append(id)
        if spec.refers and spec.refers[0] in block.data and (id := block.caller) is not None:
            refers.append(id)
    return defines, refers

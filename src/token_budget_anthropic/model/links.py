"""Grouping the messages that make tool calls with those that hold their results."""

from collections.abc import Iterable

from .message import Message, order_of


def linked(messages: Iterable[Message], near: bool = False) -> list[list[Message]]:
    """Group each call with its results. An id that was used twice refers to the nearest earlier call.

    With `near`, a result is grouped only with a call of the reply just before it. Otherwise async calls that
    overlap could chain many turns into one group.
    """
    groups: list[list[Message]] = []
    group_of: dict[str, list[Message]] = {}
    latest_calls: list[str] = []  # the calls of the latest reply
    for message in messages:
        calls_made, calls_used = _call_ids(message, near)
        if message.side == "assistant":
            latest_calls = calls_made or latest_calls
        elif near:
            calls_used = [call for call in calls_used if call in latest_calls]
        group: list[Message] = []
        for call in calls_used:
            call_group = None if call in calls_made else group_of.get(call)
            if call_group and not group:
                group = call_group
            elif call_group and call_group is not group:
                group += call_group  # the message links two groups, so they merge
                group.sort(key=order_of)
                for member in call_group:
                    member_calls, _ = _call_ids(member, near=False)
                    group_of.update(dict.fromkeys(member_calls, group))
                call_group.clear()
        if not group:
            groups.append(group)
        group.append(message)
        for call in calls_made:
            group_of[call] = group
    return sorted(filter(None, groups), key=lambda group: group[0].order)


def _call_ids(message: Message, near: bool) -> tuple[list[str], list[str]]:
    """Return the ids of the calls that a message makes, and of those that it answers or depends on.

    With `near`, a server tool's result is not counted.
    """
    calls_made, calls_used = [], []
    for block in message.blocks:
        spec = block.spec
        if spec.call_id and (id := block.call) is not None:
            calls_made.append(id)
        if spec.answer_id and (spec.client or not near) and (id := block.answer) is not None:
            calls_used.append(id)
        if spec.refers and spec.refers[0] in block.data and (id := block.caller) is not None:
            calls_used.append(id)
    return calls_made, calls_used

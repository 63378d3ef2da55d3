"""What a cut must keep."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ..model.links import linked
from ..model.message import Message, order_of
from .speech import is_typed, speech
from .units import Size, Unit
from .window import tokens

_LONGEST_CHAIN = 0.35  # of the window: linked messages that take more are taken apart
_ASIDES = 4  # past this many messages they are a harness's reminders, and keeping them would fill the window


def protect(messages: Sequence[Message], size: Size, limit: int, binds: bool) -> list[Unit]:
    """Return the messages as units, less old gap notes, with as much protected as there is room for."""
    real = [message for message in messages if message.note != "gap"]
    units = sorted(_units(real, size, limit), key=lambda unit: order_of(unit.members[0]))
    answered = next((at for at, m in enumerate(messages) if m.side == "assistant" or m.note), 0)
    for wanted in _protections(real, messages[:answered], binds):
        chosen = [unit for unit in units if not wanted.isdisjoint(unit.members)]
        if tokens(chosen) <= limit:
            break
    for unit in chosen:
        unit.protected = True
    return units


def last_restart(messages: Sequence[Message]) -> Message | None:
    """Return the latest server-side summary. The model sees nothing before it."""
    return next(
        (m for m in reversed(messages) for block in m.blocks if block.spec.restarts and block.is_restart),
        None,
    )


def _units(messages: Sequence[Message], size: Size, limit: int) -> Iterator[Unit]:
    """Overlapping calls can chain a whole conversation together."""
    for group in linked(messages):
        unit = Unit(group, size)
        if len(group) > 2 and unit.tokens > _LONGEST_CHAIN * limit:
            yield from (Unit(part, size) for part in linked(group, near=True))
        else:
            yield unit


def _protections(messages: Sequence[Message], opening: Sequence[Message], binds: bool) -> list[set[Message]]:
    """Return sets of messages to protect, from the most generous down to those that must stay."""
    replies = [at for at, message in enumerate(messages) if message.side == "assistant"]
    typed = [message for message in messages if is_typed(message)]
    task = typed[:1] + [*filter(is_typed, opening)][-1:]  # a document, then what to do with it
    fixed = [message for message in messages if message.label.pinned or message.side == "system"]
    opener, asides = ([], []) if binds else _loop(messages)
    must = {*fixed, *task, *typed[-1:], *messages[-1:], *opener, *filter(None, [last_restart(messages)])}

    last_reply, *unanswered = messages[replies[-1] :] if replies else messages[-1:]
    results = [message for message in unanswered if speech(message) is not message]
    return [{*must, *asides, *_still_running(messages), last_reply, *unanswered}, {*must, *results}, must]


def _loop(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """With manual thinking, the reply that opens the current tool loop must stay, with its thinking.

    What the user typed beside later results keeps those results, or it would start a new turn.
    """
    spoken = (message for message in messages if message.side != "system")
    runs = [[*run] for _, run in groupby(spoken, lambda message: message.side)]
    if runs and runs[-1][0].side == "user" and not any(b.is_result for m in runs[-1] for b in m.blocks):
        return [], []  # a new turn is about to begin
    asides: list[Message] = []
    for heard, said in zip(runs[-2::-1], runs[::-1], strict=False):
        if any(map(is_typed, heard)):
            if said[0].blocks and said[0].blocks[0].spec.bound:
                return said[:1], asides if len(asides) <= _ASIDES else []
            if not any(block.is_result for message in heard for block in message.blocks):
                break
            asides += heard
    return [], []


def _still_running(messages: Sequence[Message]) -> list[Message]:
    latest = {b.answer: (message, b) for message in messages for b in message.blocks if b.spec.status}
    return [message for message, result in latest.values() if result.is_running]

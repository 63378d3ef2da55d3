"""What a cut must keep."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ...counting.settings import Settings
from ...model.links import linked
from ...model.message import Message, order_of
from ...model.notes import is_record
from ..calls import is_typed, speech, tool_of
from ..limits import Limit
from .units import Unit
from .window import tokens

_LONGEST_CHAIN = 0.35  # of the window: linked messages that take more are taken apart
_ASIDES = 4  # past this many messages they are a harness's reminders, and keeping them would fill the window


def units_of(messages: Sequence[Message], limit: Limit, recall: bool) -> list[Unit]:
    """Return the messages as units, less the notes of the record."""
    units = []
    for group in linked(message for message in messages if not is_record(message)):
        unit = Unit(group, limit, recall)
        if len(group) > 2 and unit.tokens > _LONGEST_CHAIN * limit.room:  # calls that overlap form chains
            units += [unit.holding(part) for part in linked(group, near=True)]
        else:
            units.append(unit)
    return sorted(units, key=lambda unit: order_of(unit.members[0]))


def protected(units: list[Unit], given: Sequence[Message], limit: Limit, settings: Settings) -> list[Unit]:
    """Mark the units that must stay, and then those that should, as far as there is room."""
    unit_of = {message: unit for unit in units for message in unit.members}
    room, closing = limit.room, None if settings.binds else _closing_reply(given, settings)
    for at, wanted in enumerate([*_protections(given, settings), [closing] if closing else []]):
        more = {unit_of[message] for message in wanted if not unit_of[message].protected}
        if not at or tokens(more) <= room:
            room -= tokens(more)
            for unit in more:
                unit.protected = True
    if not closing or unit_of[closing].protected:
        return units
    left = (
        unit if unit.protected or unit.members[0].order >= closing.order else unit.speech() for unit in units
    )
    return [*filter(None, left)]


def last_restart(messages: Sequence[Message]) -> Message | None:
    """Return the latest server-side summary. The model sees nothing before it."""
    return next(
        (m for m in reversed(messages) for block in m.blocks if block.spec.restarts and block.is_restart),
        None,
    )


def before_first_reply(messages: Sequence[Message]) -> Sequence[Message]:
    return messages[: next((at for at, message in enumerate(messages) if _is_reply(message)), 0)]


def unanswered(messages: Sequence[Message]) -> Sequence[Message]:
    """Return the messages that the model has not seen: those after the last reply."""
    return messages[next((at for at in range(len(messages), 0, -1) if _is_reply(messages[at - 1])), 0) :]


def _is_reply(message: Message) -> bool:
    """A note counts too, since it stands in the place of one."""
    return message.side == "assistant" or bool(message.note)


def _protections(given: Sequence[Message], settings: Settings) -> Iterator[Sequence[Message]]:
    """Yield the messages that must stay, and then those that should, the most needed first."""
    messages = [message for message in given if not is_record(message)]
    typed = [message for message in messages if is_typed(message)]
    # The user may open with a document, and then say what to do with it.
    task = typed[:1] + [*filter(is_typed, before_first_reply(given))][-1:]
    fixed = [message for message in messages if message.label.pinned or message.side == "system"]
    opener, asides = ([], []) if settings.binds else _loop(given)
    yield [*fixed, *task, *typed[-1:], *messages[-1:], *opener, *filter(None, [last_restart(messages)])]

    unseen = unanswered(given)
    yield [message for message in unseen if speech(message) is not message]
    yield unseen
    for tool in settings.keep_tools:
        yield next(([m] for m in reversed(messages) for b in m.blocks if b.call and tool_of(b) == tool), [])
    yield asides
    yield _still_running(messages)
    yield [message for message in messages if message.side == "assistant"][-1:]


def _loop(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """With manual thinking, the reply that opens the current tool loop must stay, with its thinking.

    What the user typed beside later results keeps those results, or it would start a new turn.
    """
    runs = _runs(messages)
    if runs and _opens_turn(runs[-1]):
        return [], []  # a new turn is about to begin
    asides: list[Message] = []
    for user_turn, reply in zip(runs[-2::-1], runs[::-1], strict=False):
        if _opens_turn(user_turn) or any(map(is_typed, user_turn)):
            if reply[0].blocks and reply[0].blocks[0].spec.bound:
                return reply[:1], asides if len(asides) <= _ASIDES else []
            if _opens_turn(user_turn):
                break
            asides += [message for message in user_turn if not is_record(message)]
    return [], []


def _closing_reply(messages: Sequence[Message], settings: Settings) -> Message | None:
    """If the model thinks, return the reply that ended the previous turn.

    If it went and earlier calls stayed, their turn would run on into this one, which would no longer start
    with thinking, as manual thinking requires. So either it stays, or they go.
    """
    thinks = any(b.spec.bound for m in reversed(messages) for b in m.blocks)
    if not (thinks or settings.specs.asks_for("manual_thinking", settings.options)):
        return None
    runs = _runs(messages)
    pairs = zip(runs[-2::-1], runs[::-1], strict=False)
    return next((reply[-1] for reply, user_turn in pairs if _opens_turn(user_turn)), None)


def _runs(messages: Sequence[Message]) -> list[list[Message]]:
    """Return the messages as the API joins them: a run of the user's, a run of the model's, and so on."""
    spoken = (message for message in messages if message.side != "system")
    return [[*run] for _, run in groupby(spoken, lambda message: message.side)]


def _opens_turn(run: Sequence[Message]) -> bool:
    return run[0].side == "user" and not any(message.has_results for message in run)


def _still_running(messages: Sequence[Message]) -> list[Message]:
    latest = {b.answer: (message, b) for message in messages for b in message.blocks if b.spec.status}
    return [message for message, result in latest.values() if result.is_running]

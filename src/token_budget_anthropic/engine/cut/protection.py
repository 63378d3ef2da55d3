"""What a cut must keep."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise

from ...core.values import dig
from ...counting.settings import Settings
from ...model.block import Block, walk
from ...model.links import linked
from ...model.message import Message, order_of
from ...model.notes import is_record
from ..calls import arguments_of, is_typed, speech, subjects_of, tool_of
from ..limits import Limit
from . import tuning
from .units import Unit, tokens


def units_of(messages: Sequence[Message], limit: Limit, recall: bool) -> list[Unit]:
    """Return the messages as units, less the notes of the record."""
    units = []
    for group in linked(message for message in messages if not is_record(message)):
        unit = Unit(group, limit, recall)
        is_chain = len(group) > 2  # calls that overlap link more than a reply and its results
        if is_chain and unit.tokens > tuning.LONGEST_CHAIN * limit.room:
            units += [unit.holding(part) for part in linked(group, near=True)]
        else:
            units.append(unit)
    return sorted(units, key=lambda unit: order_of(unit.members[0]))


def mark_protected(
    units: list[Unit], given: Sequence[Message], limit: Limit, settings: Settings
) -> list[Unit]:
    """Mark the units that must stay, and then those that should, as far as there is room.

    Return the units. If the reply that ended the last turn is not protected, the unprotected units before it
    come back without their calls, for the reason that `_reply_ending_last_turn` gives.
    """
    unit_of = {message: unit for unit in units for message in unit.members}
    room = limit.room
    closing = None if settings.binds else _reply_ending_last_turn(given, settings)
    for at, wanted in enumerate([*_groups_to_protect(given, settings), [closing] if closing else []]):
        more = {unit_of[message] for message in wanted if not unit_of[message].protected}
        must_stay = at == 0
        if must_stay or tokens(more) <= room:
            room -= tokens(more)
            for unit in more:
                unit.protected = True
    _protect_kept_tools(units, room, limit.room, settings.keep_tools)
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
    """Return the messages before the first reply, or none if there is no reply yet."""
    return messages[: next((at for at, message in enumerate(messages) if _is_reply_or_note(message)), 0)]


def unanswered(messages: Sequence[Message]) -> Sequence[Message]:
    """Return the messages that the model has not seen: those after the last reply."""
    reply_ends = (end for end in range(len(messages), 0, -1) if _is_reply_or_note(messages[end - 1]))
    return messages[next(reply_ends, 0) :]


def _is_reply_or_note(message: Message) -> bool:
    """A note of ours counts as a reply, since it stands where replies were removed."""
    return message.side == "assistant" or bool(message.note)


def _groups_to_protect(given: Sequence[Message], settings: Settings) -> Iterator[Sequence[Message]]:
    """Yield the messages that must stay, and then those that should, the most needed first."""
    messages = [message for message in given if not is_record(message)]
    typed = [message for message in messages if is_typed(message)]
    # The user may open with a document, and then say what to do with it.
    task = typed[:1] + [*filter(is_typed, before_first_reply(given))][-1:]
    fixed = [message for message in messages if message.label.pinned or message.side == "system"]
    loop_start, typed_in_loop = ([], []) if settings.binds else _needed_by_manual_thinking(given)
    yield [*fixed, *task, *typed[-1:], *messages[-1:], *loop_start, *filter(None, [last_restart(messages)])]

    unseen = unanswered(given)
    yield [message for message in unseen if speech(message) is not message]
    yield unseen
    for tool in settings.keep_tools:
        yield next(([m] for m in reversed(messages) for b in m.blocks if b.call and tool_of(b) == tool), [])
    yield from ([message] for message in _messages_that_load_used_tools(messages))
    yield typed_in_loop
    yield _still_running(messages)
    yield [message for message in messages if message.side == "assistant"][-1:]


def _protect_kept_tools(units: Sequence[Unit], room: int, window: int, tools: Collection[str]) -> None:
    """Protect the exchanges of these tools that fit: first the newest about each subject, then the others."""
    newest: list[Unit] = []
    older: list[Unit] = []
    seen: set[tuple[str, ...]] = set()
    for unit in reversed(units) if tools else ():
        calls = [b for message in unit.members for b in message.blocks if b.call and tool_of(b) in tools]
        if (topics := {*map(_topic, calls)}) - seen:
            newest.append(unit)
        elif calls and not all(map(_replaces_a_list, calls)):
            older.append(unit)
        seen |= topics
    spent = 0
    for group, share in ((newest, tuning.KEPT_TOOLS_SHARE), (older, tuning.OLDER_KEPT_TOOLS_SHARE)):
        for unit in group:
            if unit.protected:
                spent += unit.tokens
            elif unit.tokens <= min(room, share * window - spent):
                unit.protected = True
                room -= unit.tokens
                spent += unit.tokens


def _topic(call: Block) -> tuple[str, ...]:
    """Return what a call is about: its tool, and its subjects or else its other string arguments."""
    texts = (value for value in arguments_of(call).values() if type(value) is str)
    return tool_of(call), *(subjects_of(call) or texts)


def _replaces_a_list(call: Block) -> bool:
    """Tell whether a call gives only a list, as to a to-do tool. That puts earlier lists out of date."""
    return len(_topic(call)) == 1 and any(type(value) is list for value in arguments_of(call).values())


def _messages_that_load_used_tools(messages: Sequence[Message]) -> Iterator[Message]:
    """Yield the latest message that loads each deferred tool which a later one calls."""
    used: set[str] = set()
    loaded: set[str] = set()
    if not any("loads" in message.traits for message in messages):
        return
    for message in reversed(messages):
        used.update(tool_of(block) for block in message.blocks if block.call)
        if "loads" in message.traits:
            names = {str(dig(b.data, b.spec.loads_tool)) for b in walk(message.blocks) if b.spec.loads_tool}
            if (names & used) - loaded:
                loaded |= names
                yield message


def _needed_by_manual_thinking(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """Return the reply that opens the current tool loop, and the user turns within the loop that hold text.

    With manual thinking the API needs each turn to start with thinking, so that reply must stay. Text that
    the user typed beside later results must keep those results, or it would start a new turn.
    """
    runs = _joined_turns(messages)
    if runs and _opens_turn(runs[-1]):
        return [], []  # a new turn is about to begin
    typed_in_loop: list[Message] = []
    for user_turn, reply in reversed([*pairwise(runs)]):
        if _opens_turn(user_turn) or any(map(is_typed, user_turn)):
            if reply[0].blocks and reply[0].blocks[0].spec.bound:
                are_reminders = len(typed_in_loop) > tuning.MOST_TYPED_IN_LOOP
                return reply[:1], ([] if are_reminders else typed_in_loop)
            if _opens_turn(user_turn):
                break
            typed_in_loop += [message for message in user_turn if not is_record(message)]
    return [], []


def _reply_ending_last_turn(messages: Sequence[Message], settings: Settings) -> Message | None:
    """Return the reply that ended the previous turn, or None if the model does not think.

    Dropping this reply while earlier calls stay would merge two turns, and with manual thinking the API needs
    each to start with thinking. So either it stays, or those calls go too.
    """
    thinks = any(b.spec.bound for m in reversed(messages) for b in m.blocks)
    if not (thinks or settings.specs.asks_for("manual_thinking", settings.options)):
        return None
    runs = _joined_turns(messages)
    pairs = reversed([*pairwise(runs)])
    return next((reply[-1] for reply, user_turn in pairs if _opens_turn(user_turn)), None)


def _joined_turns(messages: Sequence[Message]) -> list[list[Message]]:
    """Return the messages as the API joins them: a run of the user's, a run of the model's, and so on."""
    spoken = (message for message in messages if message.side != "system")
    return [[*run] for _, run in groupby(spoken, lambda message: message.side)]


def _opens_turn(run: Sequence[Message]) -> bool:
    """Tell whether a run of messages starts a new turn: it is the user's, and has no tool results."""
    return run[0].side == "user" and not any(message.has_results for message in run)


def _still_running(messages: Sequence[Message]) -> list[Message]:
    """Return the messages whose result says that its tool has not finished, with no later result for it."""
    latest = {b.answer: (message, b) for message in messages for b in message.blocks if b.spec.status}
    return [message for message, result in latest.values() if result.is_running]

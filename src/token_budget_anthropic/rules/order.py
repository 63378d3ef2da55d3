"""Rules about what may open and end a conversation, and where system messages may stand."""

from ..model.block import Block
from ..model.message import Message
from .repair import Repair, Violation


def compaction(repair: Repair) -> None:
    """A signed summary opens the request, and stands for the messages before it. Pinned ones follow it."""
    messages = repair.messages
    signed = [
        (at, block)
        for at, message in enumerate(messages)
        for block in message.blocks
        if block.is_signed_restart
    ]
    if not signed:
        return
    at, block = signed[-1]
    message = messages[at]
    if at or message.blocks[0] is not block:
        repair.report("compact", "is signed, so it must be the only one and come first", message, block)
        opening = message.rewritten([block, *(b for b in message.blocks if not b.is_signed_restart)])
        pinned = [each for each in messages[:at] if each.label.pinned and not each.has_signed_restart]
        repair.messages = [opening, *pinned, *messages[at + 1 :]]


def system_messages(repair: Repair) -> None:
    """One that is out of place moves behind the user turn that follows it, or gets one put before it."""
    done: list[Message] = []
    waiting: list[Message] = []
    before: Message | None = None  # the last message that is not a system message
    for message in [*(_supported(repair, message) for message in repair.messages), None]:
        if message and message.side == "system":
            (waiting if message.wire else done).append(message)
            continue
        if message and message.side == "user":
            _misplaced(repair, waiting, "must precede an assistant message or end the list")
        elif waiting:
            if not (before and (before.side == "user" or (before.blocks and before.blocks[-1].answer))):
                _misplaced(repair, waiting, "must follow a user message")
                done.append(repair.filler(waiting[0]))
            done, waiting = done + waiting, []
        done += [message] if message else []
        before = message
    if any(violation.rule == "system" for violation in repair.violations):
        repair.messages = done


def _misplaced(repair: Repair, messages: list[Message], problem: str) -> None:
    reported = (
        {violation.where for violation in repair.violations if violation.rule == "system"} if messages else ()
    )
    for message in messages:
        if message not in reported:
            repair.report("system", problem, message)


def _supported(repair: Repair, message: Message) -> Message:
    """On a model that takes no system role, its text is sent as the user's, in the same place."""
    settings = repair.settings
    if message.side != "system" or settings.learned.get("system_role", settings.model.system_role):
        return message
    spoken = bool(message.wire) and all(block.spec.prose for block in message.blocks)
    repair.report(
        "system", f"is a system message, which {settings.model_id} does not take", message, repaired=spoken
    )
    return message.followed_by("system", message.blocks) if spoken else message


def first_message(repair: Repair) -> None:
    by_platform = repair.settings.model.platform.user_first and "first" not in repair.waived
    user_first = repair.settings.learned.get("user_first", by_platform)
    if not repair.messages:
        repair.report("empty", "needs at least one message with content", "messages", repaired=False)
    elif user_first and repair.messages[0].side == "assistant":
        first = repair.messages[0]
        if not (first.blocks and first.blocks[0].is_signed_restart):
            repair.report("first", "must be a user message on this platform", first)
            repair.messages = [repair.filler(first), *repair.messages]


def trailing_space(repair: Repair) -> None:
    message = repair.messages[-1]
    if (block := _final_text(message)) and block.text != (text := str(block.text).rstrip()):
        repair.report("trail", "ends the request in white space", message, block)
        stripped = block.repaired({**block.data, block.spec.prose: text})
        repair.messages = [*repair.messages[:-1], message.rewritten([*message.blocks[:-1], stripped])]


def prefill(repair: Repair) -> list[Violation]:
    """A final assistant turn that ends in text is a prefill, unless a server tool may have paused it."""
    settings = repair.settings
    if repair.resumes or settings.model.prefill:
        return []
    if repair.messages and _final_text(message := repair.messages[-1]):
        paused = any(block.spec.server for block in message.blocks)
        if not paused:
            return [
                Violation(
                    "prefill", f"is a prefill, which {settings.model_id} refuses", message, repaired=False
                )
            ]
    return []


def _final_text(message: Message) -> Block | None:
    return (
        message.blocks[-1]
        if message.side == "assistant" and message.blocks and message.blocks[-1].text
        else None
    )

"""Rules about what may open and end a conversation, and where system messages may stand."""

from ..model.block import Block
from ..model.message import Message
from .repair import Repair, Violation


def check_compaction(repair: Repair) -> None:
    """Move the latest signed server-side summary to the start, and drop the messages that it replaces.

    Pinned messages from before the summary are kept, and follow it.
    """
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
    if at > 0 or message.blocks[0] is not block:
        repair.report("compact", "is signed, so it must be the only one and come first", message, block)
        opening = message.rewritten([block, *(b for b in message.blocks if not b.is_signed_restart)])
        pinned = [each for each in messages[:at] if each.label.pinned and not each.has_signed_restart]
        repair.messages = [opening, *pinned, *messages[at + 1 :]]


def check_system_messages(repair: Repair) -> None:
    """Move each inline system message to where the API allows it: after a user turn, before a reply.

    One that comes too early moves behind the user turn that follows it. One with no user turn before it gets
    a placeholder user message.
    """
    result: list[Message] = []
    waiting: list[Message] = []  # system messages that have not been placed yet
    previous: Message | None = None  # the last message that is not a system message
    # The final None stands for the end of the list, where any that still wait are placed.
    for message in [*(_with_supported_role(repair, message) for message in repair.messages), None]:
        if message and message.side == "system":
            (waiting if message.wire else result).append(message)
            continue
        if message and message.side == "user":
            _report_misplaced(repair, waiting, "must precede an assistant message or end the list")
        elif waiting:
            ends_in_result = previous and previous.blocks and previous.blocks[-1].answer
            if not (ends_in_result or (previous and previous.side == "user")):
                _report_misplaced(repair, waiting, "must follow a user message")
                result.append(repair.filler(waiting[0]))
            result += waiting
            waiting = []
        if message:
            result.append(message)
        previous = message
    if any(violation.rule == "system" for violation in repair.violations):
        repair.messages = result


def _report_misplaced(repair: Repair, messages: list[Message], problem: str) -> None:
    """Report each of these system messages, unless it has been reported already."""
    reported = (
        {violation.where for violation in repair.violations if violation.rule == "system"} if messages else ()
    )
    for message in messages:
        if message not in reported:
            repair.report("system", problem, message)


def _with_supported_role(repair: Repair, message: Message) -> Message:
    """Return a system message as a user message if the model takes no system role. Others are unchanged."""
    settings = repair.settings
    if message.side != "system" or settings.learned.get("system_role", settings.model.system_role):
        return message
    is_all_text = bool(message.wire) and all(block.spec.prose for block in message.blocks)
    repair.report(
        "system",
        f"is a system message, which {settings.model_id} does not take",
        message,
        repaired=is_all_text,
    )
    return message.new_message_after("system", message.blocks) if is_all_text else message


def check_first_message(repair: Repair) -> None:
    """Require at least one message, and put a user message first on platforms that need one."""
    by_platform = repair.settings.model.platform.user_first and "first" not in repair.waived
    user_first = repair.settings.learned.get("user_first", by_platform)
    if not repair.messages:
        repair.report("empty", "needs at least one message with content", "messages", repaired=False)
    elif user_first and repair.messages[0].side == "assistant":
        first = repair.messages[0]
        if not (first.blocks and first.blocks[0].is_signed_restart):
            repair.report("first", "must be a user message on this platform", first)
            repair.messages = [repair.filler(first), *repair.messages]


def check_trailing_space(repair: Repair) -> None:
    """Strip white space from the end of a final assistant message, since the API rejects it."""
    message = repair.messages[-1]
    if (block := _final_assistant_text(message)) and block.text != (text := str(block.text).rstrip()):
        repair.report("trail", "ends the request in white space", message, block)
        stripped = block.repaired({**block.data, block.spec.prose: text})
        repair.messages = [*repair.messages[:-1], message.rewritten([*message.blocks[:-1], stripped])]


def prefill(repair: Repair) -> list[Violation]:
    """Return a violation if the request ends in a prefill and the model takes none.

    A prefill is a final assistant turn that ends in text. A turn that used a server tool does not count,
    since the API may have paused it.
    """
    settings = repair.settings
    if repair.resumes or settings.model.prefill:
        return []
    if repair.messages and _final_assistant_text(message := repair.messages[-1]):
        may_be_paused = any(block.spec.server for block in message.blocks)
        if not may_be_paused:
            problem = f"is a prefill, which {settings.model_id} rejects"
            return [Violation("prefill", problem, message, repaired=False)]
    return []


def _final_assistant_text(message: Message) -> Block | None:
    """Return the last block of an assistant message, if that is text."""
    ends_in_text = message.side == "assistant" and message.blocks and message.blocks[-1].text
    return message.blocks[-1] if ends_in_text else None

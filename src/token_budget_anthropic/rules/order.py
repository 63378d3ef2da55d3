"""Rules about what may open and end a conversation, and where system messages may stand."""

from ..model.block import Block
from ..model.message import Message
from .mending import Finding, Mending


def compaction(mending: Mending) -> None:
    """A signed summary opens the request, and stands for the messages before it. Pinned ones follow it."""
    messages = mending.messages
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
        mending.report("compact", "is signed, so it must be the only one and come first", message, block)
        opening = message.rewritten([block, *(b for b in message.blocks if not b.is_signed_restart)])
        pinned = [each for each in messages[:at] if each.label.pinned and not each.has_signed_restart]
        mending.messages = [opening, *pinned, *messages[at + 1 :]]


def system_messages(mending: Mending) -> None:
    """One that is out of place moves behind the user turn that follows it, or gets one put before it."""
    done: list[Message] = []
    waiting: list[Message] = []
    before: Message | None = None  # the last message that is not a system message
    for message in [*(_supported(mending, message) for message in mending.messages), None]:
        if message and message.side == "system":
            (waiting if message.wire else done).append(message)
            continue
        if message and message.side == "user":
            _misplaced(mending, waiting, "must precede an assistant message or end the list")
        elif waiting:
            if not (before and (before.side == "user" or (before.blocks and before.blocks[-1].answer))):
                _misplaced(mending, waiting, "must follow a user message")
                done.append(mending.filler(waiting[0]))
            done, waiting = done + waiting, []
        done += [message] if message else []
        before = message
    if any(finding.rule == "system" for finding in mending.findings):
        mending.messages = done


def _misplaced(mending: Mending, messages: list[Message], problem: str) -> None:
    reported = {finding.where for finding in mending.findings if finding.rule == "system"} if messages else ()
    for message in messages:
        if message not in reported:
            mending.report("system", problem, message)


def _supported(mending: Mending, message: Message) -> Message:
    """On a model that takes no system role, its text is sent as the user's, in the same place."""
    settings = mending.settings
    if message.side != "system" or settings.learned.get("system_role", settings.model.system_role):
        return message
    spoken = bool(message.wire) and all(block.spec.prose for block in message.blocks)
    mending.report(
        "system", f"is a system message, which {settings.model_id} does not take", message, mended=spoken
    )
    return message.followed_by("system", message.blocks) if spoken else message


def first_message(mending: Mending) -> None:
    by_platform = mending.settings.model.platform.user_first and "first" not in mending.waived
    user_first = mending.settings.learned.get("user_first", by_platform)
    if not mending.messages:
        mending.report("empty", "needs at least one message with content", "messages", mended=False)
    elif user_first and mending.messages[0].side == "assistant":
        first = mending.messages[0]
        if not (first.blocks and first.blocks[0].is_signed_restart):
            mending.report("first", "must be a user message on this platform", first)
            mending.messages = [mending.filler(first), *mending.messages]


def trailing_space(mending: Mending) -> None:
    message = mending.messages[-1]
    if (block := _final_text(message)) and block.text != (text := str(block.text).rstrip()):
        mending.report("trail", "ends the request in white space", message, block)
        stripped = block.mended({**block.data, block.spec.prose: text})
        mending.messages = [*mending.messages[:-1], message.rewritten([*message.blocks[:-1], stripped])]


def prefill(mending: Mending) -> list[Finding]:
    """A final assistant turn that ends in text is a prefill, unless a server tool may have paused it."""
    settings = mending.settings
    if mending.resumes or settings.model.prefill:
        return []
    if mending.messages and _final_text(message := mending.messages[-1]):
        paused = any(block.spec.server for block in message.blocks)
        if not paused:
            return [
                Finding("prefill", f"is a prefill, which {settings.model_id} refuses", message, mended=False)
            ]
    return []


def _final_text(message: Message) -> Block | None:
    return (
        message.blocks[-1]
        if message.side == "assistant" and message.blocks and message.blocks[-1].text
        else None
    )

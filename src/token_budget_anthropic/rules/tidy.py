"""Rules that look at one message alone. Each message is tidied once."""

from collections.abc import Container

from ..core.values import as_text, dig
from ..model.block import Block, text_block
from ..model.frozen import memoized
from ..model.message import Message
from .blocks import repair_surrogates, tidy_block
from .repair import Repair, Violation, separate_thinking

Tidied = tuple[list[Message], list[Violation]]

_WAIVED_BY = {
    "unsigned_thinking": "think-edit",
    "keeps_ids": "id",
}  # the rule that each learned fact turns off


def tidy(repair: Repair, start: int) -> bool:
    """Tidy the system prompt, and the messages from `start` on. Return whether anything was found."""
    messages, before = repair.messages, len(repair.violations)
    system, rest = _all_tidied(repair, repair.system, 0), _all_tidied(repair, messages, start)
    if found := len(repair.violations) > before:
        repair.system, repair.messages = system, messages[:start] + rest
    return found


def _all_tidied(repair: Repair, messages: list[Message], start: int) -> list[Message]:
    done: list[Message] = []
    waived = repair.waived | {rule for fact, rule in _WAIVED_BY.items() if repair.settings.learned.get(fact)}
    for at, message in enumerate(messages[start:], start):
        if message.side == "assistant" and message is messages[-1]:  # it is judged more leniently
            repaired = None if repair.resumes else _tidy(message, True, repair.settings.is_request, waived)
        elif (repaired := _tidied(message)) and waived:
            repaired = _tidy(message, False, False, waived)
        if not repaired:
            done.append(message)
            continue
        done += repaired[0]
        if not repaired[0] and _answers_a_reply(done or messages[:start], messages[at : at + 2]):
            done.append(repair.filler(message))
        repair.violations += repaired[1]
    return done


def _answers_a_reply(before: list[Message], rest: list[Message]) -> bool:
    """Tell whether `rest[0]` is all that keeps a reply from being a prefill, or from joining the next."""
    return (
        rest[0].side == "user"
        and bool(before)
        and before[-1].side == "assistant"
        and not (rest[1:] and rest[1].side == "user")
    )


@memoized
def _tidied(message: Message) -> Tidied | None:
    return _tidy(message, False, False)


def _tidy(message: Message, final: bool, is_request: bool, waived: Container[str] = ()) -> Tidied | None:
    """Return what to send in its place, and why. That is None for a message with no fault.

    `waived` are the rules that the server does not have.
    """
    violations: list[Violation] = []
    kept: list[Block] = []
    moved: list[Block] = []  # to a user message of their own
    lifted: list[Block] = []  # out of results, to stand behind them

    def report(rule: str, problem: str) -> None:
        violations.append(Violation(rule, problem, message, block))

    block: Block | None
    voided = _voided(message.blocks)
    for block in message.blocks:
        if block in voided:
            report("hands_over", "comes before a fallback")
        elif block.spec.bound and not ("think-edit" in waived or block.data.get(block.spec.bound)):
            report("think-edit", "has no signature")
        elif block.spec.prose and block.text == "" and not isinstance(message.wire, str):
            report("empty", "is an empty text block")
        elif message.top_level and (block.text or "").isspace():
            report("blank-system", "is white space alone")
        elif message.side in block.spec.roles:
            keep_ids = (final and not is_request) or "id" in waived
            repaired, *rest = tidy_block(block, message.side, report, keep_ids)
            kept.append(repaired)
            lifted += rest
        else:
            report("role", f"{block.spec.type} cannot be in a message of role {message.side}")
            if message.side == "assistant" and "user" in block.spec.roles:
                moved.append(block)
            elif not block.spec.bound:
                kept.append(text_block(as_text(repair_surrogates(block.data)), message.specs))
    if lifted:
        end = max(at for at, each in enumerate(kept) if each.is_result) + 1
        kept[end:end] = lifted
    while kept and kept[-1].spec.bound and (is_request or not final):
        block = kept.pop()
        report("think-last", "ends its message")

    block, is_empty = None, _blank(kept) and not _may_be_empty(message, final and is_request)
    if is_empty and not violations:
        report("empty", "has no content, or only white space")
    if all(violation.rule in waived for violation in violations):
        return None
    messages = [] if is_empty else [message.rewritten(separate_thinking(message.blocks, kept))]
    if moved:
        apart = message.new_message_after("moved", moved)
        messages += (_tidy(apart, False, is_request) or ([apart], []))[0]
    return messages, violations


def _blank(blocks: list[Block]) -> bool:
    for block in blocks:
        text = block.text
        if text is None or (text and not text.isspace()):
            return False
    return True


def _may_be_empty(message: Message, final: bool) -> bool:
    return not message.wire and (
        final or message.top_level or bool(dig(message.hints, ("fields", "output_config")))
    )


def _voided(blocks: list[Block]) -> list[Block]:
    """Return the blocks that a model wrote before it handed over, and that must not be sent back."""
    for at in range(len(blocks) - 1, 0, -1):
        if handover := blocks[at].spec.hands_over:
            answered = {block.answer for block in blocks}
            return [
                block
                for block in blocks[:at]
                if block.data["type"] in handover["voids"]
                or (block.spec.link and block.call and block.call not in answered)
            ]
    return []

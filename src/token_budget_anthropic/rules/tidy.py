"""Rules that look at one message alone. Each message is tidied once."""

from collections.abc import Container

from ..core.values import as_text, dig
from ..model.block import Block, text_block
from ..model.frozen import memoized
from ..model.message import Message
from .blocks import repair_surrogates, tidy_block
from .repair import Repair, Violation, separate_thinking

Tidied = tuple[list[Message], list[Violation]]

# The rule that each learned fact turns off.
_WAIVED_BY = {"unsigned_thinking": "think-edit", "keeps_ids": "id"}


def tidy(repair: Repair, start: int) -> bool:
    """Tidy the system prompt, and the messages from `start` on. Return whether anything was found."""
    messages, before = repair.messages, len(repair.violations)
    system = _tidy_and_report(repair, repair.system, start=0)
    rest = _tidy_and_report(repair, messages, start)
    if found := len(repair.violations) > before:
        repair.system, repair.messages = system, messages[:start] + rest
    return found


def _tidy_and_report(repair: Repair, messages: list[Message], start: int) -> list[Message]:
    """Return the messages from `start` on, tidied, and add their violations to `repair`."""
    done: list[Message] = []
    waived = repair.waived | {rule for fact, rule in _WAIVED_BY.items() if repair.settings.learned.get(fact)}
    for at, message in enumerate(messages[start:], start):
        if message.side == "assistant" and message is messages[-1]:  # it is judged more leniently
            is_request = repair.settings.is_request
            repaired = (
                None if repair.resumes else _tidy(message, final=True, is_request=is_request, waived=waived)
            )
        elif (repaired := _tidy_by_default_rules(message)) and waived:
            repaired = _tidy(message, waived=waived)
        if not repaired:
            done.append(message)
            continue
        replacements, violations = repaired
        done += replacements
        if not replacements and _needs_filler(messages, at, before=done or messages[:start]):
            done.append(repair.filler(message))
        repair.violations += violations
    return done


def _needs_filler(messages: list[Message], at: int, before: list[Message]) -> bool:
    """Tell whether dropping `messages[at]` would leave a reply as a prefill, or join two replies."""
    follows_reply = bool(before) and before[-1].side == "assistant"
    precedes_user = at + 1 < len(messages) and messages[at + 1].side == "user"
    return messages[at].side == "user" and follows_reply and not precedes_user


@memoized
def _tidy_by_default_rules(message: Message) -> Tidied | None:
    return _tidy(message)


def _tidy(
    message: Message, *, final: bool = False, is_request: bool = False, waived: Container[str] = ()
) -> Tidied | None:
    """Return the messages to send in place of this one, and its violations. Return None if it has none.

    `final` says that it is a reply that ends the list. `waived` are the rules that the server does not have.
    """
    violations: list[Violation] = []
    kept: list[Block] = []
    moved: list[Block] = []  # to a user message of their own
    lifted: list[Block] = []  # out of results, to stand behind them

    def report(rule: str, problem: str) -> None:
        violations.append(Violation(rule, problem, message, block))

    block: Block | None
    voided = _voided_by_fallback(message.blocks)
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

    block = None  # from here on, `report` is about the whole message
    is_empty = _is_blank(kept) and not _may_be_empty(message, ends_request=final and is_request)
    if is_empty and not violations:
        report("empty", "has no content, or only white space")
    if all(violation.rule in waived for violation in violations):
        return None
    messages = [] if is_empty else [message.rewritten(separate_thinking(message.blocks, kept))]
    if moved:
        apart = message.new_message_after("moved", moved)
        replacements, _ = _tidy(apart, is_request=is_request) or ([apart], [])
        messages += replacements
    return messages, violations


def _is_blank(blocks: list[Block]) -> bool:
    for block in blocks:
        text = block.text
        if text is None or (text and not text.isspace()):
            return False
    return True


def _may_be_empty(message: Message, ends_request: bool) -> bool:
    """Tell whether a message has no content at all, in one of the cases where the API allows that."""
    return not message.wire and (
        ends_request or message.top_level or bool(dig(message.hints, ("fields", "output_config")))
    )


def _voided_by_fallback(blocks: list[Block]) -> list[Block]:
    """Return the blocks that a model wrote before a fallback model took over, which must not be resent."""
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

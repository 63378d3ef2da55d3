"""What is sent in place of blocks that the server has rejected.

Three entries of `Settings.learned` map a block's hash to the cause of its rejection. `refused_blocks` are
replaced. `refused_calls` are tool results whose calls are sent as text. `refused_fields` are fields to leave
out, with keys of the form `hash.field`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..core.values import Json, omit
from ..model.block import Block, text_block, walk
from ..model.message import Message
from ..model.text import transcript_of
from .repair import Repair, Violation, placeholder_for, separate_thinking

FACTS = frozenset({"refused_blocks", "refused_calls", "refused_fields"})
_REASON = "the API rejected it"
_THINKING_SEPARATOR = "[...]"  # not white space, since that may be what was rejected


class Place(NamedTuple):
    """A block of a live message. `outer` is the block of the message that holds it, or itself."""

    message: Message
    outer: Block
    block: Block


def places_in(messages: list[Message]) -> Iterator[Place]:
    """Yield every block of the messages, at any depth, with where it is."""
    for message in messages:
        for outer in message.blocks:
            yield from (Place(message, outer, block) for block in walk([outer]))


def replace_rejected_blocks(repair: Repair) -> None:
    """Replace or trim each block that the server has rejected, changing as little as possible."""
    learned = repair.settings.learned
    blocks = learned.get("refused_blocks", {})
    calls = learned.get("refused_calls", {})
    fields = learned.get("refused_fields", {})
    causes: Json = {name.partition(".")[0]: cause for name, cause in (fields | calls | blocks).items()}
    messages = repair.messages
    last = next((message for message in reversed(messages) if message.side != "system"), None)
    replacements: dict[Block, Block | None] = {}
    for message, outer, block in places_in(messages):
        if block.digest not in causes or message.side == "system":
            continue
        if block.digest in calls:  # the rules then send the result as text
            replacements |= {call: _as_text(call) for call in _find_call(block, message, messages)}
        if block.digest in blocks and _may_be_replaced(block, outer, message, is_last=message is last):
            replacements |= _replacements(block, outer, message, messages)
        elif rejected_fields := [field for field in block.data if f"{block.digest}.{field}" in fields]:
            replacements[block] = block.repaired(omit(block.data, *rejected_fields))
        elif block.digest not in calls:
            continue
        cause = causes[block.digest] or "unknown"
        problem = f"holds a block of type {block.data['type']} that the API rejected [{cause}]"
        repair.violations.append(Violation("refused", problem, message, outer))
    repair.messages = [_apply_replacements(message, replacements) for message in messages]


def _may_be_replaced(block: Block, outer: Block, message: Message, is_last: bool) -> bool:
    """Tell whether a block that equals a rejected one may be replaced where it stands.

    The user's own text, a prefill, and an attachment in the last message are never replaced.
    """
    if outer.is_result or (block.text or "").isspace():
        return True
    if message.side == "assistant":
        return not (is_last and block.spec.prose)
    return not (is_last or outer.spec.prose)


def _replacements(
    block: Block, outer: Block, message: Message, messages: list[Message]
) -> dict[Block, Block | None]:
    """Return what to send in place of a rejected block and of any that depend on it. None drops a block."""
    if block.spec.bound or (block.text or "").isspace():
        return {block: None}
    if outer.spec.restarts:
        return {outer: _as_text(outer)}
    if block.is_result:
        return {block: block.holding(str(placeholder_for(block, _REASON).text))}
    if message.side == "assistant":  # a server tool's result can only be replaced whole
        return {
            **{call: _as_text(call) for call in _find_call(outer, message, messages)},
            outer: placeholder_for(outer, _REASON),
        }
    return {block: placeholder_for(block, _REASON)}


def _find_call(result: Block, holder: Message, messages: list[Message]) -> list[Block]:
    """Return the call that a result answers, as a list of one or none. The nearest earlier one counts."""
    earlier = (block for message in messages if message.order <= holder.order for block in message.blocks)
    return [block for block in earlier if result.answer and block.call == result.answer][-1:]


def _as_text(block: Block) -> Block:
    return text_block(transcript_of(block), block.specs)


def _apply_replacements(message: Message, replacements: dict[Block, Block | None]) -> Message:
    """Return a message with these blocks replaced, at any depth. None drops a block."""

    def replace(block: Block) -> Block | None:
        version = replacements.get(block, block)
        if not (version and version.children):
            return version
        children = [*filter(None, map(replace, version.children))]
        return version if children == version.children else version.holding(children)

    blocks = [*filter(None, map(replace, message.blocks))]
    return message.rewritten(separate_thinking(message.blocks, blocks, _THINKING_SEPARATOR))

"""What is sent in place of blocks that the server has refused.

`Settings.learned` names each by its digest, and gives the cause of the rejection: `refused_blocks` are
replaced, `refused_calls` are results whose calls go as text, and `refused_fields` are `digest.field`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..core.values import Json, omit
from ..model.block import Block, text_block, walk
from ..model.message import Message
from ..model.text import transcript_of
from .repair import Repair, Violation, kept_apart, removed

FACTS = frozenset({"refused_blocks", "refused_calls", "refused_fields"})
WHY = "the API refused it"
_BETWEEN = "[...]"  # keeps thinking apart where white space is refused


class Place(NamedTuple):
    """A block of a live message. `outer` is the block of the message that holds it, or itself."""

    message: Message
    outer: Block
    block: Block


def places_in(messages: list[Message]) -> Iterator[Place]:
    for message in messages:
        for outer in message.blocks:
            yield from (Place(message, outer, block) for block in walk([outer]))


def replace_refused_blocks(repair: Repair) -> None:
    """Change each as little as can be."""
    blocks, calls, fields = (repair.settings.learned.get(name, {}) for name in sorted(FACTS))
    causes: Json = {name.partition(".")[0]: cause for name, cause in (fields | calls | blocks).items()}
    messages = repair.messages
    last = next((message for message in reversed(messages) if message.side != "system"), None)
    new: dict[Block, Block | None] = {}
    for message, outer, block in places_in(messages):
        if block.digest not in causes or message.side == "system":
            continue
        if block.digest in calls:  # the rules then send the result as text
            new |= {call: _as_text(call) for call in _call_of(block, message, messages)}
        if block.digest in blocks and _may_be_replaced(block, outer, message, message is last):
            new |= _replacements(block, outer, message, messages)
        elif spare := [field for field in block.data if f"{block.digest}.{field}" in fields]:
            new[block] = block.repaired(omit(block.data, *spare))
        elif block.digest not in calls:
            continue
        cause = causes[block.digest] or "unknown"
        problem = f"holds a block of type {block.data['type']} that the API refused [{cause}]"
        repair.violations.append(Violation("refused", problem, message, outer))
    repair.messages = [_rewritten(message, new) for message in messages]


def _may_be_replaced(block: Block, outer: Block, message: Message, is_last: bool) -> bool:
    """A copy of a refused block stays if it is the user's text, a prefill, or has just been attached."""
    if outer.is_result or (block.text or "").isspace():
        return True
    if message.side == "assistant":
        return not (is_last and block.spec.prose)
    return not (is_last or outer.spec.prose)


def _replacements(
    block: Block, outer: Block, message: Message, messages: list[Message]
) -> dict[Block, Block | None]:
    if block.spec.bound or (block.text or "").isspace():
        return {block: None}
    if outer.spec.restarts:
        return {outer: _as_text(outer)}
    if block.is_result:
        return {block: block.holding(str(removed(block, WHY).text))}
    if message.side == "assistant":  # what a server tool returned is all of a piece
        return {
            **{call: _as_text(call) for call in _call_of(outer, message, messages)},
            outer: removed(outer, WHY),
        }
    return {block: removed(block, WHY)}


def _call_of(result: Block, holder: Message, messages: list[Message]) -> list[Block]:
    """An id that was used again names the nearest earlier call."""
    earlier = (block for message in messages if message.order <= holder.order for block in message.blocks)
    return [block for block in earlier if result.answer and block.call == result.answer][-1:]


def _as_text(block: Block) -> Block:
    return text_block(transcript_of(block), block.specs)


def _rewritten(message: Message, new: dict[Block, Block | None]) -> Message:
    def changed(block: Block) -> Block | None:
        version = new.get(block, block)
        if not (version and version.children):
            return version
        children = [*filter(None, map(changed, version.children))]
        return version if children == version.children else version.holding(children)

    blocks = [*filter(None, map(changed, message.blocks))]
    return message.rewritten(kept_apart(message.blocks, blocks, _BETWEEN))

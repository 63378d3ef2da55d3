"""What is sent in place of a block that the API refuses."""

from ...core.values import omit
from ...model.block import Block, text_block
from ...model.message import Message
from ...model.text import transcript_of
from ...rules.mending import kept_apart, removed, rewrite_nested
from .suspects import Place, is_optional

WHY = "the API refused it"
_BETWEEN = "[...]"  # keeps thinking apart where white space is refused


def given_way(
    live: list[Message], places: list[Place], field: str = "", pairs: bool = False
) -> list[Message]:
    """Return the messages with each place given way, as mildly as can be.

    A needless `field` goes alone. A result of the caller's loses its content or, with `pairs`, its call.
    """
    new: dict[Block, Block | None] = {}
    for message, outer, block in places:
        if is_optional(block, field):
            new[block] = block.mended(omit(block.data, field))
        elif (block.text or "").isspace():
            new[block] = None
        elif outer.spec.restarts:
            new[outer] = _as_text(outer)
        elif block.is_result and not pairs and block.held != (marker := removed(block, WHY).text):
            new[block] = block.holding(str(marker))
        elif block.is_result:  # the rules then send it as text
            new |= {call: _as_text(call) for call in _call_of(block, message, live)}
        elif message.side == "assistant":  # what a server tool returned is all of a piece
            new |= {call: _as_text(call) for call in _call_of(outer, message, live)}
            new[outer] = removed(outer, WHY)
        else:
            new[block] = removed(block, WHY)
    return [_rewritten(message, new) for message in live]


def _call_of(result: Block, holder: Message, live: list[Message]) -> list[Block]:
    """An id that was used again names the nearest earlier call."""
    earlier = (block for message in live if message.order <= holder.order for block in message.blocks)
    return [block for block in earlier if result.answer and block.call == result.answer][-1:]


def _as_text(block: Block) -> Block:
    return text_block(transcript_of(block), block.specs)


def _rewritten(message: Message, new: dict[Block, Block | None]) -> Message:
    def change(block: Block) -> Block | None:
        return new.get(block, block)

    blocks = [each for block in message.blocks if (each := new.get(block, rewrite_nested(block, change)))]
    return message.rewritten(kept_apart(message.blocks, blocks, _BETWEEN))

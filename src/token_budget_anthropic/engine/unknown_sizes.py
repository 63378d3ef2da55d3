"""Input whose size is only a guess, such as a file given by its id.

A guess is no reason to drop or reject what the model has not yet seen. It is sent, and `usage` gives
its size.
"""

from collections.abc import Sequence

from ..counting.count import Sizes
from ..counting.media import is_guessed
from ..model.block import Block
from ..model.message import Message
from .cut.protection import unanswered
from .cut.tuning import UNKNOWN_SIZES_SHARE
from .limits import Limit


def guess_discounts(messages: Sequence[Message], limit: Limit, sizes: Sizes) -> dict[Block, int]:
    """Return the tokens to take off each new block whose size is a guess.

    A block is new if it came after the last reply. Together, such blocks then count for only a share of the
    limit, so that they do not force a cut.
    """
    blocks = (block for message in unanswered(messages) for block in message.blocks)
    guesses = {b: limit.of_block(b) for b in blocks if is_guessed(b) and b.digest not in sizes}
    share = 1 - UNKNOWN_SIZES_SHARE * limit.most / max(sum(guesses.values()), 1)
    return {block: int(size * share) for block, size in guesses.items() if share > 0}


def with_discounts(limit: Limit, discounts: dict[Block, int]) -> Limit:
    """Return a limit that measures each of these blocks as smaller by its discount."""
    if not discounts:
        return limit
    return limit._replace(
        of_block=lambda block: limit.of_block(block) - discounts.get(block, 0),
        of_message=lambda message: (
            limit.of_message(message) - sum(discounts.get(b, 0) for b in message.blocks)
        ),
    )

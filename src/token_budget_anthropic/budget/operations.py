"""The operations that `State.apply` takes. Each holds a result, so applying it never runs a strategy."""

from typing import NamedTuple

from ..counting.calibration import Calibration
from ..counting.count import Sizes
from ..counting.settings import Settings
from ..model.message import Message
from .lessons import Lessons
from .payoff import Caching
from .spending import Bill, Spending

ALWAYS = -2.0  # as a cut's `after`: it comes before every message, so no rewind undoes it
NEVER = 1e12  # as `Sent.after`: the request's last message has been removed, so no message follows it


class Removed(NamedTuple):
    """Delete the stored message with this id."""

    id: str


class Cut(NamedTuple):
    """Send other versions of some messages.

    `versions` maps a message's id to what is sent in its place, or to None if it is left out. An id that no
    stored message has belongs to a note that the cut adds.
    """

    versions: dict[str, Message | None]
    reason: str
    after: float  # the order of the newest message at the time; rewinding past it undoes the cut
    strategy: str | None = None
    guess: str = ""  # the name of the guessed limit that caused it, if any; dropping the guess undoes it
    # For a task budget: the order where the tool loop began, and the tokens used since.
    spent: list[float] | None = None


class Undone(NamedTuple):
    """Undo the cuts from this index on."""

    position: int


class Committed(NamedTuple):
    """Make the cuts so far permanent. These fields are all that is remembered of them."""

    freed: float = ALWAYS  # the order of the newest message that their notes may describe
    strategy: str | None = None  # the name of the last cut's strategy


class Sent(NamedTuple):
    """A request has been prepared. These fields are what is needed to read its reply."""

    after: float  # the order of its newest message
    model: str | None
    used: int  # its estimated tokens at the time
    prefix: str  # the hash of its tools, system prompt and messages
    sources: dict[str, list[str]]  # by block type, the hashes of the blocks that the reply can cite
    marked: bool = False  # whether it carries cache markers of ours


class Learned(NamedTuple):
    """Store what a reply or a rejection showed. A field that is None changes nothing.

    `answered` is the request that is no longer waiting for its reply.
    """

    lessons: Lessons | None = None
    calibration: Calibration | None = None
    sizes: Sizes | None = None
    answered: Sent | None = None
    bill: Bill | None = None


# A `Message` is added, or replaces the one with its id. `Settings`, `Spending` and `Caching` replace the
# state's own.
Operation = Message | Removed | Cut | Undone | Committed | Sent | Learned | Settings | Spending | Caching

"""The changes that can happen to a budget. Each holds an outcome, so applying it runs no strategy."""

from typing import NamedTuple

from ..counting.calibration import Calibration
from ..counting.count import Sizes
from ..counting.settings import Settings
from ..model.message import Message
from .lessons import Lessons
from .payoff import Caching
from .spending import Bill, Spending

ALWAYS = -2.0  # as a cut's `after`: it comes before every message, so no rewind undoes it
NEVER = 1e12  # as a context's `after`: its last message has been removed


class Removed(NamedTuple):
    id: str


class Cut(NamedTuple):
    """Other versions of some messages are sent. None leaves one out, and a new id is a note's."""

    versions: dict[str, Message | None]
    reason: str
    after: float  # the order of the newest message then; the cut is undone if the conversation ends before it
    strategy: str | None = None
    guess: str = ""  # the name of the guess that it was made for; it is undone when that no longer applies
    spent: list[float] | None = None  # for a task budget: the order at which the loop began, and its tokens


class Undone(NamedTuple):
    """The cuts from this position on are undone."""

    position: int


class Committed(NamedTuple):
    """The cuts so far are final. This is all that is remembered of them; by default, nothing."""

    freed: float = ALWAYS  # the order of the newest message that their notes may tell of
    strategy: str | None = None  # that of the last cut


class Sent(NamedTuple):
    """A context was handed out. This is all that its reply needs to know of it."""

    after: float  # the order of its newest message
    model: str | None
    used: int  # its size as it was reckoned then
    prefix: str
    sources: dict[str, list[str]]
    marked: bool = False  # whether it carries cache markers of ours


class Learned(NamedTuple):
    """What a reply or a rejection taught. `answered` is the context that no longer awaits its reply."""

    lessons: Lessons | None = None
    calibration: Calibration | None = None
    sizes: Sizes | None = None
    answered: Sent | None = None
    bill: Bill | None = None


# A message is added, or replaces the one with its id. Settings, spending and caching replace the old.
Operation = Message | Removed | Cut | Undone | Committed | Sent | Learned | Settings | Spending | Caching

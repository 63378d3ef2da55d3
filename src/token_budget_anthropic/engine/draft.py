"""A conversation as it would be sent: mended and measured."""

from ..counting.count import Count, Sizes
from ..counting.settings import Settings
from ..model.message import Message, continues
from ..model.origins import Prefix, is_stale
from ..rules import mend
from ..rules.mending import Mending
from .limits import Totals


class Draft:
    """Where it starts as an earlier draft does, only the rest is checked, counted and hashed."""

    def __init__(
        self, given: list[Message], settings: Settings, sizes: Sizes, earlier: "Draft | None" = None
    ) -> None:
        if earlier and earlier.settings is not settings:
            earlier = None
        self.given: list[Message] = given[:]
        self.settings: Settings = settings
        self.mending: Mending = mend(given, settings, earlier.mending.valid if earlier else ())
        self.system: list[Message] = self.mending.system
        self.messages: list[Message] = self.mending.messages
        self._prefix: Prefix | None = None
        self._fresh: int = 0  # how many of the messages are known to have no stale thinking
        count, totals, new = Count(settings, sizes), Totals(), self.system + self.messages
        if earlier and self.system == earlier.system and continues(self.messages, earlier.messages):
            count, totals, new = earlier.count, earlier.totals, self.messages[len(earlier.messages) :]
            self._prefix, self._fresh = (
                None if earlier._prefix is None else earlier._prefix.copy(),
                earlier._fresh,
            )
        self.count: Count = count.extended(new)
        self.count.sizes = sizes  # a copy of a budget has its own
        self.totals: Totals = totals.extended(new)

    @property
    def prefix(self) -> Prefix:
        if self._prefix is None:
            self._prefix = Prefix(self.settings.tools, self.system)
        for message in self.messages[len(self._prefix) :]:
            self._prefix.add(message)
        return self._prefix

    def first_stale(self) -> Message | None:
        """Return the first reply whose thinking the API would refuse, if it binds thinking."""
        for at in range(self._fresh, len(self.messages)):
            if self.messages[at].origin and is_stale(self.messages[at], self.prefix.hash(at)):
                return self.messages[at]
            self._fresh = at + 1
        return None

"""A conversation as it would be sent: repaired and measured."""

from ..counting.count import Count, Sizes
from ..counting.settings import Settings
from ..model.frozen import memoized_property
from ..model.message import Message, common_prefix_length, continues
from ..model.origins import Prefix, is_stale
from ..rules import repair_messages
from ..rules.repair import Repair
from .limits import Totals


class Draft:
    """The `given` messages after repair, with their token count and the hashes of their prefixes.

    If it starts as an `earlier` draft does, only the rest is checked, counted and hashed. It then takes over
    that draft's `count` and `prefix`, which the earlier one works out again if it is asked for them.
    """

    def __init__(
        self, given: list[Message], settings: Settings, sizes: Sizes, earlier: "Draft | None" = None
    ) -> None:
        if earlier and earlier.settings is not settings:
            earlier = None
        self.given: list[Message] = given[:]
        self.settings: Settings = settings
        self.sizes: Sizes = sizes
        self.repair: Repair = repair_messages(given, settings, earlier.repair if earlier else None)
        self.system: list[Message] = self.repair.system
        self.messages: list[Message] = self.repair.messages
        self._checked: int = 0  # how many of the messages are known to have no stale thinking
        same = common_prefix_length(self.messages, earlier.messages) if earlier else 0
        if earlier and self.system == earlier.system and continues(self.messages, earlier.messages, same):
            new = self.messages[len(earlier.messages) :]
            # Only the very same messages stay checked: another reply of equal content has its own origin.
            self._checked = min(earlier._checked, same)
            self.totals: Totals = earlier.totals.extended(new)
            if count := vars(earlier).pop("count", None):
                self.count = count
                count.sizes = sizes  # a copy of a budget has its own
                count.extend(new)
            if prefix := vars(earlier).pop("prefix", None):
                self.prefix = prefix
                prefix.extend(new)
        else:
            self.totals = Totals().extended(self.system + self.messages)

    @memoized_property
    def count(self) -> Count:
        return Count(self.settings, self.sizes, self.system + self.messages)

    @memoized_property
    def prefix(self) -> Prefix:
        return Prefix(self.settings.tools, self.system + self.messages)

    def first_stale(self) -> Message | None:
        """Return the first reply whose thinking the API would reject, since what precedes it has changed."""
        for at in range(self._checked, len(self.messages)):
            if self.messages[at].origin and is_stale(self.messages[at], self.prefix.hash(at)):
                return self.messages[at]
            self._checked = at + 1
        return None

"""A conversation as it would be sent: mended and measured."""

from ..convert.turn import Turn
from ..core.errors import RequestError
from ..core.units import starts_with
from ..counting.setup import Setup
from ..counting.tally import Tally
from ..rules import mend
from ..rules.mending import Mending
from .gauges import Bulk


class Draft:
    """When it only adds to an earlier draft, only the new turns are paired and measured."""

    def __init__(self, entries: list[Turn], setup: Setup, earlier: "Draft | None" = None) -> None:
        if earlier and earlier.setup is not setup:
            earlier = None
        self.setup: Setup = setup
        self.mending: Mending = mend(entries, setup, earlier.turns if earlier else ())
        self.system: list[Turn] = self.mending.system
        self.turns: list[Turn] = self.mending.turns
        if earlier and self.system == earlier.system and starts_with(self.turns, earlier.turns):
            tally, bulk, new = earlier.tally, earlier.bulk, self.turns[len(earlier.turns) :]
        else:
            tally, bulk, new = Tally(setup), Bulk(), self.system + self.turns
        self.tally: Tally = tally.extended(new)
        self.bulk: Bulk = bulk.extended(new)


def refuse_unmended(mending: Mending) -> None:
    faults = [finding.fault() for finding in mending.findings if not finding.mended]
    if faults:
        raise RequestError(faults)

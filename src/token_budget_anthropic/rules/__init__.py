"""The API's validity rules. Running them finds faults and mends them; lint is the list of findings."""

from collections.abc import Sequence

from ..convert.turn import Turn
from ..core.units import starts_with
from ..counting.setup import Setup
from . import cache, citations, images, order, pairs, tidy, tools
from .mending import CACHE, CITES, LOADS, MEDIA, RESTART, RUNNING, SERVER, SYSTEM, Mending


def mend(entries: list[Turn], setup: Setup, valid: Sequence[Turn] = ()) -> Mending:
    """Run the rules until they change nothing. `valid` is an earlier result, which need not be paired again.

    One mend can call for another. Only the first pass's findings are the request's own faults.
    """
    system = [turn for turn in entries if turn.top_level]
    leading = starts_with(entries, system)
    turns = entries[len(system) :] if leading else [turn for turn in entries if not turn.top_level]
    mending = Mending(setup, system, turns)
    again = _run(mending, valid)
    own = len(mending.findings)
    while again and all(finding.mended for finding in mending.findings):
        again = _run(mending, ())
    mending.findings[own:] = [finding for finding in mending.findings[own:] if not finding.mended]
    return mending


def _run(mending: Mending, valid: Sequence[Turn]) -> bool:
    """Run each rule that has something to look at. Return whether another pass is needed."""
    marks = tidy.tidy(mending)
    tidied = len(mending.findings)
    if marks & RESTART:
        order.compaction(mending)
    pairs.pair(mending, 0 if marks & RUNNING else _first_new_exchange(mending.turns, valid))
    order.opening(mending)
    if not mending.turns:
        return False
    for mark, rule in (
        (SERVER, tools.server_calls),
        (SYSTEM, order.system_messages),
        (LOADS, tools.references),
        (MEDIA, images.images),
        (CITES, citations.citations),
    ):
        if marks & mark:
            rule(mending)
    if marks & CACHE or mending.whole:
        cache.cache_markers(mending)
    if mending.whole:
        order.ending(mending)
    return len(mending.findings) > tidied


def _first_new_exchange(turns: list[Turn], valid: Sequence[Turn]) -> int:
    """Return where the first exchange that may have changed starts."""
    if not starts_with(turns, valid):
        return 0
    at = len(valid)
    if 0 < at < len(turns) and (valid[-1].side, turns[at].side) == ("user", "assistant"):
        return at
    while at and valid[at - 1].side != "assistant":
        at -= 1
    while at and valid[at - 1].side != "user":
        at -= 1
    return at

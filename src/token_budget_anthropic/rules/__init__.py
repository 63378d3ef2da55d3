"""The API's validity rules. Running them finds faults and mends them; lint is the list of findings."""

from collections.abc import Sequence

from ..core.errors import SpecError
from ..counting.settings import Settings
from ..model.message import Message, shared
from . import cache, citations, media, order, pairs, refused, strays, tidy, tools
from .mending import Mending

_PASSES = 100  # beyond one for each message; sound specs need a few

# Each of these runs only if some message has the trait, and the rule with this id is not waived.
_BY_TRAIT = (
    ("server", "server", tools.server_calls),
    ("inline", "system", order.system_messages),
    ("loads", "ref", tools.references),
    ("media", "media", media.media),
    ("cites", "cite", citations.citations),
)


def mend(messages: list[Message], settings: Settings, earlier: Mending | None = None) -> Mending:
    """Run the rules until they change nothing. What was found valid `earlier` is not checked again.

    One mend can call for another. Only the first pass's findings are the request's own faults.
    """
    system = [message for message in messages if message.top_level]
    leading = messages[: len(system)] == system
    rest = messages[len(system) :] if leading else [message for message in messages if not message.top_level]
    mending = Mending(settings, system, rest)
    if not refused.FACTS.isdisjoint(settings.learned):
        refused.replace_refused_blocks(mending)
    if "strays" in settings.learned:
        strays.strays(mending)
    again = _run(mending, earlier)
    own = len(mending.findings)
    passes = _PASSES + len(messages)
    while again and all(finding.mended for finding in mending.findings):
        if not (passes := passes - 1):
            last = mending.findings[-1].fault(mending.specs)
            raise SpecError(f"the specs make the rules undo each other's mends, as at {last}")
        again = _run(mending, None)
    mending.findings[own:] = [finding for finding in mending.findings[own:] if not finding.mended]
    mending.valid = mending.messages
    if settings.is_request and "name" not in mending.waived:
        tools.definitions(mending)
    may_be_marked = mending.messages and ("marker" in mending.traits or settings.is_request)
    if may_be_marked and "cache-4" not in mending.waived:
        cache.cache_markers(mending)
    return mending


def _run(mending: Mending, earlier: Mending | None) -> bool:
    """Run each rule that has something to look at. Return whether another pass is needed."""
    valid = earlier.valid if earlier else []
    start = _first_new_exchange(mending.messages, valid)
    if tidy.tidy(mending, start):
        start = _first_new_exchange(mending.messages, valid)
    tidied = len(mending.findings)
    known, first = (earlier.traits, start) if earlier and start == len(valid) else (frozenset(), 0)
    traits = mending.traits = known.union(*{m.traits for m in mending.system + mending.messages[first:]})
    if "restart" in traits:
        order.compaction(mending)
    pairs.pair(mending, 0 if "running" in traits or len(mending.findings) > tidied else start)
    order.first_message(mending)
    if not mending.messages:
        return False
    for trait, id, rule in _BY_TRAIT:
        if trait in traits and id not in mending.waived:
            rule(mending)
    if mending.judges_ending and "trail" not in mending.waived:
        order.trailing_space(mending)
    return len(mending.findings) > tidied


def _first_new_exchange(messages: list[Message], valid: Sequence[Message]) -> int:
    """Return where the first exchange that may have changed starts."""
    at = shared(messages, valid)
    if 0 < at == len(valid) < len(messages) and (valid[-1].side, messages[at].side) == ("user", "assistant"):
        return at
    while at and valid[at - 1].side != "assistant":
        at -= 1
    while at and valid[at - 1].side != "user":
        at -= 1
    return at

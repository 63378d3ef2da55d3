"""The API's validity rules. Running them finds faults and repairs them; lint is the list of findings."""

from collections.abc import Sequence

from ..core.errors import SpecError
from ..counting.settings import Settings
from ..model.message import Message, shared
from . import cache, citations, media, order, pairs, refused, strays, tidy, tools
from .repair import Repair

_PASSES = 100  # beyond one for each message; sound specs need a few

# Each of these runs only if some message has the trait, and the rule with this id is not waived.
_BY_TRAIT = (
    ("server", "server", tools.server_calls),
    ("inline", "system", order.system_messages),
    ("loads", "ref", tools.references),
    ("media", "media", media.media),
    ("cites", "cite", citations.citations),
)


def repair_messages(messages: list[Message], settings: Settings, earlier: Repair | None = None) -> Repair:
    """Run the rules until they change nothing. What was found valid `earlier` is not checked again.

    One repair can call for another. Only the first pass's findings are the request's own faults.
    """
    system = [message for message in messages if message.top_level]
    leading = messages[: len(system)] == system
    rest = messages[len(system) :] if leading else [message for message in messages if not message.top_level]
    repair = Repair(settings, system, rest)
    if not refused.FACTS.isdisjoint(settings.learned):
        refused.replace_refused_blocks(repair)
    if "strays" in settings.learned:
        strays.strays(repair)
    again = _run(repair, earlier)
    own = len(repair.violations)
    passes = _PASSES + len(messages)
    while again and all(violation.repaired for violation in repair.violations):
        if not (passes := passes - 1):
            last = repair.violations[-1].fault(repair.specs)
            raise SpecError(f"the specs make the rules undo each other's mends, as at {last}")
        again = _run(repair, None)
    repair.violations[own:] = [violation for violation in repair.violations[own:] if not violation.repaired]
    repair.valid = repair.messages
    if settings.is_request and "name" not in repair.waived:
        tools.definitions(repair)
    may_be_marked = repair.messages and ("marker" in repair.traits or settings.is_request)
    if may_be_marked and "cache-4" not in repair.waived:
        cache.cache_markers(repair)
    return repair


def _run(repair: Repair, earlier: Repair | None) -> bool:
    """Run each rule that has something to look at. Return whether another pass is needed."""
    valid = earlier.valid if earlier else []
    start = _first_new_exchange(repair.messages, valid)
    if tidy.tidy(repair, start):
        start = _first_new_exchange(repair.messages, valid)
    tidied = len(repair.violations)
    known, first = (earlier.traits, start) if earlier and start == len(valid) else (frozenset(), 0)
    traits = repair.traits = known.union(*{m.traits for m in repair.system + repair.messages[first:]})
    if "restart" in traits:
        order.compaction(repair)
    pairs.pair(repair, 0 if "running" in traits or len(repair.violations) > tidied else start)
    order.first_message(repair)
    if not repair.messages:
        return False
    for trait, id, rule in _BY_TRAIT:
        if trait in traits and id not in repair.waived:
            rule(repair)
    if repair.judges_ending and "trail" not in repair.waived:
        order.trailing_space(repair)
    return len(repair.violations) > tidied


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

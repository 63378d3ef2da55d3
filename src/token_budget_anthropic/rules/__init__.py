"""The API's validity rules. Each finds its violations and repairs them; lint only lists the violations."""

from collections.abc import Sequence

from ..core.errors import SpecError
from ..counting.settings import Settings
from ..model.message import Message, common_prefix_length
from . import cache, citations, media, order, pairs, refused, strays, tidy, tools
from .repair import Repair

_EXTRA_PASSES = 100  # allowed beyond one for each message; correct specs need only a few

# Each of these runs only if some message has the trait, and the rule with this id is not waived.
_RULES_BY_TRAIT = (
    ("server", "server", tools.check_server_calls),
    ("inline", "system", order.check_system_messages),
    ("loads", "ref", tools.check_tool_references),
    ("media", "media", media.check_media),
    ("cites", "cite", citations.check_citations),
)


def repair_messages(messages: list[Message], settings: Settings, earlier: Repair | None = None) -> Repair:
    """Run the rules until they change nothing, and return the repaired messages with their violations.

    Messages that the `earlier` repair found valid are not checked again. One repair can cause another
    violation, which is repaired in the next pass but not reported, since the user's request did not have it.
    """
    system = [message for message in messages if message.top_level]
    system_comes_first = messages[: len(system)] == system
    others = (
        messages[len(system) :]
        if system_comes_first
        else [message for message in messages if not message.top_level]
    )
    repair = Repair(settings, system, others)
    if not refused.FACTS.isdisjoint(settings.learned):
        refused.replace_rejected_blocks(repair)
    if "strays" in settings.learned:
        strays.remove_rejected_fields(repair)
    needs_another_pass = _run_rules_once(repair, earlier)
    first_pass_count = len(repair.violations)
    passes_left = _EXTRA_PASSES + len(messages)
    while needs_another_pass and all(violation.repaired for violation in repair.violations):
        passes_left -= 1
        if not passes_left:
            last = repair.violations[-1].fault(repair.specs)
            raise SpecError(f"the specs make the rules undo each other's repairs, as at {last}")
        needs_another_pass = _run_rules_once(repair, earlier=None)
    repair.violations[first_pass_count:] = [
        violation for violation in repair.violations[first_pass_count:] if not violation.repaired
    ]
    repair.valid = repair.messages
    if settings.is_request and "name" not in repair.waived:
        tools.check_tool_names(repair)
    may_be_marked = repair.messages and ("marker" in repair.traits or settings.is_request)
    if may_be_marked and "cache-4" not in repair.waived:
        cache.check_cache_markers(repair)
    return repair


def _run_rules_once(repair: Repair, earlier: Repair | None) -> bool:
    """Run each rule that applies to these messages. Return whether another pass is needed."""
    valid = earlier.valid if earlier else []
    start = _first_new_exchange(repair.messages, valid)
    if tidy.tidy(repair, start):
        start = _first_new_exchange(repair.messages, valid)
    count_after_tidy = len(repair.violations)
    known_traits: frozenset[str] = frozenset()
    first_unknown = 0
    if earlier and start == len(valid):  # messages were only added, so the earlier traits still hold
        known_traits, first_unknown = earlier.traits, start
    traits = repair.traits = known_traits.union(
        *{m.traits for m in repair.system + repair.messages[first_unknown:]}
    )
    if "restart" in traits:
        order.check_compaction(repair)
    must_check_all = "running" in traits or len(repair.violations) > count_after_tidy
    pairs.check_tool_pairs(repair, 0 if must_check_all else start)
    order.check_first_message(repair)
    if not repair.messages:
        return False
    for trait, id, rule in _RULES_BY_TRAIT:
        if trait in traits and id not in repair.waived:
            rule(repair)
    if repair.judges_ending and "trail" not in repair.waived:
        order.check_trailing_space(repair)
    return len(repair.violations) > count_after_tidy


def _first_new_exchange(messages: list[Message], valid: Sequence[Message]) -> int:
    """Return the index from which `messages` must be checked, given a list that is known to be `valid`.

    An exchange is an assistant turn and the user turn after it. The index is the start of the first exchange
    that may differ.
    """
    at = common_prefix_length(messages, valid)
    if 0 < at == len(valid) < len(messages) and (valid[-1].side, messages[at].side) == ("user", "assistant"):
        return at
    while at and valid[at - 1].side != "assistant":
        at -= 1
    while at and valid[at - 1].side != "user":
        at -= 1
    return at

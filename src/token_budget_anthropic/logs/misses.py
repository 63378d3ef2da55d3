"""What can be told of a cache miss from replies alone: their figures, times and diagnostics."""

from typing import NamedTuple

from ..core.values import dig
from ..counting.prices import model_name
from ..counting.usage import Usage
from .calls import Call
from .differences import difference
from .findings import Finding, changed, found
from .prompts import FIVE_MINUTES, HOUR, Prompt
from .wording import duration

_DIAGNOSES = {
    "model_changed": "model-changed",
    "system_changed": "system-changed",
    "tools_changed": "tools-changed",
    "messages_changed": "history-changed",
}


class Sent(NamedTuple):
    """A request that was answered."""

    model: str
    prompt: Prompt | None  # None where the log lacks the whole body
    tokens: Usage  # of its first pass
    time: float | None
    life: int  # of what it left in the cache, in seconds
    estimated: bool

    @property
    def cached(self) -> int:
        return self.tokens.cache_read_input_tokens + self.tokens.cache_creation_input_tokens


def diagnosed(call: Call, ours: Finding | None) -> Finding | None:
    """Prefer the API's own diagnosis. Ours adds the place, where the two agree."""
    reason = dig(call.reply, ("diagnostics", "cache_miss_reason"))
    cause, tokens = _DIAGNOSES.get(str(dig(reason, ("type",)))), dig(reason, ("cache_missed_input_tokens",))
    if not cause or (ours and ours.cause == cause):
        return ours
    tokens = tokens if type(tokens) is int else ours.tokens if ours else 0
    summary = f"the API's diagnostics say that the {reason['type'].replace('_', ' ')}"
    return found(cause, summary)._replace(tokens=tokens)


def miss_without_bodies(before: Sent, now: Sent, minimum: int, related: bool) -> Finding | None:
    """`related` says whether the two are known to belong to one conversation."""
    earlier, total = before.tokens.total_input_tokens, now.tokens.total_input_tokens
    if related and not before.cached and not now.cached and min(earlier, total) >= minimum:
        summary = "nothing is read from the cache or written to it"
        return found("no-marker", summary)._replace(tokens=min(earlier, total))
    lost = min(before.cached if now.cached else earlier, total) - now.tokens.cache_read_input_tokens
    if lost < max(minimum, earlier // 10) or (total < earlier and not related):
        return None
    unknown = Finding(
        "miss", "", "less is read from the cache than was sent before, for a cause that the log omits"
    )
    finding = (model_change(before, now) or expiry(before, now)) if related else None
    return (finding or unknown)._replace(tokens=lost)


def model_change(before: Sent, now: Sent) -> Finding | None:
    names = [model_name(sent.model) or sent.model for sent in (before, now)]
    if names[0] == names[1] or not all(names):
        return None
    return changed("model-changed", difference(before.model, now.model, "model"))


def pause(before: Sent, now: Sent) -> float | None:
    return None if before.time is None or now.time is None else max(now.time - before.time, 0)


def expiry(before: Sent, now: Sent) -> Finding | None:
    if (gap := pause(before, now) or 0) < before.life:
        return None
    life = "five minutes" if before.life == FIVE_MINUTES else "an hour"
    finding = found("expired", f"{duration(gap)} passed since the last request, and its entry lived {life}")
    too_long = "No entry lives that long. Shorten the history before going on after such a pause."
    return finding._replace(remedy=too_long) if gap > HOUR else finding

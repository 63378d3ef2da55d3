"""What can be told of a cache miss without the whole requests: from figures, times and a transcript."""

from itertools import accumulate
from math import comb
from typing import NamedTuple

from ..core.errors import format_path
from ..core.values import dig
from ..counting.prices import model_name
from ..counting.usage import Usage
from .cache import lookback_positions
from .calls import Call
from .differences import difference
from .findings import Finding, changed, miss
from .prompts import FIVE_MINUTES, Prompt, Prompts
from .repeats import common_prefix_length
from .wording import duration

_DIAGNOSES = {
    "model_changed": "model-changed",
    "system_changed": "system-changed",
    "tools_changed": "tools-changed",
    "messages_changed": "history-changed",
}
# How likely it may be that misses fell on the user's turns by chance. A miss that read part of the prompt
# needs less proof, since it shows that the cache was there to be read.
_MAX_CHANCE, _MAX_CHANCE_AFTER_A_READ = 0.05, 0.25


class Sent(NamedTuple):
    """A request that was answered."""

    model: str
    prompt: Prompt | None  # None where the log lacks the body
    sizes: list[int]  # of the prompt's parts
    tokens: Usage  # of its first pass
    time: float | None
    ttl: int  # of what it left in the cache, in seconds
    estimated: bool  # whether the documented rules stand in for its `usage`
    reports_writes: bool = True  # some servers cache the whole prompt on their own, and report only reads

    @property
    def read(self) -> int:
        return self.tokens.cache_read_input_tokens

    @property
    def total(self) -> int:
        return self.tokens.total_input_tokens

    @property
    def cached(self) -> int:
        return self.read + self.tokens.cache_creation_input_tokens if self.reports_writes else self.total


def prefer_api_diagnosis(call: Call, ours: Finding | None) -> Finding | None:
    """Return the miss that the reply's `diagnostics` name, or else `ours`.

    If the two agree, ours is returned, since it also gives the path.
    """
    reason = dig(call.reply, ("diagnostics", "cache_miss_reason"))
    cause = _DIAGNOSES.get(str(dig(reason, ("type",))))
    if not cause or (ours and ours.cause == cause):
        return ours
    tokens = dig(reason, ("cache_missed_input_tokens",))
    if type(tokens) is not int or not 0 <= tokens < 2**53:  # past that, a float cannot hold it exactly
        tokens = ours.tokens if ours else 0
    summary = f"the API's diagnostics say that the {reason['type'].replace('_', ' ')}"
    return miss(cause, summary)._replace(tokens=tokens)


def miss_between_replies(before: Sent, now: Sent, minimum: int) -> Finding | None:
    """Return the cache miss between two replies that were logged without requests, if there was one.

    A smaller request is not blamed, since it may belong to another conversation.
    """
    lost = _tokens_lost(before, now, minimum)
    return unknown_miss(before, now)._replace(tokens=lost) if lost and now.total >= before.total else None


def miss_in_transcript(prompts: Prompts, before: Sent, now: Sent, call: Call) -> Finding | None:
    """Return the cache miss between two neighbouring requests of a transcript, if there was one.

    A transcript shows only the messages, and those only grow. A cause is named where it has evidence.
    """
    minimum = prompts.specs.models.find(now.model).cache_minimum
    repeated = min(before.total, now.total)
    if not before.cached and not now.cached and repeated >= minimum:
        return miss("no-marker", "nothing is read from the cache or written to it")._replace(tokens=repeated)
    if not (lost := _tokens_lost(before, now, minimum)):
        return None
    finding = (
        model_change(before, now)
        or expiry(before, now)
        or _thinking_switched(prompts, before, now, call)
        or dropped_thinking(prompts, before, now)
        or first_image(before, now)
        or _wide_turn(prompts, before, now)
        or _smaller_request(before, now)
        or unknown_miss(before, now)
    )
    return finding._replace(tokens=lost)


def blame_client(unknown: Finding, *, read: int, at_turns: int, misses: int, share: float) -> Finding:
    """Name the cause of a miss at a user's turn, if too many fall on such turns for that to be chance.

    Of a conversation's `misses` with no other cause, `at_turns` are at a user's turn, as is this `share` of
    all its requests. A server that loses entries does not know whose turn it is, and a client does.
    """
    chance = sum(
        comb(misses, n) * share**n * (1 - share) ** (misses - n) for n in range(at_turns, misses + 1)
    )
    if chance > (_MAX_CHANCE_AFTER_A_READ if read else _MAX_CHANCE) or (at_turns == 1 and not read):
        return unknown
    which = "the miss" if misses == 1 else f"{at_turns} of {misses} such misses"
    summary = (
        f"the client changed something that the transcript omits: {unknown.summary}. The entry had not "
        f"expired, and {which} came just as the user spoke, as only {share:.0%} of the requests did"
    )
    return miss("prefix-changed", summary, unknown.path)._replace(tokens=unknown.tokens, lost=unknown.lost)


def unknown_miss(before: Sent, now: Sent) -> Finding:
    """Say where the prefix broke, which the figures show though they do not show why."""
    expected = min(before.cached or before.total, now.total)
    if not now.read:
        summary = (
            f"none of the {expected:,} tokens sent before was read, so the prefix broke before any marker"
        )
        return Finding("miss", "", summary, path="system" if now.prompt else "")
    summary = f"the prefix broke after the first {now.read:,} of {expected:,} tokens"
    if not now.prompt or not now.sizes:
        return Finding("miss", "", summary)
    # Sizes are estimates, so a read that ends just short of a part's end is taken to reach it.
    at = min(sum(end <= now.read * 1.02 for end in accumulate(now.sizes)), len(now.sizes) - 1)
    path = format_path(now.prompt.path(at)[:2]) if at >= now.prompt.messages_start else "system"
    place = "the system prompt and tools" if path == "system" else f"`{path}`"
    return Finding("miss", "", f"{summary}, in {place} or later", path=path)


def model_change(before: Sent, now: Sent) -> Finding | None:
    """Return a miss if the requests name different models, and not just two spellings of one."""
    old, new = (model_name(sent.model) or sent.model for sent in (before, now))
    if old == new or not old or not new:
        return None
    return changed("model-changed", difference(before.model, now.model, "model"))


def pause(before: Sent, now: Sent) -> float | None:
    """Return the seconds between two requests, or None if the log lacks a time."""
    return None if before.time is None or now.time is None else max(now.time - before.time, 0)


def expiry(before: Sent, now: Sent) -> Finding | None:
    """Return a miss if the earlier request's cache entry had expired when the later one was sent."""
    if (gap := pause(before, now) or 0) < before.ttl:
        return None
    ttl = "five minutes" if before.ttl == FIVE_MINUTES else "an hour"
    return miss("expired", f"{duration(gap)} passed since the last request, and its entry lived {ttl}")


def dropped_thinking(prompts: Prompts, before: Sent, now: Sent) -> Finding | None:
    """Find thinking that the earlier request cached, and that the model is not shown once the user speaks."""
    assert before.prompt and now.prompt
    old, new = prompts.visible_keys(before.prompt), prompts.visible_keys(now.prompt)
    at = common_prefix_length(old, new)
    if at >= min(len(old), len(new)) or before.prompt.keys[at] != now.prompt.keys[at]:
        return None
    path = format_path(now.prompt.path(at))
    summary = f"the user spoke, so {now.model} dropped the last turn's thinking, from `{path}` on"
    return miss("thinking-dropped", summary, path)


def first_image(before: Sent, now: Sent) -> Finding | None:
    """Return a finding if the later request adds the first image, which starts the cache anew."""
    assert before.prompt and now.prompt
    at = next((at for at, part in enumerate(now.prompt.parts) if part.media == "image"), -1)
    if at < len(before.prompt.parts):
        return None
    path = format_path(now.prompt.path(at))
    return Finding("cut", "", f"`{path}` is the first image, which starts the cache anew")


def starts_turn(before: Sent, now: Sent) -> bool:
    """Return whether the user has spoken since the earlier request."""
    if not before.prompt or not now.prompt:
        return False
    return any(part.starts_turn for part in now.prompt.parts[len(before.prompt.parts) :])


def _tokens_lost(before: Sent, now: Sent, minimum: int) -> int:
    """Return how many tokens that were sent before were not read from the cache, or 0 if they are few.

    Without the markers, a small shortfall proves nothing.
    """
    lost = min(before.cached if now.cached else before.total, now.total) - now.read
    return lost if lost >= max(minimum, before.total // 10) else 0


def _thinking_switched(prompts: Prompts, before: Sent, now: Sent, call: Call) -> Finding | None:
    """Return a miss if the replies show that thinking was switched on or off at this turn.

    Before the adaptive models, a turn starts with thinking if, and only if, thinking is on.
    """
    assert before.prompt and now.prompt
    model = prompts.specs.models.find(now.model)
    added = now.prompt.parts[len(before.prompt.parts) :]
    if not (model.name and model.prefill and starts_turn(before, now)) or any(p.is_result for p in added):
        return None
    last_turn = now.prompt.parts[before.prompt.turn_start() :]
    was_on, is_on = (any(part.is_thinking for part in parts) for parts in (last_turn, prompts.reply(call)))
    if was_on == is_on:
        return None
    summary = f"thinking was switched {'on' if is_on else 'off'}, as the replies show"
    return miss("model-changed", summary, "thinking")


def _wide_turn(prompts: Prompts, before: Sent, now: Sent) -> Finding | None:
    """Return a miss if the turn added so many blocks that a marker at its end cannot find the last entry."""
    assert before.prompt and now.prompt
    lookback = prompts.specs.api["cache_lookback"]
    parts = now.prompt.parts
    added = len(parts) - len(before.prompt.parts)
    if added <= 0 or len(before.prompt.parts) - 1 in lookback_positions(parts, len(parts) - 1, lookback):
        return None
    return miss("lookback", f"the turn added {added} blocks, and a marker looks back only {lookback}")


def _smaller_request(before: Sent, now: Sent) -> Finding | None:
    """Return a miss if the request has fewer tokens than the one before it.

    A request with more messages and fewer tokens has lost something that the transcript still holds.
    """
    if now.total >= before.total:
        return None
    assert now.prompt
    gone = before.total - now.total
    where = unknown_miss(before, now)
    summary = f"the request has {gone:,} tokens fewer than the last, so the client left something out"
    in_history = where.path.startswith("messages") or gone > sum(now.sizes[: now.prompt.messages_start])
    return miss(
        "history-changed" if in_history else "prefix-changed", f"{summary}: {where.summary}", where.path
    )

"""The prompt cache, by its documented rules.

An entry is written only where a marker stands, and only for a prefix of the model's minimum size. A marker
finds an entry within 20 positions. An entry lives five minutes or an hour from its last use.
"""

from collections.abc import Sequence
from itertools import accumulate

from ..core.values import Json, as_text
from .prompts import FIVE_MINUTES, HOUR, Prompt, PromptPart, Prompts

_RUNS = ("tool_use", "tool_result")  # a run of either takes one position


def lookback_positions(parts: Sequence[PromptPart], marker: int, lookback: int) -> range:
    """Return the positions at which a marker can find an entry, nearest first."""
    at, used = marker, 1
    while at:
        if parts[at - 1].type != parts[at].type or parts[at].type not in _RUNS:
            used += 1
        if used > lookback:
            break
        at -= 1
    return range(marker, at - 1, -1)


class PromptCache:
    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._lookback: int = prompts.specs.api["cache_lookback"]
        self._entries: dict[int, tuple[float, int]] = {}  # by a prefix's hash: its last use, and its ttl

    def send(self, prompt: Prompt, sizes: list[int], time: float | None) -> Json:
        """Read and write the cache as the API would for a request, and return the input side of `usage`."""
        now = time or 0
        totals = list(accumulate(sizes))
        settings, keys = as_text(prompt.settings), tuple(self._prompts.visible_keys(prompt))
        minimum = self._prompts.specs.models.find(prompt.model).cache_minimum

        def prefix_hash(at: int) -> int:
            is_in_messages = at >= prompt.messages_start  # the settings do not affect what comes before
            return hash((prompt.model, settings if is_in_messages else None, keys[: at + 1]))

        markers = {at: ttl for at, ttl in prompt.markers.items() if totals[at] >= minimum}
        read = 0
        for marker in markers:
            for at in lookback_positions(prompt.parts, marker, self._lookback):
                prefix = prefix_hash(at)
                last_used, ttl = self._entries.get(prefix, (now, 0))
                if now < last_used + ttl:
                    self._entries[prefix] = (now, ttl)
                    read = max(read, totals[at])
                    break
        cached_up_to = {FIVE_MINUTES: read, HOUR: read}  # tokens, by ttl
        for at, ttl in markers.items():
            self._entries[prefix_hash(at)] = (now, ttl)
            cached_up_to[ttl] = max(cached_up_to[ttl], totals[at])
        cached = max(cached_up_to.values())
        return {
            "input_tokens": sum(sizes) - cached,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
            "cache_creation": {"ephemeral_1h_input_tokens": cached_up_to[HOUR] - read},
        }

"""The prompt cache, by its documented rules.

An entry is written only where a marker stands, and only for a prefix of the model's minimum size. A marker
finds an entry within 20 positions. An entry lives five minutes or an hour from its last use.
"""

from collections.abc import Sequence
from itertools import accumulate

from ..core.values import Json, as_text
from .prompts import FIVE_MINUTES, HOUR, Part, Prompt, Prompts

_RUNS = ("tool_use", "tool_result")  # a run of either takes one position


def reach(parts: Sequence[Part], marker: int, lookback: int) -> range:
    """Return the positions at which a marker can find an entry, nearest first."""
    at, used = marker, 1
    while at:
        used += parts[at - 1].type != parts[at].type or parts[at].type not in _RUNS
        if used > lookback:
            break
        at -= 1
    return range(marker, at - 1, -1)


class PromptCache:
    def __init__(self, prompts: Prompts) -> None:
        self._prompts = prompts
        self._lookback: int = prompts.specs.api["cache_lookback"]
        self._entries: dict[int, tuple[float, int]] = {}  # by a prefix's hash: its last use, and its life

    def send(self, prompt: Prompt, sizes: list[int], time: float | None) -> Json:
        """Return the input figures of the `usage` that the API would give."""
        now, totals = time or 0, list(accumulate(sizes))
        settings, keys = as_text(prompt.settings), tuple(self._prompts.shown(prompt))
        minimum = self._prompts.specs.models.find(prompt.model).cache_minimum

        def name(at: int) -> int:
            return hash((prompt.model, at >= prompt.head and settings, keys[: at + 1]))

        markers = {at: life for at, life in prompt.markers.items() if totals[at] >= minimum}
        read = 0
        for marker in markers:
            for at in reach(prompt.parts, marker, self._lookback):
                used, life = self._entries.get(prefix := name(at), (now, 0))
                if now < used + life:
                    self._entries[prefix], read = (now, life), max(read, totals[at])
                    break
        ends = {FIVE_MINUTES: read, HOUR: read}
        for at, life in markers.items():
            self._entries[name(at)], ends[life] = (now, life), max(ends[life], totals[at])
        return {
            "input_tokens": sum(sizes) - max(ends.values()),
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": max(ends.values()) - read,
            "cache_creation": {"ephemeral_1h_input_tokens": ends[HOUR] - read},
        }

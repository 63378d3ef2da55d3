"""Deciding when to warn. Each warning is given once, until its cause has passed."""

from ..convert.reply import Usage
from ..core.events import Event

NEARLY_FULL = 0.8
MISSES = 3


class Watch:
    def __init__(self, full: bool = False, misses: int = 0, last_prompt: int = 0) -> None:
        self.full = full
        self.misses = misses
        self.last_prompt = last_prompt

    def context(self, used: int, limit: int) -> list[Event]:
        was, self.full = self.full, used >= NEARLY_FULL * limit
        if was or not self.full:
            return []
        return [Event("warning", "nearly_full", f"the conversation takes {used:,} of {limit:,} tokens")]

    def reply(self, usage: Usage, cache_minimum: int) -> list[Event]:
        """A reply misses if it read from the cache less than half of the request before it."""
        if not usage.output:
            return []
        missed = self.last_prompt >= cache_minimum and usage.cached < self.last_prompt / 2
        self.misses, self.last_prompt = self.misses + 1 if missed else 0, usage.prompt
        if self.misses != MISSES:
            return []
        advice = 'pass cache_control={"type": "ephemeral"}, and keep the tools and the system prompt the same'
        return [
            Event("warning", "cache_miss", f"{MISSES} replies in a row missed the prompt cache; {advice}")
        ]

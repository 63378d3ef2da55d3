"""The prompt cache: entries exist only where a marker stood, and a marker looks back 20 positions."""

from typing import NamedTuple

LOOKBACK = 20
SECONDS = {"5m": 300, "1h": 3600}
MINIMUM = {"opus-4-7": 2048, "opus-4-6": 4096, "opus-4-5": 4096, "haiku-4-5": 4096}
MINIMUM |= {"-4-": 1024, "sonnet-5-": 512, "sonnet-5": 1024, "": 512}  # the first that the id contains


class Prefix(NamedTuple):
    """A request up to the end of one tool or block."""

    key: int
    tokens: int
    kind: str
    marker: dict | None


class PromptCache:
    def __init__(self):
        self.entries = {}  # by a prefix's key: when it was last used, and how long it lives

    def send(self, prefixes, model, now):
        """Return the tokens that are read, those written for five minutes, and those written for an hour."""
        least = next(tokens for name, tokens in MINIMUM.items() if name in model)
        marked = [at for at, prefix in enumerate(prefixes) if prefix.marker and prefix.tokens >= least]
        read = max((self._read(prefixes, at, now) for at in marked), default=0)
        ends = {"5m": read, "1h": read}
        for prefix in (prefixes[at] for at in marked):
            life = prefix.marker.get("ttl", "5m")
            ends[life] = max(ends[life], prefix.tokens)
            self.entries[prefix.key] = (now, SECONDS[life])
        return read, max(ends["5m"] - ends["1h"], 0), ends["1h"] - read

    def _read(self, prefixes, marker, now):
        """Return the tokens of the longest entry in a marker's reach, and renew that entry."""
        positions, later = 0, None
        for prefix in reversed(prefixes[: marker + 1]):
            positions += prefix.kind != later or later not in ("tool_use", "tool_result")
            later = prefix.kind
            if positions > LOOKBACK:
                break
            used, life = self.entries.get(prefix.key, (now, 0))
            if now < used + life:
                self.entries[prefix.key] = (now, life)
                return prefix.tokens
        return 0

"""The `usage` that the API would give for a request that was never sent."""

from collections import defaultdict
from itertools import repeat

from ..core.values import Json
from ..counting.usage import TERMS, read_tokens
from .cache import PromptCache
from .calls import Call
from .prompts import FIVE_MINUTES, HOUR, Prompt, Prompts

_OFF = 3  # usage further than this factor from the estimate is not believed in full


class Simulation:
    """Sizes are estimates, corrected by the log's `usage`."""

    def __init__(self, prompts: Prompts) -> None:
        self.prompts = prompts
        self.unseen = 0  # tokens that a transcript's first request had beside its messages
        self._sizes: dict[str, dict[int, int]] = defaultdict(dict)  # by model and a part's key
        self._beside: dict[str, int] = {}  # by transcript: its last request's tokens beside its messages
        self._measured = self._estimated = 1
        self._life = FIVE_MINUTES

    def measure(self, call: Call, own: Prompt) -> None:
        """Share out what a logged request cost, beyond its known parts, among its new ones."""
        if not (first := call.first_pass) or not call.request:
            return
        tokens = read_tokens(first)
        if tokens.cache_creation_input_tokens:
            self._life = FIVE_MINUTES if tokens.ephemeral_5m_input_tokens else HOUR
        prompt = self._visible(self.prompts.read(call.request) if call.original else own)
        estimates, known = self.prompts.sizes(prompt.parts, prompt.model), self._sizes[prompt.model]
        total = tokens.total_input_tokens
        if call.transcript and call.transcript not in self._beside:
            self._beside[call.transcript] = total - sum(estimates)
            self.unseen = self.unseen or max(total - sum(estimates), 0)
        new = [(key, size) for key, size in zip(prompt.keys, estimates, strict=True) if key not in known]
        if estimate := sum(size for _, size in new):
            left = (
                total - self._beside.get(call.transcript, 0) - sum(known.get(key, 0) for key in prompt.keys)
            )
            scale = min(max(left / estimate, 1 / _OFF), _OFF)
            known.update((key, round(size * scale)) for key, size in new)
            self._measured += round(estimate * scale)
            self._estimated += estimate
        if call.transcript:
            self._beside[call.transcript] = total - sum(map(known.get, prompt.keys, repeat(0)))

    def usage(self, cache: PromptCache, sent: Prompt, last: Prompt | None, call: Call) -> Json:
        """Markers stand after the system prompt, at the end, and where the last request ended."""
        prompt = self._visible(sent)
        ends = (prompt.head, len(self._visible(last).keys) if last else 0, len(prompt.keys))
        markers = {end - 1: self._life for end in ends if 0 < end <= len(prompt.keys)}
        minimum = self.prompts.specs.models.find(prompt.model).cache_minimum
        return cache.send(prompt._replace(markers=markers), self._tokens(prompt), minimum, call.time)

    def output(self, call: Call) -> Json:
        """Return what a call costs beside its input, which no window changes."""
        if call.usage:
            kept = ("output_tokens", "server_tool_use", *TERMS)
            return {key: call.usage.get(key) for key in kept}
        return {"output_tokens": sum(self._tokens(self.prompts.reply(call)))}

    def _tokens(self, prompt: Prompt) -> list[int]:
        known, scale = self._sizes[prompt.model], self._measured / self._estimated
        estimates = zip(prompt.keys, self.prompts.sizes(prompt.parts, prompt.model), strict=True)
        return [known[key] if key in known else round(size * scale) for key, size in estimates]

    def _visible(self, prompt: Prompt) -> Prompt:
        """Some models drop the thinking that came before the user last spoke."""
        if self.prompts.specs.models.find(prompt.model).keeps_thinking:
            return prompt
        spoke = (
            at
            for at, part in enumerate(prompt.parts)
            if part.owner == "messages user" and part.type in ("text", "note")
        )
        turn = max(spoke, default=0)
        parts = [
            part for at, part in enumerate(prompt.parts) if at > turn or not part.type.endswith("thinking")
        ]
        return prompt._replace(parts=parts, keys=[part.key for part in parts])

"""The tokens of each part of a request: estimates, corrected by the log's `usage`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import compress, count, filterfalse, repeat
from typing import Any

from ..core.errors import TokenBudgetError
from ..counting.estimator import estimator_for
from ..formats.anthropic.interpreter import load_blocks
from ..model.block import Block
from .prompts import DROPPED, UNLOGGED, Prompt, Prompts

_MAX_CORRECTION = 3  # usage that is further than this factor from the estimate is not believed in full


class Sizes:
    def __init__(self, prompts: Prompts) -> None:
        self._prompts, self._specs = prompts, prompts.specs
        # Both by tokenizer, and then by a part's key.
        self._estimated: dict[str, dict[int, int]] = defaultdict(lambda: {DROPPED: 0})
        self._measured: dict[str, dict[int, int]] = defaultdict(lambda: {DROPPED: 0})
        self._measured_sum = self._estimated_sum = 1

    def of(self, prompt: Prompt) -> list[int]:
        """Return the tokens of each part. The first also has what the API adds for tools."""
        sizes = self.of_keys(self._prompts.visible_keys(prompt), prompt.model)
        if prompt.tool_count and sizes:
            tool_prompt_tokens = self._specs.models.find(prompt.model).tool_prompt[0]  # for tool_choice auto
            sizes[0] += tool_prompt_tokens
        return sizes

    def of_keys(self, keys: Sequence[int], model: str) -> list[int]:
        """Return the tokens of the parts with these keys.

        A part that no `usage` covers is taken to be as far from its estimate as the others are.
        """
        known = self._measured[self._tokenizer(model)]
        try:
            return list(map(known.__getitem__, keys))
        except KeyError:
            scale = self._measured_sum / self._estimated_sum
            estimates = self.estimates(set(keys).difference(known), model)
            guessed = {key: round(size * scale) for key, size in estimates.items()}
            return list(map(known.get, keys, map(guessed.get, keys, repeat(0))))

    def measure(self, prompt: Prompt, total: int) -> list[int]:
        """Return the tokens of each part, given the request's real `total`, and remember them.

        Parts that were measured before keep their size. New ones share the rest, in proportion to their
        estimates. In a transcript, what is left over belongs to the system prompt and tools.
        """
        known = self._measured[self._tokenizer(prompt.model)]
        keys = self._prompts.visible_keys(prompt)
        unlogged_at = prompt.messages_start - 1  # in a transcript, the stand-in for system prompt and tools
        new = self.estimates([*filterfalse(known.__contains__, keys)], prompt.model)
        known.update(new)
        sizes = self.of(prompt)
        if (estimate := sum(new.values())) and not (prompt.is_partial and keys[unlogged_at] in new):
            scale = (total - sum(sizes) + estimate) / estimate
            scale = min(max(scale, 1 / _MAX_CORRECTION), _MAX_CORRECTION)
            known.update((key, round(size * scale)) for key, size in new.items())
            self._measured_sum += round(estimate * scale)
            self._estimated_sum += estimate
            for at in compress(count(), map(new.__contains__, keys)):
                sizes[at] += known[keys[at]] - new[keys[at]]
        if prompt.is_partial:
            sizes[unlogged_at] = known[keys[unlogged_at]] = max(sizes[unlogged_at] + total - sum(sizes), 0)
        return sizes

    def set(self, key: int, model: str, tokens: int) -> None:
        self._measured[self._tokenizer(model)][key] = tokens

    def estimates(self, keys: Collection[int], model: str) -> dict[int, int]:
        """Return the estimated tokens of the part with each key, uncorrected by any `usage`."""
        known, prompts = self._estimated[self._tokenizer(model)], self._prompts
        new = [key for key in dict.fromkeys(keys) if key not in known]
        contents = [(prompts.content(key), prompts.parts[key].owner) for key in new]
        known.update(zip(new, self.estimate_contents(contents, model), strict=True))
        return {key: known[key] for key in keys}

    def estimate_contents(self, contents: list[tuple[Any, str]], model: str) -> list[int]:
        """Return the estimated tokens of blocks and tools. Each comes with its `PromptPart.owner`."""
        estimator = estimator_for(self._specs, self._tokenizer(model), None)
        blocks = [None if owner == "tools" else self._load(content) for content, owner in contents]
        estimator.estimate_all(filter(None, blocks))  # much faster together than one by one
        sizes = []
        for (content, owner), block in zip(contents, blocks, strict=True):
            if owner == "tools":
                sizes.append(estimator.tool(content))
            else:
                sizes.append(estimator.block(block) + int(estimator.costs["turn"]) if block else 0)
        return sizes

    def _load(self, content: Any) -> Block | None:
        """Return the block, or None if it is a stand-in or one that the API would reject."""
        if content.get("type") == UNLOGGED:
            return None
        try:
            (block,) = load_blocks([content], self._specs, "content")
        except TokenBudgetError:
            return None
        return Block(block, self._specs)

    def _tokenizer(self, model: str) -> str:
        return self._specs.models.find(model).tokenizer

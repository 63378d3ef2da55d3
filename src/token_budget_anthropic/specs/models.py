"""Facts about models, compiled. `spec/schemas/models.json` says what each key means."""

import re
from functools import lru_cache
from typing import NamedTuple

from ..core.values import Json, omit

# What a platform, a date or an alias adds to a model's id.
_ADDITIONS = re.compile(r"^.*claude-|(-\d{8}|-latest|-v\d+(:\d+)?|@.*|\[.*\])+$")


class Platform(NamedTuple):
    name: str
    mark: str
    request_bytes: int
    image_bytes: int
    user_first: bool


class Model(NamedTuple):
    name: str  # such as "opus-4-6"; empty if no row knows the id
    platform: Platform
    tokenizer: str
    window: int
    keeps_thinking: bool
    binds_thinking: bool
    system_role: bool
    prefill: bool
    cache_minimum: int
    media_limit: int
    extra_frame: int
    tool_prompt: list[int]


class Models:
    def __init__(self, source: Json) -> None:
        self.tokenizers: dict[str, Json] = source["tokenizers"]
        self.builtin_tools: list[Json] = source["builtin_tools"]
        self.limits: Json = source["limits"]
        self._platforms = [Platform(**platform) for platform in source["platforms"]]
        self._defaults = source["defaults"]
        self._rows = {str(id): row for row in reversed(source["models"]) for id in row["ids"]}
        self.smallest_window: int = min({**self._defaults, **row}["window"] for row in source["models"])
        self.find = lru_cache(64)(self._find)

    def _find(self, id: str | None) -> Model:
        """Return the facts for an id in any platform's spelling. An unknown one gets the newest."""
        id = (id or "").lower()
        name = _ADDITIONS.sub("", id[-300:]).replace(".", "-")
        facts = omit({**self._defaults, **self._rows.get(name, {})}, "ids", "source")
        platform = next(platform for platform in self._platforms if platform.mark in id)
        return Model(name if name in self._rows else "", platform, **facts)

"""Facts about models, compiled. `spec/schemas/models.json` says what each key means."""

import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..core.errors import InputError, SpecError
from ..core.values import Json, omit

# What a platform, a date or an alias adds to a model's id.
_PREFIX_OR_SUFFIX = re.compile(r"^.*claude-|(-\d{8}|-latest|-v\d+(:\d+)?|@.*|\[.*\])+$")
_VERSION = r"\d{1,2}(?:-\d{1,2})?(?![\dk])"  # "4" or "4-6", but not the start of a date or of "100k"
_NAME = re.compile(rf"claude-(?:([a-z]+)-({_VERSION})|({_VERSION})-([a-z]+))")  # "opus-4-6" or "3-5-haiku"
_MAX_ID_LENGTH = 300  # only the end of a longer id is searched, which bounds the time that takes


class Platform(NamedTuple):
    """Where a model is served, and the limits there. `mark` is the text in a model's id that shows it."""

    name: str
    mark: str
    request_bytes: int
    image_bytes: int
    user_first: bool


class PdfHandling(NamedTuple):
    """Where a platform differs from Anthropic's API in what it shows a model of a PDF."""

    text_unless_cited: bool = False  # without citations, it sends the text and no images of the pages
    skipped_in_results: bool = False  # it leaves out a PDF that is in a tool result
    page_tokens: int | None = None  # for the image of one page, in place of the tokenizer's `page`


class Model(NamedTuple):
    """The facts about one model on one platform."""

    name: str  # such as "opus-4-6"; empty if the id names no Claude model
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
    # The rest can differ by the format in which the model is reached.
    assumed_window: int = 0  # for a model with no name
    is_other_family: bool = False  # whether it is known not to be Claude
    takes_markers: bool = True
    waived: frozenset[str] = frozenset()  # the rules that do not hold for it
    block_limits: tuple[tuple[str, int], ...] = ()  # how many blocks of a type a request may hold
    pdfs: PdfHandling | None = None


class Models:
    """The compiled `models.yaml`. `find` looks up a model by its id."""

    def __init__(self, source: Json) -> None:
        self.tokenizers: dict[str, Json] = source["tokenizers"]
        self.builtin_tools: list[Json] = source["builtin_tools"]
        self.limits: Json = source["limits"]
        self.other_families: Json = source["other_families"]
        self._platforms = [Platform(**platform) for platform in source["platforms"]]
        self._defaults, self._unknown = source["defaults"], source["unknown"]
        # Reversed, so that the first entry to list an id wins.
        self._facts_by_name = {str(id): row for row in reversed(source["models"]) for id in row["ids"]}
        self.smallest_window: int = min({**self._defaults, **row}["window"] for row in source["models"])
        self.find = lru_cache(64)(self._find)

    def _find(self, id: str | None, platform: str | None = None) -> Model:
        """Return the facts for a model id, which may be in any platform's form."""
        id = (id or "").lower()
        tail = id[-_MAX_ID_LENGTH:]
        hyphenated = tail.replace(".", "-").replace("_", "-")  # gateways write "4.6" or "4_6"
        name = self._short_name(hyphenated) or self._short_name(tail)
        facts = {**self._defaults, **(self._facts_by_name.get(name, {}) if name else self._unknown)}
        platforms = [p for p in self._platforms if (p.name == platform if platform else p.mark in id)]
        if not platforms:
            names = ", ".join(sorted({each.name for each in self._platforms}))
            raise InputError(f"must be one of {names}, not {platform!r:.60}", "platform")
        return Model(name, platforms[0], **omit(facts, "ids", "source"), assumed_window=self.smallest_window)

    def names_other_family(self, id: str) -> bool:
        """Tell whether an id names a family of models other than Claude, and has no hint of Claude."""
        families, tail = self.other_families, id.lower()[-_MAX_ID_LENGTH:]
        return bool(re.search(families["ids"], tail)) and not re.search(families["unless"], tail)

    def _short_name(self, id: str) -> str:
        """Return a name such as "opus-4-6" for an id, or "" if it is unknown.

        A version that is not listed gets a name only if it is newer than every listed one of its family.
        """
        if (bare := _PREFIX_OR_SUFFIX.sub("", id)) in self._facts_by_name:
            return bare
        if not (found := _NAME.search(id)):
            return ""
        family, version = found[1] or found[4], found[2] or found[3]
        for name in (f"{family}-{version}", f"{version}-{family}"):
            if name in self._facts_by_name:
                return name
        known = [_version_numbers(name) for name in self._facts_by_name if name.startswith(f"{family}-")]
        return f"{family}-{version}" if known and _version_numbers(version) > max(known) else ""


def with_gaps_filled(source: Json, shipped: Json, file: Path) -> Json:
    """Return a user's `models.yaml` with what it leaves out filled in.

    A tokenizer inherits from the one that its `like` names, or else from the shipped one of its name.
    """
    tokenizers: Json = {}
    for name, costs in source["tokenizers"].items():
        if "like" in costs:
            base = tokenizers.get(costs["like"])
        else:
            base = shipped.get("tokenizers", {}).get(name, {})
        if base is None or "table" not in base | costs:
            raise SpecError(f"{file}: tokenizers.{name}.like: must name a generation that stands above it.")
        tokenizers[name] = {**base, **costs, "names": [name, *base.get("names", ())]}
    for row in (source["defaults"], source.get("unknown", {}), *source["models"]):
        if "tokenizer" in row and row["tokenizer"] not in tokenizers:
            raise SpecError(f"{file}: tokenizer: `{row['tokenizer']}` is not in `tokenizers`. Add it there.")
    fallbacks = {key: shipped.get(key, {}) for key in ("unknown", "other_families")}
    return {**fallbacks, **source, "tokenizers": tokenizers}


def _version_numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name)]

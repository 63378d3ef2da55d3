"""The estimated tokens of one block, and of a request's tools and options."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import lru_cache
from json import dumps
from math import ceil
from numbers import Real
from typing import Any, Literal

from ..core.errors import InputError, TokenBudgetError
from ..core.values import Json, as_text, dig
from ..model.block import Block
from ..model.text import split_encoded
from ..specs import Specs
from ..specs.blocks import path
from ..specs.formats import OTHER_FAMILY_TOKENS
from ..specs.models import Model, PdfHandling
from .media import image_tokens, is_pdf, media_of, page_texts
from .text import cached_by_word, exact_counter, weights_of

Tokenizer = Callable[[str], int] | Literal["exact"] | None

ESTIMATE_ERROR = 0.08  # the safety margin on the built-in estimate, as a share of it
GIVEN_ERROR = 0.02  # the margin with a real tokenizer, since framing is still estimated


class Estimator:
    """Estimates tokens for one generation of Claude's tokenizer."""

    def __init__(
        self,
        specs: Specs,
        generation: str,
        tokenizer: Tokenizer,
        pdfs: PdfHandling | None,
        is_other_family: bool,
    ) -> None:
        self.specs = specs
        self._is_other_family = is_other_family
        self._pdfs = pdfs or PdfHandling()
        self.generation = generation
        self.costs: Json = specs.api["costs"] | specs.models.tokenizers[generation]
        self.error = ESTIMATE_ERROR if tokenizer is None else GIVEN_ERROR
        self.texts = _text_counter(self.costs, tokenizer)
        self.frames = {name: self.own(spec.frame) for name, spec in specs.blocks.items()}
        # A conversation never changes its `tokenizer`.
        self._cache_key = f"estimate {generation} {pdfs} {is_other_family}"
        self._name_tokens = cached_by_word(self.text, 1024)  # tools' and arguments' names often repeat

    def with_text_cache(self, known: dict[int, int]) -> "Estimator":
        """Return a copy that counts each text only once. `known` holds the tokens, by a hash of the text."""

        def texts(given: Sequence[str]) -> list[int]:
            keys = [hash((self.generation, text)) for text in given]
            if new := {key: text for key, text in zip(keys, given, strict=True) if key not in known}:
                known.update(zip(new, self.texts([*new.values()]), strict=True))
            return [known[key] for key in keys]

        caching = copy(self)
        caching.texts = texts
        return caching

    def own(self, figures: Json) -> int:
        """From a mapping of tokenizer generations to numbers, return this generation's, or its base's."""
        return next((int(figures[name]) for name in self.costs["names"] if name in figures), 0)

    def converted(self, tokens: int, generation: str) -> int:
        """Convert a count by another generation's tokenizer to roughly what this one would count."""
        ours, theirs = self.costs, self.specs.models.tokenizers.get(generation, self.costs)
        scale = ours.get("text_scale", 1) / theirs.get("text_scale", 1)
        return round(tokens * float(scale * ours["density"] / theirs["density"]))

    def block(self, block: Block) -> int:
        """Return a block's tokens. The result is cached on the block."""
        if self._cache_key not in block.__dict__:
            self.estimate_all([block])
        tokens: int = block.__dict__[self._cache_key]
        return tokens

    def estimate_all(self, blocks: Iterable[Block]) -> None:
        """Put each block's estimate in its cache. Texts are counted much faster together than one by one."""
        new = [block for block in blocks if self._cache_key not in block.__dict__]
        if nested := [child for block in new for child in block.children]:
            self.estimate_all(nested)
        texts: list[str] = []
        pending = []  # for each block, its tokens so far and the range of `texts` that is still to be added
        for block in new:
            start = len(texts)
            tokens = self._count_non_text_and_collect_texts(block, texts)
            pending.append((block, tokens, start, len(texts)))
        counts = self.texts(texts)
        for block, tokens, start, end in pending:
            tokens += sum(counts[start:end])
            if block.spec.citable and cites_enabled(block) and not media_of(block):
                tokens = round(tokens * self.costs["citing"])
            block.__dict__[self._cache_key] = tokens + self.frames.get(block.spec.type, 0)

    def remember(self, block: Block, tokens: int) -> None:
        """Put an estimate in the block's cache."""
        block.__dict__[self._cache_key] = tokens

    def text(self, text: str) -> int:
        return self.texts([text])[0]

    def json(self, value: Any) -> int:
        return self.text(_text_or_json(value))

    def _count_non_text_and_collect_texts(self, block: Block, texts: list[str]) -> int:
        """Return the tokens of a block's media, ciphertext, names and children; append its texts to `texts`.

        The caller counts those texts in one batch. `spec.cost` lists the fields that cost tokens, by kind.
        """
        spec = block.spec
        tokens = spec.rate.price(block.data) if spec.rate else 0
        if not spec.type:  # no spec knows this block, so all of its JSON counts
            readable, encoded = split_encoded(block.data)
            texts.append(as_text(readable))
            tokens += sum(map(self._encoded_tokens, encoded))
        if spec.cites and type(citations := block.data.get(spec.cites)) is list:
            tokens += self.costs.get("citation", 0) * len(citations)
        for keys, kind in spec.cost:
            value = block.data.get(keys[0]) if len(keys) == 1 else dig(block.data, keys)
            if value is None:
                continue
            if kind == "pixels":
                tokens += self._image_tokens(block)
            elif kind == "pages":
                tokens += self._document_tokens(block, value)
            elif kind in ("sealed", "reasoning") and type(value) is str:
                tokens += self._encrypted_tokens(block, kind, value)
            elif kind == "name" and type(value) is str:
                tokens += 2 * self._name_tokens(value)
            elif kind == "content" and block.children:
                tokens += self._children_tokens(block)
            elif kind == "arguments" and type(value) is dict:
                tokens += self.costs["argument"] * len(value) + sum(map(self._name_tokens, value))
                texts += map(_text_or_json, value.values())
            else:
                texts.append(_text_or_json(value))
        return tokens

    def _children_tokens(self, block: Block) -> int:
        """Return the tokens of the blocks inside a block. In a tool result, media has framing of its own."""
        if not block.is_result:
            return sum(map(self.block, block.children))
        shown = [child for child in block.children if not (self._pdfs.skipped_in_results and is_pdf(child))]
        framing: int = self.costs.get("media_in_result", 0)
        return sum(self.block(child) + (framing if media_of(child) else 0) for child in shown)

    def _encrypted_tokens(self, block: Block, kind: str, value: str) -> int:
        """Estimate the tokens hidden in base64 ciphertext.

        A thinking block's signature ("reasoning") also covers its visible text, which is subtracted.
        """
        size = len(value) * 3 // 4  # base64 has four characters for three bytes
        if kind == "reasoning":
            visible = (dig(block.data, keys) for keys, other_kind in block.spec.cost if other_kind != kind)
            visible_bytes = sum(len(str(text).encode("utf-8", "replace")) for text in visible)
            size -= self.costs["signature_bytes"] + visible_bytes
        return max(round(size / float(self.costs["hidden_bytes_per_token"])), 0)

    def _encoded_tokens(self, data: str) -> int:
        """Guess the tokens in base64 of an unknown kind: as ciphertext, but at most as an unseen file."""
        as_ciphertext = round(len(data) * 3 / 4 / float(self.costs["hidden_bytes_per_token"]))
        return min(as_ciphertext, int(self.specs.models.limits["unseen_document"]))

    def _image_tokens(self, block: Block) -> int:
        """Estimate an image from its dimensions. If they are unknown, assume the largest."""
        if self._is_other_family and type(stated := block.data.get(OTHER_FAMILY_TOKENS)) is int:
            return stated
        media = media_of(block)
        most = int(self.costs["image_tokens"])
        if not media or not media.width:
            return most
        return image_tokens(
            media.width,
            media.height,
            edge=self.costs["image_edge"],
            most=most,
            patch=self.costs["image_patch"],
        )

    def _document_tokens(self, block: Block, source: Any) -> int:
        """Estimate a document: its text, or for a PDF an image and the average text of each page."""
        media = media_of(block)
        if media is None:
            return self._text_source_framing(source["type"]) + self.json(source.get("data") or "")
        if not media.pages:
            return int(self.specs.models.limits["unseen_document"])
        sampled_pages = page_texts(block)
        citing_factor = float(self.costs["citing"]) if cites_enabled(block) else 1
        text_per_page = sum(self.texts(sampled_pages)) / max(len(sampled_pages), 1) * citing_factor
        if self._pdfs.text_unless_cited and not cites_enabled(block):
            framing = self._text_source_framing(self.specs.api["sources"]["plain"]["type"])
            return round(framing + media.pages * text_per_page)
        image_per_page = int(self._pdfs.page_tokens or self.costs["page"])
        return round(media.pages * (image_per_page + text_per_page))

    def _text_source_framing(self, source_type: str) -> int:
        """Return the tokens that the API puts around a document whose source is text."""
        return int(self.costs[self.specs.api["written_sources"][source_type]])

    def tool(self, tool: Json) -> int:
        """Return the tokens of one tool's definition."""
        kind = tool.get("type")
        if kind in (None, "custom"):
            shown = {"description": tool["description"]} if tool.get("description") else {}
            shown |= {"name": tool.get("name"), "parameters": tool.get("input_schema")}
            examples = self.json(tool["input_examples"]) if tool.get("input_examples") else 0
            return int(self.costs["tool"]) + self.json(shown) + examples
        builtins = self.specs.models.builtin_tools
        return next((self.own(builtin) for builtin in builtins if str(kind).startswith(builtin["type"])), 0)

    def _implied_tools(self, tools: list[Json]) -> list[Json]:
        """Return the built-in tools that the API adds when some tool may be called from code."""
        code_tool = self.specs.models.limits["implicit_tool"]
        if not any(code_tool in str(tool.get("allowed_callers")) for tool in tools):
            return []
        declared = any(code_tool in str(tool.get("type")) for tool in tools)
        return [{"type": "allowed_callers"}, *([] if declared else [{"type": code_tool}])]

    def overhead_by_cause(self, model: Model, tools: list[Json], options: Json) -> dict[str, int]:
        """Return the tokens that a request costs outside its system prompt and messages, by cause."""
        costs = self.costs
        by_cause = {"framing": costs["request"] + model.extra_frame}
        if self.specs.asks_for("manual_thinking", options):
            by_cause["framing"] += costs["manual_thinking"]
        if tools or options.get("mcp_servers"):
            choice = dig(options, ("tool_choice", "type"))
            if_auto, if_any, if_named = model.tool_prompt
            prompt = if_any if choice == "any" else if_named if choice == "tool" else if_auto
            if choice in ("any", "tool") and dig(options, ("tool_choice", "disable_parallel_tool_use")):
                prompt += costs["serial_calls"]
            loaded = [tool for tool in tools if not tool.get("defer_loading")]
            by_cause["tool prompt"] = prompt + (costs["deferred_tools"] if len(loaded) < len(tools) else 0)
            by_cause["tools"] = sum(map(self.tool, loaded + self._implied_tools(tools)))
        output_format = dig(options, ("output_config", "format")) or options.get("output_format")
        if output_format:
            schema = dumps(dig(output_format, ("schema",)), indent=2, ensure_ascii=False)
            by_cause["output format"] = costs["output_format"] + self.text(schema)
        return by_cause


def estimator_for(
    specs: Specs,
    generation: str,
    tokenizer: Any,
    pdfs: PdfHandling | None = None,
    is_other_family: bool = False,
) -> Estimator:
    """Check a `tokenizer` option, and return an estimator that uses it."""
    if callable(tokenizer):
        return Estimator(specs, generation, tokenizer, pdfs, is_other_family)
    if not (tokenizer is None or (type(tokenizer) is str and tokenizer == "exact")):
        raise InputError("must be 'exact', or a function from a text to its number of tokens", "tokenizer")
    return _shared_estimator(specs, generation, tokenizer, pdfs, is_other_family)


_shared_estimator = lru_cache(16)(Estimator)


def cites_enabled(block: Block) -> bool:
    """Tell whether a block, such as a document, has citations turned on."""
    switch = block.spec.citable and block.spec.citable.switch
    return bool(switch and dig(block.data, path(switch)))


def _text_or_json(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if type(value) is str else as_text(value)


def _text_counter(costs: Json, tokenizer: Tokenizer) -> Callable[[Sequence[str]], list[int]]:
    """Return a function from texts to the tokens in each."""
    if callable(tokenizer):
        return lambda texts: [_checked_count(tokenizer(text)) for text in texts]
    count_all = _exact_counter(costs["ctok"]) if tokenizer else weights_of(costs["table"]).count_all
    if "text_scale" not in costs:
        return count_all
    return lambda texts: [ceil(tokens * costs["text_scale"]) for tokens in count_all(texts)]


def _exact_counter(version: str) -> Callable[[Sequence[str]], list[int]]:
    try:
        count = exact_counter(version)
    except ImportError:
        raise TokenBudgetError("tokenizer='exact' needs Python 3.12 or newer and the `exact` extra") from None
    return lambda texts: list(map(count, texts))


def _checked_count(tokens: Any) -> int:
    """Return what the user's tokenizer gave as a whole number, or raise if it is no count."""
    if not isinstance(tokens, Real) or not 0 <= float(tokens) < 1e15:
        raise InputError(f"must return a number of tokens, not {tokens!r:.60}", "tokenizer")
    return ceil(float(tokens))

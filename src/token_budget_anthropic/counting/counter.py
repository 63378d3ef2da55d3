"""The price of one block, and of a request's tools and options."""

from collections.abc import Callable
from functools import lru_cache
from json import dumps
from math import ceil
from numbers import Real
from typing import Any, Literal

from ..core.errors import InputError, TokenBudgetError
from ..core.values import Json, as_text, dig
from ..model.block import Block, walk
from ..specs import Specs
from ..specs.blocks import path
from ..specs.models import Model
from .media import image_tokens, media_of
from .text import estimator, exact_counter

Tokenizer = Callable[[str], int] | Literal["exact"] | None

ESTIMATE_ERROR = 0.08  # headroom for what the fitted table has counted
GIVEN_ERROR = 0.02  # and for what the user's tokenizer has, since framing is still estimated
_ENVELOPE = 290  # bytes of a signature that hold no reasoning
_CITING = 1.35  # a citable text is sent sentence by sentence, each with a marker


class Price:
    """A block's tokens: an estimate, scaled by what `usage` has shown."""

    __slots__ = ("counter", "estimate", "guess", "measured", "scale", "tokens", "unseen")

    def __init__(self, scale: float = 1, measured: str | None = None) -> None:
        self.scale = scale
        self.measured = measured  # the tokenizer generation under which `usage` confirmed it
        self.counter: Counter | None = None
        self.estimate = self.tokens = 0
        self.guess = 0  # the tokens that nothing has confirmed
        self.unseen = False  # whether the estimate is a stand-in for something that cannot be read


class Counter:
    """Prices things under one tokenizer generation."""

    def __init__(self, specs: Specs, generation: Any, tokenizer: Tokenizer) -> None:
        self.specs = specs
        self.generation: str = generation
        self.costs = specs.models.tokenizers[generation]
        self.error = ESTIMATE_ERROR if tokenizer is None else GIVEN_ERROR
        self.text = _text_counter(generation, tokenizer)
        self._name = lru_cache(1024)(self.text)  # tools' and arguments' names come again and again

    def price(self, block: Block) -> Price:
        block = block.origin or block
        price: Price = block.price
        if price is None:
            price = block.price = Price()
        if price.counter is not self:
            price.estimate = self.estimate(block)
            price.tokens = round(price.estimate * price.scale)
            price.guess = 0 if price.measured == self.generation else price.tokens
            price.unseen = bool(block.spec.media or (block.spec.holds and block.children)) and _unseen(block)
            price.counter = self
        return price

    def estimate(self, block: Block) -> int:
        spec = block.spec
        if not spec.type:
            return self.json(block.data)
        tokens = 0
        for at, kind in spec.cost:
            value = block.data.get(at[0]) if len(at) == 1 else dig(block.data, at)
            if value is None:
                continue
            if type(value) is str and kind in ("text", "content"):
                tokens += self.text(value)
            else:
                tokens += self._field(block, kind, value)
        if spec.citable and cites_enabled(block) and not block.media:
            tokens = round(tokens * _CITING)
        return tokens + spec.frame[self.generation]

    def json(self, value: Any) -> int:
        return self.text(value if type(value) is str else as_text(value))

    def _field(self, block: Block, kind: str, value: Any) -> int:
        if kind == "content" and block.children:
            return sum(self.price(child).tokens for child in block.children)
        if kind == "arguments" and type(value) is dict:
            return sum(
                self.costs["argument"] + self._name(key) + self.json(item) for key, item in value.items()
            )
        if kind == "name" and type(value) is str:
            return 2 * self._name(value)
        if kind in ("sealed", "reasoning") and type(value) is str:
            return self._sealed(block, kind, value)
        if kind == "pixels":
            return self._image(block)
        if kind == "pages":
            return self._document(block, value)
        return self.json(value)

    def _sealed(self, block: Block, kind: str, value: str) -> int:
        size = len(value) * 3 // 4
        if kind == "reasoning":
            shown = (dig(block.data, at) for at, how in block.spec.cost if how == "text")
            size -= _ENVELOPE + sum(len(str(text).encode("utf-8", "replace")) for text in shown)
        return max(round(size / float(self.costs["hidden_bytes_per_token"])), 0)

    def _image(self, block: Block) -> int:
        media, most = media_of(block), int(self.costs["image_tokens"])
        if not media or not media.width:
            return most
        return image_tokens(media.width, media.height, self.costs["image_edge"], most)

    def _document(self, block: Block, source: Any) -> int:
        media = media_of(block)
        if media is None:
            return int(self.costs["document"]) + self.json(dig(source, ("data",)) or "")
        if not media.pages:
            return int(self.specs.models.limits["unseen_document"])
        text = sum(map(self.text, media.texts)) / len(media.texts) * (_CITING if cites_enabled(block) else 1)
        return round(media.pages * (int(self.costs["page"]) + text))

    def tool(self, tool: Json) -> int:
        """Return the tokens of one tool's definition."""
        kind = tool.get("type")
        if kind in (None, "custom"):
            shown = {"description": tool.get("description") or "", "name": tool.get("name")}
            shown["parameters"] = tool.get("input_schema")
            examples = self.json(tool["input_examples"]) if tool.get("input_examples") else 0
            return int(self.costs["tool"]) + self.json(shown) + examples
        rows = self.specs.models.builtin_tools
        return next((int(row[self.generation]) for row in rows if str(kind).startswith(row["type"])), 0)

    def _implied(self, tools: list[Json]) -> list[Json]:
        """A tool that code may call brings in the tool that runs code, and instructions for it."""
        runner = self.specs.models.limits["implicit_tool"]
        if not any(runner in str(tool.get("allowed_callers")) for tool in tools):
            return []
        declared = any(runner in str(tool.get("type")) for tool in tools)
        return [{"type": "allowed_callers"}, *([] if declared else [{"type": runner}])]

    def surroundings(self, model: Model, tools: list[Json], options: Json) -> dict[str, int]:
        """Return the tokens that a request costs outside its system prompt and messages, by cause."""
        costs = self.costs
        parts = {"framing": costs["request"] + model.extra_frame}
        if dig(options, ("thinking", "type")) == "enabled":
            parts["framing"] += costs["manual_thinking"]
        if tools or options.get("mcp_servers"):
            choice = dig(options, ("tool_choice", "type"))
            prompt = model.tool_prompt[1 if choice == "any" else 2 if choice == "tool" else 0]
            if choice in ("any", "tool") and dig(options, ("tool_choice", "disable_parallel_tool_use")):
                prompt += costs["serial_calls"]
            loaded = [tool for tool in tools if not tool.get("defer_loading")]
            parts["tool prompt"] = prompt + (costs["deferred_tools"] if len(loaded) < len(tools) else 0)
            parts["tools"] = sum(map(self.tool, loaded + self._implied(tools)))
        shape = dig(options, ("output_config", "format")) or options.get("output_format")
        if shape:
            schema = dumps(dig(shape, ("schema",)), indent=2, ensure_ascii=False)
            parts["output format"] = costs["output_format"] + self.text(schema)
        return parts


def counter_for(specs: Specs, generation: str, tokenizer: Tokenizer) -> Counter:
    return (
        Counter(specs, generation, tokenizer)
        if callable(tokenizer)
        else _shared(specs, generation, tokenizer)
    )


_shared = lru_cache(16)(Counter)


def check_tokenizer(tokenizer: Any) -> Tokenizer:
    if not (tokenizer is None or callable(tokenizer) or (type(tokenizer) is str and tokenizer == "exact")):
        raise InputError("must be 'exact', or a function from a text to its number of tokens", "tokenizer")
    checked: Tokenizer = tokenizer
    return checked


def cites_enabled(block: Block) -> bool:
    switch = block.spec.citable and block.spec.citable.switch
    return bool(switch and dig(block.data, path(switch)))


def _unseen(block: Block) -> bool:
    return any(media and not (media.width or media.pages) for media in map(media_of, walk([block])))


def _text_counter(generation: Any, tokenizer: Tokenizer) -> Callable[[str], int]:
    if tokenizer is None:
        return estimator(generation)
    if isinstance(tokenizer, str):
        try:
            return exact_counter(generation)
        except ImportError:
            raise TokenBudgetError(
                "tokenizer='exact' needs Python 3.12 or newer and the `exact` extra"
            ) from None

    def checked(text: str) -> int:
        tokens: Any = tokenizer(text)
        if not isinstance(tokens, Real) or not 0 <= float(tokens) < 1e15:
            raise InputError(f"must return a number of tokens, not {tokens!r:.60}", "tokenizer")
        return ceil(float(tokens))

    return checked

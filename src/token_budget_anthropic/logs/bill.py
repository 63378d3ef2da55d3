"""Where the money went: by the price of the tokens, by what they held, and item by item."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ..core.values import Json, dig
from ..counting.prices import Prices, Rates, find_rates
from ..counting.usage import Usage, price_usage
from .calls import Call
from .differences import describe, tool_name
from .prompts import UNLOGGED, Part, Prompt, Prompts
from .sizes import Sizes

_ITEMS = 10  # of the costliest that are named
_USUAL_RATIOS = Rates(1, 5, 0.1, 1.25, 2, 0)  # for a model whose cost is known and whose rates are not


class TokenPrices(NamedTuple):
    """Dollars for one token of each kind, as one request paid them."""

    read: float = 0
    written_1h: float = 0
    written_5m: float = 0
    fresh: float = 0
    output: float = 0

    def of_input(self, read: float, written_1h: float, written_5m: float, fresh: float) -> float:
        return (
            read * self.read
            + written_1h * self.written_1h
            + written_5m * self.written_5m
            + fresh * self.fresh
        )


def input_tokens(usage: Usage) -> tuple[int, int, int, int]:
    """Return the tokens in the prompt's order: read, written for an hour or for five minutes, and fresh."""
    return (
        usage.cache_read_input_tokens,
        usage.ephemeral_1h_input_tokens,
        usage.ephemeral_5m_input_tokens,
        usage.input_tokens,
    )


def priced(usage: Any, call: Call, prices: Prices | None) -> Usage:
    """Return a reply's `usage` with its cost, at the prices of the call's model and date."""
    served = dig(call.reply, ("model",))
    return price_usage(usage, call.model, served=served, time=call.date, prices=prices)


def token_prices(usage: Usage, call: Call, prices: Prices | None) -> TokenPrices:
    """Split a reply's cost in the ratios of its model's rates, so that any discount carries over."""
    if not usage.cost:
        return TokenPrices()
    rates = find_rates(call.model, usage.total_input_tokens, time=call.date, own=prices) or _USUAL_RATIOS
    listed = TokenPrices(
        *(rate or 0 for rate in (rates.cache_read, rates.cache_write_1h, rates.cache_write_5m)),
        *(rate or 0 for rate in (rates.input, rates.output)),
    )
    searches = usage.web_search_requests * (rates.web_search or 0) / 1000
    list_price = listed.of_input(*input_tokens(usage)) + usage.output_tokens * listed.output
    scale = max(usage.cost - searches, 0) / (list_price or 1)
    return TokenPrices(*(rate * scale for rate in listed))


class Bill:
    """Adds up requests. Those of a model with no price add their tokens, and no dollars."""

    def __init__(self, prompts: Prompts, sizes: Sizes) -> None:
        self._prompts, self._sizes = prompts, sizes
        self._is_priced = False
        self._by_price: dict[str, list[float]] = defaultdict(lambda: [0, 0])  # tokens and dollars
        self._beside_parts: dict[str, list[float]] = defaultdict(lambda: [0, 0])
        self._by_part = np.zeros((3, 1024))  # tokens, dollars and times sent, by key
        self._first_seen: list[tuple[int, str]] = []  # the request's number and model, by key

    def add(
        self,
        number: int,
        usage: Usage,
        prices: TokenPrices,
        prompt: Prompt | None,
        sizes: list[int],
        prompt_tokens: int,
    ) -> None:
        """Add a request's cost to each table. A part of the prompt pays the price at its position.

        `prompt_tokens` is how many of the input tokens were the prompt's. Server tools' passes had the rest.
        """
        self._is_priced |= usage.cost is not None and usage.total_input_tokens > 0
        tokens = input_tokens(usage)
        costs = [count * price for count, price in zip(tokens, prices, strict=False)]
        output = usage.output_tokens * prices.output
        for name, count, cost in zip(_PRICE_NAMES, tokens, costs, strict=True):
            _add(self._by_price[name], count, cost)
        for table in (self._by_price, self._beside_parts):
            _add(table["output"], usage.output_tokens, output)
            if usage.web_search_requests:
                _add(table["web searches"], 0, (usage.cost or 0) - sum(costs) - output)
        if not prompt or not (estimate := sum(sizes)):
            _add(self._beside_parts["requests not in the log"], sum(tokens), sum(costs))
            return
        own = min(prompt_tokens, sum(tokens))
        scaled = np.array([0, *sizes]) * (own / estimate)
        paid_up_to = np.interp(scaled.cumsum(), np.cumsum([0, *tokens]), np.cumsum([0, *costs]))
        if own < sum(tokens):
            _add(self._beside_parts["server tools' passes"], sum(tokens) - own, sum(costs) - paid_up_to[-1])
        self._make_room(number, prompt.model)
        keys = np.array(prompt.keys)
        for totals, added in zip(
            self._by_part, (scaled[1:], np.diff(paid_up_to), 1.0 * (scaled[1:] > 0)), strict=True
        ):
            np.add.at(totals, keys, added)

    def to_json(self) -> Json:
        """Return the total, its tables by price and by content, and the costliest single parts."""
        by_content = defaultdict(lambda: [0.0, 0.0], {k: v[:] for k, v in self._beside_parts.items()})
        sent = np.flatnonzero(self._by_part[2]).tolist()
        for key in sent:
            tokens, cost, _ = self._by_part[:, key].tolist()
            for name, share in self._kinds(self._prompts.parts[key]).items():
                _add(by_content[name], tokens * share, cost * share)
        items = [key for key in sent if self._prompts.parts[key].type != UNLOGGED]
        items.sort(key=self._by_part[int(self._is_priced)].__getitem__, reverse=True)
        return {
            "cost": self._dollars(sum(cost for _, cost in self._by_price.values())),
            "by_price": self._table(self._by_price),
            "by_content": self._table(by_content),
            "costliest": [self._item(key) for key in items[:_ITEMS]],
        }

    def _make_room(self, number: int, model: str) -> None:
        """Grow the totals to hold every part read so far, and note the request that brought new ones."""
        known = len(self._prompts.parts)
        self._first_seen += [(number, model)] * (known - len(self._first_seen))
        if known > self._by_part.shape[1]:
            self._by_part = np.pad(self._by_part, ((0, 0), (0, known)))

    def _kinds(self, part: Part) -> dict[str, float]:
        """Return the row of the bill that a part belongs to. A result's media have a row of their own."""
        if not part.is_result or not part.media:
            return {self._kind(part): 1}
        result, model = self._prompts.content(part.key), self._first_seen[part.key][1]
        text = [block for block in result["content"] if dig(block, ("type",)) not in ("image", "document")]
        share = self._sizes.estimate_content(result | {"content": text}, part.owner, model)
        share_of_text = min(share / (self._sizes.estimate(part.key, model) or 1), 1)
        return {self._kind(part): share_of_text, "media": 1 - share_of_text}

    def _kind(self, part: Part) -> str:
        """Return the name of the row of the bill by content that a part belongs to."""
        if part.type == UNLOGGED:
            return "system prompt and tools"
        if part.owner in ("system", "tools"):
            return "system prompt" if part.owner == "system" else "tool definitions"
        if part.is_call or part.is_result:
            return f"{'calls' if part.is_call else 'results'} of {tool_name(self._prompts, part)}"
        if part.is_thinking or part.media:
            return "media" if part.media else "thinking"
        return "reply text" if part.owner == "assistant" else "user text"

    def _item(self, key: int) -> Json:
        """Describe the part with this key, with its average size and all that it cost."""
        tokens, cost, times = self._by_part[:, key].tolist()
        name, excerpt = describe(self._prompts, self._prompts.parts[key])
        return {
            "name": name,
            "excerpt": excerpt,
            "request": self._first_seen[key][0],
            "tokens": round(tokens / times),
            "times_sent": round(times),
            "cost": self._dollars(cost),
        }

    def _table(self, rows: dict[str, list[float]]) -> list[Json]:
        """Return the rows, costliest first. Each is given as its tokens and its dollars."""
        ordered = sorted(rows.items(), key=lambda row: row[1][::-1], reverse=True)
        whole = _rounded_to_sum([tokens for _, (tokens, _) in ordered])
        return [
            {"name": name, "tokens": tokens, "cost": self._dollars(cost)}
            for (name, (_, cost)), tokens in zip(ordered, whole, strict=True)
            if tokens or cost
        ]

    def _dollars(self, cost: float) -> float | None:
        return round(float(cost), 9) if self._is_priced else None


_PRICE_NAMES = ("cache reads", "cache writes", "cache writes", "fresh input")


def _add(row: list[float], tokens: float, cost: float) -> None:
    row[0] += tokens
    row[1] += cost


def _rounded_to_sum(values: list[float]) -> list[int]:
    """Round the values so that they add up to their rounded sum."""
    return list(map(int, np.diff(np.cumsum([0, *values]).round())))

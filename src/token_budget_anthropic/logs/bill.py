"""Where the money went: by the price of the tokens, by what they held, and item by item."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import inf
from typing import Any, NamedTuple

from ..core.values import Json, dig
from ..counting.prices import Prices, Rates, find_rates
from ..counting.usage import Usage, price_usage
from .calls import Call
from .differences import describe, tool_name
from .prompts import UNLOGGED, Prompt, PromptPart, Prompts
from .sizes import Sizes

_ITEMS = 10  # of the costliest that are named
# For a model whose cost is known and whose rates are not.
_USUAL_RATIOS = Rates(input=1, output=5, cache_read=0.1, cache_write_5m=1.25, cache_write_1h=2, web_search=0)


class InputTokens(NamedTuple):
    """A request's input tokens by how they are billed, in the order in which they stand in the prompt."""

    read: int = 0
    written_1h: int = 0
    written_5m: int = 0
    fresh: int = 0  # neither read from the cache nor written to it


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


def input_tokens(usage: Usage) -> InputTokens:
    return InputTokens(
        read=usage.cache_read_input_tokens,
        written_1h=usage.ephemeral_1h_input_tokens,
        written_5m=usage.ephemeral_5m_input_tokens,
        fresh=usage.input_tokens,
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
        read=rates.cache_read or 0,
        written_1h=rates.cache_write_1h or 0,
        written_5m=rates.cache_write_5m or 0,
        fresh=rates.input or 0,
        output=rates.output or 0,
    )
    searches = usage.web_search_requests * (rates.web_search or 0) / 1000  # priced per thousand
    list_price = listed.of_input(*input_tokens(usage)) + usage.output_tokens * listed.output
    scale = max(usage.cost - searches, 0) / (list_price or 1)
    return TokenPrices(*(rate * scale for rate in listed))


@dataclass
class _Total:
    tokens: float = 0
    cost: float = 0

    def add(self, tokens: float, cost: float) -> None:
        self.tokens += tokens
        self.cost += cost


@dataclass(slots=True)
class _PartTotal:
    """What one part of a prompt came to, over all the requests that held it."""

    first_request: int
    first_model: str
    tokens: float = 0
    cost: float = 0
    times_sent: int = 0


class Bill:
    """Adds up requests. Those of a model with no price add their tokens, and no dollars."""

    def __init__(self, prompts: Prompts, sizes: Sizes) -> None:
        self._prompts, self._sizes = prompts, sizes
        self._is_priced = False
        self._by_price: dict[str, _Total] = defaultdict(_Total)
        self._outside_prompts: dict[str, _Total] = defaultdict(_Total)
        self._part_totals: list[_PartTotal] = []  # by each part's key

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
            self._by_price[name].add(count, cost)
        for table in (self._by_price, self._outside_prompts):
            table["output"].add(usage.output_tokens, output)
            if usage.web_search_requests:
                table["web searches"].add(0, (usage.cost or 0) - sum(costs) - output)
        if not prompt or not (estimate := sum(sizes)):
            self._outside_prompts["requests not in the log"].add(sum(tokens), sum(costs))
            return
        in_prompt = min(prompt_tokens, sum(tokens))
        if in_prompt < sum(tokens):
            bounds = (max(end - in_prompt, 0) for end in accumulate(tokens, initial=0))
            beyond = [end - start for start, end in pairwise(bounds)]
            self._outside_prompts["server tools' passes"].add(sum(beyond), prices.of_input(*beyond))
        new_parts = self._prompts.parts[len(self._part_totals) :]
        self._part_totals += [_PartTotal(number, prompt.model) for _ in new_parts]
        self._charge_parts(prompt.keys, sizes, in_prompt / estimate, tokens, prices)

    def _charge_parts(
        self, keys: list[int], sizes: list[int], scale: float, tokens: InputTokens, prices: TokenPrices
    ) -> None:
        """Hand out a request's tokens to its parts in order. Each part takes its size times `scale`."""
        totals = self._part_totals
        at_each_price = zip(tokens, prices, strict=False)
        left = price = 0.0  # the tokens that remain at the current price
        for key, size in zip(keys, sizes, strict=True):
            if unpaid := size * scale:
                total = totals[key]
                total.tokens += unpaid
                total.times_sent += 1
                while unpaid > left:
                    total.cost += left * price
                    unpaid -= left
                    left, price = next(at_each_price, (inf, 0))
                total.cost += unpaid * price
                left -= unpaid

    def to_json(self) -> Json:
        """Return the total cost, its breakdown by price and by content, and the costliest single blocks."""
        parts = self._prompts.parts
        sent = {key: total for key, total in enumerate(self._part_totals) if total.times_sent}
        by_content = defaultdict(
            _Total, {name: replace(each) for name, each in self._outside_prompts.items()}
        )
        for key, total in sent.items():
            for category, share in self._content_shares(parts[key]).items():
                by_content[category].add(total.tokens * share, total.cost * share)
        ranks = {
            key: total.cost if self._is_priced else total.tokens
            for key, total in sent.items()
            if parts[key].type != UNLOGGED
        }
        costliest = sorted(ranks, key=ranks.__getitem__, reverse=True)[:_ITEMS]
        return {
            "cost": self._dollars(sum(total.cost for total in self._by_price.values())),
            "by_price": self._table_json(self._by_price),
            "by_content": self._table_json(by_content),
            "costliest": [self._item_json(key) for key in costliest],
        }

    def _content_shares(self, part: PromptPart) -> dict[str, float]:
        """Return the share of a part's tokens in each category. Media in a result count as "media"."""
        if not part.is_result or not part.media:
            return {self._category(part): 1}
        result, model = self._prompts.content(part.key), self._part_totals[part.key].first_model
        text = [block for block in result["content"] if dig(block, ("type",)) not in ("image", "document")]
        (text_tokens,) = self._sizes.estimate_contents([(result | {"content": text}, part.owner)], model)
        share_of_text = min(text_tokens / (self._sizes.estimates([part.key], model)[part.key] or 1), 1)
        return {self._category(part): share_of_text, "media": 1 - share_of_text}

    def _category(self, part: PromptPart) -> str:
        """Return the category under which the bill by content lists a part, such as "user text"."""
        if part.type == UNLOGGED:
            return "system prompt and tools"
        if part.owner in ("system", "tools"):
            return "system prompt" if part.owner == "system" else "tool definitions"
        if part.is_call or part.is_result:
            return f"{'calls' if part.is_call else 'results'} of {tool_name(self._prompts, part)}"
        if part.note:
            return "records and summaries"
        if part.is_thinking or part.media:
            return "media" if part.media else "thinking"
        return "reply text" if part.owner == "assistant" else "user text"

    def _item_json(self, key: int) -> Json:
        """Describe the part with this key, with its average size and all that it cost."""
        total = self._part_totals[key]
        name, excerpt = describe(self._prompts, self._prompts.parts[key])
        return {
            "name": name,
            "excerpt": excerpt,
            "request": total.first_request,
            "tokens": round(total.tokens / total.times_sent),
            "times_sent": total.times_sent,
            "cost": self._dollars(total.cost),
        }

    def _table_json(self, totals: dict[str, _Total]) -> list[Json]:
        """Return the name, tokens and cost of each total that is not empty, costliest first."""
        names = sorted(totals, key=lambda name: (totals[name].cost, totals[name].tokens), reverse=True)
        whole_tokens = _rounded_to_sum([totals[name].tokens for name in names])
        return [
            {"name": name, "tokens": tokens, "cost": self._dollars(totals[name].cost)}
            for name, tokens in zip(names, whole_tokens, strict=True)
            if tokens or totals[name].cost
        ]

    def _dollars(self, cost: float) -> float | None:
        return round(float(cost), 9) if self._is_priced else None


_PRICE_NAMES = ("cache reads", "cache writes", "cache writes", "fresh input")  # for InputTokens' fields


def _rounded_to_sum(values: list[float]) -> list[int]:
    """Round the values so that they add up to their rounded sum."""
    return [end - start for start, end in pairwise(map(round, accumulate(values, initial=0)))]

"""What replies used, in the API's own figures and in dollars."""

from operator import add
from typing import Any, NamedTuple

from ..core.values import Json, count_at
from ..specs import default_specs
from .prices import Prices, Rates, find_rates, model_name

_BATCH_FACTOR = 0.5  # the Batches API halves the price of every token
_US_ONLY_FACTOR = 1.1  # `inference_geo: "us"` adds a tenth
TERMS = ("service_tier", "speed", "inference_geo")  # the keys of `usage` that change what a token costs


class Usage(NamedTuple):
    """The tokens that one reply or several used, as the API reported them. Two can be added with `+`.

    `cost` is in dollars, or None if the price is unknown.
    """

    input_tokens: int = 0  # neither read from the cache nor written to it
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0  # the sum of the next two
    ephemeral_5m_input_tokens: int = 0
    ephemeral_1h_input_tokens: int = 0
    web_search_requests: int = 0
    web_fetch_requests: int = 0
    requests: int = 0
    cost: float | None = 0.0

    @property
    def total_input_tokens(self) -> int:
        """All input tokens, whether cached or not."""
        return self.input_tokens + self.cache_read_input_tokens + self.cache_creation_input_tokens

    def __add__(self, other: "Usage") -> "Usage":  # type: ignore[override]
        counts: list[Any] = list(map(add, self[:-1], other[:-1]))  # every field but `cost`
        cost = None if self.cost is None or other.cost is None else self.cost + other.cost
        return Usage._make([*counts, cost])


def price_usage(
    usage: Any,
    model: str | None,
    *,
    served: str | None = None,
    platform: str | None = None,
    time: float | None = None,
    prices: Prices | None = None,
) -> Usage:
    """Return the figures and the cost of a reply's `usage`, over all of its passes.

    `model` is the id in the request, and `served` the one in the reply. `time` is in Unix seconds, and
    defaults to now. A reply that gives no figures has an unknown cost.
    """
    if type(usage) is not dict or not usage.keys() & {"input_tokens", "output_tokens"}:
        return Usage(requests=1, cost=None)
    model = model or ""
    reply_model = _model_to_price(served, model, prices)
    total = Usage(
        web_search_requests=count_at(usage, "server_tool_use.web_search_requests"),
        web_fetch_requests=count_at(usage, "server_tool_use.web_fetch_requests"),
        requests=1,
    )
    price_factor = _BATCH_FACTOR if usage.get("service_tier") == "batch" else 1
    price_factor *= _US_ONLY_FACTOR if usage.get("inference_geo") == "us" else 1
    searches = total.web_search_requests
    for entry in passes(usage):
        id = _model_to_price(entry.get("model"), model, prices) if entry.get("model") else reply_model
        tokens = read_tokens(entry)
        fast = usage.get("speed") == "fast" and id == reply_model
        rates = find_rates(id, tokens.total_input_tokens, platform=platform, time=time, fast=fast, own=prices)
        total += tokens._replace(cost=rates and _cost(tokens, searches, rates, price_factor))
        searches = 0  # they are given for the whole reply, so the first pass pays for them
    return total


def passes(usage: Json) -> list[Json]:
    """Return the usage of each model run (pass) behind a reply. Server tools and fallbacks cause several."""
    iterations = usage.get("iterations")
    entries = [entry for entry in iterations if type(entry) is dict] if type(iterations) is list else []
    types_in_total = default_specs().api["usage"]["own_passes"]  # the top-level figures include these
    return entries if any(entry.get("type") in types_in_total for entry in entries) else [usage, *entries]


def read_tokens(entry: Json) -> Usage:
    """Return the tokens of one pass. Cache writes with no stated lifetime count as five-minute ones."""
    written_1h = count_at(entry, "cache_creation.ephemeral_1h_input_tokens")
    written_5m = count_at(entry, "cache_creation.ephemeral_5m_input_tokens")
    written = max(count_at(entry, "cache_creation_input_tokens"), written_1h + written_5m)
    return Usage(
        input_tokens=count_at(entry, "input_tokens"),
        output_tokens=count_at(entry, "output_tokens"),
        cache_read_input_tokens=count_at(entry, "cache_read_input_tokens"),
        cache_creation_input_tokens=written,
        ephemeral_5m_input_tokens=written - written_1h,
        ephemeral_1h_input_tokens=written_1h,
    )


def _model_to_price(served: object, asked: str, prices: Prices | None) -> str:
    """Return the requested id, which may name a Bedrock region, unless the reply names another model."""
    if type(served) is not str or not served or model_name(served) == model_name(asked):
        return asked
    if not model_name(asked):  # a deployment's name or an ARN, which only the user can give a price
        return asked if prices and asked in prices else served
    if not served.startswith("claude"):
        return served
    platform_prefix = asked[: asked.lower().index("claude")]  # such as "us.anthropic."
    return platform_prefix + served


def _cost(tokens: Usage, searches: int, rates: Rates, price_factor: float) -> float | None:
    """Return the dollars, or None if something that was used has no price."""
    amounts_and_rates = [
        (tokens.input_tokens * price_factor / 1e6, rates.input),
        (tokens.output_tokens * price_factor / 1e6, rates.output),
        (tokens.cache_read_input_tokens * price_factor / 1e6, rates.cache_read),
        (tokens.ephemeral_5m_input_tokens * price_factor / 1e6, rates.cache_write_5m),
        (tokens.ephemeral_1h_input_tokens * price_factor / 1e6, rates.cache_write_1h),
        (searches / 1e3, rates.web_search),
    ]
    if any(amount and rate is None for amount, rate in amounts_and_rates):
        return None
    return sum(amount * (rate or 0) for amount, rate in amounts_and_rates)

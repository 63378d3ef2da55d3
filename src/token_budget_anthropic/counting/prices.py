"""What a model charges: the user's own prices, or else, for Claude, the list that genai-prices ships with."""

import re
from datetime import UTC, datetime
from functools import cache, lru_cache
from time import time as now
from typing import Any, NamedTuple

from ..core.errors import InputError
from ..core.values import copied, expect

Prices = dict[str, dict[str, float]]

WHOSE_PRICES = "Only the prices of Claude's models are built in"
_SECONDS_PER_DAY = 86_400
_FAST_SUFFIX = " fast"  # after a model's id in the user's prices
_REQUIRED = ("input", "output", "cache_read")
_LIST_KEYS = (
    "input_mtok",
    "output_mtok",
    "cache_read_mtok",
    "cache_write_mtok",
    "cache_write_1h_mtok",
    "web_searches_kcount",
)
# A family and a version in either order, then only what a date, an alias or a platform adds.
_MODEL_ID = re.compile(
    r"claude-(?:(?P<family>[a-z]+)-)?(?P<version>\d{1,2}(?:[-.]\d{1,2})?)(?:-(?P<last>[a-z]{3,}))??"
    r"(?:-\d{8}|-latest)?(?:-v\d+)?(?:[@:\[].*)?$"
)


class Rates(NamedTuple):
    """Dollars per million tokens, and per thousand searches. None where no price is known."""

    input: float | None
    output: float | None
    cache_read: float | None
    cache_write_5m: float | None
    cache_write_1h: float | None
    web_search: float | None


class NoPriceError(InputError):
    """A cost cap is set, but `model` has no price to count its replies by."""

    def __init__(self, model: str) -> None:
        problem = f"cannot be enforced, since {model!r} has no known price. {WHOSE_PRICES}"
        super().__init__(f"{problem}; give others in `prices`", "max_cost")
        self.args, self.model = (model,), model


def check_prices(prices: object) -> Prices:
    """Return a copy of the user's own prices, which map a model's id to the fields of `Rates`."""
    checked: Prices = copied(prices, dict, "prices")
    for model, rates in checked.items():
        for key, rate in expect(rates, dict, "prices", model).items():
            if key not in Rates._fields:
                raise InputError(f"is no known rate; use {', '.join(Rates._fields)}", "prices", model, key)
            if type(rate) not in (int, float) or not 0 <= rate < 1e9:
                raise InputError(
                    f"must be dollars, as a number from 0 up, not {rate!r}", "prices", model, key
                )
        if missing := [key for key in _REQUIRED if key not in rates]:
            raise InputError(f"needs {' and '.join(missing)}, in dollars per million tokens", "prices", model)
    return checked


@lru_cache(256)
def model_name(id: str) -> str:
    """Return one name, such as "opus-4-6", for all spellings of a model. It is empty if the id names none."""
    found = _MODEL_ID.search(id[-300:].lower())
    if not found or (found["family"] and found["last"]):
        return ""
    version = found["version"].replace(".", "-").removesuffix("-0")
    return f"{found['family'] or found['last'] or 'claude'}-{version}"


def find_rates(
    model: str,
    prompt: int = 0,
    *,
    platform: str | None = None,
    time: float | None = None,
    fast: bool = False,
    own: Prices | None = None,
) -> Rates | None:
    """Return a model's rates at `time`, for a prompt of `prompt` tokens, or None if they are unknown.

    `own` are the user's prices, which come before the list. `fast` asks for the rates of fast mode.
    """
    name = model_name(model)
    if own:
        own = {
            id.removesuffix(_FAST_SUFFIX): rates
            for id, rates in own.items()
            if id.endswith(_FAST_SUFFIX) == fast
        }
        spellings = (rates for id, rates in own.items() if name and model_name(id) == name)
        if given := own.get(model) or next(spellings, None):
            # Rates that the user leaves out follow Anthropic's price list.
            writes = {"cache_write_5m": 1.25 * given["input"], "cache_write_1h": 2 * given["input"]}
            return Rates(**{**writes, "web_search": 10, **given})
    if not name:
        return None
    bedrock = platform == "bedrock" or "anthropic." in model
    seller = ("global" if "global." in model else "regional") if bedrock else "anthropic"
    day = int((now() if time is None else time) // _SECONDS_PER_DAY)
    listed = _list_prices(seller, name, day, fast)
    return None if listed is None else Rates(*(_price_at_tier(price, prompt) for price in listed))


def _price_at_tier(price: Any, prompt: int) -> float | None:
    """Return the price for a prompt of this size. A higher tier applies to every token of the request."""
    if hasattr(price, "tiers"):
        price = [price.base, *(tier.price for tier in price.tiers if prompt > tier.start)][-1]
    return None if price is None else float(price)


@lru_cache(256)
def _list_prices(seller: str, name: str, day: int, fast: bool) -> list[Any] | None:
    """Return the listed prices in the order of `Rates`, or None if the model or its fast mode is unlisted."""
    if (listed_model := _price_list().get((seller, name))) is None:
        return None
    date = datetime.fromtimestamp(day * _SECONDS_PER_DAY, UTC)
    usual, prices = (
        listed_model.get_prices(date),
        listed_model.get_prices(date, {"speed": "fast"} if fast else None),
    )
    return None if fast and prices == usual else [getattr(prices, key) for key in _LIST_KEYS]


@cache
def _price_list() -> dict[tuple[str, str], Any]:
    """Index genai-prices by seller and exact name. Its own search takes "opus-4-10" for "opus-4-1"."""
    from genai_prices.data import providers

    return {
        (
            listed_model.id.partition(".")[0] if provider.id == "aws" else provider.id,
            model_name(listed_model.id),
        ): listed_model
        for provider in providers
        if provider.id in ("anthropic", "aws")
        for listed_model in provider.models
    }

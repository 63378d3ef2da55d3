"""What a model charges: the user's own prices, or else, for Claude, the list that genai-prices ships with."""

import re
from functools import cache, lru_cache
from time import time as now
from typing import NamedTuple

from ..core.errors import InputError
from ..core.values import copied, expect
from .price_list import PriceList, Tiers, listed_prices

Prices = dict[str, dict[str, float]]

WHOSE_PRICES = "Only the prices of Claude's models are built in"
_FAST_SUFFIX = " fast"  # after a model's id in the user's prices
_REQUIRED = ("input", "output", "cache_read")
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
    periods = _periods_by_name().get((seller, name))
    if not periods:
        return None
    time = now() if time is None else time
    _, usual, fast_rates = next((period for period in reversed(periods) if period[0] <= time), periods[0])
    listed = fast_rates if fast else usual
    return None if listed is None else Rates(*(_price_at_tier(tiers, prompt) for tiers in listed))


def _price_at_tier(tiers: Tiers, prompt: int) -> float | None:
    """Return the price for a prompt of this size. A higher tier applies to every token of the request."""
    found = None
    for above, price in tiers:
        if prompt > above:
            found = price
    return found


@cache
def _periods_by_name() -> PriceList:
    """Index the list by seller and exact name. genai-prices' own search takes "opus-4-10" for "opus-4-1"."""
    return {(seller, model_name(id)): periods for (seller, id), periods in listed_prices().items()}

"""The prices that genai-prices ships with, as plain data. That package is slow to import."""

from datetime import UTC, date, datetime, time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..core.disk_cache import cached_on_disk

Tiers = list[tuple[int, float]]  # each price, after the size of prompt above which it applies; [] if unlisted
# The Unix time from which they hold, the usual rates, and those of fast mode if the model has it.
Period = tuple[float, list[Tiers], list[Tiers] | None]
PriceList = dict[tuple[str, str], list[Period]]

_KEYS = (  # in the order of the fields of `Rates`
    "input_mtok",
    "output_mtok",
    "cache_read_mtok",
    "cache_write_mtok",
    "cache_write_1h_mtok",
    "web_searches_kcount",
)


def listed_prices() -> PriceList:
    """Return each model's prices over time, oldest first, by its seller and its id.

    The seller is "anthropic" or, on Bedrock, the start of the id, such as "global" or "regional".
    """
    package = find_spec("genai_prices")
    folder = Path((package and package.origin) or "").parent
    sources = [folder / "data.py", folder / "types.py", Path(__file__)]
    prices: PriceList = cached_on_disk("prices", sources, _read_list)
    return prices


def _read_list() -> PriceList:
    from genai_prices.data import providers

    return {
        (model.id.partition(".")[0] if provider.id == "aws" else provider.id, model.id): _periods(model)
        for provider in providers
        if provider.id in ("anthropic", "aws")
        for model in provider.models
    }


def _periods(model: Any) -> list[Period]:
    """Return a model's prices from each day on which one of them changes."""
    conditional = [*(model.prices if type(model.prices) is list else ()), *(model.price_variants or ())]
    days = {date.min, *(getattr(each.constraint, "start_date", date.min) for each in conditional)}
    periods = []
    for start in sorted(datetime.combine(day, time(), UTC) for day in days):
        usual, fast = _rates(model.get_prices(start)), _rates(model.get_prices(start, {"speed": "fast"}))
        periods.append((start.timestamp(), usual, None if fast == usual else fast))
    return periods


def _rates(prices: Any) -> list[Tiers]:
    return [_tiers(getattr(prices, key)) for key in _KEYS]


def _tiers(price: Any) -> Tiers:
    if hasattr(price, "tiers"):
        return [(-1, float(price.base)), *((tier.start, float(tier.price)) for tier in price.tiers)]
    return [] if price is None else [(-1, float(price))]

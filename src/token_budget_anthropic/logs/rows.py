"""One request's figures, as `explain` and `replay` report them."""

from dataclasses import dataclass, field
from typing import Any

from ..core.values import Json, dig, omit
from ..counting.prices import Prices
from ..counting.usage import Usage, price_usage
from .calls import Call
from .findings import Finding


@dataclass
class Row:
    number: int
    name: str
    model: str
    usage: Usage
    state: str = ""  # "estimated", "no reply", "broke off", or an error's status
    marks: list[tuple[Finding, float | None]] = field(default_factory=list)  # each with the dollars lost

    def to_json(self) -> Json:
        marks = [{**finding_json(finding), "lost": _rounded(lost)} for finding, lost in self.marks]
        head = {"number": self.number, "name": self.name, "model": self.model, "state": self.state}
        return {**head, **usage_json(self.usage), "marks": marks}


def bill(usage: Any, call: Call, prices: Prices | None) -> Usage:
    return price_usage(usage, call.model, served=dig(call.reply, ("model",)), time=call.date, prices=prices)


def total(rows: list[Row]) -> Usage:
    return sum((row.usage for row in rows), Usage())


def conversations_json(conversations: list[list[Row]]) -> list[Json]:
    return [
        {"number": number, "usage": usage_json(total(rows)), "requests": [row.to_json() for row in rows]}
        for number, rows in enumerate(conversations, 1)
    ]


def usage_json(usage: Usage) -> Json:
    tokens = usage.total_input_tokens
    share = usage.cache_read_input_tokens / tokens if tokens else None
    return {
        **usage._asdict(),
        "cost": _rounded(usage.cost),
        "total_input_tokens": tokens,
        "cache_share": share,
    }


def finding_json(finding: Finding) -> Json:
    return {**omit(finding._asdict(), "apart"), "cause": finding.cause or None}


def sum_of(costs: list[float | None]) -> float | None:
    return None if None in costs else _rounded(sum(filter(None, costs)))


def _rounded(cost: float | None) -> float | None:
    return None if cost is None else round(cost, 9)

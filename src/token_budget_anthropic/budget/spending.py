"""What a conversation's replies have cost, and the cap on that."""

from collections.abc import Callable
from functools import partial
from time import time
from typing import Any

from ..core.errors import CostExceededError
from ..core.values import Json, dig, omit
from ..counting.prices import NoPriceError, find_rates
from ..counting.settings import Settings
from ..counting.usage import Usage, price_usage
from ..formats.anthropic.reply import ParsedReply
from ..formats.anthropic.view import MessageView
from ..model.message import Message

Bill = Callable[[], Usage]  # the price list is slow to import, so a reply is priced only when someone asks


class Spending:
    """The running total of a conversation's tokens and dollars. A `Bill` prices one reply when called."""

    def __init__(self, total: Usage | None = None, dollars: float = 0) -> None:
        self._total = total or Usage()
        self._dollars = dollars  # of the replies whose cost is known
        self._bills: list[Bill] = []

    @property
    def replies(self) -> int:
        """How many replies have been counted."""
        return self._total.requests + len(self._bills)

    def add(self, bill: Bill) -> None:
        self._bills.append(bill)

    def totals(self) -> tuple[Usage, float]:
        """Price the pending bills. Return the total usage, and the sum of the costs that are known."""
        for usage in [bill() for bill in self._bills]:
            self._total, self._dollars = self._total + usage, self._dollars + (usage.cost or 0)
        self._bills = []
        return self._total, self._dollars

    def copy(self) -> "Spending":
        copy = Spending(self._total, self._dollars)
        copy._bills = self._bills[:]
        return copy

    def check(self, settings: Settings) -> None:
        """Raise if `max_cost` has been spent, or if the model has no price to enforce it with."""
        if settings.max_cost is None:
            return
        check_priced([settings.options.get("model"), settings.model_id], settings.options, settings)
        if (dollars := self.totals()[1]) >= settings.max_cost:
            raise CostExceededError(dollars, settings.max_cost)


def check_priced(model_ids: list[Any], request: Json, settings: Settings) -> None:
    """Raise `InputError` if none of a model's ids has a price, since a cost cap then cannot be enforced."""
    ids, fast = [str(id) for id in model_ids if id], request.get("speed") == "fast"
    platform = settings.model.platform.name
    if ids and not any(find_rates(id, platform=platform, fast=fast, own=settings.prices) for id in ids):
        unpriced = f"{ids[0]} fast" if fast else ids[0]
        raise NoPriceError(unpriced)


class ReplyView(MessageView):
    """A reply that has just been stored, with its usage and its stop reason."""

    __slots__ = ("_bill", "_stop_reason")

    def __init__(
        self, message: Message, count: Callable[[Message], int], bill: Bill, stop_reason: str | None
    ) -> None:
        """:meta private:"""
        super().__init__(message, count)
        self._bill, self._stop_reason = bill, stop_reason

    @property
    def usage(self) -> Usage:
        """Its tokens and its cost."""
        return self._bill()

    @property
    def stop_reason(self) -> str | None:
        """Why the model stopped, such as "end_turn" or "tool_use"."""
        return self._stop_reason


def bill_of(reply: ParsedReply, settings: Settings) -> Bill:
    """Return a function that prices this reply."""
    return bill_for(reply.usage, settings.options.get("model") or settings.model_id, reply.served, settings)


def bill_for(usage: Any, asked: str | None, served: str | None, settings: Settings) -> Bill:
    """Return a function that prices a reply's `usage` at today's rates.

    `served` is the model that the reply names. If that has no price, the reply is priced as `asked`, the
    model that the request named.
    """
    platform = settings.model.platform.name
    price = partial(price_usage, platform=platform, time=time(), prices=settings.prices)

    def bill() -> Usage:
        priced = price(usage, asked, served=served)
        return price(_without_models(usage), asked) if priced.cost is None else priced

    return bill


def _without_models(usage: Any) -> Any:
    """Return a `usage` without the `model` of each of its `iterations`, such as an advisor's."""
    if type(iterations := dig(usage, ("iterations",))) is not list:
        return usage
    return {
        **usage,
        "iterations": [omit(each, "model") if type(each) is dict else each for each in iterations],
    }

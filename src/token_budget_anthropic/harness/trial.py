"""Calling an adapter on one fixture's request, with the checks that apply to every answer."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .. import count_request_tokens, lint_request
from ..core.errors import TokenBudgetError
from ..core.values import Json, omit, plain
from ..specs import Specs
from .adapters import Adapter
from .invariants import conversation_in
from .meaning import blocks_of, meaning

SHARES = (0.9, 0.75, 0.6, 0.45, 0.3)  # of the request's size, as budgets to cut it to


class FailedError(Exception):
    """The behaviour does not hold."""


class LossyError(Exception):
    """The behaviour holds, but more is lost than need be."""


class Cut(NamedTuple):
    """What an adapter's `fit` returned for a budget: the request to send, and the same in normal form."""

    budget: int
    request: Json
    kept: Json

    def failed(self, problem: str) -> FailedError:
        return FailedError(f"cut to {self.budget:,} tokens, {problem}")


class Trial:
    """One adapter and one request. `whole` is the uncut request in normal form."""

    def __init__(self, adapter: Adapter, request: Json, expect: Json, specs: Specs) -> None:
        self.adapter, self.request, self.expect, self.specs = adapter, request, expect, specs
        self.whole = meaning(request, specs)

    def count(self, request: Json) -> int:
        """Return the adapter's token count for a request, after checking that it is a number."""
        count: Any = self.adapter.count(plain(request))
        if isinstance(count, bool) or not hasattr(count, "__int__"):
            raise TypeError(f"`count` must return a number, not {type(count).__name__}")
        return int(count)

    def size(self, request: Json) -> int:
        """Return a request's tokens by the adapter's count, or by ours if it has none.

        Budgets are set by its own count, so that a poor count fails only the cases about counting.
        """
        try:
            return self.count(request)
        except NotImplementedError:
            return count_request_tokens(request, specs=self.specs)

    def sent(self, answer: Any, method: str) -> Json:
        """Return the request with the adapter's conversation in it, and its `thinking` if it gave one."""
        if not isinstance(answer, dict) or not isinstance(answer.get("messages"), list):
            raise TypeError(f"`{method}` must return an object with a list of `messages`")
        thinking = {"thinking": answer["thinking"]} if answer.get("thinking") else {}
        return dict(plain({**omit(self.request, "system"), **conversation_in(answer), **thinking}))

    def broken_rules(self, request: Json) -> str:
        """Name the rules that this request breaks and the fixture does not."""
        rules = {fault.rule for fault in lint_request(request, specs=self.specs)}
        if rules:
            rules -= {fault.rule for fault in lint_request(self.request, specs=self.specs)}
        return f"breaks rule {', '.join(sorted(rules))}" if rules else ""

    def fit(self, budget: int, messages: Sequence[Json] | None = None) -> Cut:
        """Have the adapter cut the request, or `messages` in its place. Raise if the API would reject it."""
        uncut = {**self.request, "messages": messages or self.request["messages"]}
        pinned = list(self.expect.get("pinned", ()))
        request = self.sent(self.adapter.fit(plain(uncut), budget, pinned), "fit")
        if broken := self.broken_rules(request):
            raise Cut(budget, request, kept={}).failed(f"it {broken}")
        return Cut(budget, request, kept=meaning(request, self.specs))

    def must_fit(self, cut: Cut, slack: float = 1) -> None:
        """Raise if a cut is larger than its budget times `slack`."""
        if (size := self.size(cut.request)) > cut.budget * slack:
            raise cut.failed(f"it takes {size:,}")

    def cuts(self) -> Iterator[Cut]:
        """Yield the request cut to ever smaller budgets, checking that the newest message stays.

        An adapter may reject any budget but the largest, which ends the series.
        """
        size = self.size(self.request)
        newest = self.whole["messages"][-1]["content"]
        for share in SHARES:
            try:
                cut = self.fit(int(size * share))
            except TokenBudgetError:
                if share == SHARES[0]:
                    raise
                break
            if not all(block in blocks_of(cut.kept) for block in newest):
                raise cut.failed("the newest message is lost or changed")
            yield cut
        if self.size(cut.request) > size * SHARES[0]:
            raise cut.failed("it is hardly smaller than before")

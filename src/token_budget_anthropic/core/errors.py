"""Every error that the library raises."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self


class TokenBudgetError(Exception):
    """The base of every error that the library raises."""


class InputError(TokenBudgetError):
    """An argument or a message is malformed. `path` says where, such as `messages[3].content[1].id`."""

    def __init__(self, problem: str, *steps: str | int) -> None:
        super().__init__(problem)
        self.problem = problem
        self.steps = steps

    def under(self, *steps: str | int) -> Self:
        """Prepend steps to the path, and return the error.

        Each caller adds its part as the error passes, so valid input never pays for building a path.
        :meta private:
        """
        self.steps = (*steps, *self.steps)
        return self

    @property
    def path(self) -> str:
        return format_path(self.steps)

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}" if self.steps else self.problem


@contextmanager
def under(*steps: str | int) -> Iterator[None]:
    """Put steps in front of the path of any `InputError` that is raised inside."""
    try:
        yield
    except InputError as error:
        raise error.under(*steps) from None


class SpecError(TokenBudgetError):
    """A spec or a fixture is wrong. The message gives its file, the path inside it and a remedy."""


class StreamError(TokenBudgetError):
    """A stream ended early or was malformed, and nothing was stored.

    Attributes:
        partial: The reply so far, or None. Pass it to `from_anthropic_response` to keep it.
        body: The error that the API sent, if any.
    """

    def __init__(self, problem: str, partial: dict[str, Any] | None = None, body: object = None) -> None:
        super().__init__(problem)
        self.partial = partial
        self.body = body


class Fault(NamedTuple):
    """One reason for the API to reject a request."""

    rule: str  # the id of the lint rule
    path: str  # where in the request, such as `messages[3].content[1]`
    problem: str
    remedy: str  # what to do about it

    def __str__(self) -> str:
        return f"{self.path}: {self.problem} [{self.rule}] {self.remedy}"


class RequestError(TokenBudgetError):
    """A request has faults that cannot be repaired. `faults` lists them."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__(faults)
        self.faults = list(faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


class BudgetExceededError(TokenBudgetError):
    """The messages that a cut must keep, such as pinned ones, do not fit.

    Attributes:
        needed: Their size.
        available: The limit.
        unit: What those two count, such as "tokens" or "bytes".
        ids: The ids of the messages, largest first.
    """

    def __init__(self, needed: float, available: float, unit: str, ids: Sequence[str]) -> None:
        super().__init__(needed, available, unit, ids)
        self.needed = needed
        self.available = available
        self.unit = unit
        self.ids = list(ids)
        self._names = self.ids

    def name_messages(self, names: list[str]) -> None:
        """Give the names to show in place of `ids`.

        :meta private:
        """
        self._names = names

    def __str__(self) -> str:
        shown = ", ".join(self._names[:20]) + (f" and {len(self.ids) - 20} more" if self.ids[20:] else "")
        remedy = "Raise `max_tokens`, or" if self.unit == "tokens" else "To meet the API's limit,"
        return (
            f"the messages that must stay need {self.needed} {self.unit}, with a margin for error, but "
            f"{self.available} are available. {remedy} shorten or remove one of: {shown}"
        )


class CostExceededError(BudgetExceededError):
    """`max_cost` has been reached. `needed` is the dollars spent so far, and `available` is the cap."""

    def __init__(self, spent: float, cap: float, spender: str = "the conversation", advice: str = "") -> None:
        super().__init__(spent, cap, "dollars", ())
        self.args = spent, cap, spender, advice

    def __str__(self) -> str:
        spent, cap, spender, advice = self.args
        return f"{spender} has cost ${spent:,.6f}, and `max_cost` is ${cap:,.6f}{advice and '. '}{advice}"


class StoreError(TokenBudgetError):
    """A store failed where a cache miss will not do: checking a cap, reading an account, or forgetting."""


def format_path(steps: Sequence[str | int]) -> str:
    """Write steps as `messages[3].content`, leaving out the middle of a very long path."""
    if len(steps) > 16:
        return f"{format_path(steps[:10])}...{format_path(steps[-3:])}"
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")

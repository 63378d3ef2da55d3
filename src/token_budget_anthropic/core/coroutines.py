"""Running a coroutine from sync code, so that sync and async callers can share one function."""

from collections.abc import Coroutine
from typing import Any, TypeVar

from .errors import TokenBudgetError

T = TypeVar("T")


def run_without_waiting(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, with no event loop. Raise if it has to wait for anything."""
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    work.close()
    raise needs_async()


def needs_async() -> TokenBudgetError:
    return TokenBudgetError("the strategy or its callback is async: use `await budget.aget_context()`")

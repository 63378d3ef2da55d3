"""The conformance cases: what any adapter must do with each request fixture."""

from contextlib import suppress
from typing import NamedTuple
from unittest import SkipTest

from ..core.errors import TokenBudgetError
from ..core.values import plain
from ..specs import Specs, specs_or_default
from .adapters import Adapter
from .behaviours import BEHAVIOURS, is_behaviour
from .diffs import differences
from .fixtures import Fixture, find_fixtures
from .meaning import meaning, types_of
from .results import Result, compared
from .trial import FailedError, LossyError, Trial


class Case(NamedTuple):
    """One test of the conformance suite. `str(case)` is its id."""

    fixture: Fixture
    specs: Specs

    def __str__(self) -> str:
        return self.fixture.id

    def check(self, adapter: Adapter) -> None:
        """Raise AssertionError unless the adapter is exact, or SkipTest if the case does not apply to it."""
        __tracebackhide__ = True  # pytest then points at the caller's test
        result = self.run(adapter)
        if result.status == "n/a":
            raise SkipTest(result.detail)
        if not result.passed:
            raise AssertionError(f"{self.fixture.claim}\n{result.status}: {result.detail}\n{result.diff}")

    def run(self, adapter: Adapter) -> Result:
        """Run the case, and return its result without raising."""
        trial = Trial(adapter, self.fixture.body, self.fixture.expect, self.specs)
        try:
            if not is_behaviour(self.fixture.id, self.fixture.row):
                return _round_trip(trial)
            remark = BEHAVIOURS[self.fixture.row](trial)
            return Result("exact", remark or "")
        except NotImplementedError as error:
            if _does_nothing(adapter):
                return Result("failed", "none of `round_trip`, `fit` and `count` works")
            return Result("n/a", str(error) or "the adapter does not support this")
        except FailedError as error:
            return Result("failed", str(error))
        except LossyError as error:
            return Result("lossy", str(error))
        except TokenBudgetError as error:
            return Result("failed", f"rejected: {error}")
        except Exception as error:  # whatever an adapter does is a result
            return Result("errored", f"{type(error).__name__}: {str(error)[:200]}")


def _round_trip(trial: Trial) -> Result:
    """Judge an adapter's round trip: "lossy" if it lost data, "failed" if it broke a rule or the order."""
    sent = trial.sent(trial.adapter.round_trip(plain(trial.request)), "round_trip")
    before, after = trial.whole, meaning(sent, trial.specs)
    result = compared(list(differences(before, after)), "lossy")
    if broken := trial.broken_rules(sent):
        return result._replace(status="failed", detail="; ".join(filter(None, [broken, result.detail])))
    if types_of(before) != types_of(after) and sorted(types_of(before)) == sorted(types_of(after)):
        return result._replace(status="failed", detail="reorders blocks")
    return result


def _does_nothing(adapter: Adapter) -> bool:
    """Tell whether no method works, even for the simplest of requests."""
    request = {"model": "claude-opus-5", "max_tokens": 1024, "messages": [{"role": "user", "content": "Hi."}]}
    max_tokens, pinned = 10_000, list[int]()
    for method, arguments in (("count", ()), ("round_trip", ()), ("fit", (max_tokens, pinned))):
        with suppress(Exception):  # the cases that need this method will report it
            getattr(adapter, method)(plain(request), *arguments)
            return False
    return True


def cases(specs: Specs | None = None) -> list[Case]:
    """Return one case for each shipped request that an adapter should accept."""
    return [Case(fixture, specs_or_default(specs)) for fixture in find_fixtures() if applies_to_all(fixture)]


def applies_to_all(fixture: Fixture) -> bool:
    """Tell whether every adapter is tested on a fixture, which is so if it is a valid request."""
    return fixture.part == "request" and "error" not in fixture.expect

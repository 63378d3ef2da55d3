"""Checking a fixture's `behaviour` and `trials`, through the library's public functions."""

from collections.abc import Iterator

from ...core.values import dig
from ...specs import Specs
from ..fixtures import Fixture
from ..invariants import Trip
from ..results import Result
from .behaviour import behaviour_failures
from .conversations import conversation_of
from .trials import trial_failures


def proof_failures(fixture: Fixture, trip: Trip, specs: Specs) -> Iterator[Result]:
    """Yield a result for each of a fixture's `behaviour` and `trials` that does not hold."""
    if dig(fixture.sample.fixture, ("format",)) == 2 and fixture.claim.startswith("TODO"):
        yield Result("failed", "is a draft: write its `claim`, and see that `expect` is what the API does")
    try:
        yield from trial_failures(fixture, specs)
        if fixture.shows and not trip.error:
            conversation = conversation_of(fixture, trip.sent, specs)
            yield from behaviour_failures(fixture.expect["behaviour"], conversation, specs)
    except Exception as error:  # whatever a wrong spec makes the library do is a result
        yield Result("errored", f"{type(error).__name__}: {error}")

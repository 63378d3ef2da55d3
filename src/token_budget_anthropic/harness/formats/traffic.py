"""Holding captured traffic in another format to what must be true of any."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.errors import StreamError, TokenBudgetError
from ...core.values import dig
from ...logs.calls import native_request
from ...logs.readers import Sample
from ...specs import Specs
from ..results import Result, compared
from .outcomes import OUTCOMES, Outcomes


class Checked(NamedTuple):
    """The result for one part of a sample, and the types in it, each named as `converse:toolUse`."""

    part: str
    result: Result
    types: Sequence[str] = ()
    unlisted: Sequence[str] = ()
    new_fields: Sequence[str] = ()


def checked_sample(sample: Sample, format: str, specs: Specs) -> list[Checked]:
    return [_checked(sample, part, format, specs) for part in sample.parts]


def outcomes_of(part: str, body: Any, format: str, specs: Specs) -> Outcomes:
    given = native_request(body, format) if part == "request" and type(body) is dict else body
    return OUTCOMES[part](format, given, specs)


def _checked(sample: Sample, part: str, format: str, specs: Specs) -> Checked:
    """Convert one part of a sample. An error counts as a pass if the API gave one too."""
    try:
        outcomes = outcomes_of(part, sample.parts[part], format, specs)
        result = compared([*outcomes.broken_invariants()])
        types = [kind for _, kind, _ in outcomes.parts() if kind]
        names = types, outcomes.unlisted, [] if sample.rejected else outcomes.new_fields
        return Checked(part, result, *([f"{format}:{name}" for name in each] for each in names))
    except TokenBudgetError as error:
        api_error = error.body if isinstance(error, StreamError) else dig(sample.parts[part], ("error",))
        expected = sample.rejected if part == "request" else api_error or (sample.status or 200) >= 400
        return Checked(part, Result("exact" if expected else "failed", f"rejected: {error}"))
    except Exception as error:  # whatever a wrong spec makes the library raise is a result
        return Checked(part, Result("errored", f"{type(error).__name__}: {error}"))

"""Checking that captured traffic in another format survives a round trip."""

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
    """The result for a sample's request, response or stream, with its types, such as `converse:toolUse`."""

    part: str
    result: Result
    types: Sequence[str] = ()
    unlisted: Sequence[str] = ()
    new_fields: Sequence[str] = ()


def checked_sample(sample: Sample, format: str, specs: Specs) -> list[Checked]:
    return [_check_part(sample, part, format, specs) for part in sample.parts]


def outcomes_of(part: str, body: Any, format: str, specs: Specs) -> Outcomes:
    given = native_request(body, format) if part == "request" and type(body) is dict else body
    return OUTCOMES[part](format, given, specs)


def _check_part(sample: Sample, part: str, format: str, specs: Specs) -> Checked:
    """Check a sample's request, response or stream. An error counts as a pass if the API gave one too."""
    try:
        outcomes = outcomes_of(part, sample.parts[part], format, specs)
        result = compared([*outcomes.broken_invariants()])
        return Checked(
            part,
            result,
            types=[f"{format}:{each.type}" for each in outcomes.parts() if each.type],
            unlisted=[f"{format}:{name}" for name in outcomes.unlisted],
            # A new field in a rejected request may be why it was rejected.
            new_fields=[] if sample.rejected else [f"{format}:{name}" for name in outcomes.new_fields],
        )
    except TokenBudgetError as error:
        api_error = error.body if isinstance(error, StreamError) else dig(sample.parts[part], ("error",))
        api_failed_too = sample.rejected if part == "request" else api_error or (sample.status or 200) >= 400
        return Checked(part, Result("exact" if api_failed_too else "failed", f"rejected: {error}"))
    except Exception as error:  # whatever a wrong spec makes the library raise is a result
        return Checked(part, Result("errored", f"{type(error).__name__}: {error}"))

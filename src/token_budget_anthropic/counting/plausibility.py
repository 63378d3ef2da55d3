"""Checking `usage` against our own count. Gateways count cached tokens twice, leave them out, or invent."""

from math import inf

from ..formats.anthropic.reply import ParsedReply
from .calibration import FARTHEST_OFF, SAME_TOKENIZER, Calibration, is_measurable
from .count import Count

_DRIFT = 0.02  # of a request: by this much its confirmed part may change
_UNANNOUNCED = 1000  # tokens that a server may add to a request, as it does for citations
_FIRST_ERROR = 1.5  # times our estimate for a known model, before any figure has confirmed it
_UNTOLD_SHARE = 0.75  # of the budget
_AGREEMENT = 0.25  # how far two figures that should be the same may be apart


def reported_size(reply: ParsedReply, expected: int, knows_tools: bool) -> int:
    """Return the request's tokens by `usage`, less any that seem to have been counted twice.

    Cached tools that we were not told of look the same, unless the cached part is as large as our count.
    """
    total = reply.whole or reply.prompt
    twice = [cached for cached in reply.maybe_twice if knows_tools or _agree(cached, expected)]
    nearest = min((total - cached for cached in (0, *twice)), key=lambda size: abs(size - expected))
    return nearest if abs(nearest - expected) < abs(total - expected) / 2 else total


def is_believable(size: int, last: int, count: Count, calibration: Calibration) -> bool:
    """Tell whether the counted request can be of this size. `last` is what the one before it came to."""
    if size * FARTHEST_OFF < count.least():
        return False
    expected = calibration.used(count) + calibration.cleared
    if size <= expected:
        return not calibration.anchored or _can_be_so_low(size, expected, last, count, calibration)
    is_steady = 1 - _AGREEMENT <= _growth(size, expected, calibration) <= FARTHEST_OFF
    return is_steady or size <= _most(expected, count, calibration)  # if steady, the server always adds it


def _can_be_so_low(size: int, expected: int, last: int, count: Count, calibration: Calibration) -> bool:
    """Whatever `usage` has taught, a request has at least the text that can be read in it."""
    scale = calibration.scale(count.settings)
    new, drift = sum(count.read()[1].values()) * scale, expected * _DRIFT
    has_fallen = calibration.doubted or size < last < expected or size < expected - drift - new / 2
    is_low = size < count.least() * scale * (1 - SAME_TOKENIZER if has_fallen else 1 / 2)
    needs_fewer = _agree(_growth(size, expected, calibration), size / expected)  # as another tokenizer may
    return not is_low or needs_fewer


def _most(expected: int, count: Count, calibration: Calibration) -> float:
    """Return the largest size that is believed without a second figure to bear it out."""
    settings, unconfirmed = count.settings, count.read()[1]
    if settings.options.get("mcp_servers") or not all(map(is_measurable, unconfirmed)):
        return inf  # there may be anything in what we cannot see
    if not calibration.anchored:
        most = expected * (_FIRST_ERROR if settings.model.name else FARTHEST_OFF) + _UNANNOUNCED
        # Tools that we were not told of can explain more, but a figure that fills the budget would stop it.
        return most if settings.is_request else max(most, settings.limit * _UNTOLD_SHARE)
    if not settings.is_request:
        return inf
    new, drift = sum(unconfirmed.values()) * calibration.scale(settings), expected * _DRIFT
    return (
        expected
        + drift
        + (new * _AGREEMENT if calibration.doubted else new * (FARTHEST_OFF - 1) + _UNANNOUNCED)
    )


def _growth(size: int, expected: int, calibration: Calibration) -> float:
    """Return how much `usage` has grown since a doubted figure, for each token that we have added."""
    if not calibration.doubted:
        return 0
    return (size - calibration.doubted) / ((expected - calibration.expected) or 1)


def _agree(one: float, other: float) -> bool:
    return abs(one - other) <= _AGREEMENT * other

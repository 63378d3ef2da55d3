"""Checking `usage` against our own count. Gateways count cached tokens twice, leave them out, or invent."""

from math import inf

from ..formats.anthropic.reply import ParsedReply
from .calibration import FARTHEST_OFF, SAME_TOKENIZER, Calibration, is_measurable
from .count import Count

_DRIFT = 0.02  # of a request: by this much its confirmed part may change
_UNANNOUNCED = 1000  # tokens that a server may add to a request, as it does for citations
_FIRST_ERROR = 2  # times our estimate for a known model, before any figure has confirmed it
_UNKNOWN_TOOLS_SHARE = 0.75  # of the budget: the most that tools which we were not told of may explain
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
    # If the figure grows in step with our count, the server adds the same to every request.
    is_steady = 1 - _AGREEMENT <= _growth_since_doubted(size, expected, calibration) <= FARTHEST_OFF
    return is_steady or size <= _largest_believable(expected, count, calibration)


def _can_be_so_low(size: int, expected: int, last: int, count: Count, calibration: Calibration) -> bool:
    """Tell whether a reported size that is under the expected one can be true.

    It must come near to the text that can be read in the request, and nearer if the figures have fallen.
    A smaller one is believed only if it grows in step with our count, as another tokenizer's would.
    """
    scale = calibration.scale(count.settings)
    _, unconfirmed = count.read()
    new = sum(unconfirmed.values()) * scale
    has_fallen = (
        calibration.doubted or size < last < expected or size < expected - expected * _DRIFT - new / 2
    )
    least_share = 1 - SAME_TOKENIZER if has_fallen else 1 / 2
    covers_readable_text = size >= count.least() * scale * least_share
    grows_in_step = _agree(_growth_since_doubted(size, expected, calibration), size / expected)
    return covers_readable_text or grows_in_step


def _largest_believable(expected: int, count: Count, calibration: Calibration) -> float:
    """Return the largest size that is believed without a second figure to bear it out."""
    settings = count.settings
    _, unconfirmed = count.read()
    if settings.options.get("mcp_servers") or not all(map(is_measurable, unconfirmed)):
        return inf  # there may be anything in what we cannot see
    if not calibration.anchored:
        most = expected * (_FIRST_ERROR if settings.model.name else FARTHEST_OFF) + _UNANNOUNCED
        # Tools that we were not told of can explain more, but a figure that fills the budget would stop it.
        return most if settings.is_request else max(most, settings.limit * _UNKNOWN_TOOLS_SHARE)
    if not settings.is_request:
        return inf
    new = sum(unconfirmed.values()) * calibration.scale(settings)
    error_in_new = new * _AGREEMENT if calibration.doubted else new * (FARTHEST_OFF - 1) + _UNANNOUNCED
    return expected + expected * _DRIFT + error_in_new


def _growth_since_doubted(size: int, expected: int, calibration: Calibration) -> float:
    """Return how much `usage` has grown since a doubted figure, for each token that we have added."""
    if not calibration.doubted:
        return 0
    return (size - calibration.doubted) / ((expected - calibration.expected) or 1)


def _agree(one: float, other: float) -> bool:
    return abs(one - other) <= _AGREEMENT * other

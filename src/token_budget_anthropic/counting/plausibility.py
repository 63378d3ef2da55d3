"""Checking `usage` against our own count. Gateways count cached tokens twice, leave them out, or invent."""

from ..formats.anthropic.reply import ParsedReply
from .calibration import FARTHEST_OFF, SAME_TOKENIZER, Calibration, is_measurable
from .count import Count

_DRIFT = 0.02  # of a request: by this much its confirmed part may change
_UNANNOUNCED = 1000  # tokens that a server may add to a request, as it does for citations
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
    if not calibration.anchored:
        return True
    expected, scale = calibration.used(count) + calibration.cleared, calibration.scale(count.settings)
    unconfirmed = count.read()[1]
    new, drift = sum(unconfirmed.values()) * scale, expected * _DRIFT
    growth = (
        (size - calibration.doubted) / ((expected - calibration.expected) or 1) if calibration.doubted else 0
    )
    if size <= expected:
        plain = count.least() * scale  # whatever `usage` has taught, this much can be read in the request
        has_fallen = calibration.doubted or size < last < expected or size < expected - drift - new / 2
        is_low = size < plain * (1 - SAME_TOKENIZER if has_fallen else 1 / 2)
        return not is_low or _agree(growth, size / expected)  # as with a tokenizer that needs far fewer

    settings = count.settings
    if (
        not settings.is_request
        or settings.options.get("mcp_servers")
        or not all(map(is_measurable, unconfirmed))
    ):
        return True  # there may be anything in what we cannot see
    if not calibration.doubted:
        return size <= expected + drift + new * (FARTHEST_OFF - 1) + _UNANNOUNCED
    is_steady = 1 - _AGREEMENT <= growth <= FARTHEST_OFF  # the server has added something for good
    return size <= expected + drift + new * _AGREEMENT or is_steady


def _agree(one: float, other: float) -> bool:
    return abs(one - other) <= _AGREEMENT * other

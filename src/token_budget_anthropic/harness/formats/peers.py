"""Judging another library's round trip in OpenAI's format or in Converse's."""

from copy import deepcopy

from ...core.errors import TokenBudgetError
from ...core.values import Json, dig, omit
from ...model.message import SOURCE
from ...specs import Specs
from ..diffs import differences
from ..meaning import meaning
from ..peers.other_formats import FormatPeer
from ..results import Result, compared
from .fixtures import FormatFixture
from .outcomes import OfRequest, with_bytes


def is_for_peers(fixture: FormatFixture, specs: Specs) -> bool:
    """Tell whether to run other libraries on a fixture: only on requests that test message content."""
    spec = specs.format(fixture.format)["blocks"].get(fixture.row)
    return fixture.part == "request" and spec is not None and spec["places"] != ["tools"]


def run_peer(peer: FormatPeer, fixture: FormatFixture, specs: Specs) -> Result:
    """Judge a peer's round trip of a fixture: "lossy" if it lost data, "failed" if it broke a rule."""
    request = next(fixture.inputs())
    try:
        given = with_bytes(request) if peer.format == "converse" else request
        sent = omit(given, "system") | peer.round_trip(deepcopy(given))
        before = OfRequest(peer.format, request, specs)
        after = OfRequest(peer.format, sent, specs)
        result = compared([*differences(_meaning(before, specs), _meaning(after, specs))], "lossy")
        broken = sorted({fault.split()[0] for fault in after.faults})  # each is "rule path"
        return result._replace(status="failed", detail=f"breaks {', '.join(broken)}") if broken else result
    except NotImplementedError as error:
        return Result("n/a", str(error))
    except TokenBudgetError as error:
        return Result("failed", f"rejected: {error}")
    except Exception as error:  # whatever a peer does is a result
        return Result("errored", f"{type(error).__name__}: {str(error)[:200]}")


def _meaning(request: OfRequest, specs: Specs) -> Json:
    """Return the conversation in normal form, with the names of the fields that only its own format has."""
    fields = [
        field for message in request.stored for field in dig(message, ("metadata", SOURCE, "losses")) or ()
    ]
    return meaning(request.anthropic, specs) | dict.fromkeys(fields, "kept")

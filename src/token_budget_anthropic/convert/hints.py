"""What a round trip needs beyond a message's role and content. It travels in the metadata."""

from ..core.shapes import check_at
from ..core.values import Json

HINTS = "token_budget_anthropic"
NO_HINTS: Json = {}
_HINTS_SHAPE = {
    "inline?": bool,  # a system message that keeps its place in `messages`
    "apart?": bool,  # tool results that stay a message of their own
    "contentless?": bool,  # it has no `content` key
    "fields?": dict,  # its keys other than `role` and `content`
    "verbatim?": [str],  # block types that are in the API's spelling, to be sent as they are
    "note?": {"gap", "summary"},  # the library wrote it
}


def hints_in(metadata: Json | None) -> Json:
    if not metadata or HINTS not in metadata:
        return NO_HINTS
    hints: Json = metadata[HINTS]
    check_at(hints, _HINTS_SHAPE, "metadata", HINTS)
    return hints

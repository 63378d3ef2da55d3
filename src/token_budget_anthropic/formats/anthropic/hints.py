"""What a round trip needs beyond a message's role and content. It travels in the metadata."""

from ...core.errors import InputError
from ...core.values import Json, expect
from ...model.message import HINTS, NO_HINTS

_TYPES: dict[str, type] = {
    "inline": bool,  # a system message that keeps its place in `messages`
    "apart": bool,  # tool results that stay a message of their own
    "contentless": bool,  # it has no `content` key
    "fields": dict,  # its keys other than `role` and `content`
    "verbatim": list,  # block types that are in the API's spelling, to be sent as they are
    "note": str,  # the kind of note, if the library wrote it
}


def hints_in(metadata: Json | None) -> Json:
    if not metadata or HINTS not in metadata:
        return NO_HINTS
    hints: Json = expect(metadata[HINTS], dict, "metadata", HINTS)
    for key, value in hints.items():
        if key not in _TYPES:
            raise InputError("is not a known key", "metadata", HINTS, key)
        expect(value, _TYPES[key], "metadata", HINTS, key)
    return hints

"""Notes: user messages that the library writes, to stand for what a cut removed."""

from ..core.values import Json
from .block import text_block
from .message import Content, Message

GAP_START, GAP_END = "<removed>\n", "\n</removed>"
SUMMARY = "[Summary of earlier messages]\n"

# By its start and end a note is known again, when an app gives back a list that the library has cut.
_FORMS = [
    ("gap", GAP_START, GAP_END),
    ("gap", "[Messages were removed here to save space.", "]"),  # as in lists that version 0.1 cut
    ("summary", SUMMARY, ""),
]


def is_record(message: Message) -> bool:
    """Tell whether it is a note that the next cut writes anew. A pinned one stays as it is."""
    return message.note == "gap" and not message.label.pinned


def write_note(kind: str, text: str, after: Message) -> Message:
    """Return a note to stand after a message, or in place of a note of the record."""
    blocks = [text_block(text, after.specs)]
    return after.rewritten(blocks) if is_record(after) else after.followed_by(kind, blocks, {"note": kind})


def noted(content: Content, hints: Json, field: str) -> Json:
    """Return a user message's hints, with its kind of note if it is one. `field` holds a block's text."""
    text = content[0].get(field) if type(content) is list and len(content) == 1 else None
    if type(text) is str:
        for kind, start, end in _FORMS:
            if text.startswith(start) and text.endswith(end):
                return {**hints, "note": kind}
    return hints

"""Notes: user messages that the library writes, to stand for what a cut removed."""

from ..core.values import Json
from .block import text_block
from .message import Content, Message

GAP = "[Messages were removed here to save space. Work done in them need not be repeated.]"
SUMMARY = "[Summary of earlier messages]\n"

# By these a note is known again, when an app gives back a list that the library has cut.
_OPENINGS = {"gap": GAP, "summary": SUMMARY}


def write_note(kind: str, text: str, after: Message) -> Message:
    return after.followed_by(kind, [text_block(text, after.specs)], {"note": kind})


def noted(content: Content, hints: Json, field: str) -> Json:
    """Return a user message's hints, with its kind of note, if it is one. `field` holds the text."""
    text = content[0].get(field) if type(content) is list and len(content) == 1 else None
    for kind, opening in _OPENINGS.items() if type(text) is str else ():
        if str(text).startswith(opening):
            return {**hints, "note": kind}
    return hints

"""What the model is told where something is missing, and the ids by which it can ask for it."""

import re

from ...core.values import dig
from ...counting.settings import Settings
from ...model.message import Message

RECALL = "recall"  # the tool's name
PAGE, MATCHES = "[Recalled ", "[Lines that match "  # how its answers start

_NUMBERED = re.compile(r"msg_\d+")
_SHORTENED = re.compile(r"\[\.\.\. ([\d,]{1,15}) characters[^]]{0,300} left out to fit the context window")
_CLEARED = re.compile(r"\[Th(is result|e result of \S+) was removed to save space\.")


def can_recall(settings: Settings) -> bool:
    """Tell whether the model has our recall tool, and not the app's own of that name."""
    named = (tool for tool in settings.tools or () if tool.get("name") == RECALL)
    return any(dig(tool, ("input_schema", "properties", "offset")) is not None for tool in named)


def short_id(message: Message) -> str:
    """Return an id of the form `msg_N` for the model to see. The API's ids would cost 20 tokens a line."""
    return message.id if _NUMBERED.fullmatch(message.id) else f"msg_{message.order + 1:.12g}"


def shortened_placeholder(
    gone: str, id: str | None, recall: bool, *, other_blocks: int = 0, kept: int = 0
) -> str:
    """Return the placeholder that says how much of the result with this id is left out.

    That is the text `gone`, less `kept` characters of it, plus what earlier placeholders in it stood for.
    """
    characters = len(gone) - kept + sum(int(old.replace(",", "") or 0) for old in _SHORTENED.findall(gone))
    others = f" and {other_blocks} other blocks" if other_blocks else ""
    way_back = "; call recall with this id to read them, or add a query to search them" if recall else ""
    what = f"{characters:,} characters{others} of {id}"
    return f"\n\n[... {what} left out to fit the context window{way_back} ...]\n\n"


def cleared_placeholder(id: str | None, recall: bool) -> str:
    """Return the placeholder for a result that is left out whole."""
    way_back = " Call recall with this id to read it." if recall else ""
    return f"[The result of {id} was removed to save space.{way_back}]"


def is_cleared(text: object) -> bool:
    return type(text) is str and bool(_CLEARED.match(text))


def has_placeholder(text: str) -> bool:
    """Tell whether part of a result's text has been replaced by a placeholder."""
    return is_cleared(text) or bool(_SHORTENED.search(text))

"""A converted message with the items that it came from, and how to know it again after it was fitted."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from ...core.values import Json
from ...specs import Specs

# A message's key, which tells apart messages that differ only in what Anthropic's shape cannot say.
VARIANT = "token_budget_variant"
_ATOMS = frozenset({str, bytes, int, float, bool, type(None)})


class Source:
    """A message in Anthropic's format, with the items that it was converted from.

    `at` is the position of the first item in their request.
    """

    exact = True  # see `Conversion` for these three
    losses: dict[str, str] = {}  # noqa: RUF012
    lost: Sequence[Any] = ()
    # A growing list shares its sources from one request to the next, and with them these two.
    fingerprints: Sequence[int] = ()
    last_written: tuple[Json, list[Json]] | None = None  # the message as it was last changed, and its items

    def __init__(self, message: Json, items: list[Any], at: int) -> None:
        self.message, self.items, self.at = message, items, at


def still_valid(known: Sequence[Source], messages: Sequence[Any], first: int) -> list[Source]:
    """Return the leading sources whose items are unchanged in `messages`, from position `first` on.

    The last match is left out, since a new tool result might belong to its message.
    """
    valid: list[Source] = []
    for source in known if known and known[0].at == first else ():
        if messages[source.at : source.at + len(source.items)] != source.items:
            break
        valid.append(source)
    return valid[:-1]


def fingerprints_of(message: Json, specs: Specs) -> list[int]:
    """Return hashes by which to recognise a message after fitting has changed part of it.

    The most reliable come first: the ids of its calls and results, its other blocks, then its `VARIANT`.
    """
    kind, content = (message["role"], message.get(VARIANT)), message["content"]
    ids, others = [], []
    for block in [specs.text(content)] if type(content) is str else content:
        if field := specs.call_ids.get(block["type"]) or specs.answer_ids.get(block["type"]):
            ids.append(str(block.get(field)))
        else:
            text = block.get(specs.prose.prose)
            others.append(text if type(text) is str else _outline(block))
    return [hash((kind, name)) for name in (*ids, *others, *([None] if kind[1] else []))]


def _outline(value: Any) -> Any:
    """Return a cheap, hashable stand-in for a block: each string's length and end, without cache markers."""
    if type(value) is dict:
        return tuple(_outline(item) for key, item in value.items() if key != "cache_control")
    return (len(value), value[-64:]) if type(value) is str else None


def copy_of(value: Any, whole: bool = False) -> Any:
    """Copy the dicts and lists. Other objects, such as the SDK's, are copied only if it is to be `whole`."""
    if type(value) is dict:
        copy = value.copy()
        for key, item in value.items():
            if type(item) not in _ATOMS:
                copy[key] = copy_of(item, whole)
        return copy
    if type(value) is list:
        return [copy_of(item, whole) for item in value]
    return deepcopy(value) if whole and type(value) not in _ATOMS else value

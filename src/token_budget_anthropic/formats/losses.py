"""What happens to a stored message that is sent in another format than the one that it came in."""

import warnings
from typing import Any

from ..core.errors import InputError
from ..core.values import Json, dig
from ..model.message import SOURCE
from ..specs.blocks import path
from ..specs.formats import OTHER_FORMATS


class LossWarning(UserWarning):
    """Converting a message to another format has left out something that the format's specs declare."""


def check_leaving(content: Any, metadata: Json | None, target: str, *steps: str) -> None:
    """Raise if the target format cannot hold the message. Warn of each loss that the specs declare."""
    source = metadata.get(SOURCE) if metadata else None
    if type(source) is not dict or source.get("format") == target:
        return
    try:
        _refuse_unconverted(content, target)
        report_losses(source.get("losses") or {}, target)
    except InputError as error:
        raise error.under(*steps) from None


def report_losses(losses: dict[str, str], target: str) -> None:
    """Warn of each field in `losses` with its reason. Raise for one that has no reason to be lost."""
    for field, why in losses.items():
        if not why:
            raise InputError(f"`{field}` has no equivalent in the {target} format. Remove it")
        warnings.warn(f"`{field}` is left out in the {target} format. {why}", LossWarning, stacklevel=2)


def _refuse_unconverted(blocks: Any, target: str, key: str = "content") -> None:
    """Raise if any block, at any depth, wraps a part that only its own format can hold."""
    for at, block in enumerate(blocks if type(blocks) is list else ()):
        try:
            if unconverted_in(block):
                raise no_equivalent(block, target)
            for inner in ("content", "citations", "source.content"):
                _refuse_unconverted(dig(block, path(inner)), target, inner)
        except InputError as error:
            raise error.under(key, at) from None


def unconverted_in(block: Json) -> Json | None:
    """Return the wrapper of a part that had no equivalent, if the block or its `source` is one."""
    for holder in (block, dig(block, ("source",))):
        if dig(holder, ("type",)) in OTHER_FORMATS and holder and "part" in holder:
            return holder
    return None


def no_equivalent(block: Json, target: str, detail: str = "") -> InputError:
    """Return the error for a block that the target format cannot hold."""
    what = f"a block of type {block.get('type')}{detail}"
    if holder := unconverted_in(block):
        kind = holder["part"].get("type") or next(iter(holder["part"]), "")
        what = f"this `{kind}` part of the {holder['type']} format"
    return InputError(f"{what} has no equivalent here in the {target} format. Remove or replace it")

"""The interpreter: checks, copies and respells blocks by a table of mappings."""

from collections.abc import Iterable
from typing import Any

from ..core.errors import InputError
from ..core.values import Json, expect, mistyped, omit, plain, unwrap
from ..specs import Specs
from ..specs.blocks import Mapping

MAX_NESTING = 8  # results within results


def convert(
    blocks: Iterable[Any], table: dict[str, Mapping], specs: Specs, verbatim: bool = False, depth: int = 0
) -> list[Json]:
    """Return converted copies.

    Without `verbatim`, whatever could not be converted back is refused, and `irregular.py` takes over.
    With it, a type that the table lacks is copied as it is.
    """
    done: list[Json] = []
    try:
        for block in blocks:
            if type(block) is not dict:
                block = sendable(plain(unwrap(block)), specs)
            try:
                way = table[block["type"]]
            except (KeyError, TypeError):
                way = _unlisted(block, specs, verbatim)
            copy = block.copy()
            strings = way.strings
            for key, value in block.items():
                if type(value) is not str or key not in strings:
                    copy[key] = _field(key, value, way, specs, verbatim, depth)
            if way.renames:
                for old, new in way.renames:
                    if old in copy:
                        if new in copy:
                            raise InputError(f"has both `{old}` and `{new}`; give one of them")
                        copy[new] = copy.pop(old)
            copy["type"] = way.type or str(plain(block["type"]))
            for key in way.required:
                if key not in copy:
                    raise InputError("is missing", next((old for old, new in way.renames if new == key), key))
            done.append(copy)
    except InputError as error:
        raise error.under(len(done)) from None
    return done


def _unlisted(block: Json, specs: Specs, verbatim: bool) -> Mapping:
    if "type" not in block:
        raise InputError("is missing; every block needs a type", "type")
    if not expect(block["type"], str, "type"):
        raise InputError("is empty; every block needs a type", "type")
    if not verbatim:
        raise InputError("has no spec", "type")
    return specs.verbatim


def _field(key: str, value: Any, way: Mapping, specs: Specs, verbatim: bool, depth: int) -> Any:
    if type(key) is not str:
        raise InputError(f"has the key {key!r}; JSON keys are strings")
    try:
        if key in way.special:
            if key in way.taken:
                raise InputError("has a name that a budget uses for another field")
            if type(value) is list and depth < MAX_NESTING and (value or verbatim):
                return convert(
                    value, specs.unchanged if verbatim else specs.nestable, specs, verbatim, depth + 1
                )
            if not verbatim and (value is None or isinstance(value, list | tuple)):
                raise InputError("is neither text nor blocks")
        value = plain(value)
        if key in way.types and type(value) not in way.types[key]:
            raise mistyped(value, *way.types[key])
    except InputError as error:
        raise error.under(key) from None
    return value


def sendable(block: Json, specs: Specs) -> Json:
    """Return the block without what SDK objects hold and the API refuses: itself, if it has none."""
    spec = specs.blocks.get(block["type"]) if type(block.get("type")) is str else None
    if spec is None:
        return block
    echo = specs.echo
    for key, value in block.items():
        if key in echo["client_only"] or (value is None and key in spec.never_null):
            return sendable(omit(block, key), specs)
        if (name := echo["sdk_names"].get(key)) in spec.fields and name not in block:
            return sendable({**omit(block, key), name: value}, specs)
    citations = block.get(spec.cites)
    if type(citations) is list:
        kept = [omit(c, *echo["citation_client_only"]) if type(c) is dict else c for c in citations]
        if kept != citations:
            return {**block, spec.cites: kept}
    return block

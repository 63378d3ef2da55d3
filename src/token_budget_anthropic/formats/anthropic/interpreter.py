"""The interpreter: checks, copies and respells blocks by a table of mappings."""

from collections.abc import Iterable
from typing import Any

from ...core.errors import InputError
from ...core.values import Json, copied, mistyped, omit, plain, unwrap
from ...specs import Specs
from ...specs.blocks import Mapping
from ...specs.compiled import Table

_UNUSUAL = [("type", "type", object)]  # a field that no block has with this type


def convert(blocks: Iterable[Any], table: Table, specs: Specs) -> list[Json]:
    """Return converted copies.

    A strict table refuses whatever could not be converted back, and `irregular.py` takes over.
    Any other copies a block of a type that it lacks as it is.
    """
    done: list[Json] = []
    ways, strict = table.ways, table.strict
    try:
        for block in blocks:
            if type(block) is not dict:
                block = sendable(plain(unwrap(block)), specs)
            try:
                way = ways[block["type"]]
            except (KeyError, TypeError):
                way = _unlisted(block, strict, specs)
            # Most blocks hold the first few of their spec's fields, each of its usual type, and no others.
            copy = {"type": way.type} if strict else {**block, "type": way.type}
            for old, new, kind in way.usual.get(len(block), _UNUSUAL):
                value = block.get(old)
                if type(value) is not kind:
                    copy = _unusual(block, way, table, specs)
                    break
                try:
                    copy[new] = value if kind is str else plain(value)
                except InputError as error:
                    raise error.under(old) from None
            done.append(copy)
    except InputError as error:
        raise error.under(len(done)) from None
    return done


def load_blocks(blocks: Any, specs: Specs, where: str) -> list[Json]:
    """Return checked copies of API blocks, spelled as they are. `where` names the list in an error."""
    try:
        return convert(blocks, specs.unchanged, specs)
    except InputError as error:
        raise error.under(where) from None


def _unlisted(block: Json, strict: bool, specs: Specs) -> Mapping:
    if "type" not in block:
        raise InputError("is missing; every block needs a type", "type")
    if not copied(block["type"], str, "type"):
        raise InputError("is empty; every block needs a type", "type")
    if strict:
        raise InputError("has no spec", "type")
    return specs.verbatim


def _unusual(block: Json, way: Mapping, table: Table, specs: Specs) -> Json:
    copy = {}
    for key, value in block.items():
        name = way.renames.get(key, key)
        if name != key and name in block:
            raise InputError(f"has both `{key}` and `{name}`; give one of them")
        try:
            copy[name] = _field(key, value, way, table, specs)
        except InputError as error:
            raise error.under(str(key)) from None
    for old, new in way.required:
        if new not in copy:
            raise InputError("is missing", old)
    copy["type"] = way.type or copy["type"]
    return copy


def _field(key: str, value: Any, way: Mapping, table: Table, specs: Specs) -> Any:
    if type(key) is not str:
        raise InputError("is not a string, as JSON keys must be")
    if key in way.taken:
        raise InputError("has a name that a budget uses for another field")
    if key in way.nested and table.inner:
        if isinstance(value, list | tuple) and (value or not table.strict):
            return convert(value, table.inner, specs)
        if table.strict and (value is None or isinstance(value, list | tuple)):
            raise InputError("is neither text nor blocks")
    value = plain(value)
    if key in way.types and type(value) not in way.types[key]:
        raise mistyped(value, *way.types[key])
    return value


def sendable(block: Json, specs: Specs) -> Json:
    """Return the block without what SDK objects hold and the API refuses: itself, if it has none."""
    spec = specs.blocks.get(block["type"]) if type(block.get("type")) is str else None
    if spec is None or (spec.watched.isdisjoint(block) and None not in block.values()):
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

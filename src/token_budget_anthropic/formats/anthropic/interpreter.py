"""The interpreter of block specs: it checks blocks, copies them, and renames their types and fields."""

from collections.abc import Iterable
from typing import Any

from ...core.errors import InputError
from ...core.values import Json, copied, mistyped, omit, plain, unwrap
from ...specs import Specs
from ...specs.blocks import Mapping
from ...specs.compiled import Table

_NEVER_MATCHES = [("type", "type", object)]  # no field has the type `object`, so every block fails this


def convert(blocks: Iterable[Any], table: Table, specs: Specs) -> list[Json]:
    """Return copies of the blocks, converted by the table's mapping for each type.

    A strict table raises on anything that could not be converted back, such as an unknown type, and the
    caller then uses `irregular.py`. Any other table copies a block of an unknown type unchanged.
    """
    converted: list[Json] = []
    mappings, strict = table.mappings, table.strict
    try:
        for block in blocks:
            if type(block) is not dict:
                block = sendable(plain(unwrap(block)), specs)
            try:
                mapping = mappings[block["type"]]
            except (KeyError, TypeError):
                mapping = _mapping_for_unknown_type(block, strict, specs)
            # Most blocks hold the first few of their spec's fields, each of its usual type, and no others.
            copy = {"type": mapping.type} if strict else {**block, "type": mapping.type}
            for old, new, kind in mapping.usual.get(len(block), _NEVER_MATCHES):
                value = block.get(old)
                try:
                    if type(value) is kind:
                        copy[new] = value if kind is str else plain(value)
                        continue
                    if type(value) is list and old in mapping.nested:
                        copy[new] = _convert_field(old, value, mapping, table, specs)
                        continue
                except InputError as error:
                    raise error.under(old) from None
                copy = _convert_field_by_field(block, mapping, table, specs)
                break
            converted.append(copy)
    except InputError as error:
        raise error.under(len(converted)) from None
    return converted


def load_blocks(blocks: Any, specs: Specs, where: str) -> list[Json]:
    """Return checked copies of API blocks, with nothing renamed. `where` names the list in an error."""
    try:
        return convert(blocks, specs.unchanged, specs)
    except InputError as error:
        raise error.under(where) from None


def _mapping_for_unknown_type(block: Json, strict: bool, specs: Specs) -> Mapping:
    """Return the mapping that changes nothing. Raise if the type is invalid, or the table is strict."""
    if "type" not in block:
        raise InputError("is missing; every block needs a type", "type")
    if not copied(block["type"], str, "type"):
        raise InputError("is empty; every block needs a type", "type")
    if strict:
        raise InputError("has no spec", "type")
    return specs.verbatim


def _convert_field_by_field(block: Json, mapping: Mapping, table: Table, specs: Specs) -> Json:
    """Convert a block of any shape, with every check."""
    copy = {}
    for key, value in block.items():
        name = mapping.renames.get(key, key)
        if name != key and name in block:
            raise InputError(f"has both `{key}` and `{name}`; give one of them")
        try:
            copy[name] = _convert_field(key, value, mapping, table, specs)
        except InputError as error:
            raise error.under(str(key)) from None
    for old, new in mapping.required:
        if new not in copy:
            raise InputError("is missing", old)
    copy["type"] = mapping.type or copy["type"]
    return copy


def _convert_field(key: str, value: Any, mapping: Mapping, table: Table, specs: Specs) -> Any:
    """Return a checked copy of one field's value. Blocks nested in a tool result are converted too."""
    if type(key) is not str:
        raise InputError("is not a string, as JSON keys must be")
    if key in mapping.taken:
        raise InputError("has a name that a budget uses for another field")
    if key in mapping.nested and table.inner:
        if isinstance(value, list | tuple) and (value or not table.strict):
            return convert(value, table.inner, specs)
        if table.strict and (value is None or isinstance(value, list | tuple)):
            raise InputError("is neither text nor blocks")
    value = plain(value)
    if key in mapping.types and type(value) not in mapping.types[key]:
        raise mistyped(value, *mapping.types[key])
    return value


def sendable(block: Json, specs: Specs) -> Json:
    """Return the block without the fields and nulls that the SDK adds and the API rejects.

    The same object is returned if it has none.
    """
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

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
            # Most blocks hold the first few of their spec's fields, each of its usual type, and no others.
            usual = way.usual.get(len(block))
            copy = {"type": way.type} if way.respells else {**block, "type": way.type}
            try:
                for old, new, kind in usual or ():
                    if type(value := block.get(old)) is not kind:
                        usual = None
                        break
                    copy[new] = value if kind is str else plain(value)
            except InputError:  # the thorough way finds it again, with its path
                usual = None
            done.append(copy if usual else _unusual(block, way, specs, verbatim, depth))
    except InputError as error:
        raise error.under(len(done)) from None
    return done


def load_blocks(blocks: Any, specs: Specs, where: str) -> list[Json]:
    """Return checked copies of API blocks, spelled as they are. `where` names the list in an error."""
    try:
        return convert(blocks, specs.unchanged, specs, verbatim=True)
    except InputError as error:
        raise error.under(where) from None


def _unlisted(block: Json, specs: Specs, verbatim: bool) -> Mapping:
    if "type" not in block:
        raise InputError("is missing; every block needs a type", "type")
    if not expect(block["type"], str, "type"):
        raise InputError("is empty; every block needs a type", "type")
    if not verbatim:
        raise InputError("has no spec", "type")
    return specs.verbatim


def _unusual(block: Json, way: Mapping, specs: Specs, verbatim: bool, depth: int) -> Json:
    copy = {}
    for key, value in block.items():
        name = way.renames.get(key, key)
        if name != key and name in block:
            raise InputError(f"has both `{key}` and `{name}`; give one of them")
        try:
            copy[name] = _field(key, value, way, specs, verbatim, depth)
        except InputError as error:
            raise error.under(str(key)) from None
    for old, new in way.required:
        if new not in copy:
            raise InputError("is missing", old)
    return copy | {"type": way.type} if way.respells else copy


def _field(key: str, value: Any, way: Mapping, specs: Specs, verbatim: bool, depth: int) -> Any:
    if type(key) is not str:
        raise InputError("is not a string, as JSON keys must be")
    if key in way.taken:
        raise InputError("has a name that a budget uses for another field")
    if key in way.nested:
        if type(value) is list and depth < MAX_NESTING and (value or verbatim):
            return convert(value, specs.unchanged if verbatim else specs.nestable, specs, verbatim, depth + 1)
        if not verbatim and (value is None or isinstance(value, list | tuple)):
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

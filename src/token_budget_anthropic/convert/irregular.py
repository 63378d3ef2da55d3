"""Blocks that the tables cannot carry: unknown types, and results that are neither text nor blocks."""

from collections.abc import Collection
from typing import Any

from ..core.errors import InputError
from ..core.values import Json, as_text, expect
from ..specs import Specs
from ..specs.compiled import Role
from .interpreter import convert, load_blocks


def to_budget(blocks: Any, specs: Specs, where: str) -> tuple[list[Json], list[str]]:
    """Return API blocks as a budget spells them, and the types among them that were left verbatim."""
    try:
        return convert(blocks, specs.inbound, specs), []
    except InputError:
        checked = load_blocks(blocks, specs, where)
    odd = {block["type"] for block in checked if not _regular(block, specs)}
    return [b if b["type"] in odd else convert([b], specs.inbound, specs)[0] for b in checked], sorted(odd)


def _regular(block: Json, specs: Specs) -> bool:
    try:
        convert([block], specs.inbound, specs)
    except InputError:
        return False
    return True


def to_wire(blocks: list[Any], role: Role, verbatim: Collection[str], specs: Specs) -> list[Json]:
    """Return a user's plain blocks as the API spells them, losing no content."""
    done: list[Json] = []
    for at, block in enumerate(blocks):
        kind = expect(block, dict, at).get("type")
        as_it_is = type(kind) is str and kind in verbatim
        try:
            table = specs.unchanged if as_it_is else specs.outbound_lenient
            done += convert([block if as_it_is else _regularised(block, role, specs)], table, specs)
        except InputError as error:
            error.steps = (at, *error.steps[1:])
            raise
    return done


def _regularised(block: Json, role: Role, specs: Specs) -> Json:
    kind = block.get("type")
    if not kind or type(kind) is not str:
        return block  # conversion says what is wrong
    if kind not in specs.outbound.ways:
        return block if role.keeps_unknown else specs.text(as_text(block))
    spec = specs.outbound.ways[kind].spec
    if not (spec.client and spec.holds):
        return block
    wire_name = spec.holds[0]
    name = spec.budget_names.get(wire_name, wire_name)
    if name in block:
        return {**block, name: result_content(block[name], specs)}
    if block.get(wire_name) not in (None, []):
        return {**block, wire_name: result_content(block[wire_name], specs)}
    return block


def result_content(result: Any, specs: Specs) -> str | list[Json]:
    """Return any plain value as a tool result's content: text, blocks, or else its JSON."""
    if type(result) is str:
        return result
    if type(result) is list:
        blocks = [_nested(item, specs) for item in result]
        typed = all(type(item) is dict and "type" in item for item in result)
        if typed and any(blocks):
            return [block or specs.text(as_text(item)) for block, item in zip(blocks, result, strict=True)]
    return as_text(result)


def _nested(item: Any, specs: Specs) -> Json | None:
    try:
        return convert([item], specs.outbound.inner or specs.outbound, specs)[0]
    except InputError:
        return None

"""Converting blocks that have no exact mapping: unknown types, and tool results that hold any JSON."""

from collections.abc import Collection
from typing import Any

from ...core.errors import InputError
from ...core.values import Json, as_text, expect, plain
from ...specs import Specs
from ...specs.compiled import Role, Table
from .interpreter import convert, load_blocks
from .messages import raise_if_openai_blocks


def to_budget(blocks: Any, specs: Specs, where: str) -> tuple[list[Json], list[str]]:
    """Return API blocks with a budget's names, and the types that had to keep the API's names."""
    try:
        return convert(blocks, specs.inbound, specs), []
    except InputError:
        checked = load_blocks(blocks, specs, where)
    unconvertible = {block["type"] for block in checked if not _try_convert(block, specs.inbound, specs)}
    converted = [
        block if block["type"] in unconvertible else convert([block], specs.inbound, specs)[0]
        for block in checked
    ]
    return converted, sorted(unconvertible)


def to_wire(blocks: list[Any], role: Role, verbatim: Collection[str], specs: Specs) -> list[Json]:
    """Return a user's blocks in the API's form. Types listed in `verbatim` are in that form already."""
    converted: list[Json] = []
    for at, block in enumerate(blocks):
        expect(block, dict, at)
        try:
            converted += _block_to_wire(block, role, verbatim, specs)
        except InputError as error:
            error.steps = (at, *error.steps[1:])
            raise
    if not (role.holds_results or verbatim):  # a tool may return anything; verbatim blocks are kept
        raise_if_openai_blocks(blocks, specs)
    return converted


def _block_to_wire(block: Json, role: Role, verbatim: Collection[str], specs: Specs) -> list[Json]:
    """Convert one block. One of an unknown type is kept if the role allows, or else sent as JSON text."""
    kind = block.get("type")
    if not kind or type(kind) is not str or kind in verbatim:
        return convert([block], specs.unchanged, specs)  # this raises if the type is invalid
    if kind not in specs.outbound.mappings:
        return [plain(block) if role.keeps_unknown else specs.text(as_text(block))]
    spec = specs.outbound.mappings[kind].spec
    field = spec.holds[0] if spec.client and spec.holds else ""
    name = next((name for name in (spec.budget_names.get(field), field) if name and name in block), None)
    if name is None:
        return convert([block], specs.outbound, specs)
    (result,) = convert([{**block, name: ""}], specs.outbound, specs)
    is_empty = name == field and block[name] in (None, [])  # the API takes these as they are
    return [{**result, field: plain(block[name]) if is_empty else result_content(block[name], specs)}]


def result_content(result: Any, specs: Specs) -> str | list[Json]:
    """Return any plain value as a tool result's content: text, blocks, or else its JSON."""
    if type(result) is str:
        return result
    if type(result) is list:
        blocks = [_try_convert(item, specs.outbound.inner or specs.outbound, specs) for item in result]
        all_have_a_type = all(type(item) is dict and "type" in item for item in result)
        if all_have_a_type and any(blocks):
            return [block or specs.text(as_text(item)) for block, item in zip(blocks, result, strict=True)]
    return as_text(result)


def _try_convert(block: Any, table: Table, specs: Specs) -> Json | None:
    """Return a converted copy of a block, or None if it cannot be converted."""
    try:
        return convert([block], table, specs)[0]
    except InputError:
        return None

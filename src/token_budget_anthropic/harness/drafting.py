"""Guessing a block type's spec from samples of it."""

import yaml

from ..convert.stream import guessed_steps
from ..core.values import Json
from ..specs import Specs

_HEADING = (
    "# A draft. Write the summary, mark the required fields, and keep in `cost` what the model reads.\n"
)
_TYPE_NAMES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


def draft_spec(
    blocks: list[Json], roles: list[str], answered: list[object], deltas: Json, specs: Specs
) -> str:
    """Return YAML for blocks of one type. `answered` are the call ids that the caller's results name."""
    name = blocks[0]["type"]
    keys = dict.fromkeys(key for block in blocks for key in block if key not in ("type", "cache_control"))
    fields = {key: _field(blocks, key) for key in keys}
    link = _link(blocks, answered, specs) if roles == ["assistant"] else {}
    ids = [trait["id"] for trait in link.values()]
    fields |= {key: {"type": "string", "required": True} for key in ids}
    cost = {key: "text" for key in fields if key and "." not in key and key not in ids}
    spec = {
        "type": name,
        "summary": f"A {name} block.",
        "roles": roles,
        "fields": fields,
        **link,
        "cost": cost,
    }
    return _HEADING + yaml.safe_dump(
        {**spec, "deltas": deltas} if deltas else spec, sort_keys=False, default_flow_style=None
    )


def draft_deltas(events: list[Json], name: str, specs: Specs) -> Json:
    """Return specs for the new deltas that a stream sends to blocks of this type."""
    starts: dict[int, Json] = {}
    deltas: Json = {}
    for event in events:
        if event["type"] == "content_block_start":
            starts[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta" and event["delta"]["type"] not in specs.deltas:
            block, delta = starts[event["index"]], event["delta"]
            for step in guessed_steps(delta, block, specs) if block["type"] == name else ():
                if step.op != "ignore":
                    deltas.setdefault(delta["type"], {})[step.field] = {"op": step.op, "into": step.into}
    return deltas


def _field(blocks: list[Json], key: str) -> Json:
    types = sorted({_TYPE_NAMES[type(block[key])] for block in blocks if block.get(key) is not None})
    return {"type": types if types[1:] else types[0]} if types else {}


def _link(blocks: list[Json], answered: list[object], specs: Specs) -> Json:
    """Return `answers` or `calls`, with the strictest kind of link that allows the ids; or neither."""
    answers = specs.unknown.answer_id in blocks[0]
    key = specs.unknown.answer_id if answers else specs.unknown.call_id
    ids = [block.get(key) for block in blocks]
    by_caller = not answers and ids[0] in answered
    if answers or by_caller or "input" in blocks[0]:
        for name, link in sorted(specs.links.items(), key=lambda item: -len(item[1].prefix)):
            if link.client == by_caller and all(type(id) is str and link.allows(id) for id in ids):
                return {"answers" if answers else "calls": {"link": name, "id": key}}
    return {}

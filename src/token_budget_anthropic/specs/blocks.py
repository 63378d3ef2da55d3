"""A block's spec, compiled. `spec/schemas/block.json` says what each key means."""

import re
from typing import Any, NamedTuple

from ..core.values import Json

Path = tuple[str, ...]

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


class Link:
    """A kind of call: who answers it, and what its ids look like."""

    def __init__(self, answered_by: str, id_prefix: str, id_characters: str) -> None:
        self.client = answered_by == "user"
        self.prefix = id_prefix
        self.allows = re.compile(f"{re.escape(id_prefix)}[{id_characters}]+").fullmatch


class Citable(NamedTuple):
    kinds: list[str]
    position: str | None = None
    key: str | None = None
    switch: str | None = None


class BlockSpec:
    """What conversion, linking, counting and lint know about one block type."""

    def __init__(self, source: Json, links: dict[str, Link], never_null: list[str]) -> None:
        calls, answers = source.get("calls", {}), source.get("answers", {})
        self.source = source
        self.type: str = source.get("type", "")
        self.budget_type: str = source.get("budget_type") or self.type
        self.roles = frozenset(source["roles"])
        self.fields: dict[str, Json] = source["fields"]
        self.never_null = {name for name in never_null if name not in self.fields}
        self.never_null |= {name for name, field in self.fields.items() if not field.get("nullable", True)}
        self.holds = path(source.get("holds"))

        link = (calls or answers).get("link")
        self.link = links[link] if link else None
        self.client = bool(self.link and self.link.client)
        self.call_id: str = calls.get("id", "")
        self.call_name: str = calls.get("name", "")
        self.answer_id: str = answers.get("id", "")
        self.error: str = answers.get("error", "")
        self.status: str = answers.get("status", "")
        self.echoes: list[str] = answers.get("echoes", [])
        self.refers = path(source.get("refers"))

        self.prose: str = source.get("prose", "")
        self.cites: str = source.get("cites", "")
        self.citable = Citable(**source["citable"]) if "citable" in source else None
        self.bound: str = source.get("bound", "")
        self.restarts: Json | None = source.get("restarts")
        self.hands_over: Json | None = source.get("hands_over")
        self.loads_tool = path(source.get("loads_tool"))
        self.defines_tool = path(source.get("defines_tool"))
        self.cacheable: bool = source.get("cacheable", True)
        self.cost = [(path(at), kind) for at, kind in source.get("cost", {}).items()]
        self.media = next((cost for cost in self.cost if cost[1] in ("pixels", "pages")), None)
        self.frame: dict[str, int] = source.get("frame", {"old": 0, "new": 0})

    @property
    def budget_names(self) -> dict[str, str]:
        """The fields that a budget spells differently."""
        return {name: field["budget_name"] for name, field in self.fields.items() if "budget_name" in field}


class Mapping:
    """How a block is checked and respelled in one direction."""

    __slots__ = ("renames", "required", "spec", "special", "strings", "taken", "type", "types")

    def __init__(self, spec: BlockSpec, type: str, renames: dict[str, str], taken: bool = False) -> None:
        """`taken` says that a block which already has one of the new names cannot be respelled."""
        before = {new: old for old, new in renames.items()}
        declared = {**spec.fields, **{before[new]: spec.fields[new] for new in before if new in spec.fields}}
        self.spec = spec
        self.type = type
        self.renames = tuple(renames.items())
        self.taken = frozenset(before if taken else ())
        self.types = {name: _types(field) for name, field in declared.items() if "type" in field}
        self.strings = frozenset({"type", *(name for name in declared if str in self.types.get(name, [str]))})
        self.required = tuple(renames.get(name, name) for name, f in spec.fields.items() if f.get("required"))
        # Fields that need more than a copy: the taken names, and a result's nested blocks.
        holder = spec.holds[0] if spec.client and spec.holds else None
        self.special = self.taken.union(filter(None, [holder, before.get(holder or "")]))


def path(dotted: str | None) -> Path:
    return tuple(dotted.split(".")) if dotted else ()


def _types(field: Json) -> tuple[type, ...]:
    names: Any = field["type"]
    kinds = [kind for name in ([names] if isinstance(names, str) else names) for kind in _TYPES[name]]
    return (*kinds, *([] if field.get("required") else [type(None)]))

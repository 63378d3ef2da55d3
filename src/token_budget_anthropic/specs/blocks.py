"""A block's spec, compiled. `spec/schemas/block.json` says what each key means."""

import re
from functools import cache
from math import ceil
from sys import intern
from typing import Any, NamedTuple

from ..core.values import Json, dig

Path = tuple[str, ...]

_MAX_SIZE = 10**12  # a larger number, such as infinity, could overflow when it is priced
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


class Link:
    """A kind of tool call: whether the client or the server answers it, and what its ids look like."""

    def __init__(self, answered_by: str, id_prefix: str, id_characters: str) -> None:
        self.client = answered_by == "user"
        self.prefix = id_prefix
        self.allows = re.compile(f"{re.escape(id_prefix)}[{id_characters}]+").fullmatch


class Citable(NamedTuple):
    """How citations refer to a block type: by its `position` among the sources, or by a `key` field."""

    kinds: list[str]
    position: str | None = None
    key: str | None = None
    switch: str | None = None


class Rate(NamedTuple):
    """The tokens of media by its size: `tokens` for each `per` units of the field `of`."""

    of: str
    tokens: float
    per: float
    otherwise: int = 0

    def size(self, block: Json) -> float | None:
        """Return the bytes of base64 data, or a number as it is, or None if the block holds neither."""
        value = dig(block, path(self.of))
        if type(value) is str:
            return len(value) * 3 // 4  # four characters of base64 hold three bytes
        return min(value, _MAX_SIZE) if type(value) in (int, float) and value >= 0 else None

    def price(self, block: Json) -> int:
        """Return the tokens of a block: by its size, or `otherwise` if that is unknown."""
        size = self.size(block)
        return self.otherwise if size is None else ceil(size * self.tokens / self.per)


class BlockSpec:
    """What conversion, counting and lint know about one block type.

    Most string attributes name one of the block's fields, and are empty if it has no such field.
    """

    def __init__(self, source: Json, links: dict[str, Link], echo: Json) -> None:
        calls, answers = source.get("calls", {}), source.get("answers", {})
        self.source = source
        self.type: str = source.get("type", "")
        self.budget_type: str = source.get("budget_type") or self.type
        self.roles = frozenset(source["roles"])
        self.fields: dict[str, Json] = source["fields"]
        self.never_null = {name for name in echo["never_null"] if name not in self.fields}
        self.never_null |= {name for name, field in self.fields.items() if not field.get("nullable", True)}
        self.holds = path(source.get("holds"))  # where its nested blocks are

        link = (calls or answers).get("link")
        self.link = links[link] if link else None
        self.client = bool(self.link and self.link.client)  # a call or a result of a tool that the app runs
        self.server = bool(self.link) and not self.client
        self.call_id: str = calls.get("id", "")
        self.call_name: str = calls.get("name", "")
        self.name_length: int = calls.get("name_length", 0)
        self.answer_id: str = answers.get("id", "")
        self.error: str = answers.get("error", "")
        self.status: str = answers.get("status", "")
        self.echoes: list[str] = answers.get("echoes", [])
        self.refers = path(source.get("refers"))  # where it names the call that made it

        self.prose: str = source.get("prose", "")  # the field with its text, if it is a text block
        self.cites: str = source.get("cites", "")  # the field with its citations
        self.watched = frozenset({*echo["client_only"], *echo["sdk_names"], self.cites})  # see `sendable`
        self.citable = Citable(**source["citable"]) if "citable" in source else None
        self.bound: str = source.get("bound", "")  # the field with its signature, if it is thinking
        self.restarts: Json | None = source.get("restarts")  # set for a server-side summary
        self.hands_over: Json | None = source.get("hands_over")  # set if a fallback model takes over here
        self.loads_tool = path(source.get("loads_tool"))
        self.defines_tool = path(source.get("defines_tool"))
        self.cacheable: bool = source.get("cacheable", True)
        self.alone: bool = source.get("alone", False)
        self.formats: dict[str, str] = source.get("formats", {})
        self.cost = [(path(at), kind) for at, kind in source.get("cost", {}).items()]
        self.arguments = next((at[0] for at, kind in self.cost if kind == "arguments"), "")  # of a call
        self.media = next(((at, kind) for at, kind in self.cost if kind in ("pixels", "pages")), None)
        self.rate = Rate(**source["rate"]) if "rate" in source else None
        self.frame: dict[str, int] = source.get("frame", {})  # tokens around it, by tokenizer generation
        traits = {
            "server": self.server or not self.type,
            "restart": self.restarts,
            "loads": self.loads_tool or self.defines_tool,
            "media": self.media,
            "citable": self.citable,
        }
        self.traits = frozenset(name for name, has in traits.items() if has)  # see `Message.traits`

    @property
    def budget_names(self) -> dict[str, str]:
        """The fields that a budget spells differently."""
        return {name: field["budget_name"] for name, field in self.fields.items() if "budget_name" in field}


class Mapping:
    """How one block type is checked and renamed in one direction: to the API's names, or to a budget's."""

    __slots__ = ("nested", "renames", "required", "spec", "taken", "type", "types", "usual")

    def __init__(
        self, spec: BlockSpec, type: str, renames: dict[str, str], *, reserve_new_names: bool = False
    ) -> None:
        """Prepare to give blocks the new `type`, and rename their fields by `renames`, from old to new.

        With `reserve_new_names`, a block that already has a field with one of the new names is rejected.
        """
        old_names = {new: old for old, new in renames.items()}
        required_first = sorted(spec.fields.items(), key=lambda item: not item[1].get("required"))
        # Interned keys are identical to the literals in an app's code, so dicts compare faster.
        names = [
            (intern(old_names.get(name, name)), intern(renames.get(name, name)), field)
            for name, field in required_first
        ]
        self.spec = spec
        self.type = intern(type)
        self.renames = renames
        self.taken = frozenset(old_names if reserve_new_names else ())
        self.required = [(old, new) for old, new, field in names if field.get("required")]
        self.types = {
            name: _allowed_types(field) for old, new, field in names if "type" in field for name in (old, new)
        }
        content_field = spec.holds[0] if spec.client and spec.holds else ""
        # The field that holds a tool result's blocks, under both of its names.
        self.nested = frozenset(filter(None, [content_field, old_names.get(content_field)]))

        # For each number of keys, the fields that a block most likely has, with their types. A block
        # that matches is converted without the slower general checks.
        likely = []
        for old, new, _ in names:
            usual_type = self.types.get(old, [str])[0]
            if old in self.nested and usual_type is not str:
                break  # nested blocks need converting themselves
            likely.append((old, new, usual_type))
        field_counts = range(len(self.required) or 1, len(likely) + 1)
        self.usual = {count + 1: likely[:count] for count in field_counts}  # `type` is one more key


@cache
def path(dotted: str | None) -> Path:
    """Split a dotted path, such as "source.data", into keys."""
    return tuple(dotted.split(".")) if dotted else ()


def _allowed_types(field: Json) -> tuple[type, ...]:
    """Return the Python types that a field may have. An optional one may also be None."""
    names: Any = field["type"]
    kinds = [kind for name in ([names] if isinstance(names, str) else names) for kind in _PYTHON_TYPES[name]]
    return (*kinds, *([] if field.get("required") else [type(None)]))

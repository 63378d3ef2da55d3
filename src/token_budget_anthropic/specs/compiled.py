"""A whole set of specs, compiled into the tables that the rest of the library reads."""

import re
from functools import cached_property
from sys import intern
from typing import NamedTuple

from ..core.errors import InputError, SpecError
from ..core.values import Json, dig
from .blocks import BlockSpec, Link, Mapping, path
from .formats import OTHER_FORMATS, as_other_family, model_in_format, shipped_format
from .models import Model, Models

_ALL_ROLES = ["system", "user", "assistant", "result"]


class Role:
    """One of a budget's roles. `sent_as` is the API's role for it, and `top_level` means `system`."""

    __slots__ = ("holds_results", "keeps_unknown", "name", "sent_as", "top_level")

    def __init__(self, name: str, source: Json) -> None:
        self.name = name
        self.sent_as = intern(source["sent_as"])
        self.top_level: bool = source.get("top_level", False)
        self.keeps_unknown: bool = source.get("keeps_unknown", False)
        self.holds_results: bool = source.get("holds_results", False)


class Roles(dict[str, Role]):
    """Roles by name. Looking up an unknown one raises an InputError that lists the choices."""

    def __missing__(self, name: str) -> Role:
        raise InputError(f"must be one of {', '.join(self)}, not {name!r:.60}", "role")


class DeltaStep(NamedTuple):
    """What one field of a stream delta does to its block."""

    field: str
    op: str
    into: str
    shown: bool


class Table:
    """The mappings for one direction of conversion, by block type.

    `inner` is the table for nested blocks. If `strict`, it has only the types allowed in a tool result.
    """

    __slots__ = ("inner", "mappings", "strict")

    def __init__(self, mappings: dict[str, Mapping], strict: bool, outer: bool = True) -> None:
        self.mappings = mappings
        self.strict = strict
        nested = {type: each for type, each in mappings.items() if "result" in each.spec.roles or not strict}
        self.inner: Table | None = Table(nested, strict, outer=False) if outer else None


class Specs:
    """What `load_specs` returns, to be passed as `specs=`. Threads and budgets can share one."""

    def __init__(self, sources: Json) -> None:
        """:meta private:"""
        self._sources = sources
        blocks, roles = sources["blocks"], sources["roles"]
        self.api: Json = sources["api"]
        self.cut_short = (None, *self.api["replies"]["cut_short"])  # None: the user stopped the stream
        self.rules: dict[str, Json] = sources["rules"]
        self.refusals: list[Json] = sources["refusals"]
        self.links = links = {name: Link(**link) for name, link in roles["links"].items()}
        self.echo: Json = roles["echo"]  # what to drop or rename when a reply is sent back
        self.blocks = {block["type"]: BlockSpec(block, links, self.echo) for block in blocks}
        stray = frozenset(self.echo.get("stray", ()))  # keys that SDKs add, unless a type has such a field
        self.strays = {type: stray - {*spec.fields} for type, spec in self.blocks.items()}
        self.roles = Roles({name: Role(name, role) for name, role in roles["roles"].items()})
        self.sent_roles = Roles()  # for each role of the API, the one that its messages come back with
        # Where several are sent as one, prefer the role of the same name, then one that holds no results.
        for role in sorted(self.roles.values(), key=lambda r: (r.name != r.sent_as, r.holds_results)):
            self.sent_roles.setdefault(role.sent_as, role)
        self.models = Models(sources["models"])
        deltas = {type: fields for block in blocks for type, fields in block.get("deltas", {}).items()}
        deltas |= sources.get("deltas", {})
        self.deltas = {
            type: [
                DeltaStep(
                    field=name, op=step["op"], into=step.get("into", name), shown=step.get("shown", False)
                )
                for name, step in fields.items()
            ]
            for type, fields in deltas.items()
        }
        # A block type with no spec is taken for a call or a result if it has one of these id fields.
        guessed_fields = roles["unknown_blocks"]
        linking = {
            "calls": {"id": guessed_fields["may_call"]},
            "answers": {"id": guessed_fields["may_answer"]},
        }
        self.unknown = BlockSpec({"roles": _ALL_ROLES, "fields": {}, **linking}, links, self.echo)
        self.verbatim = Mapping(self.unknown, "", {})

        specs = self.blocks.values()
        same = {spec.type: Mapping(spec, spec.type, {}) for spec in specs}
        inbound = {
            spec.type: Mapping(spec, spec.budget_type, spec.budget_names, reserve_new_names=True)
            for spec in specs
        }
        outbound = same | {
            spec.budget_type: Mapping(spec, spec.type, {new: old for old, new in spec.budget_names.items()})
            for spec in specs
        }
        self.unchanged = Table(same, strict=False)  # only checks and copies
        self.inbound = Table(inbound, strict=True)  # from the API's names to a budget's
        self.outbound = Table(outbound, strict=True)  # and back
        client_specs = [(name, mapping.spec) for name, mapping in outbound.items() if mapping.spec.client]
        self.call_ids = {name: spec.call_id for name, spec in client_specs if spec.call_id}
        self.answer_ids = {name: spec.answer_id for name, spec in client_specs if spec.answer_id}
        self.results_role = next((role for role in self.roles.values() if role.holds_results), None)
        self.cited = {kind: spec for spec in specs if spec.citable for kind in spec.citable.kinds}

    def __reduce__(self) -> tuple[type, tuple[Json]]:
        return Specs, (self._sources,)

    def format(self, name: str) -> Json:
        """Return the specs of a format other than Anthropic's. :meta private:"""
        own: Json | None = self._sources.get("formats", {}).get(name)
        return own or shipped_format(name)

    def model(self, id: str | None, platform: str | None, format: str | None) -> Model:
        """Return a model's limits and features, adjusted for the request format. :meta private:

        `format` is such as "openai". If it is None and the id is not Claude's, it is guessed from the id.
        """
        model = self.models.find(id, platform)
        is_claude = bool(model.name)
        if format is None and id and not is_claude:
            format = self._format_implied_by(id)
        if format is None or format not in OTHER_FORMATS:
            if id and not is_claude and self.models.names_other_family(id):
                return as_other_family(model, self.models.other_families, self.models, self.rules)
            return model
        facts = self.format(format)["models"]
        return model_in_format(facts, models=self.models, rules=self.rules, id=id, platform=platform)

    def _format_implied_by(self, model_id: str) -> str | None:
        """Return the first format whose spec lists this id among other vendors' models, or None."""
        for name in OTHER_FORMATS:
            if re.search(self.format(name)["models"]["other_ids"], model_id.lower()):
                return name
        return None

    def asks_for(self, feature: str, options: Json) -> bool:
        """Tell whether a request's options turn on a feature that `api.yaml` names. :meta private:"""
        switch = self.api["options"][feature]
        return bool(dig(options, path(switch["path"])) == switch["value"])

    @cached_property
    def prose(self) -> BlockSpec:
        """The spec of the text block, which a bare string stands for. :meta private:"""
        return self._first_or_raise([spec for spec in self.blocks.values() if spec.prose], "prose")

    @cached_property
    def result(self) -> BlockSpec:
        """The spec of the block that holds a client tool's result. :meta private:"""
        found = [spec for spec in self.blocks.values() if spec.client and spec.answer_id and spec.holds]
        return self._first_or_raise(found, "answers")

    def text(self, text: str) -> Json:
        """Return a text block. :meta private:"""
        return {"type": self.prose.type, self.prose.prose: text}

    def answer(self, call_id: str, content: str | list[Json]) -> Json:
        """Return a tool result block. :meta private:"""
        return {"type": self.result.type, self.result.answer_id: call_id, self.result.holds[0]: content}

    @staticmethod
    def _first_or_raise(found: list[BlockSpec], key: str) -> BlockSpec:
        if not found:
            raise SpecError(f"no block spec has `{key}` for the caller's side. Restore the spec that had it.")
        return found[0]

"""Checking that the fixtures cover everything that the specs say."""

from collections.abc import Collection, Iterator

from .. import lint_request
from ..core.values import Json, as_text, dig
from ..specs import Specs
from ..specs.blocks import BlockSpec, Path, path
from .drafting import base64_path
from .fixtures import Fixture
from .invariants import Trip, blocks_in
from .proofs.behaviour import KEYS, Behaviour, block_of
from .proofs.conversations import conversation_of

# Rules that lint has gained or widened since format 1, whose fixtures must go on passing.
_RULES_AFTER_FORMAT_1 = ("blank-system", "cache-place", "extra", "media", "mixed", "name", "too-long")
_VALUE_TYPE_BY_COST = {
    "name": str,
    "sealed": str,
    "reasoning": str,
    "arguments": dict,
    "pixels": dict,
    "pages": dict,
}


def corpus_problems(
    runs: list[tuple[Fixture, Trip]], specs: Specs, strict: Collection[str] = ()
) -> Iterator[str]:
    """Yield a message for each invalid authored request, draft spec, and type or field with no fixture.

    The block types in `strict` must also have a fixture that states their `behaviour`.
    """
    blocks_by_type: dict[str, list[Json]] = {}
    types_with_fixtures = set()
    delta_fields_seen = set()
    for fixture, trip in runs:
        if trip.error:
            continue
        for block in blocks_in(trip.sent, specs):
            blocks_by_type.setdefault(block["type"], []).append(block)
            if block["type"] == fixture.row:
                types_with_fixtures.add(fixture.row)
        if fixture.part == "stream":
            deltas = (event["delta"] for event in fixture.body if event["type"] == "content_block_delta")
            delta_fields_seen |= {(delta["type"], key) for delta in deltas for key in delta}
        elif fixture.part == "request" and not fixture.shows:  # `behaviour` states its own faults
            yield from _lint_faults(fixture, specs)
    for name, spec in specs.blocks.items():
        lacks_summary = name in strict and spec.source["summary"].startswith("TODO")
        if todo := spec.source.get("todo", ["Write its summary."] if lacks_summary else []):
            yield f"spec {name} is a draft. {' '.join(todo)}"
        if name not in types_with_fixtures:
            yield f"spec {name} has no fixture; add one that holds such a block to fixtures/blocks/{name}/"
            continue
        if name in strict:
            yield from _cost_and_type_mistakes(spec, blocks_by_type[name])
            yield from _unstated_behaviour(spec, runs, specs)
        for field in _paths_not_in_fixtures(spec, blocks_by_type[name]):
            yield _unused_field_message(f"spec {name}", field)
    for name, steps in specs.deltas.items():
        for step in steps:
            if (name, step.field) not in delta_fields_seen:
                yield _unused_field_message(f"delta {name}", step.field)


def _lint_faults(fixture: Fixture, specs: Specs) -> list[str]:
    """Return the lint faults of an authored request. A captured one is allowed to have some."""
    source = fixture.sample.fixture or {}
    excused = _RULES_AFTER_FORMAT_1 if source.get("format", 1) == 1 else ()
    faults = lint_request(fixture.body, specs=specs) if source["origin"] == "authored" else []
    return [f"{fixture.id}: {fault}" for fault in faults if fault.rule not in excused]


def _cost_and_type_mistakes(spec: BlockSpec, blocks: list[Json]) -> Iterator[str]:
    """Yield each `cost` or field type that does not suit the fixtures. The library itself tolerates these."""
    for at, kind in spec.cost:
        problem_start = f"spec {spec.type} prices `{'.'.join(at)}` as {kind}"
        values = [dig(block, at) for block in blocks]
        if kind == "content" and at != spec.holds:
            yield f"{problem_start}, which is for the blocks at `holds`; name it there too, or use `text`"
        if kind in _VALUE_TYPE_BY_COST and any(
            value and type(value) is not _VALUE_TYPE_BY_COST[kind] for value in values
        ):
            yield f"{problem_start}, which is not for what the fixtures hold there; use `text`"
        if kind == "text" and any(_holds_media(block, at) for block in blocks):
            yield f"{problem_start}, but it holds media; take it out of `cost`, and give the spec a `rate`"
    for name, field in spec.fields.items():
        if "array" not in field.get("type", "array") and any(type(b.get(name)) is list for b in blocks):
            yield f"spec {spec.type} does not let `{name}` be an array, as a fixture has it; add that type"


def _holds_media(block: Json, at: Path) -> bool:
    """Tell whether a block has base64 data under this path, with a `media_type` beside it."""
    data_path = base64_path(dig(block, at), at)
    return bool(data_path) and "media_type" in dig(block, data_path[:-1])


def _unstated_behaviour(spec: BlockSpec, runs: list[tuple[Fixture, Trip]], specs: Specs) -> Iterator[str]:
    """Yield one message if a type's fixtures leave keys or fields out of `expect.behaviour`.

    The message has the missing values as they are observed now, as JSON to paste into a fixture.
    """
    stated = [fixture.expect["behaviour"] for fixture, _ in runs if fixture.shows == spec.type]
    keys = [key for key in KEYS if not any(key in each for each in stated)]
    fields = [name for name in spec.fields if not any(name in each.get("fields", ()) for each in stated)]
    if not keys and not fields:
        return

    def preference(run: tuple[Fixture, Trip]) -> tuple[bool, bool]:
        """Sort first the fixtures that have a `behaviour` already, and then requests."""
        fixture, _ = run
        return not fixture.shows, fixture.part != "request"

    candidates = [(fixture, trip) for fixture, trip in runs if fixture.row == spec.type and not trip.error]
    for fixture, trip in sorted(candidates, key=preference):
        conversation = conversation_of(fixture, trip.sent, specs)
        if block := block_of(spec.type, conversation, specs):
            behaviour = Behaviour(block, conversation, specs, stated={})
            missing = {key: getattr(behaviour, key) for key in keys}
            if fields:
                missing["fields"] = {name: behaviour.fields[name] for name in fields}
            yield (
                f"no fixture says all that spec {spec.type} does. If this is right, add it to "
                f"`expect.behaviour` in {fixture.id}: {as_text({'type': spec.type, **missing})}"
            )
            return


def _paths_not_in_fixtures(spec: BlockSpec, blocks: list[Json]) -> Iterator[str]:
    """Yield each field or path that a spec names and none of these blocks has."""
    yield from (field for field in spec.fields if not any(field in block for block in blocks))
    paths = {spec.holds, spec.refers, spec.loads_tool, spec.defines_tool, *(at for at, _ in spec.cost)}
    paths |= {path(spec.rate.of)} if spec.rate else set()
    for at in sorted(paths):
        is_nested = len(at) > 1  # the top-level fields were checked above
        if is_nested and all(dig(block, at) is None for block in blocks):
            yield ".".join(at)


def _unused_field_message(what: str, at: str) -> str:
    return f"{what} names `{at}`, which no fixture shows; add it to one, or correct it"

"""Holding the specs and the fixtures to each other."""

from collections.abc import Iterator

from .. import lint_request
from ..core.values import Json, dig
from ..specs import Specs
from ..specs.blocks import BlockSpec
from .fixtures import Fixture
from .invariants import Trip, blocks_in


def corpus_problems(runs: list[tuple[Fixture, Trip]], specs: Specs) -> Iterator[str]:
    """Yield what the specs say that no fixture shows, and authored requests that they find fault with."""
    shown: dict[str, list[Json]] = {}
    rows, carried = set(), set()
    for fixture, trip in (run for run in runs if not run[1].error):
        for block in blocks_in(trip.sent, specs):
            shown.setdefault(block["type"], []).append(block)
            rows |= {fixture.row} & {block["type"]}
        if fixture.part == "stream":
            deltas = (event["delta"] for event in fixture.body if event["type"] == "content_block_delta")
            carried |= {(delta["type"], key) for delta in deltas for key in delta}
        elif fixture.part == "request" and dig(fixture.sample.fixture, ("origin",)) == "authored":
            yield from (f"{fixture.id}: {fault}" for fault in lint_request(fixture.body, specs=specs))
    for name, spec in specs.blocks.items():
        if name in rows:
            yield from (_unshown(f"spec {name}", path) for path in _unshown_paths(spec, shown[name]))
        else:
            yield f"spec {name} has no fixture; add one that holds such a block to fixtures/blocks/{name}/"
    for name, steps in specs.deltas.items():
        yield from (
            _unshown(f"delta {name}", step.field) for step in steps if (name, step.field) not in carried
        )


def _unshown_paths(spec: BlockSpec, blocks: list[Json]) -> Iterator[str]:
    yield from (field for field in spec.fields if not any(field in block for block in blocks))
    paths = {spec.holds, spec.refers, spec.loads_tool, spec.defines_tool, *(at for at, _ in spec.cost)}
    for path in sorted(paths):
        if path[1:] and all(dig(block, path) is None for block in blocks):
            yield ".".join(path)


def _unshown(what: str, path: str) -> str:
    return f"{what} names `{path}`, which no fixture shows; add it to one, or correct it"

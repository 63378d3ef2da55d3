"""The compatibility matrix: one run's results as a JSON value, and how two of them compare."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import SpecError
from ..core.values import Json, digest
from ..specs import Specs
from ..specs.validation import validate
from .adapters import Adapter, OurAdapter
from .cases import Case, applies_to_all
from .fixtures import Fixture, run_fixture
from .results import WORST_LAST, Result
from .traffic import FileError

FORMAT = 1
DIRECTIONS = ("request", "response", "stream")


class Cell(NamedTuple):
    """The worst result among a row's fixtures in one column, with all of them by fixture id."""

    row: str
    column: str
    status: str
    results: dict[str, Json]


def run_matrix(fixtures: Sequence[Fixture], specs: Specs, others: Sequence[Adapter]) -> Json:
    ours = OurAdapter(specs)
    columns = [{"name": part, "version": ours.version, "note": ""} for part in DIRECTIONS]
    named: dict[str, Adapter] = {}
    for adapter in others:
        name = adapter.name + "+" * sum(column["name"].rstrip("+") == adapter.name for column in columns)
        named[name] = adapter
        columns.append({"name": name, "version": adapter.version, "note": adapter.note})
    rows = {}
    for fixture in fixtures:
        results = {fixture.part: run_fixture(fixture, specs).result}
        if applies_to_all(fixture):
            case = Case(fixture, specs)
            results["request"] = case.run(ours) if results["request"].passed else results["request"]
            results |= {name: case.run(adapter) for name, adapter in named.items()}
        facts = {
            "row": fixture.row,
            "claim": fixture.claim,
            "file": relative(fixture.sample.name, Path()),
            "digest": digest(fixture.sample.fixture),
        }
        rows[fixture.id] = {**facts, "results": {name: _stored(result) for name, result in results.items()}}
    return {"format": FORMAT, "columns": columns, "fixtures": rows}


def relative(path: str, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()


def _stored(result: Result) -> Json:
    return {key: value for key, value in result._asdict().items() if value}


def read_results(path: Path) -> Json:
    try:
        results: Json = json.loads(path.read_bytes())
        validate("results", results, path)
    except (OSError, ValueError, RecursionError, SpecError) as error:
        problem = str(error).partition("\n")[0].removeprefix(f"{path}: ").rstrip(".")
        remedy = "Delete it if it is there, and run `token-budget matrix --write`."
        raise FileError(
            f"{path}: is not a whole results file of format {FORMAT}: {problem}. {remedy}"
        ) from None
    return results


def cells(results: Json) -> dict[str, list[Cell]]:
    """Return each row's cells. Block types come first, then behaviours."""
    fixtures = sorted(
        results["fixtures"].items(), key=lambda item: (not item[0].startswith("blocks/"), item[0])
    )
    table: dict[str, list[Cell]] = {}
    for row in dict.fromkeys(fixture["row"] for _, fixture in fixtures):
        table[row] = []
        for name in (column["name"] for column in results["columns"]):
            found = {id: f["results"][name] for id, f in fixtures if f["row"] == row and name in f["results"]}
            status = max((result["status"] for result in found.values()), key=WORST_LAST.index, default="n/a")
            table[row].append(Cell(row, name, status, found))
    return table


def carried_over(results: Json, committed: Json) -> Json:
    """Return the results with the committed columns that were not run, for fixtures that have not changed."""
    ran = {column["name"] for column in results["columns"]}
    fixtures = {}
    for id, fixture in results["fixtures"].items():
        old = committed["fixtures"].get(id, {})
        kept = old["results"] if old.get("digest") == fixture["digest"] else {}
        fixtures[id] = {
            **fixture,
            "results": fixture["results"] | {k: v for k, v in kept.items() if k not in ran},
        }
    columns = results["columns"] + [column for column in committed["columns"] if column["name"] not in ran]
    return {**results, "columns": columns, "fixtures": fixtures}


def worse_cells(results: Json, committed: Json) -> Iterator[str]:
    before = {cell[:2]: cell.status for row in cells(committed).values() for cell in row}
    for cell in (cell for row in cells(results).values() for cell in row):
        old = before.get(cell[:2], "n/a")
        if old != "n/a" and WORST_LAST.index(cell.status) > WORST_LAST.index(old):
            yield f"{cell.row}, {cell.column}: was {old}, is now {cell.status}"

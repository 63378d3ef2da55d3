"""The compatibility matrix: one run's results as a JSON value, and how two of them compare."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import SpecError
from ..core.values import Json, digest
from ..logs.readers import FileError
from ..specs import Specs
from ..specs.validation import validate
from .adapters import Adapter, OurAdapter
from .behaviours import BEHAVIOURS, is_behaviour
from .cases import Case, applies_to_all
from .fixtures import Fixture, run_fixture
from .formats.fixtures import FormatFixture, checked_fixture
from .formats.peers import is_for_peers, run_peer
from .peers.other_formats import FormatPeer
from .results import WORST_LAST, Result

FORMAT = 1
DIRECTIONS = ("request", "response", "stream")
# Each of these headings has a table of its own, since its peers are others.
FORMAT_GROUPS = {"openai": "OpenAI's chat completions", "converse": "Bedrock's Converse"}
_BEHAVIOUR_GROUP = "Cutting and counting"
_DEFAULT_GROUP = "Conversion"
_GROUP_BY_FOLDER = {"blocks": "Block types", "rejections": "Bad input"}
GROUPS = (_BEHAVIOUR_GROUP, _DEFAULT_GROUP, *_GROUP_BY_FOLDER.values(), *FORMAT_GROUPS.values())


class Cell(NamedTuple):
    """The worst result among a row's fixtures in one column, with all of them by fixture id."""

    row: str
    column: str
    status: str
    results: dict[str, Json]

    @property
    def remarks(self) -> bool:
        """Whether there is more to say than that every fixture is exact."""
        return any(result != {"status": "exact"} for result in self.results.values())


def run_matrix(
    fixtures: Sequence[Fixture], specs: Specs, others: Sequence[Adapter], root: Path = Path()
) -> Json:
    """Run every fixture through this library, and the valid requests through the other adapters too.

    Return the contents of a results file, with paths relative to `root`.
    """
    ours = OurAdapter(specs)
    columns = [{"name": part, "version": ours.version, "note": ""} for part in DIRECTIONS]
    adapters_by_name: dict[str, Adapter] = {}
    for adapter in others:
        namesakes = sum(column["name"].rstrip("+") == adapter.name for column in columns)
        name = adapter.name + "+" * namesakes  # each column needs a name of its own
        adapters_by_name[name] = adapter
        columns.append({"name": name, "version": adapter.version, "note": adapter.note})
    rows = {}
    for fixture in fixtures:
        results = {fixture.part: run_fixture(fixture, specs).result}
        if applies_to_all(fixture):
            case = Case(fixture, specs)
            if results["request"].passed:
                results["request"] = case.run(ours)
            results |= {name: case.run(adapter) for name, adapter in adapters_by_name.items()}
        facts = {
            "row": fixture.row,
            "claim": fixture.claim,
            "file": relative(fixture.sample.name, root),
            "digest": digest(fixture.sample.fixture),
        }
        rows[fixture.id] = {
            **facts,
            "results": {name: _result_as_json(result) for name, result in results.items()},
        }
    return {"format": FORMAT, "columns": columns, "fixtures": rows}


def with_other_formats(
    results: Json,
    fixtures: Sequence[FormatFixture],
    specs: Specs,
    peers: Sequence[FormatPeer],
    root: Path = Path(),
) -> Json:
    """Add the rows of OpenAI's format and of Converse's, and the columns of the peers that convert them."""
    columns = [{"name": peer.name, "version": peer.version, "note": peer.note} for peer in peers]
    rows = {}
    for fixture in fixtures:
        ours = checked_fixture(fixture, specs)
        found = {ours.part: ours.result}
        if is_for_peers(fixture, specs):
            found |= {
                peer.name: run_peer(peer, fixture, specs) for peer in peers if peer.format == fixture.format
            }
        rows[fixture.id] = {
            "row": f"{fixture.format}:{fixture.row}",
            "claim": fixture.case["claim"],
            "file": relative(fixture.file, root),
            "digest": digest(fixture.case),
            "results": {name: _result_as_json(result) for name, result in found.items()},
        }
    return {**results, "columns": results["columns"] + columns, "fixtures": results["fixtures"] | rows}


def relative(path: str | Path, start: Path) -> str:
    """Return a path relative to `start`, with forward slashes."""
    return Path(os.path.relpath(path, start)).as_posix()


def _result_as_json(result: Result) -> Json:
    return {key: value for key, value in result._asdict().items() if value}


def read_results(path: Path) -> Json:
    """Read and validate a results file, or raise `FileError` with what to do about it."""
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


def group(id: str, row: str) -> str:
    """Return the heading that a fixture stands under."""
    folder = id.partition("/")[0]
    format, colon, _ = row.partition(":")  # such as "converse:toolUse"
    if folder == "formats" and colon and format in FORMAT_GROUPS:
        return FORMAT_GROUPS[format]
    return _BEHAVIOUR_GROUP if is_behaviour(id, row) else _GROUP_BY_FOLDER.get(folder, _DEFAULT_GROUP)


def cells(results: Json) -> dict[str, list[Cell]]:
    """Return each row's cells. Behaviours come first, then block types."""

    def display_order(item: tuple[str, Json]) -> tuple[int, int, str]:
        id, fixture = item
        row = fixture["row"]
        rank = list(BEHAVIOURS).index(row) if row in BEHAVIOURS else len(BEHAVIOURS)
        return GROUPS.index(group(id, row)), rank, id

    fixtures = sorted(results["fixtures"].items(), key=display_order)
    table: dict[str, list[Cell]] = {}
    for row in dict.fromkeys(fixture["row"] for _, fixture in fixtures):
        table[row] = []
        for name in (column["name"] for column in results["columns"]):
            found = {id: f["results"][name] for id, f in fixtures if f["row"] == row and name in f["results"]}
            status = max((result["status"] for result in found.values()), key=WORST_LAST.index, default="n/a")
            table[row].append(Cell(row, name, status, found))
    return table


def with_committed_results(results: Json, committed: Json) -> Json:
    """Add the committed results of adapters that were not run here, for fixtures that have not changed."""
    columns_run = {column["name"]: column for column in results["columns"]}
    columns = {column["name"]: column for column in committed["columns"]} | columns_run
    fixtures = {}
    for id, fixture in results["fixtures"].items():
        kept = {
            name: result
            for name, result in _committed_results(committed, id, fixture).items()
            if name not in columns_run
        }
        found = fixture["results"] | kept
        fixtures[id] = {**fixture, "results": {name: found[name] for name in columns if name in found}}
    return {**results, "columns": list(columns.values()), "fixtures": fixtures}


def as_committed(results: Json, committed: Json) -> Json:
    """Return the results without what depends on which peers are installed.

    Whoever wrote the committed file may have lacked a peer, or had another version of it. So the result
    of another adapter counts only where one is committed, and its version never does.
    """
    others = {column["name"]: column for column in committed["columns"] if column["name"] not in DIRECTIONS}
    columns = [
        {**column, "version": others.get(column["name"], column)["version"]}
        for column in results["columns"]
        if column["name"] in (*DIRECTIONS, *others)
    ]
    fixtures = {}
    for id, fixture in results["fixtures"].items():
        names = (*DIRECTIONS, *_committed_results(committed, id, fixture))
        fixtures[id] = {**fixture, "results": {k: v for k, v in fixture["results"].items() if k in names}}
    return {**results, "columns": columns, "fixtures": fixtures}


def _committed_results(committed: Json, id: str, fixture: Json) -> Json:
    """Return a fixture's committed results, unless it has changed since."""
    old = committed["fixtures"].get(id, {})
    return dict(old["results"]) if old.get("digest") == fixture["digest"] else {}


def gaps(results: Json, committed: Json) -> Iterator[str]:
    """Yield a note for each column that this run could not check, or that the committed file lacks."""
    ran = [column["name"] for column in results["columns"]]
    for name in (column["name"] for column in committed["columns"] if column["name"] not in ran):
        yield f"{name} was not run here, so its column stays as it was committed."
    other_adapters = ran[len(DIRECTIONS) :]  # our own columns come first
    for name in other_adapters:
        fixtures = results["fixtures"].items()
        if new := sum(
            name in f["results"] and name not in _committed_results(committed, id, f) for id, f in fixtures
        ):
            yield f"{name} lacks a committed result for {new} fixtures; run `token-budget matrix --write`."


def worse_cells(results: Json, committed: Json) -> Iterator[str]:
    """Yield a line for each cell whose status is worse than the committed one."""
    before = {(cell.row, cell.column): cell.status for row in cells(committed).values() for cell in row}
    for cell in (cell for row in cells(results).values() for cell in row):
        old = before.get((cell.row, cell.column), "n/a")
        if old != "n/a" and WORST_LAST.index(cell.status) > WORST_LAST.index(old):
            yield f"{cell.row}, {cell.column}: was {old}, is now {cell.status}"

"""Finding and running the fixtures of other formats, and holding them and the specs to each other."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ...core.values import Json, dig
from ...specs import Specs
from ...specs.blocks import path
from ...specs.files import read_guarded, shipped
from ...specs.formats import OTHER_FORMATS, format_files
from ...specs.validation import validate
from ..diffs import differences, render
from ..proofs.trials import changed
from ..results import Result, compared
from .outcomes import OUTCOMES, Outcomes, with_bytes
from .traffic import Checked

_EMPTY_UNLESS_STATED = ("loses", "refused", "faults", "unlisted")


class FormatFixture(NamedTuple):
    """One case of a file. The file's name is its `row` in the matrix."""

    format: str
    file: Path
    number: int
    case: Json

    @property
    def row(self) -> str:
        return self.file.stem

    @property
    def id(self) -> str:
        return f"formats/{self.format}/{self.row}/{self.number}"

    @property
    def part(self) -> str:
        return next(part for part in OUTCOMES if part in self.case)

    def inputs(self) -> Iterator[Any]:
        """Yield the case's input, once for each combination of the values under `each`."""
        each = self.case.get("each", {})
        for values in product(*each.values()):
            trial = {"set": dict(zip(each, values, strict=True)), "repeat": self.case.get("repeat", {})}
            yield changed(self.case[self.part], trial)


def find_format_fixtures(folders: Sequence[Path]) -> list[FormatFixture]:
    found = []
    for folder, name in product(folders, OTHER_FORMATS):
        for file in sorted((folder / "formats" / name).glob("[!.]*.y*ml")):
            validate("format-fixtures", cases := read_guarded(file), file)
            found += [FormatFixture(name, file, number, case) for number, case in enumerate(cases, 1)]
    return found


def validate_shipped_formats() -> None:
    """Validate the shipped format specs, which the library loads unchecked so that it starts quickly."""
    for name in OTHER_FORMATS:
        for kind, file in format_files(shipped("spec"), name):
            validate(kind, read_guarded(file), file)


def checked_fixture(fixture: FormatFixture, specs: Specs) -> Checked:
    """Run a fixture, and return its result with the part type that it is for, if any."""
    part = "request" if fixture.part == "anthropic" else fixture.part
    is_type = fixture.row in specs.format(fixture.format)["blocks"]
    return Checked(part, run_format_fixture(fixture, specs), [f"{fixture.format}:{fixture.row}"] * is_type)


def run_format_fixture(fixture: FormatFixture, specs: Specs) -> Result:
    """Return the first failure among a fixture's inputs, or else "exact"."""
    if fixture.case["claim"].startswith("TODO"):
        return Result("failed", "is a draft: write its `claim`, and see that `expect` is right")
    try:
        results = (_judge_input(fixture, given, specs) for given in fixture.inputs())
        return next((result for result in results if not result.passed), Result("exact"))
    except Exception as error:  # whatever a wrong spec makes the library do is a result
        return Result("errored", f"{type(error).__name__}: {error}")


def _judge_input(fixture: FormatFixture, given: Any, specs: Specs) -> Result:
    """Convert one of a fixture's inputs, and compare the outcomes with its `expect`."""
    outcomes, expect = OUTCOMES[fixture.part](fixture.format, given, specs), fixture.case["expect"]
    if not (result := compared([*outcomes.broken_invariants()])).passed:
        return result
    expected_empty = _EMPTY_UNLESS_STATED if fixture.case.get("origin") != "captured" else ()
    expected: Json = {
        name: "" if name == "refused" else [] for name in expected_empty if hasattr(type(outcomes), name)
    } | expect
    if fixture.part == "request" and "anthropic" in expect:
        expected.setdefault("written", given)
    if fixture.format == "converse":
        expected |= {
            name: with_bytes(expected[name])
            for name in ("written", "repaired", "sent_back")
            if name in expected
        }
    if expected.get("written", ()) is None:
        del expected["written"]
    actual = {name: getattr(outcomes, name) for name in expected}
    if expected.get("refused") and expected["refused"] in actual["refused"]:
        actual["refused"] = expected["refused"]
    if fixture.part == "request" and "anthropic" in expect:
        actual["anthropic"] = {key: actual["anthropic"].get(key) for key in expect["anthropic"]}
    found = list(differences(expected, actual, ("expect",)))
    return Result("failed", "is not as `expect` says", render(found)) if found else Result("exact")


def coverage_problems(
    fixtures: Sequence[FormatFixture], specs: Specs, all_passed: bool = True
) -> Iterator[str]:
    """Yield a line for each spec that is a draft or has no fixture.

    If the fixtures have `all_passed`, also yield each place or field of a spec that none of them shows.
    """
    for name in OTHER_FORMATS:
        format_fixtures = [fixture for fixture in fixtures if fixture.format == name]
        runs: list[Outcomes] = [
            OUTCOMES[f.part](name, given, specs)
            for f in format_fixtures
            if all_passed
            for given in f.inputs()
        ]
        seen = [each for run in runs for each in run.parts()]
        table = specs.format(name)
        for holder in (table.get("message", {}), *table["blocks"].values()):
            drafts = (field for field, why in holder.get("loses", {}).items() if why.startswith("TODO"))
            yield from (f"a spec in formats/{name} is a draft. Say what `{field}` loses." for field in drafts)
        for file, spec in table["blocks"].items():
            about = f"spec formats/{name}/blocks/{file}"
            if spec.get("todo") or spec["summary"].startswith("TODO"):
                yield f"{about} is a draft. {' '.join(spec.get('todo', ['Write its summary.']))}"
            parts = [
                (place, part)
                for place, kind, part in seen
                if kind == spec["type"] and place in spec["places"]
            ]
            if not any(fixture.row == file for fixture in format_fixtures):
                yield f"{about} has no fixture; add fixtures/formats/{name}/{file}.yaml"
            elif all_passed and "marker" not in spec["places"] and spec["places"] != ["citations"]:
                yield from (
                    f"{about} names {what}, which no fixture shows" for what in _not_in_fixtures(spec, parts)
                )


def _not_in_fixtures(spec: Json, parts: list[tuple[str, Json]]) -> Iterator[str]:
    """Yield each place and field that a spec names and none of these parts has."""
    yield from (f"the place `{place}`" for place in spec["places"] if place not in dict(parts))
    fields = [at for holder in (spec, *spec.get("forms", ())) for at in holder.get("fields", ())]
    for at in dict.fromkeys([*fields, *spec.get("ignores", ()), *spec.get("loses", ())]):
        if all(dig(part, path(at)) is None for _, part in parts):
            yield f"`{at}`"

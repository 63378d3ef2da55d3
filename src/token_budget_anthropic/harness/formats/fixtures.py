"""Finding and running the fixtures of other formats, and checking that they cover the specs."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from ...core.values import Json, dig
from ...specs import Specs
from ...specs.blocks import path
from ...specs.files import shipped
from ...specs.formats import OTHER_FORMATS, format_files
from ...specs.validation import validate
from ...specs.yaml_reading import read_guarded
from ..diffs import differences, render
from ..proofs.trials import changed
from ..results import Result, compared
from .outcomes import OUTCOMES, ContentPart, with_bytes
from .traffic import Checked

# An authored fixture must convert cleanly, unless its `expect` says otherwise.
_AUTHORED_DEFAULTS: Json = {"loses": [], "refused": "", "faults": [], "unlisted": []}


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
        """The kind of its input: "request", "response", "stream", or "anthropic" for one to convert from."""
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
    is_for_a_type = fixture.row in specs.format(fixture.format)["blocks"]
    types = [f"{fixture.format}:{fixture.row}"] if is_for_a_type else []
    return Checked(part, run_format_fixture(fixture, specs), types=types)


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
    outcomes = OUTCOMES[fixture.part](fixture.format, given, specs)
    if not (result := compared([*outcomes.broken_invariants()])).passed:
        return result
    expected = _expected_outcomes(fixture, given)
    actual = {name: getattr(outcomes, name) for name in expected}
    # A fixture need state only a piece of an error message, and only some keys of a converted request.
    if expected.get("refused") and expected["refused"] in actual["refused"]:
        actual["refused"] = expected["refused"]
    if fixture.part == "request" and "anthropic" in expected:
        actual["anthropic"] = {key: actual["anthropic"].get(key) for key in expected["anthropic"]}
    found = list(differences(expected, actual, ("expect",)))
    return Result("failed", "is not as `expect` says", render(found)) if found else Result("exact")


def _expected_outcomes(fixture: FormatFixture, given: Any) -> Json:
    """Return a fixture's `expect`, with the defaults for what it does not state."""
    defaults = _AUTHORED_DEFAULTS if fixture.case.get("origin") != "captured" else {}
    expected = {name: value for name, value in defaults.items() if hasattr(OUTCOMES[fixture.part], name)}
    expected |= fixture.case["expect"]
    if fixture.part == "request" and "anthropic" in expected:
        expected.setdefault("written", given)  # converting back must give the input
    if fixture.format == "converse":
        for name in expected.keys() & {"written", "repaired", "sent_back"}:
            expected[name] = with_bytes(expected[name])
    if "written" in expected and expected["written"] is None:  # `written: null` turns that check off
        del expected["written"]
    return expected


def coverage_problems(
    fixtures: Sequence[FormatFixture], specs: Specs, all_passed: bool = True
) -> Iterator[str]:
    """Yield a message for each spec of OpenAI's or Converse's format that is unfinished or untested.

    A spec must have no TODO left, and must have a file of fixtures. The fixtures must also use each of its
    fields and `places`. That is found by converting them, so it is checked only if they `all_passed`.
    """
    for format in OTHER_FORMATS:
        own_fixtures = [fixture for fixture in fixtures if fixture.format == format]
        fixture_files = {fixture.row for fixture in own_fixtures}
        parts_used = list(_content_parts(own_fixtures, specs)) if all_passed else []
        format_spec = specs.format(format)
        for field in _losses_marked_todo(format_spec):
            yield f"a spec in formats/{format} is a draft. Say what `{field}` loses."
        for file_name, spec in format_spec["blocks"].items():
            subject = f"spec formats/{format}/blocks/{file_name}"
            if spec.get("todo") or spec["summary"].startswith("TODO"):
                yield f"{subject} is a draft. {' '.join(spec.get('todo', ['Write its summary.']))}"
            # Cache markers and citations become fields of other blocks, and are exempt from the last check.
            is_block = "marker" not in spec["places"] and spec["places"] != ["citations"]
            if file_name not in fixture_files:
                yield f"{subject} has no fixture; add fixtures/formats/{format}/{file_name}.yaml"
            elif all_passed and is_block:
                for unused in _unused_places_and_fields(spec, parts_used):
                    yield f"{subject} names {unused}, which no fixture shows"


def _content_parts(fixtures: Sequence[FormatFixture], specs: Specs) -> Iterator[ContentPart]:
    """Yield every content part in the fixtures' inputs."""
    for fixture in fixtures:
        for given in fixture.inputs():
            yield from OUTCOMES[fixture.part](fixture.format, given, specs).parts()


def _losses_marked_todo(format_spec: Json) -> Iterator[str]:
    """Yield each field under a `loses` whose explanation is still TODO."""
    for spec in (format_spec.get("message", {}), *format_spec["blocks"].values()):
        yield from (field for field, why in spec.get("loses", {}).items() if why.startswith("TODO"))


def _unused_places_and_fields(spec: Json, parts_used: list[ContentPart]) -> Iterator[str]:
    """Yield each of a spec's `places` and fields that no content part of its type uses."""
    parts = [part for part in parts_used if part.is_covered_by(spec)]
    places_used = {part.place for part in parts}
    yield from (f"the place `{place}`" for place in spec["places"] if place not in places_used)
    fields = [field for form in (spec, *spec.get("forms", ())) for field in form.get("fields", ())]
    for field in dict.fromkeys([*fields, *spec.get("ignores", ()), *spec.get("loses", ())]):
        if all(dig(part.data, path(field)) is None for part in parts):
            yield f"`{field}`"

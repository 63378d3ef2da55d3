"""One run of `token-budget check`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..core.errors import SpecError
from ..core.values import Json, omit
from ..logs.calls import format_of
from ..logs.readers import FileError, NotTrafficError, Sample, files_in, iter_samples
from ..specs import Specs
from ..specs.formats import OTHER_FORMATS
from .coverage import corpus_problems
from .fixtures import Fixture, as_fixture, find_fixtures, new_fields, run_fixture
from .formats.fixtures import (
    checked_fixture,
    coverage_problems,
    find_format_fixtures,
    validate_shipped_formats,
)
from .formats.traffic import Checked, checked_sample
from .invariants import Trip, blocks_in, take_trip
from .proofs import proof_failures
from .rejections import rejection_problems
from .results import Result

Track = Callable[[Sequence[Path]], Iterable[Path]]


class Report:
    """The results of one run, with counts by block type."""

    def __init__(self, specs: Specs) -> None:
        self.specs = specs
        self.samples = self.failed = 0
        self.blocks: dict[str, Counter[str]] = {}
        self.listed = {*specs.blocks}  # the types that have a spec
        self.new_fields: set[str] = set()
        self.failures: list[Json] = []
        self.rejected: list[Json] = []
        self.ignored: list[str] = []

    def add(self, sample: Sample, trips: dict[str, Trip]) -> None:
        """Count one sample, given the round trip of each of its parts: request, response or stream."""
        self.samples += 1
        if not all(trip.result.passed for trip in trips.values()):
            self.failed += 1
        for part, trip in trips.items():
            system = [{"content": trip.system}]
            for block in blocks_in(system + trip.sent, self.specs):
                self._count_block(block["type"], part, passed=trip.result.passed)
                if not (sample.rejected or sample.fixture):
                    self.new_fields |= {f"{block['type']}.{name}" for name in new_fields(block, self.specs)}
            if not trip.result.passed:
                self.fail(f"{sample.name}: {part}: {trip.result.detail}", trip.result.diff)
            elif trip.error and part != "response" and not sample.fixture:
                self.rejected.append({"name": sample.name, "reason": trip.error})

    def add_fixture(self, fixture: Fixture, trip: Trip) -> None:
        """Count one fixture. If it survived its round trip, check its `behaviour` and `trials` too."""
        failures = list(proof_failures(fixture, trip, self.specs)) if trip.result.passed else []
        # The first failure makes the fixture count as failed. The others are only listed.
        shown = trip._replace(result=failures[0]) if failures else trip
        self.add(fixture.sample._replace(name=fixture.id), {fixture.part: shown})
        for failure in failures[1:]:
            self.fail(f"{fixture.id}: {fixture.part}: {failure.detail}", failure.diff)

    def add_other_format(self, name: str, checks: list[Checked]) -> None:
        """Add a sample or a fixture in another format. Its types are listed as `converse:toolUse`."""
        self.samples += 1
        if not all(check.result.passed for check in checks):
            self.failed += 1
        for check in checks:
            result = check.result
            for type in check.types:
                self._count_block(type, check.part, passed=result.passed)
            self.listed |= {*check.types} - {*check.unlisted}
            self.new_fields.update(check.new_fields)
            if not result.passed:
                self.fail(f"{name}: {check.part}: {result.detail}", result.diff)

    def _count_block(self, type: str, part: str, *, passed: bool) -> None:
        self.blocks.setdefault(type, Counter()).update([part] if passed else [part, "failed"])

    def fail(self, problem: str, diff: str = "") -> None:
        self.failures.append({"problem": problem, "diff": diff})

    def to_json(self) -> Json:
        return {
            "ok": not self.failures,
            "total": self.samples,
            "passed": self.samples - self.failed,
            "failed": self.failed,
            "blocks": {name: dict(counts) for name, counts in sorted(self.blocks.items())},
            "without_spec": sorted(self.blocks.keys() - self.listed),
            "new_fields": sorted(self.new_fields),
            "refused": self.rejected,
            "ignored": self.ignored,
            "failures": self.failures,
        }


def check_fixtures(specs: Specs, folders: Sequence[Path], shipped: Specs) -> Report:
    """Run the fixtures in `folders`, the shipped one first, and check that they cover the specs.

    A user's specs may rightly change what the shipped `behaviour` and `trials` expect, so those are skipped.
    The exception is a block with a user's spec of format 2 and no `behaviour` fixture of the user's own.
    """
    report = Report(specs)
    shipped_fixtures, *user_folders = map(find_fixtures, folders)
    user_fixtures = [fixture for fixtures in user_folders for fixture in fixtures]
    if specs is shipped:
        strict_types = set(specs.blocks)
        shipped_fixtures += [
            fact._replace(id=f"facts/{fact.id}") for fact in find_fixtures(folders[0] / "facts")
        ]
    else:
        sources = [spec.source for spec in specs.blocks.values() if spec.source.get("format", 1) > 1]
        unchanged = [spec.source for spec in shipped.blocks.values()]
        strict_types = {source["type"] for source in sources if source not in unchanged}
        types_needing_shipped_behaviour = strict_types - {fixture.shows for fixture in user_fixtures}
        shipped_fixtures = [
            fixture
            if fixture.row in types_needing_shipped_behaviour
            else fixture._replace(expect=omit(fixture.expect, "behaviour", "trials"))
            for fixture in shipped_fixtures
        ]
    runs = [(fixture, run_fixture(fixture, specs)) for fixture in shipped_fixtures + user_fixtures]
    for fixture, trip in runs:
        report.add_fixture(fixture, trip)
    for problem in (*corpus_problems(runs, specs, strict_types), *rejection_problems(specs, folders)):
        report.fail(problem)
    _check_other_formats(report, folders, has_shipped_specs=specs is shipped)
    return report


def _check_other_formats(report: Report, folders: Sequence[Path], has_shipped_specs: bool) -> None:
    """Add to the report the fixtures of OpenAI's and Converse's formats, and any gaps in them.

    A user's specs may rightly change token counts, so those in the shipped fixtures are then skipped.
    """
    validate_shipped_formats()
    fixtures = find_format_fixtures(folders)
    failed_before = report.failed
    for fixture in fixtures:
        if not has_shipped_specs and fixture.file.is_relative_to(folders[0]):
            fixture = fixture._replace(
                case={**fixture.case, "expect": omit(fixture.case["expect"], "tokens")}
            )
        report.add_other_format(fixture.id, [checked_fixture(fixture, report.specs)])
    for problem in coverage_problems(fixtures, report.specs, all_passed=report.failed == failed_before):
        report.fail(problem)


def check_traffic(paths: Sequence[Path], specs: Specs, track: Track) -> Report:
    """Check each sample in these files and folders. In a folder, other JSON files are only listed."""
    report = Report(specs)
    for file in track(files_in(paths)):
        try:
            for sample in iter_samples(file):
                _add_sample(report, sample)
        except FileError as error:
            if isinstance(error, NotTrafficError) and file not in paths:
                report.ignored.append(str(file))
            else:
                report.fail(str(error))
    if not report.samples and not report.failures:
        report.fail(f"{', '.join(map(str, paths))}: no traffic was found")
    return report


def _add_sample(report: Report, sample: Sample) -> None:
    """Check one sample in the way that suits it: as a fixture, in another format, or in Anthropic's."""
    if sample.fixture:
        _add_fixture(report, sample)
    elif sample.parts and (format := format_of(sample, report.specs)) in OTHER_FORMATS:
        report.add_other_format(sample.name, checked_sample(sample, format, report.specs))
    elif sample.parts:
        report.add(sample, {part: take_trip(sample, part, report.specs) for part in sample.parts})
    else:
        report.fail(sample.problem)


def _add_fixture(report: Report, sample: Sample) -> None:
    try:
        fixture = as_fixture(sample, sample.name)
    except SpecError as error:
        result = Result("failed", "does not match its schema", diff=str(error))
        report.add(sample, {"fixture": Trip(result, stored=[], sent=[])})
    else:
        report.add_fixture(fixture, run_fixture(fixture, report.specs))

"""One run of `token-budget check`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..core.errors import SpecError
from ..core.values import Json
from ..specs import Specs
from .coverage import corpus_problems
from .fixtures import as_fixture, find_fixtures, run_fixture
from .invariants import Trip, blocks_in, take_trip
from .results import Result
from .traffic import FileError, NotTrafficError, Sample, files_under, read_samples

Track = Callable[[Sequence[Path]], Iterable[Path]]


class Report:
    def __init__(self, specs: Specs) -> None:
        self.specs = specs
        self.samples = self.failed = 0
        self.blocks: dict[str, Counter[str]] = {}
        self.failures: list[Json] = []
        self.refused: list[Json] = []
        self.ignored: list[str] = []

    def add(self, sample: Sample, trips: dict[str, Trip]) -> None:
        self.samples += 1
        self.failed += not all(trip.result.passed for trip in trips.values())
        for part, trip in trips.items():
            system = [{"content": trip.system}]
            for block in blocks_in(system + trip.sent, self.specs):
                self.blocks.setdefault(block["type"], Counter()).update(
                    [part] if trip.result.passed else [part, "failed"]
                )
            if not trip.result.passed:
                self.fail(f"{sample.name}: {part}: {trip.result.detail}", trip.result.diff)
            elif trip.error and part != "response" and not sample.fixture:
                self.refused.append({"name": sample.name, "reason": trip.error})

    def fail(self, problem: str, diff: str = "") -> None:
        self.failures.append({"problem": problem, "diff": diff})

    def to_json(self) -> Json:
        return {
            "ok": not self.failures,
            "total": self.samples,
            "passed": self.samples - self.failed,
            "failed": self.failed,
            "blocks": {name: dict(counts) for name, counts in sorted(self.blocks.items())},
            "without_spec": sorted(self.blocks.keys() - self.specs.blocks.keys()),
            "refused": self.refused,
            "ignored": self.ignored,
            "failures": self.failures,
        }


def check_fixtures(specs: Specs, folders: Sequence[Path]) -> Report:
    """Run the fixtures, and see that they cover the specs."""
    report = Report(specs)
    fixtures = [fixture for folder in folders for fixture in find_fixtures(folder)]
    runs = [(fixture, run_fixture(fixture, specs)) for fixture in fixtures]
    for fixture, trip in runs:
        report.add(fixture.sample._replace(name=fixture.id), {fixture.part: trip})
    for problem in corpus_problems(runs, specs):
        report.fail(problem)
    return report


def check_traffic(paths: Sequence[Path], specs: Specs, track: Track) -> Report:
    """In a folder, a sound file that is not traffic is passed over, and named."""
    report = Report(specs)
    for file in track([file for path in paths for file in (files_under(path) if path.is_dir() else [path])]):
        try:
            samples = read_samples(file)
        except FileError as error:
            if isinstance(error, NotTrafficError) and file not in paths:
                report.ignored.append(str(file))
            else:
                report.fail(str(error))
            continue
        for sample in samples:
            if sample.fixture:
                report.add(sample, _as_fixture(sample, specs))
            elif sample.parts:
                report.add(sample, {part: take_trip(sample, part, specs) for part in sample.parts})
            else:
                report.fail(sample.problem)
    if not report.samples and not report.failures:
        report.fail(f"{', '.join(map(str, paths))}: no traffic was found")
    return report


def _as_fixture(sample: Sample, specs: Specs) -> dict[str, Trip]:
    try:
        fixture = as_fixture(sample, sample.name)
    except SpecError as error:
        return {"fixture": Trip(Result("failed", "does not match its schema", str(error)), [], [])}
    return {fixture.part: run_fixture(fixture, specs)}

"""Finding fixtures, and checking each against its `expect`."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import SpecError
from ..core.values import Json, omit
from ..formats.anthropic.loading import load_messages
from ..logs.readers import Sample, files_under, read_samples
from ..model.links import linked
from ..specs import Specs
from ..specs.files import shipped
from ..specs.formats import OTHER_FORMATS
from ..specs.validation import validate
from .diffs import differences, render
from .invariants import Trip, blocks_in, take_trip
from .results import Result


class Fixture(NamedTuple):
    """A sample of traffic, with what it must show.

    Its id is its path without `.json`, such as `blocks/text/request`. `part` is "request", "response" or
    "stream", and `body` is that part.
    """

    id: str
    sample: Sample
    part: str
    body: Any
    claim: str
    expect: Json

    @property
    def row(self) -> str:
        """The name of its folder, which is its row in the compatibility matrix."""
        return self.id.rpartition("/")[0].rpartition("/")[2]

    @property
    def shows(self) -> str | None:
        """The block type whose behaviour it states."""
        name: str | None = self.expect.get("behaviour", {}).get("type")
        return name


def as_fixture(sample: Sample, id: str) -> Fixture:
    """Return a sample as a fixture, after validating it against the fixture schema."""
    source = sample.fixture or {}
    validate("fixture", source, Path(sample.name))
    ((part, body),) = sample.parts.items()
    return Fixture(id, sample, part, body, source["claim"], source.get("expect", {}))


def project_root() -> Path:
    """Return the nearest folder from here upwards with block specs in `spec/blocks`, or else this one."""
    here = Path.cwd()
    found = (
        folder
        for folder in (here, *here.parents)
        if any(chain(folder.glob("spec/blocks/*.yaml"), folder.glob("spec/formats/*/blocks/*.yaml")))
    )
    return Path(os.path.relpath(next(found, here)))


def fixture_folders(spec_folders: Sequence[Path]) -> list[Path]:
    """Return the shipped folder, and each `fixtures` folder that stands beside a user's specs."""
    beside = (folder.resolve().parent / "fixtures" for folder in spec_folders)
    return list(dict.fromkeys([shipped("fixtures").resolve(), *filter(Path.is_dir, beside)]))


def find_fixtures(folder: Path | None = None) -> list[Fixture]:
    """Return a folder's samples of traffic. Facts, rejections and other formats are not among them."""
    folder = folder or shipped("fixtures")
    skipped_folders = ("facts", "refusals") if folder.resolve() == shipped("fixtures").resolve() else ()
    other_formats = {path for name in OTHER_FORMATS for path in folder.glob(f"formats/{name}/*.y*ml")}
    found = [
        as_fixture(sample, path.relative_to(folder).with_suffix("").as_posix())
        for path in files_under(folder)
        if path.relative_to(folder).parts[0] not in skipped_folders and path not in other_formats
        for sample in read_samples(path)
    ]
    if not (found or other_formats or any(folder.glob("refusals/*.y*ml"))):
        raise SpecError(f"{folder}: holds no fixtures. An empty corpus proves nothing; add one.")
    return found


def run_fixture(fixture: Fixture, specs: Specs) -> Trip:
    """Take a fixture on its round trip, and compare the outcome with its `expect`."""
    trip = take_trip(fixture.sample, fixture.part, specs)
    expect = fixture.expect
    if "error" in expect and trip.result.status != "errored":
        was_rejected = expect["error"] in (trip.error or "")
        problem = f"must be rejected with {expect['error']!r}, but got: {trip.error or 'no error'}"
        return trip._replace(result=Result("exact") if was_rejected else Result("failed", problem))
    if not trip.result.passed:
        return trip
    actual = {key: value for key, value in observed(trip, specs).items() if value}
    expected = {key: expect[key] for key in ("spelling", "linked", "unlisted") if expect.get(key)}
    if set(actual.get("unlisted", ())) <= set(expected.get("unlisted", ())):  # some may since have got a spec
        actual, expected = omit(actual, "unlisted"), omit(expected, "unlisted")
    if fixture.part != "request":
        actual["content"] = trip.sent[0]["content"]
        expected["content"] = expect.get(
            "content", fixture.body["content"] if fixture.part == "response" else None
        )
    found = list(differences(expected, actual, ("expect",)))
    return trip._replace(result=Result("failed", "is not as `expect` says", render(found))) if found else trip


def observed(trip: Trip, specs: Specs) -> Json:
    """Return the `spelling`, `linked` and `unlisted` of a round trip, as a fixture's `expect` has them."""
    spelling: dict[str, Json] = {}
    stored_turns = trip.stored if trip.system is None else trip.stored[1:]  # `sent` has no system prompt
    for stored, sent in zip(stored_turns, trip.sent, strict=True):
        _collect_renames(sent.get("content"), stored["content"], spelling)
    groups = linked_groups(trip.sent, specs)
    return {"spelling": spelling, "linked": groups, "unlisted": sorted(set(unlisted(trip.sent, specs)))}


def linked_groups(messages: list[Json], specs: Specs) -> list[list[int]]:
    """Return the indices of each group of messages that tool calls and their results link."""
    groups = linked(load_messages(messages, specs))
    return [[int(message.order) for message in group] for group in groups if len(group) > 1]


def _collect_renames(blocks: Any, stored_blocks: Any, spelling: dict[str, Json]) -> None:
    """Add to `spelling`, by block type, each name that differs between sent and stored blocks."""
    if type(blocks) is not list or blocks == stored_blocks:
        return
    for block, stored_block in zip(blocks, stored_blocks, strict=True):
        api_names = [key for key in block if key not in stored_block]
        budget_names = [key for key in stored_block if key not in block]
        names = dict(zip(api_names, budget_names, strict=True))
        new_type = {"type": stored_block["type"]} if stored_block["type"] != block["type"] else {}
        if renamed := names | new_type:
            spelling.setdefault(block["type"], {}).update(renamed)
        for key, value in block.items():
            _collect_renames(value, stored_block[names.get(key, key)], spelling)


def unlisted(messages: list[Json], specs: Specs) -> Iterator[str]:
    """Yield each block type with no spec, and each `type.field` that its spec does not list."""
    for block in blocks_in(messages, specs):
        spec = specs.blocks.get(block["type"])
        if spec is None:
            yield block["type"]
        else:
            yield from (
                f"{spec.type}.{key}" for key in block if key not in (*spec.fields, "type", "cache_control")
            )


def new_fields(block: Json, specs: Specs) -> list[str]:
    """Return the fields of a block that its spec does not list, except those that only an SDK adds."""
    if block["type"] not in specs.blocks:
        return []
    echo = specs.echo
    known = {
        "type",
        "cache_control",
        *specs.blocks[block["type"]].fields,
        *echo["client_only"],
        *echo["sdk_names"],
    }
    return [
        key for key in block if key not in known and not (block[key] is None and key in echo["never_null"])
    ]

"""Writing specs and fixtures for captured samples."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ..core.errors import TokenBudgetError
from ..core.values import Json, as_text, dig, digest
from ..logs.calls import format_of
from ..logs.output import harmless_json, write_whole
from ..logs.readers import FileError, Sample
from ..model.block import Block
from ..specs import Specs, load_specs
from ..specs.blocks import path
from ..specs.files import schema, shipped, spec_files
from ..specs.formats import every_spec_file
from .cleaning import cleaned
from .drafting import amend_spec, draft_deltas, draft_spec, nested, nested_path
from .fixtures import Fixture, new_fields, observed
from .formats.drafting import draft_files
from .invariants import Trip, blocks_in, take_trip
from .proofs.behaviour import KEYS, Behaviour, block_of
from .proofs.conversations import conversation_of
from .proofs.trials import outcome, path_of
from .rejections import draft_entry, draft_fixture, error_in


class Capture(NamedTuple):
    """A request, a response or a stream from a sample, without its secrets. `sent` are its messages."""

    sample: Sample
    kind: str
    body: Any
    sent: list[Json]


def scaffold(samples: list[Sample], into: Path) -> list[Path]:
    """Draft specs and fixtures for what the specs lack. If they lack nothing, keep the last exchange.

    Return the files that were written. A spec may be added to, but nothing is replaced.
    """
    own_specs = every_spec_file(into / "spec")
    folders = [into / "spec"] if own_specs else []
    specs = load_specs(*folders)
    by_format: dict[str, list[Sample]] = {}
    for sample in samples:
        by_format.setdefault(format_of(sample, specs), []).append(sample)
    files = _block_files(list(_captures(by_format.pop("anthropic", []), specs)), into, folders, specs)
    for format, its_samples in by_format.items():
        files |= draft_files(its_samples, format, into, specs)
    amendable = [*own_specs, *(into / "fixtures").glob("formats/*/*.yaml")]
    if samples[-1].rejected or not files:
        files |= _rejection_files(samples[-1], into, folders, specs)
    if not files:
        raise TokenBudgetError(f"{samples[-1].name}: holds no request, reply or error to make a fixture of")
    if taken := [file for file in files if file not in amendable and (file.exists() or file.is_symlink())]:
        raise FileError(f"{taken[0]}: exists already, so nothing was written")
    for file, text in files.items():
        write_whole(file, text)
    return list(files)


def _block_files(captures: list[Capture], into: Path, folders: list[Path], specs: Specs) -> dict[Path, str]:
    """Return the text of each block spec that is new or amended, and of each fixture, by path."""
    user_spec_files = {file.stem: file for kind, file in spec_files(into / "spec") if kind == "block"}
    drafts = _draft_specs(captures, user_spec_files, specs)
    specs_with_drafts = _load_with(folders, {f"blocks/{name}.yaml": text for name, text in drafts.items()})
    files = {
        user_spec_files.get(name, into / "spec" / "blocks" / f"{name}.yaml"): text
        for name, text in drafts.items()
    }
    captures = [
        capture._replace(sent=_trip(capture.kind, capture.body, specs_with_drafts).sent)
        for capture in captures
    ]
    examples: list[tuple[str | None, Capture]] = [
        (name, capture)
        for name in drafts
        for capture in _smallest_examples(captures, name, before=specs, after=specs_with_drafts)
    ]
    if not examples:  # nothing is new, so keep the last exchange
        examples = [(None, capture) for capture in captures if capture.sample is captures[-1].sample]
    for block_type, capture in examples:
        row = f"blocks/{block_type}" if block_type else "behaviours/captured"
        file = into / "fixtures" / row / f"{capture.kind}-{digest(capture.body)[:6]}.json"
        files[file] = harmless_json(_fixture(capture, block_type, specs_with_drafts)) + "\n"
    return files


def _rejection_files(sample: Sample, into: Path, folders: list[Path], specs: Specs) -> dict[Path, str]:
    """Return a fixture for the sample's error and, if its wording is new, a longer `refusals.yaml`."""
    error = cleaned("", error_in(sample))
    if not error:
        return {}
    files = {}
    if entry := draft_entry(error, sample.status, specs):
        own = dict(spec_files(into / "spec")).get("refusals")
        text = f"{_read_text(own).rstrip()}\n\n{entry}" if own else entry
        specs = _load_with(folders, {"refusals.yaml": text})
        files[own or into / "spec" / "refusals.yaml"] = text
    fixture = into / "fixtures" / "refusals" / f"captured-{digest(error)[:6]}.yaml"
    return files | {fixture: draft_fixture(error, sample.status, specs)}


def _load_with(folders: list[Path], drafts: dict[str, str]) -> Specs:
    """Load the specs as they would be with these files added, which also validates the files."""
    with TemporaryDirectory() as folder:
        for name, text in drafts.items():
            write_whole(Path(folder, name), text)
        return load_specs(*folders, *([folder] if drafts else []))


def _read_text(path: Path) -> str:
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data))


def _captures(samples: list[Sample], specs: Specs) -> Iterator[Capture]:
    """Yield each request, response and stream. Skip the API's errors, and malformed requests it rejected."""
    for sample in samples:
        for kind, captured in sample.parts.items():
            body = cleaned(kind, captured)
            trip = _trip(kind, body, specs)
            if not trip.error:
                yield Capture(sample, kind, body, trip.sent)
            elif not (trip.result.passed or sample.rejected):
                raise TokenBudgetError(f"{sample.name}: {trip.error}")


def _draft_specs(captures: list[Capture], user_spec_files: dict[str, Path], specs: Specs) -> dict[str, str]:
    """Return, by block type, the YAML of each spec that is new or needs another field or delta."""
    accepted = [message for capture in captures if not capture.sample.rejected for message in capture.sent]
    messages = [message for capture in captures for message in capture.sent]
    events = [event for capture in captures if capture.kind == "stream" for event in capture.body]
    answered: list[object] = [
        b.answer for data in blocks_in(messages, specs) if (b := Block(data, specs)).is_result
    ]
    found: dict[str, list[tuple[str, Json]]] = {}
    for message in messages:
        for data in message["content"] if type(message.get("content")) is list else ():
            for role, block in _blocks_with_roles(data, message["role"], specs):
                found.setdefault(block["type"], []).append((role, block))
    drafts = {}
    for name, roles_and_blocks in found.items():
        blocks = [block for _, block in roles_and_blocks]
        deltas = draft_deltas(events, name, specs)
        # Fields of a rejected request are skipped, since one of them may be why it was rejected.
        accepted_blocks = (block for block in blocks_in(accepted, specs) if block["type"] == name)
        fields = list(dict.fromkeys(field for block in accepted_blocks for field in new_fields(block, specs)))
        if name not in specs.blocks:
            roles = sorted({role for role, _ in roles_and_blocks if role})
            drafts[_safe_name(name)] = draft_spec(blocks, roles, answered, deltas, specs)
        elif fields or deltas:
            text = _read_text(user_spec_files.get(name, shipped("spec") / "blocks" / f"{name}.yaml"))
            drafts[name] = amend_spec(text, blocks, fields, deltas)
    return drafts


def _blocks_with_roles(data: Json, role: str, specs: Specs) -> Iterator[tuple[str, Json]]:
    """Yield a block and its role, then its nested blocks, whose role is "result" or else empty."""
    yield role, data
    block = Block(data, specs)
    children = (
        [child.data for child in block.children] if block.spec.type else nested(data, nested_path(data))
    )
    for child in children:
        yield from _blocks_with_roles(child, "result" if block.is_result else "", specs)


def _smallest_examples(
    captures: list[Capture], name: str, *, before: Specs, after: Specs
) -> Iterator[Capture]:
    """Yield the smallest captures that together use all that a draft adds to the block type `name`.

    `before` and `after` are the specs without the drafts and with them.
    """
    spec, old = after.blocks[name], before.blocks.get(name)
    fields = spec.fields.keys() - old.fields.keys() if old else {"type", *spec.fields}
    paths = [] if old else [spec.holds, path(spec.rate and spec.rate.of)]
    covered: set[tuple[str, object]] = set()
    for capture in sorted(
        captures, key=lambda capture: (capture.sample.rejected, len(as_text(capture.body)))
    ):
        blocks = [block for block in blocks_in(capture.sent, after) if block["type"] == name]
        features: list[object] = [field for block in blocks for field in fields if field in block]
        features += [at for block in blocks for at in paths if at and dig(block, at)]
        features += draft_deltas(capture.body, name, before) if capture.kind == "stream" else ()
        if new := {(capture.kind, each) for each in features} - covered:
            covered |= new
            yield capture


def _trip(kind: str, body: Any, specs: Specs) -> Trip:
    return take_trip(Sample("", {kind: body}), kind, specs)


def _safe_name(name: str) -> str:
    """Return a block type's name, or raise if it cannot be a file name."""
    if not re.fullmatch(schema("block")["properties"]["type"]["pattern"], name):
        raise TokenBudgetError(
            f"the block type {name!r:.80} cannot be a file name: use letters, digits, _ and -"
        )
    return name


def _fixture(capture: Capture, name: str | None, specs: Specs) -> Json:
    """Return a fixture that expects what the drafts do now. `name` is the block type that it is for."""
    trip = _trip(capture.kind, capture.body, specs)
    if not trip.result.passed:
        problem = f"the {capture.kind} does not survive, so nothing was written: {trip.result.detail}"
        raise TokenBudgetError(f"{capture.sample.name}: {problem}")
    if cleaned("", trip.sent) != trip.sent:
        problem = "its deltas add up to what looks like a credential, so nothing was written. Take that out"
        raise TokenBudgetError(f"{capture.sample.name}: {problem}")
    expect = {key: value for key, value in observed(trip, specs).items() if value}
    if capture.kind == "stream" or (
        capture.kind == "response" and trip.sent[0]["content"] != capture.body["content"]
    ):
        expect["content"] = trip.sent[0]["content"]
    if name:
        draft = Fixture(
            id="", sample=capture.sample, part=capture.kind, body=capture.body, claim="", expect={}
        )
        expect |= _observed_behaviour(draft, name, trip, specs)
    claim = "TODO: say in one line what this shows."
    return {"format": 2, "claim": claim, "origin": "captured", capture.kind: capture.body, "expect": expect}


def _observed_behaviour(fixture: Fixture, name: str, trip: Trip, specs: Specs) -> Json:
    """Return a fixture's `behaviour`, and for media a trial, from what the library does with the block."""
    conversation = conversation_of(fixture, trip.sent, specs)
    block = block_of(name, conversation, specs)
    assert block
    behaviour = Behaviour(block, conversation, specs, stated={})
    keys = (*KEYS, "faults") if behaviour.faults else KEYS
    stated = {key: getattr(behaviour, key) for key in keys}
    expect: Json = {"behaviour": {"type": name, **stated}}
    rate = specs.blocks[name].rate
    if rate and fixture.part == "request" and rate.size(block) is not None:
        data = f"{path_of(block, fixture.body)}.{rate.of}"
        trial = {"claim": "Without its data, it is priced at `rate.otherwise`.", "remove": [data]}
        expect["trials"] = [
            {**trial, "expect": {"adds": outcome("adds", fixture, trial, model=None, specs=specs)}}
        ]
    return expect

"""Writing specs and fixtures for a captured sample."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..core.errors import TokenBudgetError
from ..core.values import Json, digest
from ..model.block import Block, walk
from ..specs import Specs, load_specs
from ..specs.files import spec_files
from ..specs.validation import schema
from .drafting import draft_deltas, draft_spec
from .fixtures import observed
from .invariants import Trip, blocks_in, take_trip
from .text import harmless_json, write_whole
from .traffic import FileError, Sample

_KEPT = {
    "request": ("model", "max_tokens", "system", "messages"),
    "response": ("type", "role", "model", "content", "stop_reason"),
}
_SECRET_KEY = re.compile(
    r"authorization.*|(x-)?api[-_]?key|(access|auth|refresh)_token|password|cookie|headers", re.I
)
_SECRET_TEXT = re.compile(r"sk-ant-[\w-]+|(?<=Bearer )[\w.~+/=-]{8,}")


def scaffold(samples: list[Sample], into: Path) -> list[Path]:
    """Write a spec and fixtures for each block type with no spec, or only a fixture if there is none."""
    own = [into / "spec"] if spec_files(into / "spec") else []
    specs = load_specs(*own)
    trips = []
    for sample in samples:
        for part, given in sample.parts.items():
            trip = _trip(part, body := _cleaned(part, given), specs)
            if not trip.error:
                trips.append((part, body, trip))
            elif len(samples) == 1 == len(sample.parts) or not sample.refused:
                raise TokenBudgetError(f"{sample.name}: {trip.error}")
    events = [event for part, body, _ in trips if part == "stream" for event in body]
    drafts = _drafts([message for *_, trip in trips for message in trip.sent], events, specs)
    with TemporaryDirectory() as folder:
        for name, text in drafts.items():
            write_whole(Path(folder, f"{name}.yaml"), text)
        specs = load_specs(*own, folder) if drafts else specs

    files = {into / "spec" / "blocks" / f"{name}.yaml": text for name, text in drafts.items()}
    for part, body, trip in trips if drafts else trips[:2]:
        held = drafts.keys() & {block["type"] for block in blocks_in(trip.sent, specs)}
        for row in [f"blocks/{name}" for name in sorted(held)] if drafts else ["behaviours/captured"]:
            files[into / "fixtures" / row / f"{part}-{digest(body)[:6]}.json"] = _fixture(part, body, specs)
    if taken := [path for path in files if path.exists() or path.is_symlink()]:
        raise FileError(f"{taken[0]}: exists already, so nothing was written")
    for path, text in files.items():
        write_whole(path, text)
    return list(files)


def _drafts(messages: list[Json], events: list[Json], specs: Specs) -> dict[str, str]:
    answered = [
        Block(data, specs).answer for data in blocks_in(messages, specs) if Block(data, specs).is_result
    ]
    found: dict[str, list[tuple[str, Json]]] = {}
    for role, block in _unknown(messages, specs):
        found.setdefault(_safe_name(block["type"]), []).append((role, block))
    return {
        name: draft_spec(
            [block for _, block in seen],
            sorted({role for role, _ in seen}),
            [*answered],
            draft_deltas(events, name, specs),
            specs,
        )
        for name, seen in found.items()
    }


def _trip(part: str, body: Any, specs: Specs) -> Trip:
    return take_trip(Sample("", {part: body}), part, specs)


def _cleaned(part: str, body: Any) -> Any:
    """Keep the conversation alone, and blank out what looks like a credential."""
    if part in _KEPT and type(body) is dict:
        body = {key: body[key] for key in _KEPT[part] if key in body}
    return json.loads(_SECRET_TEXT.sub("REDACTED", json.dumps(body)), object_hook=_without_secrets)


def _without_secrets(value: Json) -> Json:
    for key, item in value.items():
        if key == "headers" and type(item) in (dict, list):
            value[key] = type(item)()
        elif type(item) is str and _SECRET_KEY.fullmatch(key):
            value[key] = "REDACTED"
    return value


def _unknown(messages: list[Json], specs: Specs) -> Iterator[tuple[str, Json]]:
    """Yield each block with no spec, and who carries it. Only a caller's result holds blocks of any type."""
    for message in messages:
        for data in message["content"] if type(message.get("content")) is list else ():
            outer = Block(data, specs)
            for block in walk([outer]) if outer.is_result else [outer]:
                if not block.spec.type:
                    yield message["role"] if block is outer else "result", block.data


def _safe_name(name: str) -> str:
    if not re.fullmatch(schema("block")["properties"]["type"]["pattern"], name):
        raise TokenBudgetError(
            f"the block type {name!r:.80} cannot be a file name: use letters, digits, _ and -"
        )
    return name


def _fixture(part: str, body: Any, specs: Specs) -> str:
    trip = _trip(part, body, specs)
    if not trip.result.passed:
        raise TokenBudgetError(f"the {part} does not survive, so nothing was written: {trip.result.detail}")
    expect = {key: value for key, value in observed(trip, specs).items() if value}
    if part == "stream" or (part == "response" and trip.sent[0]["content"] != body["content"]):
        expect["content"] = trip.sent[0]["content"]
    fixture = {
        "claim": f"A captured {part} comes back unchanged.",
        "origin": "captured",
        part: body,
    }
    return harmless_json({**fixture, "expect": expect}) + "\n"

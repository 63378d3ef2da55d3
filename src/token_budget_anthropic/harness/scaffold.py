"""Drafting specs and fixtures from a captured sample."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from ..convert.block import Block, walk
from ..core.errors import TokenBudgetError
from ..core.values import Json, digest
from ..specs import Specs, load_specs
from ..specs.validation import schema
from .fixtures import observed
from .invariants import Trip, blocks_in, take_trip
from .text import harmless, write_whole
from .traffic import FileError, Sample

_KEPT = {
    "request": ("model", "max_tokens", "system", "messages"),
    "response": ("type", "role", "model", "content", "stop_reason"),
}
_SECRET_KEY = re.compile(
    r"authorization.*|(x-)?api[-_]?key|(access|auth|refresh)_token|password|cookie", re.I
)
_SECRET_TEXT = re.compile(r"sk-ant-[\w-]+|(?<=Bearer )[\w.~+/=-]{8,}")
_TYPE_NAMES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


def scaffold(samples: list[Sample], into: Path) -> list[Path]:
    """Write a spec and fixtures for each block type with no spec, or only a fixture if there is none."""
    own = [into / "spec"] if (into / "spec").is_dir() else []
    specs = load_specs(*own)
    parts = [(part, _cleaned(part, body)) for sample in samples for part, body in sample.parts.items()]
    trips = [(part, body, trip) for part, body in parts if not (trip := _trip(part, body, specs)).error]
    if not trips:
        raise TokenBudgetError(f"{samples[0].name}: {_trip(*parts[0], specs).error}")
    new: dict[str, list[tuple[str, Json]]] = {}
    for role, block in (found for *_, trip in trips for found in _unknown(trip, specs)):
        new.setdefault(_safe_name(block["type"]), []).append((role, block))

    files = {Path("spec", "blocks", f"{name}.yaml"): _draft(name, seen, specs) for name, seen in new.items()}
    with TemporaryDirectory() as folder:
        for path, text in files.items():
            write_whole(Path(folder, path.name), text)
        specs = load_specs(*own, folder)
    for part, body, trip in trips if new else trips[:2]:
        held = new.keys() & {block["type"] for block in blocks_in(trip.sent, specs)}
        rows = [Path("blocks", name) for name in sorted(held)] if new else [Path("behaviours", "captured")]
        for row in rows:
            files[Path("fixtures", row, f"{part}-{digest(body)[:6]}.json")] = _fixture(
                part, body, row.name, specs
            )

    if taken := [into / path for path in files if (into / path).exists() or (into / path).is_symlink()]:
        raise FileError(f"{taken[0]}: exists already, so nothing was written")
    for path, text in files.items():
        write_whole(into / path, text)
    return [into / path for path in files]


def _trip(part: str, body: Any, specs: Specs) -> Trip:
    return take_trip(Sample("", {part: body}), part, specs)


def _cleaned(part: str, body: Any) -> Any:
    """Keep the conversation alone, and blank out what looks like a credential."""
    if part in _KEPT and type(body) is dict:
        body = {key: body[key] for key in _KEPT[part] if key in body}
    return json.loads(_SECRET_TEXT.sub("REDACTED", json.dumps(body)), object_hook=_without_secrets)


def _without_secrets(value: Json) -> Json:
    kept = {key: item for key, item in value.items() if key != "headers"}
    return {
        key: "REDACTED" if type(item) is str and _SECRET_KEY.fullmatch(key) else item
        for key, item in kept.items()
    }


def _unknown(trip: Trip, specs: Specs) -> Iterator[tuple[str, Json]]:
    """Yield each block with no spec, and who carries it. Only a caller's result holds blocks of any type."""
    for message in trip.sent:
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


def _draft(name: str, seen: list[tuple[str, Json]], specs: Specs) -> str:
    blocks = [block for _, block in seen]
    roles = sorted({role for role, _ in seen})
    fields: Json = {}
    for key in dict.fromkeys(
        key for block in blocks for key in block if key not in ("type", "cache_control")
    ):
        types = sorted({_TYPE_NAMES[type(block[key])] for block in blocks if block.get(key) is not None})
        fields[key] = {"type": types[0] if len(types) == 1 else types} if types else {}
    spec = {"type": name, "summary": f"A {name} block.", "roles": roles, "fields": fields}
    for verb, key in (("answers", specs.unknown.answer_id), ("calls", specs.unknown.call_id)):
        ids = [block.get(key) for block in blocks]
        called = verb == "answers" or "input" in fields
        if roles == ["assistant"] and called and all(type(id) is str for id in ids) and "answers" not in spec:
            links = [
                (len(link.prefix), name)
                for name, link in specs.links.items()
                if not link.client and link.allows(str(ids[0]))
            ]
            if links:
                spec[verb], fields[key] = (
                    {"link": max(links)[1], "id": key},
                    {"type": "string", "required": True},
                )
    spec["cost"] = {
        key: "text" for key, field in fields.items() if not field.get("required") and key and "." not in key
    }
    heading = (
        "# A draft. Write the summary, mark the required fields, and keep in `cost` what the model reads.\n"
    )
    return heading + yaml.safe_dump(spec, sort_keys=False, default_flow_style=None)


def _fixture(part: str, body: Any, row: str, specs: Specs) -> str:
    trip = _trip(part, body, specs)
    expect = {key: value for key, value in observed(trip, specs).items() if value}
    if part == "stream" or (part == "response" and trip.sent[0]["content"] != body["content"]):
        expect["content"] = trip.sent[0]["content"]
    fixture = {
        "claim": f"A captured {part} ({row[:100]}) comes back unchanged.",
        "origin": "captured",
        part: body,
    }
    return harmless(json.dumps({**fixture, "expect": expect}, indent=2, ensure_ascii=False)) + "\n"

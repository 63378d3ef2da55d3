"""Drafting specs and fixtures for captured samples in another format."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ...core.errors import TokenBudgetError
from ...core.values import Json, as_text, dig
from ...formats.native.codecs import on_the_wire
from ...logs.readers import Sample
from ...specs import Specs
from ...specs.files import schema, shipped
from ..cleaning import cleaned
from .outcomes import Outcomes
from .traffic import checked_sample, outcomes_of

_TODO = "TODO say what is lost, or move this field to `ignores` or into a form"


class Part(NamedTuple):
    """A request, a response or a stream from a sample, without its secrets."""

    kind: str
    body: Any
    outcomes: Outcomes


def draft_files(samples: list[Sample], format: str, into: Path, specs: Specs) -> dict[Path, str]:
    """Return the text of each spec and each file of fixtures that is new or amended, by path."""
    parts = sorted(_parts(samples, format, specs), key=lambda part: len(as_text(part.body)))
    spec_folder, blocks = Path("spec", "formats", format), specs.format(format)["blocks"]
    texts: dict[Path, str] = {}
    examples_by_row: dict[str, list[Part]] = {}  # by the row of their fixture

    def current(file: Path) -> str:
        places = (into / file, shipped("spec").parent / file)
        return texts.get(file) or next(place.read_text("utf-8-sig") for place in places if place.exists())

    unlisted: dict[str, dict[str, tuple[Json, Part]]] = {}  # by type, then by place: the smallest example
    for part in parts:
        for place, kind, found in part.outcomes.unlisted_parts():
            unlisted.setdefault(kind, {}).setdefault(place, (found, part))
    for kind, places in unlisted.items():
        row = _file_name(kind if kind not in blocks else f"{kind}-{min(places)}")
        texts[spec_folder / "blocks" / f"{row}.yaml"] = _draft_spec(
            kind, places, specs.format(format).get("tag")
        )
        examples_by_row[row] = [part for _, part in places.values()]
    new_fields = {name: part for part in reversed(parts) for name in part.outcomes.new_fields}
    for name, part in new_fields.items():
        rows = [row for row, spec in blocks.items() if name.startswith(f"{spec['type']}.")]
        row = next((row for row in rows if _has_place(part, blocks[row])), "")
        file = spec_folder / "blocks" / f"{row}.yaml" if row else spec_folder / "format.yaml"
        field = name.removeprefix(blocks[row]["type"] if row else "message")[1:]
        texts[file] = _with_loss(current(file), field, in_message=not row)
        examples_by_row.setdefault(row or "captured", []).append(part)
    files = {into / file: text for file, text in texts.items()}
    for row, examples in (examples_by_row or {"captured": [*_parts(samples[-1:], format, specs)]}).items():
        file = into / "fixtures" / "formats" / format / f"{row}.yaml"
        cases = [_case(part) for at, part in enumerate(examples) if part not in examples[:at]]
        before = f"{file.read_text('utf-8-sig').rstrip()}\n" if file.is_file() else ""
        files |= {file: before + _as_yaml(cases)} if cases else {}
    return files


def _parts(samples: list[Sample], format: str, specs: Specs) -> Iterator[Part]:
    """Yield the parts that convert. Skip the API's errors, and the requests that it rejected."""
    for sample in samples:
        for checked in () if sample.rejected else checked_sample(sample, format, specs):
            if not checked.result.passed:
                raise TokenBudgetError(f"{sample.name}: {checked.part}: {checked.result.detail}")
            if not checked.result.detail:
                body = _cleaned(
                    checked.part,
                    outcomes_of(checked.part, sample.parts[checked.part], format, specs),
                    format,
                    specs,
                )
                yield Part(checked.part, body, outcomes_of(checked.part, body, format, specs))


def _cleaned(kind: str, outcomes: Outcomes, format: str, specs: Specs) -> Any:
    """Keep the conversation, the tools and the reply. An ARN would give away the account's number."""
    body = on_the_wire(outcomes.given)
    if kind != "stream":
        tools = specs.format(format)["tools"].partition(".")[0]
        kept = ("model", "modelId", "system", "messages", tools, "choices", "output", "stopReason", "usage")
        body = {key: value for key, value in body.items() if key in kept}
        body |= (
            {"modelId": re.sub(r":\d{12}:", ":123456789012:", body["modelId"])} if "modelId" in body else {}
        )
    return cleaned("", body)


def _has_place(part: Part, spec: Json) -> bool:
    return any(kind == spec["type"] and place in spec["places"] for place, kind, _ in part.outcomes.parts())


def _file_name(name: str) -> str:
    if not re.fullmatch(schema("format-block")["properties"]["type"]["pattern"], name) or name[0] == ".":
        raise TokenBudgetError(f"the type {name!r:.80} cannot be a file name: use letters, digits, _ and -")
    return name


def _draft_spec(kind: str, places: dict[str, tuple[Json, Part]], tag: str | None) -> str:
    """Return the YAML of a draft spec for a part type, with a commented-out `forms` to fill in."""
    paths = dict.fromkeys(at for part, _ in places.values() for at in _leaves(part) if at != tag)
    holds_file = any(re.search(r"(^|\.)(bytes|s3Location|data)\b", at) for at in paths)
    todo = [
        "Write its summary.",
        "If Anthropic's API has such a block, fill in `forms`.",
        "Then delete `todo`.",
    ]
    spec = {"type": kind, "summary": "TODO", "todo": todo, "places": sorted(places)}
    fields = [f"#       {at}: {_snake_case(at.rpartition('.')[2])}" for at in paths if at.isprintable()]
    form = ["# forms:", f"#   - is: {_snake_case(kind)}", "#     fields:", *fields, ""]
    return _as_yaml(spec | ({"counts_as": "document"} if holds_file else {})) + "\n".join(form)


def _leaves(value: Json, start: str = "") -> Iterator[str]:
    """Yield the dotted path of each value in a nested object."""
    for key, item in value.items():
        yield from _leaves(item, f"{start}{key}.") if type(item) is dict and item else [f"{start}{key}"]


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _with_loss(text: str, field: str, in_message: bool) -> str:
    """Return a spec with one more field under `loses`. Its comments stay."""
    indent = "  " * in_message
    line = f"{indent}  {as_text(field)}: {_TODO}\n"
    if (heading := f"\n{indent}loses:\n") in text:
        return text.replace(heading, heading + line, 1)
    if in_message and "\nmessage:\n" in text:
        return text.replace("\nmessage:\n", f"\nmessage:{heading}{line}", 1)
    if dig(yaml.safe_load(text), ("message",) if in_message else ("loses",)):
        raise TokenBudgetError(
            f"`{field}` is new, but the spec's layout is unusual. Add it to `loses` by hand"
        )
    return text.rstrip() + "\nmessage:" * in_message + heading + line


def _case(part: Part) -> Json:
    """Return a fixture that expects what happens now, for the contributor to correct."""
    outcomes: Any = part.outcomes
    expect = {"anthropic": outcomes.anthropic}
    if part.kind == "request":
        expect = {"anthropic": {"messages": expect["anthropic"]["messages"]}, "written": None}
        expect |= {"faults": outcomes.faults} if outcomes.faults else {}
    claim = "TODO: say in one line what this shows."
    return {"claim": claim, "origin": "captured", part.kind: part.body, "expect": expect}


def _as_yaml(value: Any) -> str:
    """Return a value as YAML. It is copied first, so that shared objects do not become aliases."""
    return yaml.safe_dump(
        on_the_wire(value), sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )

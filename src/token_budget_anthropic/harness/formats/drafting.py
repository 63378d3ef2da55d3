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


class Capture(NamedTuple):
    """A request, a response or a stream from a sample, without its secrets."""

    kind: str
    body: Any
    outcomes: Outcomes


class _Example(NamedTuple):
    """A content part whose type has no spec, and the capture that it was found in."""

    data: Json
    capture: Capture


def draft_files(samples: list[Sample], format: str, into: Path, specs: Specs) -> dict[Path, str]:
    """Return the text of each spec and each file of fixtures that is new or amended, by path."""
    captures = sorted(_captures(samples, format, specs), key=lambda capture: len(as_text(capture.body)))
    spec_folder = Path("spec", "formats", format)
    block_specs = specs.format(format)["blocks"]
    spec_texts: dict[Path, str] = {}
    captures_by_name: dict[str, list[Capture]] = {}  # by the name of the fixture file that they go in

    def current_text(file: Path) -> str:
        """Return a spec as drafted so far, or else the user's, or else the shipped one."""
        copies = (into / file, shipped("spec").parent / file)
        return spec_texts.get(file) or next(copy.read_text("utf-8-sig") for copy in copies if copy.exists())

    # Draft a spec for each new type.
    for kind, examples in _examples_without_spec(captures).items():
        name = _file_name(kind if kind not in block_specs else f"{kind}-{min(examples)}")
        text = _draft_spec(kind, examples, type_key=specs.format(format).get("tag"))
        spec_texts[spec_folder / "blocks" / f"{name}.yaml"] = text
        captures_by_name[name] = [example.capture for example in examples.values()]

    # Declare each new field as lost: in its type's spec, or in `format.yaml` if it is a message's.
    smallest_by_field = {field: each for each in reversed(captures) for field in each.outcomes.new_fields}
    for full_name, capture in smallest_by_field.items():
        owner = _spec_for_field(full_name, capture, block_specs)
        file = spec_folder / "blocks" / f"{owner}.yaml" if owner else spec_folder / "format.yaml"
        prefix = block_specs[owner]["type"] if owner else "message"
        field = full_name.removeprefix(prefix)[len(".") :]
        spec_texts[file] = _with_loss(current_text(file), field, in_message=not owner)
        captures_by_name.setdefault(owner or "captured", []).append(capture)

    if not captures_by_name:  # nothing is new, so keep the last exchange
        captures_by_name["captured"] = list(_captures(samples[-1:], format, specs))
    files = {into / file: text for file, text in spec_texts.items()}
    for name, chosen in captures_by_name.items():
        file = into / "fixtures" / "formats" / format / f"{name}.yaml"
        cases = [_case(capture) for index, capture in enumerate(chosen) if capture not in chosen[:index]]
        existing = f"{file.read_text('utf-8-sig').rstrip()}\n" if file.is_file() else ""
        if cases:
            files[file] = existing + _as_yaml(cases)
    return files


def _examples_without_spec(captures: list[Capture]) -> dict[str, dict[str, _Example]]:
    """Return the first example of each type that has no spec, by type and then by where it was found."""
    examples: dict[str, dict[str, _Example]] = {}
    for capture in captures:
        for part in capture.outcomes.unlisted_parts():
            examples.setdefault(part.type, {}).setdefault(part.place, _Example(part.data, capture))
    return examples


def _spec_for_field(full_name: str, capture: Capture, block_specs: Json) -> str | None:
    """Return the name of the block spec that a captured `type.field` belongs in, or None."""
    for name, spec in block_specs.items():
        if full_name.startswith(f"{spec['type']}.") and any(
            part.is_covered_by(spec) for part in capture.outcomes.parts()
        ):
            return str(name)
    return None


def _captures(samples: list[Sample], format: str, specs: Specs) -> Iterator[Capture]:
    """Yield each request, response and stream. Skip the API's errors, and the requests that it rejected."""
    for sample in samples:
        if sample.rejected:
            continue
        for checked in checked_sample(sample, format, specs):
            kind = checked.part
            if not checked.result.passed:
                raise TokenBudgetError(f"{sample.name}: {kind}: {checked.result.detail}")
            is_api_error = bool(checked.result.detail)  # no other pass has a detail
            if not is_api_error:
                original = outcomes_of(kind, sample.parts[kind], format, specs)
                body = _cleaned(kind, original, format, specs)
                yield Capture(kind, body, outcomes_of(kind, body, format, specs))


def _cleaned(kind: str, outcomes: Outcomes, format: str, specs: Specs) -> Any:
    """Return the input with only its model, conversation, tools and reply, and without credentials."""
    body = on_the_wire(outcomes.given)
    if kind != "stream":
        tools = specs.format(format)["tools"].partition(".")[0]
        kept = ("model", "modelId", "system", "messages", tools, "choices", "output", "stopReason", "usage")
        body = {key: value for key, value in body.items() if key in kept}
        if "modelId" in body:  # an ARN would give away the AWS account's number
            body["modelId"] = re.sub(r":\d{12}:", ":123456789012:", body["modelId"])
    return cleaned("", body)


def _file_name(name: str) -> str:
    if not re.fullmatch(schema("format-block")["properties"]["type"]["pattern"], name) or name[0] == ".":
        raise TokenBudgetError(f"the type {name!r:.80} cannot be a file name: use letters, digits, _ and -")
    return name


def _draft_spec(kind: str, examples_by_place: dict[str, _Example], type_key: str | None) -> str:
    """Return the YAML of a draft spec for a part type, with a commented-out `forms` to fill in."""
    paths = dict.fromkeys(
        at for example in examples_by_place.values() for at in _leaves(example.data) if at != type_key
    )
    holds_file = any(re.search(r"(^|\.)(bytes|s3Location|data)\b", at) for at in paths)
    todo = [
        "Write its summary.",
        "If Anthropic's API has such a block, fill in `forms`.",
        "Then delete `todo`.",
    ]
    spec = {"type": kind, "summary": "TODO", "todo": todo, "places": sorted(examples_by_place)}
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
    """Return a spec's YAML with one more field under `loses`, or under `message.loses` if `in_message`.

    The text is edited rather than parsed and written, so that its comments stay.
    """
    indent = "  " if in_message else ""
    line = f"{indent}  {as_text(field)}: {_TODO}\n"
    if (heading := f"\n{indent}loses:\n") in text:
        return text.replace(heading, heading + line, 1)
    if in_message and "\nmessage:\n" in text:
        return text.replace("\nmessage:\n", f"\nmessage:{heading}{line}", 1)
    if dig(yaml.safe_load(text), ("message",) if in_message else ("loses",)):
        raise TokenBudgetError(
            f"`{field}` is new, but the spec's layout is unusual. Add it to `loses` by hand"
        )
    return text.rstrip() + ("\nmessage:" if in_message else "") + heading + line


def _case(capture: Capture) -> Json:
    """Return a fixture that expects what happens now, for the contributor to correct."""
    outcomes: Any = capture.outcomes
    expect = {"anthropic": outcomes.anthropic}
    if capture.kind == "request":
        expect = {"anthropic": {"messages": expect["anthropic"]["messages"]}, "written": None}
        expect |= {"faults": outcomes.faults} if outcomes.faults else {}
    claim = "TODO: say in one line what this shows."
    return {"claim": claim, "origin": "captured", capture.kind: capture.body, "expect": expect}


def _as_yaml(value: Any) -> str:
    """Return a value as YAML. It is copied first, so that shared objects do not become aliases."""
    return yaml.safe_dump(
        on_the_wire(value), sort_keys=False, allow_unicode=True, default_flow_style=None, width=110
    )

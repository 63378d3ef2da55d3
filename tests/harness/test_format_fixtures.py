"""The fixtures of OpenAI's format and of Converse's: their snapshots, their proofs, `check` and `new`."""

import json
from fnmatch import fnmatchcase
from functools import cache
from itertools import groupby
from pathlib import Path

import pytest
import yaml
from conftest import ROOT
from mutants import DELETED, mutants
from test_fixtures import StrictJson

from token_budget_anthropic import SpecError, Specs, load_specs, to_anthropic_messages
from token_budget_anthropic.formats import converse
from token_budget_anthropic.formats.native.codecs import on_the_wire
from token_budget_anthropic.harness.formats.fixtures import (
    coverage_problems,
    find_format_fixtures,
    run_format_fixture,
)
from token_budget_anthropic.harness.formats.outcomes import OUTCOMES
from token_budget_anthropic.specs import default_specs
from token_budget_anthropic.specs.formats import OTHER_FORMATS, format_files
from token_budget_anthropic.specs.validation import validate

# The changes that no fixture can notice, and why.
UNPROVED = {
    "It is a note for readers.": [
        "*: summary = *",
        "*: title *",
        "*.remedy = *",
        "*: *loses.* = *",
        "*: *lacks.* = *",
    ],
    "A citation has no key that names its type.": ["citation: type = *"],
    "Lists and bytes are joined whatever the `op`. `test_other_formats.py` gives base64, as a log has it.": [
        "reasoningContent: deltas.reasoningContent.redactedContent*",
        "toolResult: deltas.toolResult.op = parse",
    ],
}

SPECS, FIXTURES = default_specs(), find_format_fixtures([ROOT / "fixtures"])
ROWS = {f"{format}--{row}": [*own] for (format, row), own in groupby(FIXTURES, lambda f: (f.format, f.row))}
FILES = [(name, *file) for name in OTHER_FORMATS for file in format_files(ROOT / "spec", name)]


@pytest.mark.parametrize("row", ROWS)
def test_round_trip(row, snapshot):
    lines = []
    for fixture in ROWS[row]:
        result = run_format_fixture(fixture, SPECS)
        assert result.status == "exact", f"{fixture.id}: {result.detail}\n{result.diff}"
        if fixture.part != "anthropic" and "repeat" not in fixture.case:
            outcomes = OUTCOMES[fixture.part](fixture.format, next(fixture.inputs()), SPECS)
            lines += outcomes.stored if fixture.part == "request" else [on_the_wire(outcomes.sent_back)]
    assert lines == snapshot.use_extension(StrictJson)


def test_the_fixtures_show_every_spec():
    assert list(coverage_problems(FIXTURES, SPECS)) == []


@cache
def is_green():
    passed = all(run_format_fixture(fixture, SPECS).passed for fixture in FIXTURES)
    return passed and not any(coverage_problems(FIXTURES, SPECS))


def is_noticed(name, mutant, order):
    """Do what `check` does, but stop at the first fixture that fails, and try that one first next time."""
    try:
        validate(mutant.kind, document := mutant.document(), mutant.path)
    except SpecError:
        return True
    blocks = SPECS.format(name)["blocks"]
    changed = {**document, "blocks": blocks} if mutant.kind == "format" else {**SPECS.format(name)}
    if mutant.kind != "format":
        changed["blocks"] = blocks | {mutant.path.stem: document}
    broken = Specs(SPECS._sources | {"formats": {name: changed}})
    for at, fixture in enumerate(order):
        if not run_format_fixture(fixture, broken).passed:
            order.insert(0, order.pop(at))
            return True
    return any(coverage_problems(FIXTURES, broken))


def unnoticed(name, kind, path, chosen=lambda mutant: True):
    order = sorted((f for f in FIXTURES if f.format == name), key=lambda f: f.row != path.stem)
    assert is_green(), "`token-budget check` fails, so every change would seem to be noticed"
    excuses = [pattern for patterns in UNPROVED.values() for pattern in patterns]
    tried = (m for m in mutants(kind, path) if chosen(m) and not any(fnmatchcase(str(m), e) for e in excuses))
    return [str(mutant) for mutant in tried if not is_noticed(name, mutant, order)]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind", "path"), FILES, ids=[f"{n}-{path.stem}" for n, _, path in FILES])
def test_every_change_to_a_spec_is_noticed(name, kind, path):
    assert unnoticed(name, kind, path) == [], "add a fixture that shows each of these, or delete the key"


def test_deleting_any_key_of_a_call_s_spec_is_noticed():
    path = ROOT / "spec/formats/converse/blocks/toolUse.yaml"
    assert unnoticed("converse", "format-block", path, lambda mutant: mutant.change == DELETED) == []


def edit(path, change):
    document = yaml.safe_load(path.read_text("utf-8"))
    change(document)
    path.write_text(yaml.safe_dump(document), "utf-8")


@pytest.mark.slow
def test_a_contributor_adds_a_converse_block_with_no_python(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = [{"containerUpload": {"fileId": "file_1"}}]
    model = "arn:aws:bedrock:us-east-1:210987654321:application-inference-profile/a1"
    request = {"modelId": model, "messages": [{"role": "user", "content": content}]}
    Path("sample.json").write_text(json.dumps(request))
    assert "converse:containerUpload" in cli("check", "sample.json").stdout.split("No spec")[1]
    assert cli("new", "sample.json").exit_code == 0
    spec = Path("spec/formats/converse/blocks/containerUpload.yaml")
    fixture = Path("fixtures/formats/converse/containerUpload.yaml")
    assert "210987654321" not in fixture.read_text("utf-8")
    assert "is a draft" in cli("check", "--specs", "spec").stdout

    spec.write_text(spec.read_text("utf-8").replace("\n# ", "\n"), "utf-8")  # the form that it suggests
    edit(spec, lambda document: (document.pop("todo"), document.update(summary="A file for the container.")))
    converted = [{"role": "user", "content": [{"type": "container_upload", "file_id": "file_1"}]}]
    edit(
        fixture,
        lambda cases: cases[0].update(
            claim="It converts.", expect={"anthropic": {"messages": converted}, "written": None}
        ),
    )
    checked = cli("check", "--specs", "spec")
    assert checked.exit_code == 0, checked.stdout
    specs = load_specs("spec")
    assert to_anthropic_messages(converse.from_context(request, specs=specs), specs=specs) == {
        "messages": converted
    }


def test_new_adds_an_unknown_field_to_its_spec_as_a_draft(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    part = {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "zoom": 2}}
    Path("sample.json").write_text(
        json.dumps({"messages": [{"role": "user", "content": [part], "mood": "glad"}]})
    )
    assert cli("new", "sample.json").exit_code == 0
    drafts = list(
        coverage_problems(find_format_fixtures([ROOT / "fixtures"]), load_specs("spec"), all_passed=False)
    )
    assert [problem.split("`")[1] for problem in drafts] == ["mood", "image_url.zoom"]

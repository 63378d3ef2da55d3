"""CONTRIBUTING.md's recipes work. Every sample, edit and command here is read from that page."""

import json
import re
import shlex
from pathlib import Path

import pytest
from conftest import ROOT

GUIDE = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
PROGRAMS = {"token-budget": ["-m", "token_budget_anthropic"], "pytest": ["-m", "pytest"], "python": []}


def code_blocks(heading, guide=GUIDE):
    section = guide.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.S)


def merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def add_blocks(heading, run, guide=GUIDE):
    sample, draft, *specs, fixture_edits, check = code_blocks(heading, guide)
    Path(draft.split()[-1]).write_text(sample)
    run(draft)
    for spec in specs:
        name = re.search(r"^type: (\w+)", spec, re.M)[1]
        assert "todo" in Path(f"spec/blocks/{name}.yaml").read_text()
        Path(f"spec/blocks/{name}.yaml").write_text(spec)
        (fixture,) = Path(f"fixtures/blocks/{name}").iterdir()
        fixture.write_text(json.dumps(merged(json.loads(fixture.read_bytes()), json.loads(fixture_edits))))
    run(check)


def add_converse_block(run, guide=GUIDE):
    sample, draft, spec, fixture, check = code_blocks("Add a block of another format", guide)
    Path(draft.split()[-1]).write_text(sample)
    run(draft)
    name = re.search(r"^type: (\w+)", spec, re.M)[1]
    for folder, text in (("spec/formats/converse/blocks", spec), ("fixtures/formats/converse", fixture)):
        assert "TODO" in Path(folder, f"{name}.yaml").read_text()
        Path(folder, f"{name}.yaml").write_text(text)
    run(check)


def add_model(run):
    row, trial, check = code_blocks("Add a model")
    spec, facts = Path("spec/models.yaml"), Path("fixtures/facts/models.json")
    spec.write_text(spec.read_text().replace("\nmodels:\n", f"\nmodels:\n  {row}"))
    fixture = json.loads(facts.read_bytes())
    fixture["expect"]["trials"].append(json.loads(trial))
    facts.write_text(json.dumps(fixture))
    run(check)


def add_wording(run, guide=GUIDE):
    sample, draft, entry, fixture, check = code_blocks("Add an error's wording", guide)
    before = set(Path().glob("fixtures/refusals/*"))
    Path(draft.split()[-1]).write_text(sample)
    run(draft)
    kept, _ = Path("spec/refusals.yaml").read_text().split("- cause: todo")
    Path("spec/refusals.yaml").write_text(kept + entry)
    (drafted,) = set(Path().glob("fixtures/refusals/*")) - before
    drafted.write_text(fixture)
    run(check)


@pytest.mark.slow
def test_the_examples_pass_check_in_a_folder_of_ones_own(cli, tmp_path, monkeypatch):
    def run(commands):
        for _, *args in (line.split() for line in commands.splitlines() if line.startswith("token-budget")):
            result = cli(*args, *(["--specs", "spec"] if args == ["check"] else ["--into", "."]))
            assert result.exit_code == 0, result.output

    monkeypatch.chdir(tmp_path)
    renamed = GUIDE.replace("guide", "own")  # the types stay new for someone who has just followed the guide
    add_blocks("Add a block type", run, renamed)
    add_blocks("Add a server tool's result", run, renamed)
    add_converse_block(run, renamed)
    add_wording(run, renamed)


@pytest.fixture
def run(checkout):
    def run(commands):
        for program, *args in (shlex.split(line, comments=True) for line in commands.splitlines()):
            done = checkout(*PROGRAMS[program], *args)
            assert done.returncode == 0, f"{program} {args}\n{done.stdout[-6000:]}{done.stderr}"

    return run


@pytest.mark.slow
def test_following_every_recipe_ends_with_the_whole_suite_green(run):
    """The recipes share one checkout, so that the suite runs only once."""
    python_files = {path: path.read_bytes() for path in Path().rglob("*.py")}
    add_blocks("Add a block type", run)
    add_blocks("Add a server tool's result", run)
    add_converse_block(run)
    add_model(run)
    add_wording(run)
    (last_steps,) = code_blocks("Before you open a pull request")
    assert last_steps.endswith("\npytest\n")
    run(last_steps)
    run("python scripts/check_drift.py")
    for name in ("guide_example", "guide_tool_result", "guide_reading"):
        assert re.search(rf"\| {name} \|.*exact", Path("docs/matrix/README.md").read_text("utf-8"))
        assert name in Path("docs/reference/mapping.md").read_text("utf-8")
    assert re.search(r"\| converse:guideUpload \|.*exact", Path("docs/matrix/README.md").read_text("utf-8"))
    assert {path: path.read_bytes() for path in Path().rglob("*.py")} == python_files


@pytest.mark.slow
def test_the_test_of_every_key_fails_while_check_does(run, checkout):
    sample, draft, *_, check = code_blocks("Add a block type")
    Path("sample.json").write_text(sample)
    run(draft)
    done = checkout("-m", *shlex.split(check.splitlines()[-1]))
    assert (done.returncode, "`token-budget check` fails" in done.stdout) == (1, True)

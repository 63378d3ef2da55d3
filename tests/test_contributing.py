"""Adding a block type with no Python."""

import json
import re
import shlex
from pathlib import Path

import pytest
from build import A, U, request, text
from conftest import ROOT

NEW = {"type": "made_up_table", "port": "Brest", "heights": [4.2, 1.1]}


def test_following_the_guide_adds_a_row_to_the_matrix(checkout):
    guide = (ROOT / "CONTRIBUTING.md").read_text("utf-8").split("## Add a block type")[1].split("\n## ")[0]
    Path("sample.json").write_text(re.search(r"```json\n(.*?)```", guide, re.S)[1])
    before = {path: path.read_bytes() for path in Path().rglob("*.py")}
    programs = {"token-budget": ["-m", "token_budget_anthropic"], "pytest": ["-m", "pytest"], "python": []}
    for line in "".join(re.findall(r"```sh\n(.*?)```", guide, re.S)).splitlines():
        program, *args = shlex.split(line, comments=True)
        fixtures_only = ["tests/test_fixtures.py"] * (program == "pytest")  # or this test would start itself
        run = checkout(*programs[program], *args, *fixtures_only)
        assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(
        r"\| guide_example \| n/a \| \[exact\]", Path("docs/matrix/README.md").read_text("utf-8")
    )
    assert "guide_example" in Path("docs/reference/mapping.md").read_text("utf-8")
    assert {path: path.read_bytes() for path in Path().rglob("*.py")} == before


def stream_of(block, delta):
    events = [
        ("message_start", {"message": {"content": []}}),
        ("content_block_start", {"index": 0, "content_block": block}),
    ]
    events += [("content_block_delta", {"index": 0, "delta": delta}), ("content_block_stop", {"index": 0})]
    events += [("message_delta", {"delta": {"stop_reason": "end_turn"}}), ("message_stop", {})]
    return [{"type": type, **fields} for type, fields in events]


@pytest.mark.parametrize(
    "sample",
    [
        request(U(NEW, "Read it.")),
        request(
            U("Go."),
            A({**NEW, "id": "a", "input": {}}),
            A({"type": "made_up_result", "tool_use_id": "a"}),
            U("More."),
        ),
        {"request": request(U("Go.")), "response": {"content": [NEW, text("x", parsed_output=None)]}},
        stream_of({**NEW, "port": ""}, {"type": "port_delta", "port": "Brest"}),
    ],
)
def test_a_draft_works_from_a_users_own_folder(cli, tmp_path, sample):
    assert "public" in cli("new", "-", "--into", tmp_path, input=json.dumps(sample)).stdout
    checked = cli("check", "--json", "--specs", tmp_path / "spec")
    assert json.loads(checked.stdout)["failures"] == []
    assert (
        "made_up_table"
        in json.loads(checked.stdout)["blocks"].keys() - json.loads(checked.stdout)["without_spec"]
    )


def test_keys_and_headers_stay_out_and_nothing_is_overwritten(cli, tmp_path):
    servers = [{"authorization_token": "SECRET"}]
    body = request(
        U({**NEW, "api_key": "SECRET"}, "Use sk-ant-api03-SECRET."),
        mcp_servers=servers,
        metadata={"user_id": "SECRET"},
    )
    sample = json.dumps({"request": body, "headers": {"x-api-key": "SECRET"}})
    cli("new", "-", "--into", tmp_path, input=sample)
    written = {path: path.read_text() for path in tmp_path.rglob("*.*")}
    assert len(written) == 2
    assert "SECRET" not in str(written)
    (tmp_path / "spec/blocks/made_up_table.yaml").unlink()
    assert "exists already" in cli("new", "-", "--into", tmp_path, input=sample).stderr
    assert list(tmp_path.rglob("*.yaml")) == []


@pytest.mark.parametrize("name", ["../../out", "/tmp/out", "a/b", "a\\b", "..", "a\n", "x" * 300])
def test_a_type_name_never_becomes_a_path(cli, tmp_path, name):
    result = cli("new", "-", "--into", tmp_path / "a" / "b", input=json.dumps(request(U({"type": name}))))
    assert "cannot be a file name" in result.stderr
    assert list(tmp_path.iterdir()) == []

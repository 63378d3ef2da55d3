"""The fixtures have the shape of the API's real replies."""

import json
import runpy
import sys

import pytest
from conftest import ROOT

from token_budget_anthropic.harness.fixtures import find_fixtures

AUTHORED = [fixture for fixture in find_fixtures() if fixture.sample.fixture["origin"] == "authored"]
REPLY = next(fixture.body for fixture in AUTHORED if fixture.id == "blocks/text/response")


@pytest.fixture
def check_shapes(tmp_path, monkeypatch, capsys):
    def run(*replies):
        (tmp_path / "log.jsonl").write_text("\n".join(json.dumps({"response": reply}) for reply in replies))
        monkeypatch.setattr(sys, "argv", ["check_shapes.py", str(tmp_path)])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_path(str(ROOT / "scripts/check_shapes.py"), run_name="__main__")
        return stopped.value.code, capsys.readouterr().out

    return run


def test_the_script_names_what_only_the_recordings_show(check_shapes):
    assert check_shapes(REPLY)[0] == 0
    status, report = check_shapes(REPLY, {**REPLY, "stop_reason": "tired", "usage": {"watts": 3}})
    assert status == 1
    assert [line.split(None, 1) for line in report.splitlines()[:-1]] == [
        ["1", "response[message].stop_reason = tired"],
        ["1", "response[message].usage.watts"],
    ]


def test_no_recordings_is_no_success(check_shapes):
    assert check_shapes()[0]

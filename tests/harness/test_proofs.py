"""Behaviour and trials: whom they bind, and that they can fail."""

import json
import shutil

import pytest
from build import U, request
from conftest import ROOT

from token_budget_anthropic.harness.proofs import conversations

DRAFT_1 = """# A draft. Write the summary, mark the required fields, and keep in `cost` what the model reads.
type: tide
summary: A tide block.
roles: [user]
fields:
  port: {type: string}
cost: {port: content}
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "spec").mkdir()
    return tmp_path / "spec"


def test_version_1_specs_and_fixtures_pass_as_they_are(cli, spec):
    (spec / "tide.yaml").write_text(DRAFT_1)
    image = (ROOT / "spec/blocks/image.yaml").read_text().replace("format: 2\n", "")
    (spec / "image.yaml").write_text(image.replace("old: 3", "old: 30"))
    (spec / "models.yaml").write_text((ROOT / "spec/models.yaml").read_text().replace("turn: ", "turn: 1"))
    fixture = spec.parent / "fixtures/blocks/tide/request.json"
    fixture.parent.mkdir(parents=True)
    body = request(
        U({"type": "tide", "port": "Brest"}, {"type": "image", "source": {"type": "base64", "data": "-"}})
    )
    fixture.write_text(json.dumps({"claim": "TODO", "origin": "authored", "request": body, "expect": {}}))
    assert cli("check", "--specs", spec).exit_code == 0


def test_a_changed_copy_of_a_shipped_spec_is_held_to_its_fixtures(cli, spec):
    shutil.copy(ROOT / "spec/blocks/thinking.yaml", spec)
    (spec / "thinking.yaml").write_text((spec / "thinking.yaml").read_text().replace("bound: signature", ""))
    result = cli("check", "--specs", spec)
    assert result.exit_code == 1
    assert "Unsigned, it cannot be sent back." in result.stdout


def test_every_shipped_block_spec_is_of_format_2():
    assert [path.name for path in ROOT.glob("spec/blocks/*") if "format: 2" not in path.read_text()] == []


@pytest.mark.parametrize(
    ("trial", "said"),
    [
        ({"expect": {"faults": ["pair"]}}, 'faults[0]\n    - "pair"'),
        ({"models": ["claude-haiku-4-5"], "expect": {"window": {"between": [1, 9]}}}, "on claude-haiku-4-5"),
        ({"set": {"messages": 7}, "expect": {"repaired.system": None}}, '+ "refused"'),
        ({"expect": {"fault": []}}, "`fault` is no outcome of a request"),
        ({"remove": ["messages[3]"], "expect": {"adds": 0}}, "nothing at `messages[3]`"),
        ({"set": {"model.name": 1}, "expect": {"adds": 0}}, "nothing at `model.name`"),
        ({"repeat": {"messages": 10**12}, "expect": {"adds": 0}}, "longer than 200,000"),
        ({"options": {"colour": 1}, "expect": {"window": 1}}, "colour"),
    ],
)
def test_a_wrong_trial_fails_with_its_cause(cli, trial, said):
    expect = {"trials": [{"claim": "Wrong.", **trial}]}
    fixture = {"claim": "Hello.", "origin": "authored", "request": request(U("Hello.")), "expect": expect}
    result = cli("check", "-", input=json.dumps(fixture))
    assert result.exit_code == 1
    assert said in result.stdout


@pytest.mark.parametrize(
    ("cut", "said"),
    [
        (lambda messages: messages, "over the budget"),
        (lambda messages: messages[2:3] + messages[-2:], "breaks rule orphan"),
        (lambda messages: messages[-1:], "the block is lost"),
        (
            lambda m: [*m[:2], U({**m[2]["content"][0], "content": "Interrupted.", "is_error": True})],
            "parted from its result",
        ),
    ],
)
def test_a_bad_cut_is_noticed(cli, monkeypatch, cut, said):
    monkeypatch.setattr(conversations, "_cut", lambda request, *_: {"messages": cut(request["messages"])})
    assert said in cli("check", ROOT / "fixtures/blocks/tool_use/request.json").stdout

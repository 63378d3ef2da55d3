import json
import runpy
import shutil

import pytest
from build import A, U, request, use
from conftest import ROOT
from jsonschema.validators import validator_for

from token_budget_anthropic import (
    SpecError,
    TokenBudget,
    count_request_tokens,
    from_anthropic_context,
    load_specs,
    specs,
)
from token_budget_anthropic.harness.coverage import corpus_problems
from token_budget_anthropic.harness.fixtures import find_fixtures, run_fixture

GOOD = "type: made_up\nsummary: A clip.\nroles: [user]\nfields:\n  data: {type: string, budget_name: clip}\n"
FIXTURES = find_fixtures()


def own_specs(folder, text):
    (folder / "made_up.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_specs(folder)


@pytest.mark.parametrize("saved", [GOOD, "\ufeff" + GOOD.replace("\n", "\r\n\r\n"), GOOD.encode("utf-16")])
def test_a_users_own_spec_is_loaded_however_it_was_saved(tmp_path, saved):
    own = own_specs(tmp_path, saved)
    budget = TokenBudget(specs=own)
    budget.add_message("user", [{"type": "made_up", "clip": "x"}])
    assert budget.serialize()["messages"][0]["content"] == [{"type": "made_up", "data": "x"}]
    assert "made_up" not in load_specs().blocks


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD.replace("roles", "role"), "role: is not a known key. Did you mean `roles`?"),
        (GOOD.replace("string", "str"), "fields.data.type: "),
        (GOOD.replace("made_up", "sound"), "type: does not match the file's name"),
        (GOOD + "cost: {date: text}", "cost.date: names `date`, which is not in `fields`"),
        (GOOD + "budget_type: tool_call", "`tool_call` is taken"),
        (GOOD + "fields: {}", "line 6: has the key `fields` twice"),
        (GOOD + "format: 3", "format: 3 is not one of [1, 2]"),
        (GOOD + "a: [", "line 6"),
        (GOOD + "a: &a [*a]", "contains itself"),
        ("a: " + "[" * 100 + "]" * 100, "more than 32 levels"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "30 aliases"),
        ("#" * 1_000_001, "larger than"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        (
            GOOD.replace("A clip.", "A clip: short."),
            "line 2: mapping values are not allowed here. Put quotes",
        ),
        (GOOD.replace("A clip.", "`data` is a clip."), "Put quotes around text that starts with"),
        (GOOD.replace("  data", "\tdata"), "Indent with spaces"),
        (GOOD.replace("A clip.", '"A clip.'), "Close the quotes"),
        (GOOD.replace("[user]", "[user"), "Close the bracket"),
        (GOOD.replace("roles: ", "roles:"), "Put a colon and a space"),
        (f"{GOOD}---\n{GOOD}", "a file of its own"),
        (GOOD.replace("clip.", "clé.").encode("cp1252"), "in UTF-8"),
        (GOOD + "rate: {of: data, tokens: 1, per: 9}", "rate.otherwise: is missing"),
        (GOOD + "rate: {of: date, tokens: 1, per: 9, otherwise: 5}", "rate.of: names `date`"),
        (GOOD + "formats: {audio/wav: '('}", "is not a regular expression"),
    ],
    ids=range(24),
)
def test_a_bad_spec_gives_its_file_path_and_remedy(tmp_path, text, message):
    with pytest.raises(SpecError) as caught:
        own_specs(tmp_path, text)
    assert message in str(caught.value)
    assert ("UTF-8" in str(caught.value)) == isinstance(text, bytes)
    assert str(tmp_path) in str(caught.value) or "taken" in message


@pytest.mark.parametrize("path", sorted(ROOT.glob("spec/schemas/*.json")), ids=lambda path: path.stem)
def test_a_schema_is_closed_and_described(path):
    def objects(node):
        if isinstance(node, dict):
            yield from [node] if node.get("type") == "object" and "properties" in node else []
            for child in node.values():
                yield from objects(child)

    schema = json.loads(path.read_bytes())
    validator_for(schema).check_schema(schema)
    for node in objects(schema):
        assert node["additionalProperties"] is False or "description" in node["additionalProperties"]
        assert all(child.keys() & {"description", "$ref"} for child in node["properties"].values())


def test_deleting_a_spec_removes_its_mapping(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "spec", tmp_path / "spec")
    (tmp_path / "spec/blocks/tool_use.yaml").unlink()
    monkeypatch.setattr(specs, "shipped", lambda name: tmp_path / name)
    assert from_anthropic_context({"messages": [A(use("a"))]}, specs=load_specs())[0]["content"] == [use("a")]


@pytest.mark.parametrize(
    ("clip", "tokens"),
    [
        ({"data": "AAAA" * 20_000}, 120),
        ({"data": "AA=="}, 1),
        ({"data": 2500.5}, 6),
        ({"data": -1}, 2000),
        ({}, 2000),
    ],
)
def test_media_is_priced_by_its_rate(tmp_path, clip, tokens):
    spec = (
        GOOD.replace("type: string, budget_name: clip", "")
        + "rate: {of: data, tokens: 1, per: 500, otherwise: 2000}"
    )
    own = own_specs(tmp_path, spec)
    with_it, without = (request(U(*blocks, "Hear this.")) for blocks in ([{"type": "made_up", **clip}], []))
    assert count_request_tokens(with_it, specs=own) - count_request_tokens(without, specs=own) == tokens


def test_a_spec_with_no_fixture_and_an_empty_corpus_fail(tmp_path):
    own = own_specs(tmp_path, GOOD)
    runs = [(fixture, run_fixture(fixture, own)) for fixture in FIXTURES]
    assert ["spec made_up has no fixture" in problem for problem in corpus_problems(runs, own)] == [True]
    with pytest.raises(SpecError, match="holds no fixtures"):
        find_fixtures(tmp_path)


def test_the_drift_check_finds_what_the_specs_lack():
    drift = runpy.run_path(str(ROOT / "scripts/check_drift.py"))
    compiled = load_specs()
    known = set(drift["missing"](compiled))
    assert list(drift["disallowed"](compiled, FIXTURES)) == []
    del compiled.blocks["image"], compiled.blocks["text"].fields["citations"], compiled.deltas["text_delta"]
    lacking = {
        "block image has no spec",
        "block text lacks the field citations",
        "delta text_delta has no spec",
    }
    assert set(drift["missing"](compiled)) - known == lacking
    message = drift["beta"].BetaMessageParam
    assert drift["allowed"](A(use("a")), message)
    assert not any(
        drift["allowed"](A(block), message)
        for block in (use("a", caller=None), use("a", x=1), {"type": "text"})
    )

"""`token-budget new` drafts specs and fixtures from traffic."""

import json
from pathlib import Path

import pytest
import yaml
from build import A, U, request, res, text, use
from clients import Api
from conftest import ROOT

from token_budget_anthropic import count_request_tokens, load_specs
from token_budget_anthropic.middleware import BudgetMiddleware

NEW = {"type": "made_up_table", "port": "Brest", "heights": [4.2, 1.1]}


def edit_fixtures(folder, change):
    for path in folder.glob("fixtures/*/*/*-??????.json"):
        fixture = json.loads(path.read_bytes())
        if fixture["origin"] == "captured":
            path.write_text(json.dumps(change(fixture)))


def finish(folder):
    """Accept every draft as it is."""
    for path in folder.glob("spec/blocks/*.yaml"):
        path.write_text(path.read_text().split("todo:")[0].replace("TODO", "Something."))
    edit_fixtures(folder, lambda fixture: {**fixture, "claim": "Something."})


def failures(cli, folder):
    report = json.loads(cli("check", "--json", "--specs", folder / "spec").stdout)
    return [f"{failure['problem']} {failure['diff']}" for failure in report["failures"]]


def news(cli, sample, *options):
    report = json.loads(cli("check", "--json", "-", *options, input=json.dumps(sample)).stdout)
    return report["without_spec"] + report["new_fields"]


def stream_of(block, delta):
    events = [
        ("message_start", {"message": {"content": []}}),
        ("content_block_start", {"index": 0, "content_block": block}),
    ]
    events += [("content_block_delta", {"index": 0, "delta": delta}), ("content_block_stop", {"index": 0})]
    events += [("message_delta", {"delta": {"stop_reason": "end_turn"}}), ("message_stop", {})]
    return [{"type": type, **fields} for type, fields in events]


def searched(*found):
    call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    return {
        "content": [
            call,
            {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [*found]},
        ]
    }


CALL = {**NEW, "id": "a", "input": {}}
RESULT = {"type": "made_up_result", "tool_use_id": "a", "content": [{"type": "made_up_row", "at": "noon"}]}
CLIP = {
    "type": "made_up_clip",
    "source": {"type": "base64", "media_type": "audio/mpeg", "data": "QUJD" * 20_000},
}
SAMPLES = {
    "in a request": (request(U(NEW, "Read it.")), ["made_up_table"]),
    "in a new type": (request(U("Go."), A(CALL), A(RESULT), U("More.")), ["made_up_result", "made_up_table"]),
    "in a known type": (searched(NEW), ["made_up_table"]),
    "in a result": (request(U("Go."), A(use("a")), U(res("a", [NEW]))), ["made_up_table"]),
    "in a stream": (
        stream_of({**NEW, "port": ""}, {"type": "port_delta", "port": "Brest"}),
        ["made_up_table"],
    ),
    "a field": ({"content": [text("x", tone="dry", parsed_output=None)]}, ["text.tone"]),
    "a nested field": (
        searched({"type": "web_search_result", "url": "u", "rank": 1}),
        ["web_search_result.rank"],
    ),
    "a delta": (stream_of(text("x", tone=""), {"type": "tone_delta", "tone": "dry"}), ["text.tone"]),
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_new_drafts_all_that_check_names(cli, tmp_path, name):
    sample, named = SAMPLES[name]
    assert news(cli, sample) == named
    assert "public" in cli("new", "-", "--into", tmp_path, input=json.dumps(sample)).stdout
    assert news(cli, sample, "--specs", tmp_path / "spec") == []
    finish(tmp_path)
    assert failures(cli, tmp_path) == []


@pytest.mark.slow
def test_a_draft_fails_until_each_part_is_finished(cli, tmp_path):
    cli("new", "-", "--into", tmp_path, input=json.dumps(request(U(NEW))))
    claim, todo = failures(cli, tmp_path)
    assert ("write its `claim`" in claim, "Mark the required fields" in todo) == (True, True)
    finish(tmp_path)
    spec = tmp_path / "spec/blocks/made_up_table.yaml"
    spec.write_text(spec.read_text().replace("Something.", "TODO").replace("port: text, ", ""))
    edit_fixtures(
        tmp_path,
        lambda fixture: {**fixture, "expect": {"behaviour": {"type": NEW["type"], "counted": ["port"]}}},
    )
    differs, summary, unstated = failures(cli, tmp_path)
    assert '- "port"' in differs
    assert "Write its summary" in summary
    assert '"roles": ["user"]' in unstated


@pytest.mark.slow
def test_media_is_drafted_with_a_rate_and_may_not_be_counted_as_text(cli, tmp_path):
    body, linked = request(U(CLIP, "Hear this.")), request(U({**CLIP, "source": {"type": "url", "url": "u"}}))
    cli("new", "-", "--into", tmp_path, input=f"{json.dumps(body)}\n{json.dumps(linked)}")
    assert count_request_tokens(body, specs=load_specs(tmp_path / "spec")) < 200
    finish(tmp_path)
    assert failures(cli, tmp_path) == []
    spec = tmp_path / "spec/blocks/made_up_clip.yaml"
    spec.write_text(spec.read_text().split("rate:")[0] + "cost: {source: text}")
    assert "give the spec a `rate`" in failures(cli, tmp_path)[-1]


@pytest.mark.parametrize("fields", ["\n  port: {type: string}  # a name\n", " {port: {type: string}}\n"])
def test_a_field_is_added_to_the_projects_own_spec_from_any_folder(cli, tmp_path, monkeypatch, fields):
    spec = tmp_path / "spec/blocks/made_up_table.yaml"
    spec.parent.mkdir(parents=True)
    spec.write_text(f"type: made_up_table\nsummary: Tides.\nfields:{fields}roles: [user]")
    (tmp_path / "docs").mkdir()
    monkeypatch.chdir(tmp_path / "docs")
    sample = json.dumps(request(U(NEW)))
    assert f"give --specs {Path('../spec')}" in cli("check", "-", input=sample).stdout
    cli("new", "-", input=sample)
    assert list(Path().iterdir()) == []
    assert list(load_specs(tmp_path / "spec").blocks["made_up_table"].fields) == ["port", "heights"]
    assert ("# a name" in spec.read_text()) == ("# a name" in fields)


def test_a_log_gives_fixtures_of_its_last_exchange_as_it_was_sent(cli, tmp_path):
    reply = json.loads((ROOT / "fixtures/blocks/tool_use/response.json").read_bytes())["response"]
    sent, busy = (
        request(U("As sent.")),
        {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}},
    )
    lines = [
        {"time": 1, "status": 400, "request": request(U(text("Refused.", id="stray"))), "response": busy},
        {"time": 2, "status": 529, "request": sent, "response": busy},
        {"time": 3, "status": 200, "request": sent, "response": reply, "original": request(U("As given."))},
    ]
    cli("new", "-", "--into", tmp_path, input="\n".join(map(json.dumps, lines)))
    first, second = (json.loads(path.read_bytes()) for path in sorted(tmp_path.rglob("*.*")))
    assert (first["request"], second["response"]) == (sent, reply)
    assert cli("check", tmp_path / "fixtures").exit_code == 1
    finish(tmp_path)
    assert cli("check", tmp_path / "fixtures").exit_code == 0


def test_the_middlewares_log_can_be_made_into_fixtures(cli, tmp_path):
    api, log = Api(), tmp_path / "calls.jsonl"
    api.script = lambda _: [text("At noon."), NEW]
    with api.client(BudgetMiddleware(log=log)).messages.stream(**request(U("When?"))) as events:
        reply = events.get_final_message()
    cli("new", log, "--into", tmp_path)
    (written,) = tmp_path.glob("fixtures/blocks/made_up_table/*")
    response = json.loads(written.read_bytes())["response"]
    assert (response["id"], response["usage"]["input_tokens"]) == (reply.id, reply.usage.input_tokens)
    finish(tmp_path)
    assert failures(cli, tmp_path) == []


def test_a_long_log_gives_the_fewest_fixtures_that_show_every_field(cli, tmp_path):
    blocks = [{**NEW, "port": "x" * size} for size in range(30)] + [{**NEW, "depth": 3}]
    cli("new", "-", "--into", tmp_path, input="\n".join(json.dumps(request(U(block))) for block in blocks))
    assert len(list(tmp_path.rglob("*.json"))) == 2


def test_a_key_that_is_split_between_deltas_is_not_written(cli, tmp_path):
    events = stream_of(text("Use sk-a"), {"type": "text_delta", "text": "nt-api03-SECRET"})
    assert "credential" in cli("new", "-", "--into", tmp_path, input=json.dumps(events)).stderr
    assert list(tmp_path.iterdir()) == []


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


def error(message, type="invalid_request_error"):
    return {"type": "error", "error": {"type": type, "message": message}, "request_id": "req_SECRET"}


ERRORS = {
    "a body": error("messages.4.content.0: Clip clip_01AB runs 912.5 seconds, over 600."),
    "another server's body": {"error": {"code": 500, "message": "no {tide} table for key sk-ant-SECRET"}},
    "a log": {"status": 400, "request": request(U("Go.")), "response": error("Clips are off. Try 1, 2 or 3")},
    "a gateway's": error('upstream said {"error": {"message": "Le clip dépasse 600 s."}}'),
    "a stream": [{"type": "message_start", "message": {"content": []}}, error("The clip is silent.")],
}


@pytest.mark.parametrize("name", ERRORS)
@pytest.mark.slow
def test_an_error_in_new_words_is_drafted_and_fails_until_it_has_a_cause(cli, tmp_path, name):
    assert "cause: todo" in cli("new", "-", "--into", tmp_path, input=json.dumps(ERRORS[name])).stdout
    finish(tmp_path)
    (problem,) = failures(cli, tmp_path)
    assert "is a draft" in problem
    for path in tmp_path.rglob("*.yaml"):
        assert "SECRET" not in path.read_text()
        path.write_text(path.read_text().replace("cause: todo", "cause: clip"))
    assert failures(cli, tmp_path) == []


def test_a_drafted_wording_is_appended_and_matches_other_figures(cli, tmp_path):
    for sample in ERRORS["a body"], ERRORS["a stream"]:
        cli("new", "-", "--into", tmp_path, input=json.dumps(sample))
    again = error("messages.9.content.2: Clip clip_77Z runs 1,200 seconds, over 900.")
    assert "only fixtures" in cli("new", "-", "--into", tmp_path, input=json.dumps(again)).stdout
    assert (tmp_path / "spec/refusals.yaml").read_text().count("cause: todo") == 2


@pytest.mark.parametrize("message", ["", "Bad", "12345678"])
def test_an_error_with_too_few_words_is_refused_and_nothing_is_written(cli, tmp_path, message):
    assert "too few words" in cli("new", "-", "--into", tmp_path, input=json.dumps(error(message))).stderr
    assert list(tmp_path.iterdir()) == []


def test_an_error_in_known_words_gives_a_fixture_of_what_was_read(cli, tmp_path):
    cli("new", "-", "--into", tmp_path, input=json.dumps(error("prompt is too long: 9 tokens > 8 maximum")))
    (written,) = tmp_path.rglob("*.*")
    ((means, (case,)),) = [group.values() for group in yaml.safe_load(written.read_bytes())]
    assert (means["cause"], case["size"], case["limit"]) == ("too-long", 9, 8)

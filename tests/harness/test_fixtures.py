"""Every fixture is run against its invariants, and its round trip is pinned by one snapshot."""

import json
import runpy

import httpx2
import pytest
from anthropic.lib.streaming._beta_messages import accumulate_event
from anthropic.types.beta import BetaMessage
from conftest import ROOT
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from token_budget_anthropic import (
    TokenBudget,
    fit_request,
    from_anthropic_response,
    lint_request,
    load_specs,
    repair_request,
    to_anthropic_messages,
)
from token_budget_anthropic.harness.coverage import corpus_problems
from token_budget_anthropic.harness.fixtures import find_fixtures, run_fixture

SPECS, FIXTURES = load_specs(), find_fixtures()
sdk_can_judge = runpy.run_path(str(ROOT / "scripts/check_drift.py"))["sdk_can_judge"]


class StrictJson(SingleFileSnapshotExtension):
    """Keeps the order of keys, and fails on anything that is not JSON. One message a line."""

    file_extension = "jsonl"
    _write_mode = WriteMode.TEXT

    def serialize(self, data, **_):
        return "".join(json.dumps(line, allow_nan=False) + "\n" for line in data)


def each(fixtures):
    return pytest.mark.parametrize(
        "fixture", list(fixtures), ids=lambda fixture: fixture.id.replace("/", "--")
    )


def authored(part):
    """Captured samples may be ones that the API refused, or hold what the SDK has never heard of."""
    own = (f for f in FIXTURES if f.part == part and f.sample.fixture["origin"] == "authored")
    return [f for f in own if "error" not in f.expect]


@each(FIXTURES)
def test_round_trip(fixture, snapshot):
    trip = run_fixture(fixture, SPECS)
    assert trip.result.status == "exact", f"{trip.result.detail}\n{trip.result.diff}"
    stored = [{"stored": {key: value for key, value in message.items() if value}} for message in trip.stored]
    lines = (
        [{"error": trip.error}] if trip.error else [*stored, *({"sent": message} for message in trip.sent)]
    )
    assert lines == snapshot.use_extension(StrictJson)


def test_the_fixtures_show_every_spec_and_field():
    assert (
        list(corpus_problems([(fixture, run_fixture(fixture, SPECS)) for fixture in FIXTURES], SPECS)) == []
    )


@each(authored("request"))
def test_a_valid_request_is_left_as_it_is(fixture):
    assert lint_request(fixture.body) == []
    assert repair_request(fixture.body) == fit_request(fixture.body) == fixture.body


@each(authored("response"))
def test_an_sdk_object_gives_the_same_as_its_json(fixture):
    budgets = TokenBudget(), TokenBudget()
    from_anthropic_response(fixture.body, budgets[0])
    from_anthropic_response(BetaMessage.construct(**fixture.body), budgets[1])
    assert budgets[0].get_messages() == budgets[1].get_messages()


def test_each_reply_has_its_own_id_and_the_sdks_shape():
    replies = {json.dumps(f.body) for f in authored("response") if sdk_can_judge(f, SPECS)}
    ids = [BetaMessage.model_validate(json.loads(reply)).id for reply in replies]
    assert len(set(ids)) == len(ids) > 20


@each(f for f in authored("stream") if "unlisted" not in f.expect)
def test_a_stream_agrees_with_the_sdk(fixture):
    if not sdk_can_judge(fixture, SPECS):
        pytest.skip("the installed SDK lacks one of its block types, fields or deltas")
    message, buffers = None, {}
    for event in (event for event in fixture.body if event["type"] != "ping"):
        message = accumulate_event(
            event=event, current_snapshot=message, json_bufs=buffers, request_headers=httpx2.Headers()
        )
    stored = from_anthropic_response(message, TokenBudget())
    assert to_anthropic_messages([stored])["messages"][0]["content"] == fixture.expect["content"]

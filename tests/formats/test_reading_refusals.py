"""What an error means is data: spec/refusals.yaml."""

import json

import anthropic
import httpx2
import pytest

from token_budget_anthropic import SpecError, load_specs
from token_budget_anthropic.formats.anthropic.errors import read_rejection
from token_budget_anthropic.harness.rejections import rejection_problems
from token_budget_anthropic.specs import default_specs
from token_budget_anthropic.specs.files import shipped

TOO_LONG = "prompt is too long: 208,310 tokens > 200000 maximum"
BODY = {"type": "error", "error": {"type": "invalid_request_error", "message": TOO_LONG}}


def read(*error):
    return read_rejection(default_specs(), *error)


def sdk_error(status, body):
    response = httpx2.Response(status, request=httpx2.Request("POST", "http://127.0.0.1"))
    return anthropic.APIStatusError("Refused", response=response, body=body)


def own_specs(folder, refusals, fixtures=""):
    (folder / "fixtures/refusals").mkdir(parents=True)
    (folder / "spec").mkdir()
    (folder / "spec/refusals.yaml").write_text(refusals)
    if fixtures:
        (folder / "fixtures/refusals/own.yaml").write_text(fixtures)
    specs = load_specs(folder / "spec")
    return specs, list(rejection_problems(specs, [shipped("fixtures"), folder / "fixtures"]))


def test_every_sign_has_a_fixture_that_is_read_rightly():
    assert list(rejection_problems(default_specs())) == []


@pytest.mark.parametrize(
    "error",
    [
        BODY,
        [BODY],
        json.dumps(BODY).encode(),
        sdk_error(400, BODY),
        RuntimeError(f"Error code: 400 - {BODY}"),
        {"error": {"message": "Provider returned error", "metadata": {"raw": json.dumps(BODY)}}},
        json.dumps({"raw": json.dumps(BODY).replace(">", "\\u003e")}),
        TOO_LONG.replace(">", "&gt;").replace(" tokens", "\n     tokens").upper(),
    ],
)
def test_an_error_is_read_however_it_is_wrapped(error):
    refusal = read(error)
    assert (refusal.cause, refusal.size, refusal.limit) == ("too-long", 208_310, 200_000)


@pytest.mark.parametrize("error", [(sdk_error(413, None),), ("<html>", 413), ("Error code: 413",)])
def test_a_status_counts_whatever_the_body(error):
    assert read(*error).limits == "request_bytes"


@pytest.mark.parametrize(
    "path",
    [
        "messages.3.content.10",
        "messages[3].content[10]",
        "#/messages/3/content/10",
        "messages.[3].content.[10]",
    ],
)
def test_a_path_is_read_from_a_wording_that_is_new(path):
    refusal = read(f"The block at {path} is odd, unlike messages.1.")
    assert (refusal.cause, refusal.paths) == ("", ("messages.3.content.10",))


@pytest.mark.parametrize("error", [None, 7, "", {}, {"error": []}, "\ud83d", "too long 1" + "9" * 100_000])
def test_anything_else_means_nothing(error):
    assert read(error)[1:3] == ("", "")


def test_a_user_adds_a_wording_with_no_python(tmp_path):
    entry = "- {cause: too-long, limits: window, wordings: ['{size} Tokens, erlaubt sind {limit}']}"
    fixture = "- {means: {cause: too-long, limits: window}, errors: [{error: %s, size: 9, limit: 8}]}"
    specs, problems = own_specs(tmp_path, entry, fixture % "'9 Tokens, erlaubt sind 8'")
    assert problems == []
    assert read_rejection(specs, "Zu lang: 5,000 Tokens, erlaubt sind 4,000.").limit == 4000
    assert read_rejection(specs, BODY).limit == 200_000


@pytest.mark.parametrize(
    ("fixtures", "problem"),
    [("", "no fixture"), ("- {means: {cause: image}, errors: [{error: bad picture}]}", "`cause` is 'media'")],
)
def test_a_wording_needs_a_fixture_that_agrees(tmp_path, fixtures, problem):
    _, (found,) = own_specs(tmp_path, "- {cause: media, wordings: [bad picture]}", fixtures)
    assert problem in found


@pytest.mark.parametrize("wording", ["over {limit} or {limit}", "over {limt} tokens", "a ... " * 6, "..."])
def test_a_wording_that_cannot_work_is_refused(tmp_path, wording):
    with pytest.raises(SpecError, match=r"refusals.yaml: \[0\].wordings\[0\]"):
        own_specs(tmp_path, json.dumps([{"cause": "media", "wordings": [wording]}]))

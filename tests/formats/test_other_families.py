"""Models that are not Claude, called in Anthropic's format."""

import pytest
from build import A, S, U, prose

import token_budget_anthropic as tba

ID = "functions.f:0"
LOOP = [
    U(prose(3000)),
    A(
        {"type": "thinking", "thinking": "Plan.", "signature": ""},
        {"type": "tool_use", "id": ID, "name": "f", "input": {}},
    ),
    U({"type": "tool_result", "tool_use_id": ID, "content": "Done."}),
]
REQUEST = {"max_tokens": 2000, "tools": [{"name": "f", "input_schema": {"type": "object"}}], "messages": LOOP}


def picture(n):
    return {"type": "image", "source": {"type": "url", "url": f"https://example.com/{n}.png"}}


@pytest.mark.parametrize("model", ["kimi-k2-thinking", "gpt-oss-20b", "glm-4.6", "deepseek-chat"])
def test_another_family_gets_no_markers_and_none_of_claude_s_rules(model):
    request = REQUEST | {"model": model}
    assert tba.TokenBudget(cache=True).fit(request) == request


@pytest.mark.parametrize("model", ["my-deployment", "arn:aws:bedrock:us-east-1:1:imported-model/a1glm2"])
def test_an_id_that_names_no_family_gets_both(model):
    sent = str(tba.TokenBudget(cache=True).fit(REQUEST | {"model": model}))
    assert "cache_control" in sent and "Plan." not in sent and ID not in sent


@pytest.mark.parametrize(
    ("added", "rejection", "mark"),
    [
        (lambda n: U("Look.", picture(n)), "This model does not support image input", "'type': 'image'"),
        (lambda n: S(f"It is {n} o'clock."), "role system is not supported", "'role': 'system'"),
    ],
)
def test_a_rule_holds_for_another_family_once_its_server_has_shown_it(added, rejection, mark):
    budget, messages = tba.TokenBudget(), [U("Go."), added(1), A("Yes."), U("More.")]
    assert mark in str(budget.fit({"model": "deepseek-chat", "messages": messages}))
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": rejection}}
    assert tba.from_anthropic_error(error, budget)
    messages += [added(2), A("Yes."), U("More.")]
    assert mark not in str(budget.fit({"model": "deepseek-chat", "messages": messages}))

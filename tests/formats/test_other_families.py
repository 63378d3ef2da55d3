"""Models that are not Claude, called in Anthropic's format."""

import pytest
from build import A, U, prose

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


@pytest.mark.parametrize("model", ["kimi-k2-thinking", "gpt-oss-20b", "glm-4.6", "deepseek-chat"])
def test_another_family_gets_no_markers_and_none_of_claude_s_rules(model):
    request = REQUEST | {"model": model}
    assert tba.TokenBudget(cache=True).fit(request) == request


@pytest.mark.parametrize("model", ["my-deployment", "arn:aws:bedrock:us-east-1:1:imported-model/a1glm2"])
def test_an_id_that_names_no_family_gets_both(model):
    sent = str(tba.TokenBudget(cache=True).fit(REQUEST | {"model": model}))
    assert "cache_control" in sent and "Plan." not in sent and ID not in sent

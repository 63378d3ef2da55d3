"""The proxy's errors are read by people who may have only curl, so they advise no Python."""

import re

import pytest
from build import BINDING, U, prose
from server.upstream import serving
from starlette.testclient import TestClient

from token_budget_anthropic.proxy import BudgetProxy

MESSAGES, CHAT = "/v1/messages", "/v1/chat/completions"
HELLO = {"model": BINDING, "max_tokens": 100, "messages": [U("Hello.")]}
LONG = prose(3000, "long")
OPENAI = HELLO | {"messages": [U(LONG), {"role": "tool", "tool_call_id": "a", "content": "Done."}]}
ANTHROPIC = HELLO | {"system": LONG}
CONVERSE = {"modelId": BINDING, "messages": [{"role": "user", "content": [{"text": LONG}]}]}


@pytest.mark.parametrize(
    ("options", "route", "body", "code", "advice"),
    [
        ({"max_tokens": 500}, MESSAGES, OPENAI, "invalid_request", f"POST it to {CHAT}"),
        ({"max_tokens": 500}, CHAT, ANTHROPIC, "invalid_request", f"POST it to {MESSAGES}"),
        ({"max_tokens": 500}, MESSAGES, CONVERSE, "invalid_request", "which the proxy does not fit"),
        ({"max_tokens": 500}, MESSAGES, ANTHROPIC, "budget_exceeded", "with a larger --max-tokens"),
        ({"max_cost": 1}, CHAT, HELLO | {"model": "gpt-4o"}, "invalid_request", "'gpt-4o'.*Claude.*--prices"),
        ({"max_cost": 0}, MESSAGES, HELLO, "cost_exceeded", r"--max-cost is \$0"),
    ],
)
def test_an_error_names_routes_and_flags(options, route, body, code, advice):
    with serving() as upstream, TestClient(BudgetProxy(upstream=upstream.url, **options)) as client:
        response = client.post(route, json=body)
    message = response.json()["error"]["message"]
    assert response.headers["token-budget-error"] == code
    assert re.search(advice, message), message
    assert not re.search(r"format=|`formats|max_cost|`prices`|unpin|msg_\d", message), message

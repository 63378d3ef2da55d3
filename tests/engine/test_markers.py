"""Where `cache=True` puts markers."""

import pytest
from build import BINDING, A, U, budget_of, loop, prose, request, res, text, th, use
from server import Server

from token_budget_anthropic import (
    InputError,
    TokenBudget,
    from_anthropic_response,
    lint_request,
    to_anthropic_messages,
)

SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
TOOLS = [{"name": "read"}, {"name": "later", "defer_loading": True}]


def markers(body):
    parts = {"tools": body.get("tools", ()), "system": body.get("system", ())}
    parts |= {at: message["content"] for at, message in enumerate(body["messages"])}
    holders = [(name, item) for name, items in parts.items() for item in items if isinstance(item, dict)]
    return {name: item["cache_control"].get("ttl", "5m") for name, item in holders if "cache_control" in item}


def fitted(*messages, cache=True, **more):
    body = TokenBudget(cache=cache).fit(
        request(*messages, model=BINDING, system="Be brief.", tools=TOOLS, **more)
    )
    assert lint_request(body) == []
    return markers(body)


@pytest.mark.parametrize("messages", [[U("Go.")], [U("Good."), A("Positive."), U("Bad.")]])
def test_a_lone_request_is_not_marked(messages):
    assert fitted(*messages) == {}


def test_the_head_and_the_end_are_marked_around_the_apps_own():
    assert fitted(U("Go."), *loop(2)) == dict.fromkeys(["tools", "system", 3, 4], "5m")
    assert fitted(U("Go."), *loop(2), cache_control=LONG) == dict.fromkeys(["tools", "system", 3], "1h")
    own = [U(text("Go.", cache_control=LONG)), A(use("a")), U(res("a", cache_control=SHORT))]
    assert fitted(*own, *loop(1)) == {"system": "1h", 0: "1h", 2: "5m", 4: "5m"}


def test_the_end_is_marked_though_the_app_has_marked_an_earlier_block_of_that_message():
    messages = [U("Go."), *loop(1), A("Done."), U(text("A manual.", cache_control=SHORT), "A question.")]
    last = TokenBudget(cache=True).fit(request(*messages, model=BINDING))["messages"][-1]
    assert [block["cache_control"] for block in last["content"]] == [SHORT, SHORT]


def test_a_turn_wider_than_the_lookback_is_bridged():
    server, budget, messages = Server(), TokenBudget(cache=True), [U("Go."), *loop(5, 400)]
    for _ in range(2):
        server.reply(budget.fit(request(*messages, model=BINDING)), [text("Yes.")])
        messages += [A(*(block for n in range(15) for block in (text("And."), use(f"w{n}"))))]
        messages += [U(*(res(f"w{n}") for n in range(15)))]
    assert server.log[1][1] == server.log[0][0]


def test_a_budget_that_holds_the_conversation_marks_it_and_leaves_room_for_one_more():
    server, budget = Server(), budget_of(U("Go."), system=prose(900), model=BINDING, cache=True)
    budget.add_message("system", "A second part.")
    for _ in range(3):
        body = request(model=BINDING) | to_anthropic_messages(budget.get_context())
        from_anthropic_response(server.reply(body, [th(), text("Yes.")]), budget)
        budget.add_message("user", "More.")
    assert markers(body) == dict.fromkeys(["system", 0, 4], "5m")
    assert server.log[2][1] == server.log[1][0]
    assert "cache_control" not in str(budget.serialize())


def test_markers_last_an_hour_unless_one_of_the_apps_lasts_five_minutes():
    assert set(fitted(U("Go."), *loop(2), cache="1h").values()) == {"1h"}
    own = [U(text("Go.", cache_control=SHORT)), *loop(2)]
    assert fitted(*own, cache="1h") == dict.fromkeys(["tools", "system", 0, 4], "5m")
    with pytest.raises(InputError, match="cache"):
        TokenBudget(cache="2h")


@pytest.mark.parametrize(
    "toolset",
    [
        {"type": "mcp_toolset", "mcp_server_name": "a", "default_config": {"defer_loading": True}},
        {"type": "browser_toolset_20260801", "configs": {"find": {"defer_loading": True}}},
    ],
)
def test_a_deferred_toolset_is_never_marked(toolset):
    tools = TokenBudget(cache=True).fit(request(U("Go."), *loop(2), tools=[{"name": "read"}, toolset]))[
        "tools"
    ]
    assert tools == [{"name": "read", "cache_control": SHORT}, toolset]

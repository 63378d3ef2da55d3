"""What a budget makes of `usage`: the bill, and sizes that cannot lead it astray."""

import json

import pytest
from build import BINDING, NON_BINDING, A, U, budget_of, loop, prose, request, sent, text, use
from server import events_of

from token_budget_anthropic import (
    CostExceededError,
    InputError,
    TokenBudget,
    count_request_tokens,
    from_anthropic_response,
    from_anthropic_stream,
    lint_request,
)

PRICES = {NON_BINDING: {"input": 2, "output": 10, "cache_read": 0.2}}
REPLY = {
    "content": [text("Yes.")],
    "model": NON_BINDING,
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 1000, "cache_read_input_tokens": 10_000, "output_tokens": 100},
}
COST = (1000 * 2 + 10_000 * 0.2 + 100 * 10) / 1e6


def test_the_totals_survive_commit_rewind_save_and_load():
    budget, events = budget_of(U("Go."), prices=PRICES), []
    budget.on("usage", events.append)
    replies = [from_anthropic_response(REPLY, budget), from_anthropic_stream(events_of(REPLY), budget)]
    assert [(reply.stop_reason, reply.usage.output_tokens) for reply in replies] == [("end_turn", 100)] * 2
    assert [event.usage for event in events] == [reply.usage for reply in replies]
    budget.rewind(replies[0].id)
    budget.commit()
    total = TokenBudget.deserialize(json.loads(json.dumps(budget.serialize()))).usage()
    assert (total.requests, total.cache_read_input_tokens, total.cost) == (2, 20_000, pytest.approx(2 * COST))


def test_an_unknown_price_is_none_and_no_cap_can_be_kept_with_it():
    budget = budget_of(U("Go."), model="my-deployment")
    assert (
        from_anthropic_response({**REPLY, "model": "glm-5"}, budget).usage.cost is budget.usage().cost is None
    )
    with pytest.raises(InputError, match="no known price"):
        budget_of(U("Go."), model="my-deployment", max_cost=5).get_context()


def test_max_cost_raises_before_a_request_once_it_is_spent():
    budget = budget_of(U("Go."), prices=PRICES, max_cost=1.5 * COST)
    for _ in range(2):
        budget.get_context()
        from_anthropic_response(REPLY, budget)
        budget.add_message("user", "More.")
    with pytest.raises(CostExceededError, match=r"\$0.0100"):
        budget.get_context()
    assert TokenBudget.deserialize(budget.serialize(), max_cost=1).get_context()


@pytest.mark.parametrize("figure", [lambda _: 100, lambda _: 9000, lambda true: true // 10])
def test_made_up_usage_is_not_believed(figure):
    budget = budget_of(U("Task."), max_tokens=20_000, model=NON_BINDING)
    for turn in range(80):
        true = count_request_tokens(request(*sent(budget)))
        assert true <= 20_000
        usage = {"input_tokens": figure(true) or 1, "output_tokens": 1}
        from_anthropic_response({"content": [use(f"t{turn}")], "usage": usage}, budget)
        budget.add_message("tool", prose(900, turn), tool_call_id=f"t{turn}")


@pytest.mark.parametrize("streamed", [False, True])
def test_what_the_server_cleared_is_not_taken_from_the_task(streamed):
    budget = budget_of(U(prose(9000)), *loop(20, 2000), model=NON_BINDING)
    used, task = budget.get_context().tokens_used, budget.get_messages()[0].tokens
    edits = {"applied_edits": [{"type": "clear_tool_uses_20250919", "cleared_input_tokens": 35_000}]}
    reply = {**REPLY, "usage": {"input_tokens": used - 35_000, "output_tokens": 5}}
    if streamed:
        events = events_of(reply)
        events[-2]["context_management"] = edits
        from_anthropic_stream(events, budget)
    else:
        from_anthropic_response({**reply, "context_management": edits}, budget)
    assert budget.get_messages()[0].tokens == task
    assert budget.stats().tokens_used == pytest.approx(used - 35_000, abs=20)


def test_a_call_that_ends_a_reply_at_a_stop_sequence_may_be_half():
    reply = {"content": [text("So."), use("a")], "stop_reason": "stop_sequence"}
    assert from_anthropic_response(reply, TokenBudget()).content == [text("So.")]


def test_a_whole_call_is_stored_when_the_api_has_removed_the_broken_one():
    reply = {**REPLY, "content": [use("a"), use("b")], "stop_reason": "max_tokens"}
    events = events_of(reply)
    events[-3]["incomplete"] = True
    whole = {**reply, "content": [use("a")], "incomplete_content": [{"type": "tool_use"}]}
    for stored in (
        from_anthropic_stream(events, TokenBudget()),
        from_anthropic_response(whole, TokenBudget()),
    ):
        assert [block["id"] for block in stored.content] == ["a"]


@pytest.mark.parametrize(
    "id", ["my-deployment", "arn:aws:bedrock:us-east-1:1:application-inference-profile/x", "team-model"]
)
def test_an_id_that_names_no_model_gets_no_wide_window_and_no_rule_of_some_models(id):
    assert TokenBudget(model=id).max_tokens == 200_000
    assert lint_request(request(U("Go."), A("It is"), model=id)) == []
    budget = TokenBudget()
    budget.fit(request(U("Go."), model=id))
    from_anthropic_response({**REPLY, "model": BINDING}, budget)
    assert budget.fit(request(U("Go."), A("Yes."), U("More."), model=id))["model"] == id
    assert budget.max_tokens == 1_000_000


def test_the_platform_can_be_given():
    history = [A("Hello."), U("Go.")]
    assert sent(budget_of(*history, model=BINDING)) == history
    assert sent(budget_of(*history, model=BINDING, platform="bedrock"))[1:] == history


def test_a_cap_on_fast_replies_needs_their_price():
    fast, dear = (
        request(U("Go."), model=NON_BINDING, speed="fast"),
        {"input": 0, "output": 1e4, "cache_read": 0},
    )
    with pytest.raises(InputError, match=f"'{NON_BINDING} fast' has no known price"):
        TokenBudget(prices=PRICES, max_cost=1.5).fit(fast)
    budget = TokenBudget(prices={**PRICES, f"{NON_BINDING} fast": dear}, max_cost=1.5)
    budget.fit(fast)
    costs = [
        from_anthropic_response({**REPLY, "usage": {**REPLY["usage"], "speed": speed}}, budget).usage.cost
        for speed in ("fast", "standard")
    ]
    assert costs == pytest.approx([1, COST])

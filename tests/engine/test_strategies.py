import asyncio
import json
import re

import pytest
from build import BINDING, A, U, blocks_in, budget_of, loop, prose, res, sent, text, th, use
from server import Server, check

from token_budget_anthropic import (
    InputError,
    TokenBudget,
    TokenBudgetError,
    count_request_tokens,
    from_anthropic_response,
    strategies,
    to_anthropic_messages,
)

CHAT = [message for n in range(1, 31) for message in (U(f"Question {n}?"), A(prose(200, n)))] + [U("Last?")]


def test_drop_oldest_does_not_spare_what_was_typed():
    messages = sent(
        budget_of(
            U("Task."),
            *loop(2),
            U("Typed."),
            *loop(30, start=2),
            U("Last."),
            max_tokens=4000,
            strategy=strategies.drop_oldest(),
        )
    )
    assert messages[0] == U("Task.")
    assert U("Typed.") not in messages


def test_a_sliding_window_keeps_the_last_turns_once_it_is_needed():
    assert sent(budget_of(*CHAT, strategy=strategies.sliding_window(3))) == CHAT
    assert sent(budget_of(*CHAT, max_tokens=4000, strategy=strategies.sliding_window(3)))[2:] == CHAT[-5:]


def test_priority_drops_the_lowest_first():
    budget = budget_of(U("Task."), *loop(30), max_tokens=4000, strategy=strategies.priority())
    budget.edit_message("t1", priority=5)
    budget.edit_message("t28", priority=-1)
    calls = [block["id"] for block in blocks_in(sent(budget), "tool_use")]
    assert (calls[0], calls[-2:]) == ("t1", ["t27", "t29"])


def test_clearing_results_keeps_the_calls_and_a_chain_stops_when_it_is_enough():
    chained = strategies.chain(strategies.clear_tool_results(keep=2), lambda _: 1 / 0)
    budget = budget_of(U("Task."), *loop(12, 1000), max_tokens=9000, strategy=chained)
    results = [block["content"] for block in blocks_in(sent(budget), "tool_result")]
    assert ["removed" in result for result in results] == [True] * 10 + [False] * 2
    assert budget.get_context().strategy_applied == "chain(clear_tool_results, <lambda>)"
    assert len(budget.recover()) == 10


def test_an_async_summariser_needs_aget_context_and_loses_nothing_added_meanwhile():
    async def summary(_):
        await asyncio.sleep(0)
        if budget.get_messages()[-1].id != "late":
            budget.add_message("user", "Meanwhile.", id="late")
        return "They asked many questions."

    budget = budget_of(*CHAT, max_tokens=4000, strategy=strategies.summarize(summary))
    with pytest.raises(TokenBudgetError, match="aget_context"):
        budget.get_context()
    messages = to_anthropic_messages(asyncio.run(budget.aget_context()))["messages"]
    assert "many questions" in json.dumps(messages[1])
    assert messages[-2:] == [U("Last?"), U("Meanwhile.")]


def test_a_summary_is_folded_into_the_next_and_a_long_one_is_cut():
    pieces = []
    summarize = strategies.summarize(
        lambda piece: pieces.append(piece) or f"Note {len(pieces)}. {prose(9000)}"
    )
    budget = budget_of(U("Task."), max_tokens=4000, strategy=summarize)
    for message in loop(60):
        budget.add_message(**message)
        budget = TokenBudget.deserialize(budget.serialize(), strategy=summarize)
        assert budget.get_context().tokens_used <= 4000
    assert "Note 1." in pieces[1]
    assert json.dumps(sent(budget)).count("Summary of") == 1


@pytest.mark.parametrize(
    "strategy",
    [
        lambda _: [],
        lambda window: window.units,
        lambda window: [*window.units[::-3]] * 2,
        lambda w: [w.summary(prose(9000))],
    ],
)
def test_whatever_a_strategy_returns_the_request_is_valid_and_fits(strategy):
    budget = budget_of(U("Task."), *loop(30), A(use("a")), U(res("a")), max_tokens=4000, strategy=strategy)
    budget.edit_message("t3", pinned=True)
    messages = sent(budget)
    check({"messages": messages})
    assert budget.get_context().tokens_used <= 4000
    assert (messages[0], messages[-1]) == (U("Task."), U(res("a")))
    assert A(use("t3")) in messages


@pytest.mark.parametrize("returned", [None, "text", [U("x")]])
def test_a_strategy_that_returns_something_else_gets_a_clear_error(returned):
    with pytest.raises(TokenBudgetError, match="must return a list of the window's units"):
        budget_of(*CHAT, max_tokens=4000, strategy=lambda _: returned).get_context()


def test_clearing_can_spare_tools_and_clear_inputs():
    def exchange(n):
        arguments = {"path": f"f{n}.py", "content": prose(300)}
        return A(use(f"w{n}", name="write", input=arguments), use(f"p{n}", name="plan")), U(
            res(f"w{n}", prose(300)), res(f"p{n}", "The plan.")
        )

    history = [message for n in range(10) for message in exchange(n)]
    clear = strategies.clear_tool_results(1, exclude=["plan"], clear_inputs=True)
    messages = sent(budget_of(U("Task."), *history, max_tokens=6000, strategy=clear))
    assert messages[1] == A(use("w0", name="write", input={"path": "f0.py"}), use("p0", name="plan"))
    cleared, spared = messages[2]["content"]
    assert ("removed" in cleared["content"], spared) == (True, res("p0", "The plan."))
    assert messages[-2:] == history[-2:]
    with pytest.raises(InputError, match="exclude"):
        strategies.clear_tool_results(exclude="plan")


def test_a_summariser_after_clearing_sees_the_task_and_the_results():
    pieces = []
    summarize = strategies.summarize(lambda piece: pieces.append(piece) or "Gist.")
    budget = budget_of(
        U("Port the parser."),
        max_tokens=4000,
        strategy=strategies.chain(strategies.clear_tool_results(), summarize),
    )
    for message in loop(40):
        budget.add_message(**message)
        budget.get_context()
    assert "Port the parser." in pieces[0]
    assert "line 3 of t0" in pieces[0]
    assert "was removed" not in "".join(pieces)


@pytest.mark.parametrize("saved", [False, True])
def test_a_cached_summary_is_asked_for_with_the_last_request(saved):
    server, shares = Server(10_000), []
    options = {
        "model": BINDING,
        "max_tokens": 100,
        "cache_control": {"type": "ephemeral"},
        "tools": [{"name": "read"}],
    }

    def summary(request):
        assert request == {**last, "messages": [*last["messages"], U("Sum up.")]}
        server.reply(request, [text("Gist.")])
        shares.append(server.log[-1][1] / server.log[-1][0])
        return f"Gist {len(shares)}."

    strategy = strategies.summarize_cached(summary, "Sum up.")
    budget, messages = TokenBudget(8000, strategy=strategy), [U("Task.")]
    for n in range(50):
        last = budget.fit({**options, "system": "Be brief.", "messages": messages})
        reply = server.reply(last, [th(), use(f"t{n}")])
        from_anthropic_response(reply, budget)
        messages += [A(*reply["content"]), U(res(f"t{n}", prose(400, n)))]
        budget = TokenBudget.deserialize(budget.serialize(), strategy=strategy) if saved else budget
    assert len(shares) > 2
    assert min(shares) > 0.98
    assert re.findall(r"Gist \d+", json.dumps(last)) == [f"Gist {len(shares)}"]


def test_a_cached_summary_of_a_history_that_was_never_sent_gets_a_request_that_fits():
    requests = []
    strategy = strategies.summarize_cached(lambda request: requests.append(request) or "Gist.")
    messages = sent(budget_of(U("Task."), *loop(60), max_tokens=4000, strategy=strategy))
    check(requests[0])
    assert 3000 < count_request_tokens(requests[0]) < 4000
    assert "Gist." in json.dumps(messages)


@pytest.mark.parametrize("make", [strategies.summarize, strategies.summarize_cached])
def test_a_blank_summary_leaves_the_cut_to_the_default(make):
    messages = [U("Task."), *loop(20), A("Half way."), U("Never touch setup.py."), *loop(20, start=20)]
    blank = budget_of(*messages, max_tokens=3000, strategy=make(lambda _: " "))
    assert sent(blank) == sent(budget_of(*messages, max_tokens=3000))
    assert "setup.py" in json.dumps(sent(blank))


def test_a_cached_summary_is_not_forced_into_a_tool_call_or_json():
    asked = []
    budget = TokenBudget(3000, strategy=strategies.summarize_cached(lambda r: asked.append(r) or "Gist."))
    config = {"effort": "low", "format": {"type": "json_schema", "schema": {"type": "object"}}}
    forcing = {"tools": [{"name": "read"}], "tool_choice": {"type": "any"}, "output_config": config}
    budget.fit(
        {"model": "claude-opus-4-6", "max_tokens": 100, "messages": [U("Task."), *loop(30)], **forcing}
    )
    assert ("tool_choice" in asked[0], asked[0]["output_config"]) == (False, {"effort": "low"})

"""`summarize=True`, through real clients."""

import json

import httpx2
import pytest
from agents import TOOLS, Agent, async_create, async_stream, cache_share, create, stream, working
from build import BINDING, MANUAL, A, U, loop, text, use
from server import Refused

from token_budget_anthropic import BudgetManager, CostExceededError, InputError, strategies
from token_budget_anthropic.middleware import BudgetMiddleware


def asks_for_summary(request):
    return "This is an automatic request" in json.dumps(request["messages"][-1])


def summarising(answer=None):
    api = working()
    work = api.script
    answer = answer or (lambda: [text(f"Findings: number {len(api.log)}.")])
    api.script = lambda request: answer() if asks_for_summary(request) else work(request)
    return api


@pytest.mark.parametrize("how", [create, stream, async_create, async_stream])
def test_summaries_are_asked_from_the_cache_kept_billed_and_logged(how, tmp_path):
    api, agent, log, store = summarising(), Agent(size=1200), tmp_path / "log.jsonl", {}
    for _ in range(30):
        budgets = BudgetMiddleware(16_000, summarize=True, store=store, log=log)
        with budgets.scope("chat"):
            agent.turn(api.client(budgets, is_async="async" in how.__name__), how)
    asked = [at for at, request in enumerate(api.requests) if asks_for_summary(request)]
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert (api.refusals, max(api.log)[0] <= 16_000, cache_share(api) > 0.75) == ([], True, True)
    assert 2 <= len(asked) <= 5
    assert all(api.log[at][1] > 0.9 * api.log[at][0] and not api.requests[at].get("stream") for at in asked)
    assert all(f"number {at}." in json.dumps(api.requests[-1]) for at in asked)
    assert [at for at, line in enumerate(lines) if line.get("purpose") == "summary"] == asked
    assert budgets.usage("chat").total_input_tokens == sum(total for total, _ in api.log)


def summary_request(model=BINDING, prefill=(), **options):
    api = summarising()
    client = api.client(BudgetMiddleware(10_000, summarize=True))
    client.beta.messages.create(
        model=model, max_tokens=5, messages=[U("Go."), *loop(120), *prefill], **options
    )
    asked, sent = api.requests
    assert asks_for_summary(asked)
    assert {key: sent[key] for key in options if key != "tools"} == {
        k: v for k, v in options.items() if k != "tools"
    }
    return asked


def test_the_request_drops_what_would_shape_the_summary():
    schema = {"format": {"type": "json_schema", "schema": {"type": "object"}}}
    options = {"tool_choice": {"type": "any"}, "stop_sequences": ["\n"], "output_config": schema}
    asked = summary_request(MANUAL, [A("{")], tools=TOOLS, **options)
    assert (asked.keys() & options.keys(), asked["max_tokens"] > 500) == (set(), True)
    assert ([tool["name"] for tool in asked["tools"]], asked["messages"][-1]["role"]) == (["read"], "user")


@pytest.mark.parametrize(
    "options",
    [
        {"tools": [*TOOLS, {"type": "web_search_20260318", "name": "web_search"}]},
        {"tools": TOOLS, "mcp_servers": [{"type": "url", "url": "https://example.com", "name": "x"}]},
    ],
)
def test_no_server_tool_runs_for_a_summary(options):
    assert summary_request(**options)["tool_choice"] == {"type": "none"}


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda: [use("again")], "called a tool"),
        (lambda: fail(Refused("Overloaded", 529)), "529"),
        (lambda: fail(httpx2.ReadTimeout("It timed out.")), "Timeout"),
    ],
    ids=["a call", "an error", "a timeout"],
)
def test_without_a_summary_the_default_cut_goes_out_and_none_is_asked_for_until_the_next(answer, reason):
    api, agent, events = summarising(answer), Agent(size=1200), []
    client = api.client(BudgetMiddleware(16_000, summarize=True, on_event=events.append))
    for _ in range(30):
        agent.turn(client)
    asked = sum(map(asks_for_summary, api.requests))
    assert (
        1 < asked == sum(event.code == "summary_failed" and reason in event.message for event in events) <= 5
    )
    assert (api.refusals, max(api.log)[0] <= 16_000) == ([], True)


def test_a_summary_counts_toward_the_cap_and_is_not_paid_for_twice():
    api, options = summarising(), {"model": BINDING, "max_tokens": 100, "messages": [U("Go."), *loop(120)]}
    budgets = BudgetMiddleware(10_000, summarize=True)
    with budgets.scope("chat", max_cost=0.001), pytest.raises(CostExceededError):
        create(api.client(budgets), **options)
    with budgets.scope("chat"):
        create(api.client(budgets), **options)
    assert [*map(asks_for_summary, api.requests)] == [True, False]
    assert "Findings: number 0." in json.dumps(api.requests[-1])


def test_an_unnamed_summary_passes_to_a_new_system_prompt_only_with_a_reply_written_for_it():
    api, agent = summarising(), Agent(size=1200)
    client = api.client(BudgetMiddleware(16_000, summarize=True))
    for turn in range(30):
        agent.system = f"It is 12:{turn}."
        agent.turn(client)
    before = sum(map(asks_for_summary, api.requests))
    for user in ("ada", "bob"):
        create(client, model=BINDING, max_tokens=100, system=user, messages=[U("Go."), *loop(160)])
    assert (before <= 5, sum(map(asks_for_summary, api.requests))) == (True, before + 2)


def test_with_a_strategy_too_it_is_an_error():
    with pytest.raises(InputError, match="strategy"):
        BudgetManager(summarize=True, strategy=strategies.drop_oldest())
    with (
        pytest.raises(InputError, match="strategy"),
        BudgetManager(summarize=True).scope("chat", strategy=strategies.priority()),
    ):
        pass

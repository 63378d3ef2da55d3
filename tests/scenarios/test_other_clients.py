"""Agent loops through the real `boto3` client, and through the real `openai` client and the proxy.

The stand-in refuses whatever breaks the rules of the format or of Claude, so no refusal means all was valid.
"""

import json
from contextlib import ExitStack

import openai
import pytest
from agents import cache_share
from build import BINDING, blocks_in, text, th, use
from other_clients import ChatAgent, ConverseAgent, boto3_client, is_summary_request, keep_working
from proxies import command, hosting
from server import faults

from token_budget_anthropic import BudgetManager, CostExceededError
from token_budget_anthropic.proxy import BudgetProxy

SLOW_WAYS = ["boto3", "openrouter streamed", "litellm", "litellm streamed"]
WAYS = ["boto3 streamed", "openrouter", *(pytest.param(way, marks=pytest.mark.slow) for way in SLOW_WAYS)]


@pytest.fixture(params=WAYS)
def agent_for(request, gateway, tmp_path):
    """Returns an agent whose requests pass through a manager with the given options.

    The proxy runs in a thread or, with `as_command`, as `token-budget serve`, which takes longer to start.
    """
    keep_working(gateway)
    gateway.kind, streams = request.param.split()[0], "streamed" in request.param

    def build(as_command=False, **options):
        if gateway.kind == "boto3":
            return ConverseAgent(BudgetManager(**options).attach(boto3_client(gateway)), streams)
        if as_command:
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            _, url = stack.enter_context(command(gateway.url, tmp_path / "output", *flags))
        else:
            url = stack.enter_context(hosting(BudgetProxy(upstream=gateway.url, **options)))
        return ChatAgent(openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0), streams)

    with ExitStack() as stack:
        yield build


def sizes(gateway):
    return [size for size, _ in gateway.log]


@pytest.mark.parametrize(
    ("turns", "max_tokens", "least_cached"),
    [(20, 12_000, 0.65), pytest.param(150, 40_000, 0.85, marks=pytest.mark.slow)],
)
def test_a_loop_is_valid_fits_and_is_cached(gateway, agent_for, turns, max_tokens, least_cached):
    agent_for(as_command=turns == 150, max_tokens=max_tokens).run(turns)
    assert (len(gateway.received), gateway.refusals) == (turns, [])
    assert 0.8 * max_tokens < max(sizes(gateway)) <= max_tokens
    assert cache_share(gateway) >= least_cached
    assert all("Port the parser." in json.dumps(request["messages"][0]) for request in gateway.requests)
    assert sum(bool(blocks_in(request["messages"], "thinking")) for request in gateway.requests) > 0.7 * turns


def test_manual_thinking_still_opens_the_tool_loop_after_a_cut(gateway, agent_for):
    agent = agent_for(max_tokens=8000)
    agent.model, agent.thinking = "claude-sonnet-4-5", {"type": "enabled", "budget_tokens": 1024}
    agent.run(10)
    assert (len(gateway.received), gateway.refusals) == (10, [])
    assert len(gateway.received[-1]["messages"]) < len(agent.messages) - 4


def test_another_family_is_cut_but_gets_no_markers(gateway, agent_for):
    gateway.script = lambda _: [use(f"t{len(gateway.log)}", input={"path": "a.py"})]
    agent = agent_for(max_tokens=5000)
    agent.vendor, agent.model, agent.thinking = "meta", "llama3-3-70b-instruct", None
    agent.run(16)
    assert (gateway.refusals, "cache" in json.dumps(gateway.received)) == ([], False)
    assert sizes(gateway)[-1] < max(sizes(gateway)) <= 5000


def test_markers_that_are_refused_are_withdrawn(gateway, agent_for):
    gateway.faults = [faults.no_markers("Your request did not allow prompt caching.", 403)]
    agent_for().run(4)
    assert (len(gateway.log), len(gateway.refusals)) == (4, 1)


def test_recall_finds_what_was_cut(gateway, agent_for):
    agent = agent_for(max_tokens=7000)
    agent.results["1_0.py"] = "a line of no interest\n" * 30 + "the needle is 4711\n"
    agent.run(10)
    gateway.script = lambda _: [th(), use("r1", name="recall", input={"query": "the needle"})]
    agent.turn()
    gateway.script = lambda _: [text("Found.")]
    agent.turn()
    assert ["4711" in json.dumps(request) for request in gateway.requests[-2:]] == [False, True]
    assert gateway.refusals == []


@pytest.mark.parametrize("turns", [14, pytest.param(150, marks=pytest.mark.slow)])
def test_the_model_writes_summaries_from_its_cache(gateway, agent_for, turns):
    max_tokens = 10_000 if turns < 150 else 40_000
    agent_for(max_tokens=max_tokens, summarize=True).run(turns)
    asked = [at for at, request in enumerate(gateway.requests) if is_summary_request(request)]
    assert (len(gateway.requests) - len(asked), gateway.refusals) == (turns, [])
    assert f"The work had reached turn {asked[-1]}." in json.dumps(gateway.requests[-1])
    size, read = gateway.log[asked[0]]
    assert read > 0.8 * size
    assert max(sizes(gateway)) <= max_tokens
    assert not any(gateway.received[at].get("stream") for at in asked)


@pytest.mark.parametrize("wording", [None, "Input is too long for requested model."])
def test_an_overflow_never_reaches_the_app(gateway, agent_for, wording):
    gateway.window, gateway.overflow = 10_000, wording
    agent_for().run(14)
    assert len(gateway.log) == 14
    assert 1 <= len(gateway.refusals) <= (3 if wording else 1)


def test_the_cap_stops_the_loop(gateway, agent_for):
    prices = {BINDING: {"input": 10, "output": 0, "cache_read": 10, "cache_write_5m": 10}}
    with pytest.raises((CostExceededError, openai.APIStatusError), match=r"max[_-]cost"):
        agent_for(max_cost=0.2, prices=prices).run(20)
    assert sum(sizes(gateway)[:-1]) < 20_000 <= sum(sizes(gateway)) * 1.05

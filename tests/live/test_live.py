"""What the other tests take on trust, against a real server. docs/live-tests.md says how to run them."""

import json
import os
import uuid
from contextlib import ExitStack

import anthropic
import openai
import pytest
from live_agents import ChatAgent, MessagesAgent, sentences
from live_server import ALIAS, LiveServer, relaying
from proxies import hosting

from token_budget_anthropic import count_request_tokens
from token_budget_anthropic.middleware import BudgetMiddleware
from token_budget_anthropic.proxy import BudgetProxy

URL, MODEL, KEY, MAX_COST = (
    os.environ.get(f"TOKEN_BUDGET_LIVE_{name}", "") for name in ("URL", "MODEL", "KEY", "MAX_COST")
)
DEFAULT_MAX_COST = 3.00
SMALLEST_BUDGET = 1400  # tokens; it leaves room for a reply in a window of 2,048
THINKING = ({"type": "adaptive"}, {"type": "enabled", "budget_tokens": 1024})
PUZZLE = "Before each call, work out the day of the week for the last date that you read. Day 1 is a Monday."
REFUSED = (anthropic.APIStatusError, openai.APIStatusError)

pytestmark = [pytest.mark.live, pytest.mark.skipif(not URL, reason="TOKEN_BUDGET_LIVE_URL is not set")]
both_apis = pytest.mark.parametrize("api", ["messages", "chat"])
streamed_and_not = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def server(request):
    if not MODEL:
        pytest.exit("TOKEN_BUDGET_LIVE_MODEL is not set", returncode=pytest.ExitCode.USAGE_ERROR)
    with relaying(LiveServer(URL, MODEL, KEY, float(MAX_COST or DEFAULT_MAX_COST))) as server:
        yield server
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print(f"\nThe live tests cost at most ${server.spent:.2f}, of a cap of ${server.max_cost:.2f}.")


class Live:
    """Makes agents. One that is given `budget` asks through the library, with those options."""

    def __init__(self, server, stack):
        self.server, self._stack = server, stack
        self.max_tokens = 3000 if server.facts.name else SMALLEST_BUDGET
        self.events = []

    def agent(self, api="messages", budget=None, model=MODEL, **options):
        url, middleware = self.server.url, []
        if budget is not None and api == "messages":
            self.middleware = BudgetMiddleware(on_event=self.events.append, **budget)
            middleware = [self.middleware]
        elif budget is not None:
            proxy = BudgetProxy(upstream=url, on_event=self.events.append, **budget)
            url = self._stack.enter_context(hosting(proxy))
        options = {"size": self.max_tokens // 7, **options}
        if api == "chat":
            return ChatAgent(openai.OpenAI(base_url=f"{url}/v1", api_key="unused"), model, **options)
        client = anthropic.Anthropic(base_url=url, api_key="unused", middleware=middleware)
        return MessagesAgent(client, model, **options)

    def run(self, agent, turns):
        """Run the agent, and return the exchanges that the server accepted meanwhile."""
        self.server.exchanges.clear()
        self.server.has_met_cap = False
        try:
            agent.run(turns)
        except REFUSED:
            if not self.server.has_met_cap:
                raise
        if self.server.has_met_cap:
            pytest.skip(f"the cost cap of ${self.server.max_cost:.2f}; raise TOKEN_BUDGET_LIVE_MAX_COST")
        return self.server.accepted

    @property
    def cuts(self):
        return [event for event in self.events if event.kind == "eviction"]

    # What the server can do is found without the library, so that no fault of ours passes for a lack.

    def require_api(self, api):
        try:
            return self.run(self.agent(api, max_tokens=1), 1)[0]
        except REFUSED as error:
            if error.status_code not in (404, 405):
                raise
            pytest.skip(f"the server lacks the {api} API")

    def require_usage(self, api):
        if not self.require_api(api).input_tokens:
            pytest.skip("the server lacks usage")

    def require_thinking(self):
        """Return the options with which the server writes signed thinking."""
        if self.server.thinking_options is None:
            self.server.thinking_options = self._find_thinking()
        return self.server.thinking_options or pytest.skip("the server lacks signed thinking")

    def _find_thinking(self):
        self.require_api("messages")
        for thinking in THINKING:
            options = {"thinking": thinking, "max_tokens": 1100, "system": PUZZLE}
            try:
                [exchange] = self.run(self.agent(**options), 1)
            except anthropic.BadRequestError:
                continue
            if signatures_in(json.loads(exchange.answer)):
                return options
        return {}

    def require_cache(self, api):
        self.require_usage(api)
        marked = [{"type": "text", "text": self.long_system(), "cache_control": {"type": "ephemeral"}}]
        try:
            _, second = self.run(self.agent(api, system=marked, max_tokens=1, size=0), 2)
        except REFUSED:
            pytest.skip("the server lacks cache markers")
        if not second.cached_tokens:
            pytest.skip("the server lacks a prompt cache, or does not report its reads")

    def long_system(self):
        """Return a system prompt that is long enough to be cached, and that no earlier run has sent."""
        return f"Run {uuid.uuid4().hex[:8]}. {sentences(int(self.server.facts.cache_minimum * 1.3))}"


@pytest.fixture
def live(server):
    with ExitStack() as stack:
        yield Live(server, stack)


def signatures_in(*messages):
    blocks = [block for m in messages if isinstance(m["content"], list) for block in m["content"]]
    return [block["signature"] for block in blocks if block.get("signature")]


@both_apis
@streamed_and_not
def test_requests_are_accepted_after_a_cut_and_fit(live, api, streams):
    live.require_api(api)
    sent = live.run(live.agent(api, {"max_tokens": live.max_tokens}, streams=streams), 9)
    assert (bool(live.cuts), live.server.refusals) == (True, [])
    assert max(exchange.input_tokens for exchange in sent) <= live.max_tokens


def test_a_first_count_is_close(live):
    live.require_usage("messages")
    if not live.server.facts.name:
        pytest.skip("the server lacks Claude's tokenizer, as far as the model's id shows")
    [exchange] = live.run(live.agent(system=sentences(1000), max_tokens=1), 1)
    assert count_request_tokens(exchange.request) == pytest.approx(exchange.input_tokens, rel=0.1)


def test_counts_are_close_once_the_server_has_answered(live):
    live.require_usage("messages")
    agent = live.agent(budget={})
    with live.middleware.scope("counted"):
        sent = live.run(agent, 4)
    assert live.middleware.status("counted").tokens_used == pytest.approx(sent[-1].input_tokens, rel=0.1)


@both_apis
def test_the_cache_is_read(live, api):
    live.require_cache(api)
    *_, before, last = live.run(live.agent(api, {}, system=live.long_system(), size=60), 4)
    assert live.server.refusals == []
    assert last.cached_tokens >= 0.9 * before.input_tokens


def test_thinking_survives_until_a_cut_and_is_accepted_after_it(live):
    options = live.require_thinking()
    sent = live.run(live.agent(budget={"max_tokens": live.max_tokens}, **options), 9)
    assert (bool(live.cuts), live.server.refusals) == (True, [])
    written = signatures_in(json.loads(sent[0].answer))
    assert signatures_in(*sent[1].request["messages"]) == written


def test_thinking_is_bound_to_its_prefix_only_where_we_expect_it(live):
    agent = live.agent(**live.require_thinking())
    live.run(agent, 2)
    agent.system += " Be brief."
    try:
        live.run(agent, 1)
    except anthropic.BadRequestError:
        assert live.server.facts.binds_thinking or not live.server.facts.name, "spec/models.yaml is wrong"
    else:
        pytest.skip("the server lacks binding: it took thinking whose system prompt had changed")


def test_thinking_is_stripped_when_the_app_changes_its_prompt(live):
    agent = live.agent(budget={}, **live.require_thinking())
    live.run(agent, 2)
    agent.system += " Be brief."
    assert len(live.run(agent, 2)) == 2
    assert len(live.server.refusals) <= (0 if live.server.facts.name else 1)


@both_apis
def test_a_summary_is_written_and_sent(live, api):
    live.require_api(api)
    sent = live.run(live.agent(api, {"max_tokens": live.max_tokens, "summarize": True}), 9)
    assert (len(sent) > 9, live.server.refusals) == (True, [])
    if any(event.code == "summary_failed" for event in live.events):
        pytest.skip("the model lacks the skill to summarise; the default cut was accepted instead")
    assert "<conversation-summary" in json.dumps(sent[-1].request)


@both_apis
@streamed_and_not
def test_an_overflow_is_recovered_from(live, api, streams):
    """Under an alias the library cannot know the window. Where we do not either, requests grow.

    The excess is a pasted text, which goes whole. A result would be shortened, and the retry still be costly.
    """
    live.require_api(api)
    facts = live.server.facts
    for size in [int(facts.window * 1.4)] if facts.name else (2500 * 4**n for n in range(6)):
        agent = live.agent(api, {"max_tokens": 10_000_000}, model=ALIAS, size=20, streams=streams)
        agent.add_paste(sentences(size))
        live.run(agent, 1)
        if refusals := live.server.refusals:
            assert len(refusals) <= 3
            live.run(agent, 2)
            assert live.server.refusals == []
            return
    pytest.skip("the server lacks a limit: it took every request")

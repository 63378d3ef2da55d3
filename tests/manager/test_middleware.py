"""The middleware, through real clients."""

import asyncio
import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor

import anthropic
import anyio
import clients
import pydantic
import pytest
from agents import TOOLS, Agent, async_create, async_stream, cache_share, create, stream, unread, working
from build import BINDING, MANUAL, A, U, blocks_in, loop, prose, res, text, th, use
from clients import PLATFORMS, Api
from server import Server

from token_budget_anthropic import (
    RECALL_TOOL,
    InputError,
    RequestError,
    TokenBudgetError,
    recall,
    strategies,
)
from token_budget_anthropic.middleware import BudgetMiddleware


def test_150_turns_with_a_changing_date_are_accepted_cached_and_keep_thinking():
    api, agent = working(40_000), Agent()
    client = api.client(BudgetMiddleware(38_000))
    for turn in range(150):
        agent.system = f"It is day {turn // 50}. " + prose(600)
        agent.turn(client, stream if turn % 2 else create)
    assert api.refusals == []
    assert cache_share(api) >= 0.85
    assert sum(bool(blocks_in(request["messages"], "thinking")) for request in api.requests) >= 0.8 * 150


@pytest.mark.parametrize("how", [create, stream, unread, async_create, async_stream])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_each_platform_and_each_way_of_asking(platform, how):
    if platform == "bedrock":
        pytest.importorskip("botocore")
    api, agent, events = working(), Agent(size=1500), []
    api.zipped = platform == "vertex"
    middleware = BudgetMiddleware(7000, on_event=events.append, store={})
    for turn in range(6):
        agent.system += " More." * (turn == 4)
        agent.turn(api.client(middleware, platform=platform, is_async="async" in how.__name__), how)
    assert api.refusals == []
    assert [event.usage.total_input_tokens for event in events if event.kind == "usage"] == [
        n for n, _ in api.log
    ]
    assert max(api.log)[0] <= 7000
    assert "evicted" in [event.code for event in events]


def test_parse_and_other_endpoints():
    class Answer(pydantic.BaseModel):
        metres: float

    api, history = Api(), [U("Task."), *loop(40)]
    api.script = lambda _: [text('{"metres": 4.2}')]
    client = api.client(BudgetMiddleware(4000))
    reply = client.messages.parse(model=BINDING, max_tokens=100, messages=history, output_format=Answer)
    assert (reply.parsed_output, api.log[0][0] < 4000) == (Answer(metres=4.2), True)
    assert client.messages.count_tokens(model=BINDING, messages=history).input_tokens == len(history)


def test_a_thread_is_refused_on_its_first_call_and_our_errors_are_not_retried():
    api = Api()
    client = api.client(BudgetMiddleware(1000), max_retries=2)
    with pytest.raises(RequestError, match="thread=False"):
        client.beta.messages.tool_runner(
            model=BINDING, max_tokens=100, tools=[], messages=[U("Go.")]
        ).until_done()
    with pytest.raises(TokenBudgetError, match="must stay"):
        create(client, model=BINDING, max_tokens=100, messages=[U(prose(5000))])
    assert api.requests == []


@pytest.mark.parametrize("how", [create, stream, async_stream])
def test_a_refusal_that_can_be_mended_is_retried_and_any_other_is_the_sdks(how, caplog):
    api, agent, events = working(9000), Agent("SECRET task."), []
    agent.messages += loop(40)
    middleware = BudgetMiddleware(on_event=events.append)
    with caplog.at_level(logging.INFO, "token_budget_anthropic"):
        agent.ask(api.client(middleware, is_async=how is async_stream), how)
    assert len(api.refusals) == [event.kind for event in events].count("retry") > 0
    assert "retry 1" in caplog.text
    assert "SECRET" not in "".join(r.message for r in caplog.records if r.name.startswith("token")) + repr(
        events
    )
    api.window = 100
    with pytest.raises(anthropic.BadRequestError, match="too long"):
        agent.ask(api.client(middleware, is_async=how is async_stream), how)


def test_a_stream_is_not_held_up_and_one_that_is_dropped_does_no_harm():
    api, agent = working(), Agent()
    client = api.client(BudgetMiddleware())
    with client.messages.create(
        model=BINDING, max_tokens=100, messages=agent.messages, stream=True
    ) as events:
        assert (next(events).type, api.pulled) == ("message_start", 1)
    agent.turn(client)
    agent.turn(client)
    assert blocks_in(api.requests[-1]["messages"], "thinking")


@pytest.mark.parametrize("workers", [1, 3, None], ids=["one", "three", "a restart each turn"])
def test_workers_share_a_store_through_regenerating_and_editing(workers):
    api, agent, store = working(), Agent(), {}
    pool = [api.client(BudgetMiddleware(16_000, store=store)) for _ in range(workers or 0)]
    for turn in range(50):
        client = pool[turn % workers] if workers else api.client(BudgetMiddleware(16_000, store=store))
        agent.system += " More." * (turn == 8)
        if turn % 10 == 5:
            agent.ask(client)
        if turn == 40:
            agent.messages[-6:] = [A("Done."), U("Now the tests.")]
        agent.turn(client)
        if turn % 10 == 5:
            assert api.requests[-1] == api.requests[-2]
    assert api.refusals == []
    assert cache_share(api) > 0.75
    assert "Port the parser" not in json.dumps(store)


class Failing(dict):
    def __getitem__(self, key):
        raise OSError

    __setitem__ = __getitem__


class Damaging(dict):
    def __setitem__(self, key, value):
        super().__setitem__(
            key, [value[:-9], value.replace("1", "2"), None, f"see {key}", ""][len(value) % 5]
        )


@pytest.mark.parametrize("store", [Failing, Damaging, lambda: None])
def test_a_damaged_failing_or_lost_store_never_costs_the_request(store):
    api, agent, store = working(), Agent(), store()
    for _ in range(20):
        agent.turn(api.client(BudgetMiddleware(8000, store=store)))
    assert (api.refusals, max(api.log)[0] <= 8000) == ([], True)


def test_50_conversations_with_one_opening_never_hold_each_others_text():
    api = Api(bytes_per_token=2.0)
    api.script = lambda request: (
        [text("Hello!")] if len(request["messages"]) == 1 else [th(), text("Yes."), use("t")]
    )
    client = api.client(BudgetMiddleware(4500, store={}))

    def run(n):
        agent = Agent("Hi.", size=900)
        agent.tag = f"USER{n}X"
        agent.messages += [A(*agent.ask(client).content), U(f"I am {agent.tag}.")]
        for _ in range(4):
            agent.turn(client)

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(run, range(50)))
    users = [set(re.findall(r"USER\d+X", json.dumps(request))) for request in api.requests]
    assert sorted(map(len, users)) == [0] * 50 + [1] * 200
    assert api.refusals == []


def test_two_requests_in_flight_on_one_conversation():
    api, agent = working(), Agent()
    client = api.client(BudgetMiddleware(8000))
    for _ in range(12):
        options = {"model": BINDING, "max_tokens": 2000, "tools": TOOLS, "system": agent.system}
        with client.messages.stream(**options, messages=[*agent.messages, U("Also, a title.")]) as other:
            agent.turn(client)
            other.get_final_message()
    assert api.refusals == []


def test_the_log_is_private_holds_both_requests_and_is_read_by_check(tmp_path, cli):
    api, agent, log = working(), Agent(size=1500), tmp_path / "log.jsonl"
    log.touch(0o644)
    client = api.client(BudgetMiddleware(7000, log=log))
    for turn in range(5):
        agent.turn(client, stream if turn % 2 else create)
    server = {"type": "url", "url": "https://example.com", "name": "x", "authorization_token": "KEY"}
    client.beta.messages.create(model=BINDING, max_tokens=100, messages=[U("Go.")], mcp_servers=[server])
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line["request"] for line in lines[:5]] == api.requests[:5]
    assert (len(lines[4]["original"]["messages"]), lines[3]["response"]["stop_reason"]) == (9, "tool_use")
    assert ("KEY" in log.read_text(), log.stat().st_mode & 0o777) == (False, 0o600)
    assert cli("check", log).exit_code == 0


@pytest.mark.parametrize("options", [{"store": 7}, {"log": "/"}, {"on_event": 7}, {"platform": "aws"}])
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(InputError, match=next(iter(options))):
        BudgetMiddleware(**options)


def test_an_app_that_adds_the_time_to_its_last_message_alone_is_cached():
    api, store, messages = Api(), {}, []
    api.script = lambda _: [text(prose(600, len(api.log)))]
    client = api.client(BudgetMiddleware(store=store))
    for n in range(30):
        reply = create(
            client, model=BINDING, max_tokens=100, messages=[*messages, U(f"It is 12:{n}. Question {n}?")]
        )
        messages += [U(f"Question {n}?"), A(*reply.content)]
    assert cache_share(api) > 0.85


def test_a_summary_of_a_shared_opening_is_not_passed_on_to_the_next_user():
    api = Api()
    strategy = strategies.summarize_cached(lambda request: json.dumps(request["system"]))
    client = api.client(BudgetMiddleware(4000, strategy=strategy, store={}))
    for user in ("alice", "bob"):
        create(client, model=BINDING, max_tokens=100, system=user, messages=[U("Go."), *loop(30)])
    assert ["alice" in json.dumps(request) for request in api.requests] == [True, False]


def test_a_stream_that_is_cancelled_is_still_learned_from(tmp_path):
    client = working().client(BudgetMiddleware(log=tmp_path / "log"), is_async=True)

    async def run():
        with anyio.CancelScope() as scope:
            async with client.messages.stream(model=BINDING, max_tokens=100, messages=[U("Go.")]) as events:
                await anext(events)
                scope.cancel()

    asyncio.run(run())
    assert json.loads((tmp_path / "log").read_text())["response"]["usage"]["input_tokens"]


def test_an_app_that_prefills_is_known_from_turn_to_turn():
    api, store, messages = Api(), {}, []
    api.reply = lambda request, content: Server.reply(
        api, {**request, "messages": request["messages"][:-1]}, content
    )
    client = api.client(BudgetMiddleware(store=store))
    for n in range(12):
        messages.append(U(f"Question {n}?"))
        create(client, model=MANUAL, max_tokens=100, messages=[*messages, A("Well:")])
        messages.append(A("Well: Done."))
    assert "cache_control" in json.dumps(api.requests[-1])


def test_the_error_that_breaks_a_stream_is_logged(tmp_path, monkeypatch):
    error, whole = (
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
        clients.events_of,
    )
    monkeypatch.setattr(clients, "events_of", lambda reply: [*[*whole(reply)][:-2], error])
    client = Api().client(BudgetMiddleware(log=tmp_path / "log.jsonl"))
    with pytest.raises(anthropic.APIStatusError):
        stream(client, model=BINDING, max_tokens=100, messages=[U("Go.")])
    assert json.loads((tmp_path / "log.jsonl").read_text())["response"]["error"] == error


@pytest.mark.parametrize("call", [create, stream])
def test_a_call_of_recall_is_answered_in_each_request(call):
    api = Api()
    client = api.client(BudgetMiddleware(12_000))
    messages = [U("Go."), A(use("first")), U(res("first", f"{prose(300)}\nThe port is 8421.")), *loop(80)]
    options = {"model": BINDING, "max_tokens": 100, "tools": [*TOOLS, RECALL_TOOL]}
    asks = {**use("r"), "name": "recall", "input": {"query": "the port is"}}
    for reply, answer in [
        (asks, res("r", recall())),
        (text("Found."), text("Go on.")),
        (text("Done."), text("Good.")),
    ]:
        api.script = lambda _, reply=reply: [reply]
        call(client, **options, messages=messages)
        messages += [A(reply), U(answer)]
    assert ["8421" in json.dumps(request) for request in api.requests] == [False, True, True]
    assert messages[-5] == U(res("r", recall()))

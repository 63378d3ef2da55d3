"""Money follows names: scopes, accounts and the cap."""

import asyncio
import json
import multiprocessing
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import clients
import pytest
from agents import create
from build import NON_BINDING, A, U, prose, text, use
from clients import Api
from conftest import ROOT

from token_budget_anthropic import BudgetManager, CostExceededError, InputError, StoreError, Usage
from token_budget_anthropic.middleware import BudgetMiddleware

# Each reply costs a cent, whatever it was asked.
PRICES = {NON_BINDING: {"input": 0, "output": 1000, "cache_read": 0}}


class CentApi(Api):
    def reply(self, request, content):
        reply = super().reply(request, content)
        return reply | {"usage": reply["usage"] | {"output_tokens": 10}}


def ask(client, *messages, **more):
    return create(client, model=NON_BINDING, max_tokens=100, messages=messages or [U("Hello.")], **more)


def replies_until_stopped(step):
    for n in range(200):
        try:
            step(n)
        except CostExceededError:
            return n
    return None


HISTORY = [message for n in range(200) for message in (U(f"Question {n}?"), A("Done."))]
LISTS = {
    "the last 20 messages": lambda n: HISTORY[max(2 * n - 20, 0) : 2 * n + 1],
    "a clock in the first": lambda n: [U(f"It is 12:{n}."), *HISTORY[1 : 2 * n + 1]],
    "regenerating": lambda n: HISTORY[:3],
}


@pytest.mark.parametrize("habit", LISTS)
def test_the_cap_holds_whatever_the_app_sends(habit, store):
    budgets = BudgetMiddleware(max_cost=0.295, prices=PRICES, store=store)
    client = CentApi().client(budgets)
    with budgets.scope("chat"):
        assert replies_until_stopped(lambda n: ask(client, *LISTS[habit](n))) == 30
    assert (budgets.usage("chat").requests, budgets.usage("chat").cost) == (30, pytest.approx(0.30))


def test_eight_replies_at_a_time_pass_the_cap_by_those_in_flight(store):
    api, budgets = CentApi(), BudgetMiddleware(max_cost=0.495, prices=PRICES, store=store)
    client = api.client(budgets, default_headers={"Token-Budget-Account": "ada"})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: replies_until_stopped(lambda _: ask(client)), range(8)))
    assert 50 <= len(api.log) == budgets.usage("ada").requests <= 57


def test_two_users_with_the_same_canned_replies_pay_for_themselves():
    budgets = BudgetMiddleware(max_cost=0.045, prices=PRICES)
    client = CentApi().client(budgets)
    for user in ("ada", "bob"):
        with budgets.scope(f"{user}'s chat", account=user):
            assert replies_until_stopped(lambda n: ask(client, *HISTORY[: 2 * n + 1])) == 5
    assert [budgets.usage(name).requests for name in ("ada", "bob", "ada's chat", None)] == [5, 5, 0, 0]


def test_requests_outside_a_scope_share_an_account_and_are_told_so():
    events = []
    client = CentApi().client(BudgetMiddleware(max_cost=0.015, prices=PRICES, on_event=events.append))
    ask(client, U("One."))
    ask(client, U("Another."))
    with pytest.raises(CostExceededError, match="outside any scope share one account"):
        ask(client, U("A third."))
    assert [event.code for event in events if event.kind == "warning"] == ["shared_account"]


def test_a_scope_may_name_only_an_account():
    budgets = BudgetMiddleware(prices=PRICES)
    with budgets.scope(account="ada", max_cost=0.025):
        assert replies_until_stopped(lambda _: ask(CentApi().client(budgets))) == 3
    assert budgets.usage("ada").requests == 3


def test_a_plain_mapping_warns_once_under_a_cap():
    events = []
    budgets = BudgetMiddleware(max_cost=1, store={}, on_event=events.append)
    with budgets.scope("chat"):
        ask(Api().client(budgets))
        ask(Api().client(budgets))
    assert [event.code for event in events if event.kind == "warning"] == ["store_not_atomic"]


def test_an_inner_scope_inherits_and_headers_name_one_too():
    api, events, seen = CentApi(), [], []
    budgets = BudgetMiddleware(prices=PRICES, on_event=events.append)
    answer = api.answer
    api.answer = lambda http: seen.extend(http.headers) or answer(http)
    client = api.client(budgets)
    with budgets.scope("agent", max_cost=0.025):
        ask(client)
        with budgets.scope("subagent", max_tokens=5000):
            ask(client)
            ask(client, extra_headers={"token-budget-conversation": "side"})
            with pytest.raises(CostExceededError, match="'agent'"):
                ask(client)
    names = {"token-budget-conversation": "other", "token-budget-account": "bob"}
    ask(client, extra_headers=names)
    client.messages.count_tokens(model=NON_BINDING, messages=[U("Hi.")], extra_headers=names)
    assert [(event.conversation, event.account) for event in events] == [
        ("agent", "agent"),
        ("subagent", "agent"),
        ("side", "agent"),
        ("other", "bob"),
    ]
    assert (budgets.status("side").max_tokens, [name for name in seen if "budget" in name]) == (5000, [])


def test_each_task_has_its_own_scope_and_a_stream_keeps_the_one_it_was_sent_in():
    budgets = BudgetMiddleware()
    client = Api().client(budgets, is_async=True)

    async def chat(name):
        with budgets.scope(name):
            await asyncio.sleep(0)
            events = await ask(client, stream=True)
        return [event async for event in events]

    async def run():
        await asyncio.gather(chat("a"), chat("b"), chat("b"))

    asyncio.run(run())
    assert [budgets.usage(name).requests for name in ("a", "b", None)] == [1, 2, 0]


@pytest.mark.parametrize(
    ("arguments", "options", "word"),
    [
        ([7], {}, "conversation"),
        ([""], {}, "conversation"),
        ([], {"max_cost": 5}, "conversation"),
        (["chat"], {"account": 7}, "account"),
        (["chat"], {"max_cost": "5"}, "max_cost"),
        (["chat"], {"store": {}}, "store"),
    ],
)
def test_a_bad_scope_is_refused_at_once(arguments, options, word):
    with pytest.raises(InputError, match=word), BudgetManager().scope(*arguments, **options):
        pass


@pytest.mark.parametrize("block", [text(prose(6000)), {**use("t"), "input": {"content": prose(6000)}}])
def test_a_stream_that_the_user_stops_is_billed_for_what_arrived(block):
    api, budgets = Api(), BudgetMiddleware()
    api.script = lambda _: [block]
    with ask(api.client(budgets), stream=True) as events:
        next(event for event in events if event.type == "content_block_stop")
    assert 0.5 < budgets.usage().output_tokens / api.size(block) < 1.5
    assert budgets.usage().total_input_tokens == api.log[0][0]


def test_a_reply_with_no_usage_is_estimated_and_an_error_alone_is_free(monkeypatch):
    api, budgets = Api(), BudgetMiddleware()
    api.reply = lambda request, content: {
        "type": "message",
        "role": "assistant",
        "content": [text(prose(500))],
    }
    ask(api.client(budgets), U(prose(2000)))
    usage = budgets.usage()
    assert usage.input_tokens > 3 * usage.output_tokens > 600
    monkeypatch.setattr(clients, "events_of", lambda _: [{"type": "error", "error": {"message": "Busy."}}])
    with suppress(Exception):
        list(ask(api.client(budgets), stream=True))
    assert budgets.usage() == usage


def test_the_requests_model_prices_a_reply_whose_own_has_none_and_with_neither_the_cap_is_an_error():
    api, budgets = CentApi(), BudgetMiddleware(max_cost=0.025, prices=PRICES)
    reply = api.reply
    api.reply = lambda *arguments: reply(*arguments) | {"model": "the-gateways-own-name"}
    assert replies_until_stopped(lambda _: ask(api.client(budgets))) == 3
    with pytest.raises(InputError, match="no known price"):
        create(api.client(budgets), model="unheard-of", max_tokens=100, messages=[U("Hello.")])


def spend(store, replies, started):
    """Runs in a process of its own. `replies` counts what came back to the app."""
    budgets = BudgetMiddleware(max_cost=1.995, prices=PRICES, store=store)
    client = CentApi().client(budgets)
    started.wait()
    with budgets.scope("chat", account="ada"), suppress(CostExceededError):
        while True:
            ask(client)
            replies.value += 1


@pytest.mark.slow
@pytest.mark.parametrize("kills", [0, 1])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_four_processes_stop_within_four_replies_of_one_cap(shared_store, kills):
    ask(Api().client(BudgetMiddleware(max_cost=1)))  # so that no process has to import anything
    fork = multiprocessing.get_context("fork")
    started, counts = fork.Barrier(4), [fork.Value("i", 0, lock=False) for _ in range(4)]
    processes = [
        fork.Process(target=spend, args=(shared_store, count, started), daemon=True) for count in counts
    ]
    for process in processes:
        process.start()
    while kills and counts[0].value < 3 and processes[0].is_alive():
        threading.Event().wait(0.001)
    for process in processes[:kills]:
        process.kill()
    for process in processes:
        process.join(120)
    usage, replies = BudgetManager(store=shared_store).usage("ada"), sum(count.value for count in counts)
    assert [process.exitcode for process in processes[kills:]] == [0] * (4 - kills)
    assert 200 <= usage.requests <= 203
    assert replies <= usage.requests <= replies + kills
    assert usage.cost == pytest.approx(usage.requests / 100)


class Flaky(dict):
    """While it is down, a write may still take effect, as one that has timed out may."""

    is_down = False

    def __setitem__(self, key, value):
        if not self.is_down or len(self) % 2:
            super().__setitem__(key, value)
        if self.is_down:
            raise TimeoutError


@pytest.mark.parametrize("padding", [{}, {"other": "data"}])
def test_what_was_spent_while_the_store_was_down_is_added_once(padding):
    store = Flaky(padding)
    budgets = BudgetMiddleware(prices=PRICES, store=store)
    client = CentApi().client(budgets)
    with budgets.scope("chat"):
        for n in range(6):
            store.is_down = n in (1, 2, 3)
            ask(client)
            assert budgets.usage("chat").requests == n + 1
    assert BudgetManager(store=store).usage("chat").cost == pytest.approx(0.06)


@pytest.mark.parametrize("record", ["{", "[]", '{"version": 1}', '{"version": 2}'])
def test_an_account_that_cannot_be_read_stops_only_a_request_with_a_cap_and_is_left_alone(record):
    store = {"token-budget:account:ada": record}
    budgets = BudgetMiddleware(store=store)
    client = Api().client(budgets)
    with budgets.scope("chat", account="ada"):
        assert ask(client)
        with budgets.scope("chat", max_cost=5), pytest.raises(StoreError, match="'ada' cannot be read"):
            ask(client)
    assert store["token-budget:account:ada"] == record


def test_accounts_of_version_1_open_and_go_on(tmp_path):
    path = shutil.copy(ROOT / "tests/data/accounts-format-1.sqlite", tmp_path)
    with closing(sqlite3.connect(path)) as db:
        records = dict(db.execute("SELECT key, value FROM token_budget_accounts"))
    assert {json.loads(record)["version"] for record in records.values()} == {1}
    for store in (path, records):  # Redis holds the same text under the same keys
        budgets = BudgetMiddleware(store=store, prices=PRICES)
        assert budgets.usage("ada/2027-01") == Usage(1200, 340, 5600, 78, 70, 8, 2, 1, 3, 0.25)
        assert budgets.usage("zoë: unpriced") == Usage(10, 5, requests=1, cost=None)
        with budgets.scope("chat", account="ada/2027-01"):
            ask(CentApi().client(budgets))
        assert budgets.usage("ada/2027-01").cost == pytest.approx(0.26)

"""What a manager keeps of conversations: in memory and in each kind of store."""

import asyncio
import gc
import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import tracemalloc
import weakref
from contextlib import closing

import pytest
from agents import Agent, async_create, cache_share, create, stream, working
from build import BINDING, A, U, loop, prose, res, text, use
from clients import Api
from stores import free_port, running_redis

from token_budget_anthropic import RECALL_TOOL, BudgetManager, InputError, StoreError, recall
from token_budget_anthropic.engine.recall import tool
from token_budget_anthropic.manager import memory, stores
from token_budget_anthropic.middleware import BudgetMiddleware


def contents(store):
    """Returns all the bytes that a store holds, with SQLite's journal."""
    if isinstance(store, str) and store.startswith("redis"):
        client = pytest.importorskip("redis").Redis.from_url(store)
        return b"".join(key + client.get(key) for key in client.scan_iter())
    if store is None or isinstance(store, dict):
        return json.dumps(store).encode()
    folder, name = os.path.split(store)
    # Another process reads them, since closing the file here would drop SQLite's locks.
    return subprocess.run(f"cat {name}*", shell=True, cwd=folder, capture_output=True, check=True).stdout


def test_a_new_worker_for_each_request_sends_what_one_worker_would(shared_store):
    runs = []
    for options in ({}, {"store": shared_store}):
        api, agent, one = working(), Agent(), BudgetMiddleware(9000)
        for _ in range(25):
            agent.turn(api.client(BudgetMiddleware(9000, **options) if options else one))
        runs.append(api.requests)
        assert api.refusals == []
    assert runs[0] == runs[1]


def test_a_redis_client_that_returns_bytes(redis_url):
    api, agent, client = working(), Agent(), pytest.importorskip("redis").Redis.from_url(redis_url)
    for _ in range(25):
        budgets = BudgetMiddleware(12_000, store=client)
        with budgets.scope("chat"):
            agent.turn(api.client(budgets))
    lifetimes = {b"account" in key: client.ttl(key) for key in client.scan_iter()}
    assert (api.refusals, cache_share(api) > 0.7) == ([], True)
    assert (lifetimes[True], lifetimes[False] > 0) == (-1, True)


def test_status_names_what_the_model_no_longer_sees(store):
    api, agent, budgets = working(), Agent(), BudgetMiddleware(8000, store=store)
    assert budgets.status("chat") is None
    agent.messages += [m for n in range(30) for m in (A(prose(400, f"reply{n}")), U(f"Go on, {n}."))]
    with budgets.scope("chat"):
        agent.ask(api.client(budgets))
    status = (budgets if store is None else BudgetManager(store=store)).status("chat")
    sent = [json.dumps(message["content"]) for message in api.requests[-1]["messages"]]
    whole = [
        at for at, m in enumerate(agent.messages) if any(json.dumps(m["content"])[1:-1] in s for s in sent)
    ]
    assert status.removed
    assert {at for at in range(len(agent.messages)) if at not in whole} <= {*status.removed}
    assert (0 in status.removed, status.max_tokens, 2000 < status.tokens_used <= 8000) == (False, 8000, True)


def texts_in_memory(word):
    """Returns how many strings that hold the word can be reached. Its halves are given, so it is not one."""
    gc.collect()
    level, found = gc.get_objects(), 0
    while level:
        keys = [key for item in level if type(item) is dict for key in item]  # the collector skips these
        level = [item for item in gc.get_referents(*level) + keys if not gc.is_tracked(item)]
        level = [*dict(zip(map(id, level), level, strict=True)).values()]
        texts = [item for item in level if type(item) is str]
        texts += [item.decode("latin-1") for item in level if type(item) is bytes]
        found += sum(word[1] in item and "".join(word) in item for item in texts)
    return found


@pytest.mark.parametrize(
    "store",
    ["sqlite", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("none", "dict", "redis"))],
    indirect=True,
)
def test_after_forget_the_text_is_nowhere_and_the_spending_stays(store):
    word, budgets = ("zyzzy", "vaquokka"), BudgetMiddleware(6000, store=store)

    def run(name, tag):
        api, messages = Api(), [U("Go.")]
        api.script = lambda _: [text(f"I found {tag}."), {**use(f"t{len(api.log)}"), "input": {tag: 1}}]
        with budgets.scope(name, account="ada"):
            for n in range(12):
                options = {"model": BINDING, "max_tokens": 100, "tools": [RECALL_TOOL], "messages": messages}
                reply = stream(api.client(budgets), **options)
                messages += [A(*reply.content), U(res(f"t{n}", f"{tag} " + prose(900)))]
                asks = {**use(f"r{n}"), "name": "recall", "input": {"query": tag}}
                messages += [A(asks), U(res(f"r{n}", recall()))]
        return reply

    run("other", "kept")
    run("chat", "".join(word))
    assert texts_in_memory(word)
    assert store is None or "".join(word).encode() in contents(store)
    budgets.forget("chat")
    assert (texts_in_memory(word), "".join(word).encode() in contents(store)) == (0, False)
    assert (budgets.status("chat"), bool(budgets.status("other"))) == (None, True)
    assert budgets.usage("ada").requests == 24
    budgets.forget(account="ada")
    assert budgets.usage("ada").requests == 0


def test_a_stream_that_ends_after_forget_files_nothing():
    store = {}
    budgets = BudgetMiddleware(4000, store=store)
    with budgets.scope("chat"):
        options = {"model": BINDING, "max_tokens": 100, "messages": [U("Go."), *loop(40)]}
        events = create(Api().client(budgets), **options, stream=True)
    budgets.forget("chat")
    list(events)
    assert [*store] == ["token-budget:account:chat"]


def test_nothing_crosses_from_one_name_to_another():
    api, store, history = Api(), {}, [U("Go."), *loop(40)]
    budgets = BudgetMiddleware(4000, store=store)
    for name in ("ada", "bob"):
        with budgets.scope(name):
            create(api.client(budgets), model=BINDING, max_tokens=100, messages=history)
    budgets.forget("ada")
    assert sum("<removed" in value for value in store.values()) == 1


def test_a_store_grows_by_at_most_500_bytes_a_reply(shared_store):
    api, agent, budgets = working(), Agent(size=50), BudgetMiddleware(store=shared_store)

    def size():
        if shared_store.startswith("redis"):
            return len(contents(shared_store))
        with closing(sqlite3.connect(shared_store)) as db:
            return db.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()[0]

    sizes, client = [], api.client(budgets)
    with budgets.scope("chat"):
        for turns in (35, 80):
            for _ in range(turns):
                agent.turn(client)
            sizes.append(size())
    assert 0 < (sizes[1] - sizes[0]) / 80 <= 500


def test_outdated_cuts_are_deleted():
    api, agent, store = working(), Agent(size=1500), {}
    client = api.client(BudgetMiddleware(7000, store=store))
    for _ in range(40):
        agent.turn(client)
    assert 1 < sum('"versions"' in value for value in store.values()) <= 4


def test_sqlite_is_private_and_its_conversations_expire_but_not_its_accounts(tmp_path, monkeypatch):
    path, now = tmp_path / "budgets.db", stores.time()
    path.touch(0o644)
    budgets = BudgetMiddleware(store=path)
    for name, days in [("old", 0), ("used", 0), ("used", 20), ("new", 31)]:
        monkeypatch.setattr(stores, "time", lambda days=days: now + days * 24 * 3600)
        with budgets.scope(name):
            Agent().ask(working().client(budgets))
    assert [bool(budgets.status(name)) for name in ("old", "used", "new")] == [False, True, True]
    assert budgets.usage("old").requests == 1
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    with closing(sqlite3.connect(path)) as db:
        assert (
            sum(key.endswith("status") for (key,) in db.execute("SELECT key FROM token_budget_entries")) == 2
        )


def check_goes_on_without(store, break_it=lambda: None):
    api, agent, budgets = working(), Agent(), BudgetMiddleware(12_000, store=store)
    client = api.client(budgets)
    for turn in range(25):
        if turn == 2:
            break_it()
        agent.turn(client)
    assert (api.refusals, cache_share(api) > 0.7) == ([], True)
    with budgets.scope("chat"):
        agent.ask(client)
        with budgets.scope("chat", max_cost=5), pytest.raises(StoreError, match="cannot be read"):
            agent.ask(client)
    with pytest.raises(StoreError, match="may not be forgotten"):
        budgets.forget("chat")


def test_a_damaged_file_costs_no_request(tmp_path):
    (path := tmp_path / "budgets.db").write_bytes(b"no database" * 100)
    check_goes_on_without(path)


def test_a_redis_that_is_down_costs_no_request():
    pytest.importorskip("redis")
    check_goes_on_without(f"redis://127.0.0.1:{free_port()}")


def test_a_redis_that_hangs_costs_no_request(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "TIMEOUT", 0.3)
    with running_redis(tmp_path) as (url, process):
        check_goes_on_without(url, lambda: process.send_signal(signal.SIGSTOP))


def test_a_locked_file_costs_no_request(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "TIMEOUT", 0.3)
    api, agent, budgets = working(), Agent(), BudgetMiddleware(store=tmp_path / "budgets.db")
    with budgets.scope("chat"), closing(sqlite3.connect(tmp_path / "budgets.db")) as other:
        agent.turn(api.client(budgets))
        other.execute("BEGIN IMMEDIATE")
        agent.turn(api.client(budgets))
        other.rollback()
        agent.turn(api.client(budgets))
    assert BudgetManager(store=tmp_path / "budgets.db").usage("chat").requests == 3


@pytest.mark.parametrize(
    "store", [7, [], "postgres://127.0.0.1/db", "redis://[", "/", "/no/such/folder/b.db"]
)
def test_a_bad_store_is_refused_at_once(store):
    with pytest.raises(InputError, match="store"):
        BudgetManager(store=store)


def test_cuts_and_money_outlast_the_parsed_messages(monkeypatch):
    monkeypatch.setattr(memory, "MOST_BYTES", 150_000)
    api, budgets = working(), BudgetMiddleware(12_000)
    agents, client = [Agent(f"Task {n}.") for n in range(4)], api.client(budgets)
    for _ in range(25):
        for n, agent in enumerate(agents):
            with budgets.scope(f"chat {n}"):
                agent.turn(client)
    assert (api.refusals, cache_share(api) > 0.7, budgets.usage("chat 0").requests) == ([], True, 25)
    assert len(budgets._shared.lists._lists) < len(agents)


def test_a_replaced_list_is_freed_without_the_garbage_collector():
    budgets, agent = BudgetMiddleware(), Agent("Task.")
    client = working().client(budgets)
    agent.turn(client)
    ((parsed, _),) = budgets._shared.lists._lists.values()
    state = weakref.ref(parsed.state)
    del parsed
    gc.disable()
    try:
        agent.turn(client)
        assert state() is None
    finally:
        gc.enable()


def test_ended_chats_leave_the_memory_soon_and_long_ones_stay(monkeypatch):
    monkeypatch.setattr(memory, "monotonic", lambda: now)
    now = 0
    budgets = BudgetMiddleware()
    client, lists = Api().client(budgets), budgets._shared.lists._lists
    for messages in ([U("Hello.")], [U("Task."), *loop(150)]):
        create(client, model=BINDING, max_tokens=100, messages=messages)
    for seconds, count in ((30, 2), (120, 1), (3601, 0)):
        now = seconds
        assert len(lists) == count


@pytest.mark.parametrize("result", ["ok", prose(3000), "😀" + prose(3000)], ids=["short", "long", "emoji"])
def test_the_stated_bound_on_memory_is_near_the_truth(result):
    budgets = BudgetMiddleware()

    def run(n):
        exchanges = [(A(use(f"t{at}")), U(res(f"t{at}", f"{result}{n} {at}"))) for at in range(20)]
        messages = [U(f"Task {n}."), *(message for exchange in exchanges for message in exchange)]
        create(Api().client(budgets), model=BINDING, max_tokens=100, messages=messages)

    run(0)
    before = budgets._shared.lists._lists.currsize
    tracemalloc.start()
    for n in range(1, 4):
        run(n)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.6 < held / (budgets._shared.lists._lists.currsize - before) < 1.2


def test_raising_max_tokens_on_a_shared_store_costs_one_miss():
    api, agent, store = working(), Agent(), {}
    for turn in range(30):
        agent.turn(api.client(BudgetMiddleware(12_000 if turn < 24 else 100_000, store=store)))
    misses = [read < total / 2 for total, read in api.log[24:]]
    assert (api.refusals, sum(misses), api.log[-1][0] > 12_000) == ([], 1, True)


def test_each_recall_is_answered_once_however_many_there_are(monkeypatch):
    answered, messages = [], [U("Go.")]
    monkeypatch.setattr(tool, "answer", lambda *arguments: answered.append(1) or "Found.")
    client = Api().client(BudgetMiddleware())
    for n in range(270):
        messages += [
            A({**use(f"r{n}"), "name": "recall", "input": {"query": "x"}}),
            U(res(f"r{n}", recall())),
        ]
        if n >= 265:
            create(client, model=BINDING, max_tokens=100, messages=messages)
    assert len(answered) == 270


def test_an_async_client_awaits_on_event_and_does_our_work_off_the_loop():
    told, threads = [], set()

    async def on_event(event):
        await asyncio.sleep(0)
        told.append((event.kind, threading.current_thread()))

    def tokenizer(words):
        threads.add(threading.current_thread())
        return len(words) // 3

    api, budgets = working(), BudgetMiddleware(on_event=on_event, tokenizer=tokenizer)
    threads.clear()
    Agent().ask(api.client(budgets, is_async=True), async_create)
    assert told == [("usage", threading.current_thread())]
    assert threads and threading.current_thread() not in threads
    with pytest.raises(InputError, match="on_event: is async"):
        Agent().ask(api.client(budgets))
    assert len(api.requests) == 1


def test_the_manager_needs_no_sdk_and_an_old_sdk_is_named_at_once():
    program = """
import sys, types, token_budget_anthropic as tba
tba.BudgetManager(1000).usage("ada")
assert not {"anthropic", "httpx2"} & set(sys.modules)
sys.modules["anthropic"] = types.SimpleNamespace(__version__="1.17.0")
import token_budget_anthropic.middleware
"""
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "1.17.0 is installed" in error.splitlines()[-1]
    assert "token-budget serve" in error.splitlines()[-1]


def test_elapsed_works_on_a_stream_and_half_a_log_line_spoils_no_other(tmp_path):
    (log := tmp_path / "log.jsonl").write_text('{"time": 1, "requ')
    client = Api().client(BudgetMiddleware(log=log))
    with create(client, model=BINDING, max_tokens=100, messages=[U("Go.")], stream=True) as events:
        list(events)
    assert events.response.elapsed.total_seconds() > 0
    assert json.loads(log.read_text().splitlines()[1])["status"] == 200

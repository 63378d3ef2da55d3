"""`replay` and `demo`."""

import json
import re

import pytest
from build import BINDING, A, U, loop, prose, request, res, text, th, use
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import MARKER, SYSTEM, run
from server import Server, check

from token_budget_anthropic import count_request_tokens, load_specs
from token_budget_anthropic.logs.cache import PromptCache
from token_budget_anthropic.logs.prompts import open_prompts


@pytest.fixture(scope="module")
def log():
    return run(turns=30, thinking=[th()]).text()


@pytest.fixture
def replay(cli):
    def report(content, *windows, status=0):
        result = cli("replay", "--json", *(f"--window={window}" for window in windows), input=content)
        assert result.exit_code == status
        return json.loads(result.stdout)

    return report


def test_each_window_is_shown_beside_the_untrimmed_bill(replay, log):
    report = replay(log, 500_000, 6000, 9000)
    small, middle, large = report["windows"]
    assert report["untrimmed"]["usage"]["cost"] == pytest.approx(report["billed"]["cost"], rel=0.01)
    assert (large["share_of_untrimmed"], large["cuts"], set(large["kept"].values())) == (1, 0, {1})
    assert small["cuts"] > middle["cuts"] > 0
    assert small["kept"]["tool result"] < middle["kept"]["tool result"] < small["kept"]["user text"] == 1
    for each in (small, middle):
        rows = each["conversations"][0]["requests"]
        assert (len(rows), each["faults"]) == (30, 0)
        assert max(row["total_input_tokens"] for row in rows) == each["largest"] <= each["window"]
        cuts = [row for row in rows if any(mark["kind"] == "cut" for mark in row["marks"])]
        assert cuts == [
            row for row in rows[1:] if row["cache_read_input_tokens"] < 1600 + 100 and row["number"] > 2
        ]


def test_any_turn_can_be_printed(cli, log):
    sent = json.loads(cli("replay", "--window", 6000, "--turn", 25, input=log).stdout)
    logged = json.loads(log.splitlines()[24])["request"]
    check(sent)
    (result,), (system,) = sent["messages"][-1]["content"], sent["system"]
    assert (result["content"], system["text"]) == (logged["messages"][-1]["content"][0]["content"], SYSTEM)
    assert len(sent["messages"]) < len(logged["messages"])
    result = cli("replay", "--window", 6000, "--turn", 31, input=log)
    assert (result.exit_code, "the last is request 30" in result.stderr) == (2, True)


def test_the_apps_own_request_is_replayed_where_the_log_has_it(replay, log):
    entries = [json.loads(line) for line in log.splitlines()]
    for entry in entries:
        entry |= {"original": entry["request"], "request": request(U("Something else."))}
        del entry["response"]["usage"]
    report = replay(json.dumps(entries), 6000)
    assert report["untrimmed"]["largest"] > 6000 >= report["windows"][0]["largest"]


def test_interleaved_conversations_get_a_budget_each(replay):
    (window,) = replay(run(None, None, turns=12).text(), 4000)["windows"]
    assert [len(each["requests"]) for each in window["conversations"]] == [12, 12]
    assert window["cuts"] % 2 == 0 < window["cuts"]


def test_one_saved_conversation_is_replayed_turn_by_turn(replay):
    messages = [U("Go."), *loop(20)]
    bare = replay(json.dumps(request(*messages)), 3000)
    assert (bare["untrimmed"]["usage"]["requests"], bare["billed"]) == (21, None)
    assert bare["untrimmed"]["largest"] == pytest.approx(count_request_tokens(request(*messages)), rel=0.05)
    replies = [
        {"index": at, "usage": {"input_tokens": 19_850 + 150 * at}, "time": at} for at in range(1, 41, 2)
    ]
    told = replay(json.dumps({"model": BINDING, "messages": messages, "replies": replies}), 23_000)
    assert (told["billed"]["requests"], told["windows"][0]["cuts"] > 0) == (20, True)
    assert "about 20,000 tokens" in told["notes"][0]


def test_a_window_too_small_is_reported_and_not_priced_as_a_saving(replay, log):
    (window,) = replay(log, 500, status=1)["windows"]
    assert (window["not_sent"], window["share_of_untrimmed"]) == (30, None)


def test_replies_alone_cannot_be_replayed(cli, log):
    result = cli("replay", "--window", 9000, input=json.dumps(json.loads(log.splitlines()[0])["response"]))
    assert (result.exit_code, "nothing to replay" in result.stderr) == (2, True)


def test_the_demo_is_a_replay_that_keeps_what_the_user_typed(cli):
    shown = cli("demo", "--turns", 60, "--window", 8000).stdout
    assert re.search(r"simulated.*or invalid +0 +0.*user texts +100% +100%.*─\^─", shown, re.S)


STEPS = st.tuples(st.integers(0, 25), st.sampled_from([1, 400, 4000]), st.booleans(), st.integers(0, 2))


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(STEPS, min_size=2, max_size=6))
def test_the_simulated_cache_agrees_with_the_test_server(steps):
    server, messages = Server(), [U(prose(300))]
    with open_prompts(load_specs()) as prompts:
        cache = PromptCache(prompts)
        for turn, (width, seconds, calls, marked) in enumerate(steps):
            ids = [f"t{turn}_{n}" for n in range(width + 1)]
            pair = (map(use, ids), map(res, ids)) if calls else (map(text, ids), map(text, ids))
            messages += [A(*pair[0]), U(*pair[1])]
            system = [text(prose(400), **({"cache_control": MARKER | {"ttl": "1h"}} if marked > 1 else {}))]
            body = request(
                *messages, model=BINDING, system=system, **({"cache_control": MARKER} if marked else {})
            )
            server.now += seconds
            expected = server.reply(body, [text("Done.")])["usage"]
            prompt = prompts.read(body)
            sizes = [server.size(prompts.content(key)) for key in prompt.keys]
            usage = cache.send(prompt, sizes, server.now)
            assert usage.pop("cache_creation").items() <= expected["cache_creation"].items()
            assert usage.items() <= expected.items()

"""`replay` and `demo`."""

import json
import re
from unittest.mock import patch

import pytest
from build import BINDING, A, U, found, loop, prose, request, res, search, text, th, use
from hypothesis import given, settings
from hypothesis import strategies as st
from reports import explain, lines, replay, rows_of
from runs import MARKER, START, SYSTEM, Recorder, agent, run
from server import Server, check

from token_budget_anthropic import count_request_tokens, load_specs
from token_budget_anthropic.budget import marking
from token_budget_anthropic.logs.cache import PromptCache
from token_budget_anthropic.logs.prompts import open_prompts
from token_budget_anthropic.middleware import BudgetMiddleware


@pytest.fixture(scope="module")
def log():
    return run(turns=14, thinking=[th()], size=650).text()


def test_each_window_is_shown_beside_the_untrimmed_bill(log):
    report = replay(log, 500_000, 6000, 9000)
    small, middle, large = report["windows"]
    assert report["untrimmed"]["usage"]["cost"] == pytest.approx(report["billed"]["cost"], rel=0.01)
    assert (large["share_of_untrimmed"], large["cuts"], set(large["kept"].values())) == (1, 0, {1})
    assert small["cuts"] > middle["cuts"] > 0
    assert small["kept"]["tool result"] < middle["kept"]["tool result"] < small["kept"]["user text"] == 1
    for each in (small, middle):
        rows = each["conversations"][0]["requests"]
        assert (len(rows), each["faults"]) == (14, 0)
        assert max(row["total_input_tokens"] for row in rows) == each["largest"] <= each["window"]
        cuts = [row for row in rows if any(mark["kind"] == "cut" for mark in row["marks"])]
        assert cuts == [
            row for row in rows[1:] if row["cache_read_input_tokens"] < 1600 + 100 and row["number"] > 2
        ]


def test_any_turn_can_be_printed(cli, log):
    sent = json.loads(cli("replay", "--window", 6000, "--turn", 12, input=log).stdout)
    logged = json.loads(log.splitlines()[11])["request"]
    check(sent)
    (result,), (system,) = sent["messages"][-1]["content"], sent["system"]
    assert (result["content"], system["text"]) == (logged["messages"][-1]["content"][0]["content"], SYSTEM)
    assert len(sent["messages"]) < len(logged["messages"])
    result = cli("replay", "--window", 6000, "--turn", 15, input=log)
    assert (result.exit_code, "the last is request 14" in result.stderr) == (2, True)


def test_the_apps_own_request_is_replayed_where_the_log_has_it(log):
    entries = [json.loads(line) for line in log.splitlines()]
    for entry in entries:
        entry |= {"original": entry["request"], "request": request(U("Something else."))}
        del entry["response"]["usage"]
    report = replay(json.dumps(entries), 6000)
    assert report["untrimmed"]["largest"] > 6000 >= report["windows"][0]["largest"]


def test_the_logs_own_bill_includes_its_summaries(log):
    entries = [json.loads(line) for line in log.splitlines()[:5]]
    entries.insert(3, entries[2] | {"purpose": "summary"})
    assert replay(entries, 50_000)["billed"] == explain(entries)["usage"]


def test_it_says_that_the_passes_of_server_tools_are_not_simulated():
    reply = A(search("srvtoolu_a"), found("srvtoolu_a")) | {"usage": {"input_tokens": 90_000}}
    (note,) = replay([{"request": request(U("Go.")), "response": reply}])["notes"]
    assert "several passes over 1 request" in note


def test_interleaved_conversations_get_a_budget_each():
    (window,) = replay(run(None, None, turns=12).text(), 4000)["windows"]
    assert [len(each["requests"]) for each in window["conversations"]] == [12, 12]
    assert window["cuts"] % 2 == 0 < window["cuts"]


def test_one_saved_conversation_is_replayed_turn_by_turn():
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


def test_a_window_too_small_is_reported_and_not_priced_as_a_saving():
    (window,) = replay(run(turns=3).text(), 500, status=1)["windows"]
    assert (window["not_sent"], window["share_of_untrimmed"]) == (3, None)


def test_replies_alone_cannot_be_replayed(cli, log):
    result = cli("replay", "--window", 9000, input=json.dumps(json.loads(log.splitlines()[0])["response"]))
    assert (result.exit_code, "nothing to replay" in result.stderr) == (2, True)


@pytest.mark.slow
def test_the_demo_is_a_replay_that_keeps_what_the_user_typed(cli):
    shown = cli("demo", "--turns", 60, "--window", 8000).stdout
    assert re.search(r"simulated.*or invalid +0 +0.*user texts +100% +100%.*─\^─", shown, re.S)


def test_a_window_that_saves_money_is_recommended():
    report = replay(run(lambda _: lambda *_: {"model": "claude-sonnet-4-6"}, turns=9, size=6000).text())
    assert report["recommended"]["saving"] > 0
    assert report["recommended"]["window"] in [each["window"] for each in report["windows"]]


@pytest.mark.slow
def test_with_no_window_a_range_is_tried_and_one_is_recommended(cli):
    log = run(lambda _: lambda *_: {"model": "claude-sonnet-4-6"}, turns=45, size=1000).text()
    report = replay(log)
    choice, windows = report["recommended"], {each["window"]: each for each in report["windows"]}
    assert len(windows) >= 4
    assert max(windows) < report["untrimmed"]["largest"]
    kept = [each["kept_tokens"] for each in windows.values()]
    assert kept == sorted(kept)
    saving = report["untrimmed"]["usage"]["cost"] - windows[choice["window"]]["usage"]["cost"]
    assert [(item["code"], item["saving"]) for item in report["advice"]] == [
        ("max-tokens", pytest.approx(saving))
    ]
    assert saving > 0
    assert isinstance(eval(choice["code"]), BudgetMiddleware)
    first_screen = cli("replay", input=log).stdout.splitlines()[:16]
    assert f"    {choice['code']}" in first_screen
    assert sum("█" in line for line in first_screen) == len(windows) + 1


def test_where_no_cut_pays_no_budget_is_needed(cli):
    log = run(turns=5).text()
    report = replay(log)
    assert (report["advice"], report["recommended"]["window"]) == ([], None)
    shown = cli("replay", input=log).stdout
    assert shown.startswith("No budget is needed")
    assert "max_tokens=" not in shown


def on_model(model):
    return lambda _: lambda *_: {"model": model}


@pytest.mark.parametrize("short_conversations", [0, 12])
def test_a_budget_that_cuts_every_few_turns_is_not_recommended(short_conversations):
    log = run(on_model("claude-opus-4-1"), turns=12, size=3000).log
    for number in range(short_conversations):
        log += run(turns=3, size=10, task=f"Short task {number}.").log
    report = replay(log, 7000, 500_000)
    assert report["windows"][0]["cuts"] >= 5
    assert report["windows"][0]["usage"]["cost"] < report["untrimmed"]["usage"]["cost"] - 0.15
    assert (report["recommended"]["window"], report["advice"]) == (None, [])


def test_a_budget_that_saves_a_few_cents_is_not_recommended():
    def report(model):
        log = run(on_model(model), turns=24, size=400).log
        for turn, entry in enumerate(log):
            entry["time"] += 4000 * turn  # so that no cache hides the cost of a long history
        return replay(log, 9000, 500_000)

    cheap, dear = report("claude-haiku-4-5"), report("claude-opus-4-1")
    assert cheap["windows"][0]["share_of_untrimmed"] < 0.93
    assert (cheap["recommended"]["window"], dear["recommended"]["window"]) == (None, 9000)


def test_a_bill_that_equals_the_untrimmed_one_is_all_of_it():
    log = run(turns=6).log
    for turns in range(2, 7):
        report = replay(log[:turns], 500_000)
        assert report["untrimmed"]["share_of_untrimmed"] == report["windows"][0]["share_of_untrimmed"] == 1


@pytest.mark.slow
def test_it_predicts_what_the_middleware_then_costs():
    unmarked = lambda *_: {"cache_control": None}  # noqa: E731
    (predicted,) = replay(run(lambda _: unmarked, turns=30).text(), 6000)["windows"]
    budgets = BudgetMiddleware(6000)
    list(agent(Recorder(middleware=[budgets]), unmarked, turns=30))
    assert predicted["usage"]["cost"] == pytest.approx(budgets.usage().cost, rel=0.05)


def unmarked_with_pauses(at):
    def change(recorder):
        def each_turn(turn, _):
            recorder.server.now += 600 * (turn in at)
            return {"cache_control": None}

        return each_turn

    return change


def cost_under(budgets, change, turns=20):
    recorder = Recorder(middleware=[budgets])
    with patch.object(marking, "time", lambda: START + recorder.server.now):
        list(agent(recorder, change(recorder), turns=turns))
    return budgets.usage().cost


@pytest.mark.slow
def test_markers_that_last_an_hour_are_tried_through_the_manager():
    often, once = unmarked_with_pauses(range(0, 20, 2)), unmarked_with_pauses([2])
    log = run(often, turns=20).text()
    choice = replay(log)["recommended"]
    assert choice["cache"] == "1h"
    assert choice["cost"] == pytest.approx(cost_under(eval(choice["code"]), often), rel=0.05)
    usual, long = (cost_under(BudgetMiddleware(50_000, cache=cache), often) for cache in (True, "1h"))
    (item,) = replay(log, 50_000)["advice"]
    assert (item["code"], item["saving"]) == ("cache-1h", pytest.approx(usual - long, rel=0.05))
    assert replay(run(once, turns=20).text(), 50_000)["advice"] == []


@pytest.mark.slow
def test_the_manager_sees_the_logs_pauses():
    """It stops writing what expires unread, and starts again as soon as the pauses end."""
    at_first = unmarked_with_pauses(range(10))
    predicted = replay(run(at_first, turns=24).text(), 50_000)["untrimmed"]["usage"]["cost"]
    assert predicted == pytest.approx(cost_under(BudgetMiddleware(), at_first, 24), rel=0.05)


@pytest.mark.slow
def test_explains_savings_are_what_the_manager_then_saves():
    often, never = unmarked_with_pauses(range(0, 20, 2)), unmarked_with_pauses([])
    bare, managed = explain(run(never, turns=20)), Recorder(middleware=[BudgetMiddleware()])
    list(agent(managed, often(managed), turns=20))
    for report, code, after in [
        (bare, "add-markers", cost_under(BudgetMiddleware(), never)),
        (explain(managed), "cache-1h", cost_under(BudgetMiddleware(cache="1h"), often)),
    ]:
        savings = {item["code"]: item["saving"] for item in report["advice"]}
        assert savings[code] == pytest.approx(report["usage"]["cost"] - after, rel=0.05)


def test_claude_codes_billing_line_costs_nothing(log):
    entries = [json.loads(line) for line in log.splitlines()]
    for number, entry in enumerate(entries):
        entry["request"]["system"] = [text(f"x-anthropic-billing-header: cch={number};"), text(SYSTEM)]
    report = replay(entries, 500_000)
    assert report["untrimmed"]["usage"]["cost"] == pytest.approx(report["billed"]["cost"], rel=0.1)


@pytest.mark.slow
def test_a_transcripts_system_prompt_and_tools_are_in_the_bill_and_not_in_a_printed_turn(cli):
    messages = [U("Go."), *loop(20)]
    sizes = {at: 20_000 + count_request_tokens(request(*messages[:at])) for at in range(1, 41, 2)}
    replies = [{"index": at, "usage": {"input_tokens": size}} for at, size in sizes.items()]
    log = lines({"model": BINDING, "messages": messages, "replies": replies})
    sent = [row["total_input_tokens"] for row in rows_of(replay(log, 23_000)["untrimmed"])]
    assert sent == pytest.approx([*sizes.values()], rel=0.01)
    assert replay(log, 15_000, status=1)["windows"][0]["not_sent"] == 20
    assert "system" not in json.loads(cli("replay", "--window", 23_000, "--turn", 20, input=log).stdout)


def test_a_request_that_goes_over_the_window_is_marked(cli):
    entries = run(turns=4, size=1500).log
    for entry in entries[2:]:  # one result was far denser than it looks
        entry["response"]["usage"]["input_tokens"] += 3500
    (window,) = replay(entries, 7000, status=1)["windows"]
    over = [row["number"] for row in rows_of(window) if any(mark["kind"] == "over" for mark in row["marks"])]
    assert over == [row["number"] for row in rows_of(window) if row["total_input_tokens"] > 7000] == [3]
    assert "request 3: over" in cli("replay", "--window", 7000, input=lines(*entries)).stdout


def test_a_turn_shows_what_the_cut_wrote_as_text(cli, log):
    turn = replay(log, 6000)["windows"][0]["cut_at"][-1]
    assert f"--window 6000 --turn {turn}" in cli("replay", "--window", 6000, input=log).stdout
    result = cli("replay", "--window", 6000, "--turn", turn, "--all", input=log)
    sent, logged = json.loads(result.stdout), log.splitlines()[turn - 1]
    blocks = [block for m in sent["messages"] if isinstance(m["content"], list) for block in m["content"]]
    notes = [block["text"] for block in blocks if "text" in block and block["text"] not in logged]
    quoted = "".join(line.partition("│")[2] for line in result.stderr.splitlines())
    assert notes
    assert all("".join(note.split()) in "".join(quoted.split()) for note in notes)
    assert cli("replay", "--window", 6000, "--turn", turn, "--json", input=log).stderr == ""


def test_a_long_shortened_result_shows_the_line_that_the_cut_put_in(cli):
    output = "\n".join(f"{number}: {prose(12, number)}" for number in range(2000))
    log = lines(request(U("Go."), A(use("a")), U(res("a", output))))
    result = cli("replay", "--window", 6000, "--turn", 2, input=log)
    sent = json.loads(result.stdout)["messages"][-1]["content"][0]["content"].splitlines()
    added = [line for line in sent[2:-1] if line not in output]
    assert added
    assert all(line[:40] in result.stderr for line in added)
    assert re.search(r"SHORTENED from [\d,]+, ", result.stderr)
    assert len(result.stderr.splitlines()) < 30


def test_the_demo_shows_what_a_cut_wrote(cli):
    assert "ADDED BY THE CUT\n" in cli("demo", "--turns", 30, "--window", 5000).stdout
    check(json.loads(cli("demo", "--turns", 30, "--window", 5000, "--turn", 29).stdout))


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

"""`explain` on logs with one known cause each."""

import json
from pathlib import Path

import pytest
from build import BINDING, MANUAL, A, U, loop, prose, request, res, text, th, use
from reports import causes, explain, lines, rows_of
from runs import MARKER, SYSTEM, TOOLS, Recorder, agent, run

from token_budget_anthropic.middleware import BudgetMiddleware


def at(when, act):
    """A change that is made to one turn. `act` takes the history and the recorder."""
    return lambda recorder: lambda turn, history: act(history, recorder) if turn == when else None


def always(fields):
    return lambda _: lambda turn, history: fields(turn, history) if callable(fields) else fields


def pause(seconds):
    def act(_, recorder):
        recorder.server.now += seconds

    return act


def edit(history, _):
    history[2] = U(res(history[2]["content"][0]["tool_use_id"], "[cleared]"))


def widen(history, _):
    history.append(U(*(text(f"Note {n}.") for n in range(25))))


def lose_result(history, _):
    history[-1] = U("Go on.")


CLOCK = always(lambda turn, _: {"system": f"It is 12:0{max(turn - 2, 0)}.\n{SYSTEM}"})
MARKED_SYSTEM = {"system": [text("Be brief.", cache_control=MARKER)], "cache_control": None}
REORDERED = always(lambda turn, _: {"tools": TOOLS[:: 1 if turn < 4 else -1]})
TOOL_ADDED = always(lambda turn, _: {"tools": TOOLS[: 1 + (turn > 3)]})
CHOICE = always(lambda turn, _: {"tool_choice": {"type": "auto"}} if turn > 5 else {})
SLIDING = always(lambda _, history: {"messages": history[:1] + history[1:][-10:]})
REMINDER = always(lambda turn, history: {"messages": [*history, U(f"Turn {turn}.")]})
OTHER_MODEL = always(lambda turn, _: {"model": "claude-sonnet-5-6"} if turn > 3 else {})
EARLY = always({"system": [text(SYSTEM, cache_control=MARKER)], "cache_control": None})
ALL = [*range(2, 9)]
CAUSES = {
    "clock": (CLOCK, "system-changed", "system", [4, 5, 6, 7, 8]),
    "tool order": (REORDERED, "tools-changed", "tools[0].name", [5]),
    "tool added": (TOOL_ADDED, "tools-changed", "tools[1]", [5]),
    "tool choice": (CHOICE, "tools-changed", "tool_choice", [7]),
    "edit": (at(5, edit), "history-changed", "messages[2].content[0].content", [6]),
    "sliding": (SLIDING, "history-changed", "messages[1].content[1].id", [7, 8]),
    "reminder": (REMINDER, "history-changed", "messages[1].content[0].text", ALL),
    "model": (OTHER_MODEL, "model-changed", "model", [5]),
    "no marker": (always({"cache_control": None}), "no-marker", "", ALL),
    "short prefix": (always(MARKED_SYSTEM), "too-short", "system[0]", ALL),
    "wide turn": (at(4, widen), "lookback", "messages[9].content[24]", [5]),
    "pause": (at(4, pause(400)), "expired", "", [5]),
    "lost result": (at(6, lose_result), "pair", "messages[11].content[1]", [7, 8]),
}


@pytest.mark.parametrize("name", CAUSES)
def test_one_known_cause_is_named_and_no_other(name):
    change, cause, path, numbers = CAUSES[name]
    report = explain(run(change))
    assert (causes(report), len(report["conversations"])) == ([cause], 1)
    (found,) = report["causes"]
    assert (found["path"], found["requests"]) == (path, numbers)
    assert found["remedy"]
    assert (found["lost"] > 0) == (found["kind"] == "miss")


@pytest.mark.parametrize(
    "name",
    [
        "clock",
        "reminder",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in sorted(CAUSES.keys() - {"pause", "clock", "reminder"})
        ),
    ],
)
def test_an_interleaved_conversation_with_the_same_opening_is_not_blamed(name):
    change, cause, _, numbers = CAUSES[name]
    report = explain(run(None, change, task="Do the task."))
    assert causes(report) == [cause]
    numbers = numbers[name == "reminder" :]  # its second request reads the other's opening
    assert report["causes"][0]["requests"] == [2 * number for number in numbers]
    found = [[row["number"] for row in each["requests"]] for each in report["conversations"]]
    assert found == [[*range(1, 17, 2)], [*range(2, 17, 2)]]


def test_two_causes_come_dearest_first():
    report = explain(run(at(5, edit), CLOCK))
    assert causes(report) == ["system-changed", "history-changed"]
    assert [cause["conversations"] for cause in report["causes"]] == [[2], [1]]
    assert "It is 12:00" in report["causes"][0]["before"]
    assert "It is 12:01" in report["causes"][0]["after"]


def test_stale_thinking_is_traced_to_the_change():
    report = explain(run(CLOCK, thinking=[th()]))
    assert causes(report) == ["stale-thinking"]
    assert (report["causes"][0]["path"], report["causes"][0]["requests"]) == ("system", [4, 5, 6, 7, 8])


def test_a_marker_that_leaves_most_of_the_history_uncached():
    report = explain(run(EARLY, size=1000))
    assert (causes(report), report["causes"][0]["path"]) == (["no-marker"], "system[0]")
    assert causes(explain(run(EARLY, size=20))) == []


def test_keys_in_another_order_are_told_from_a_lost_entry():
    log = run(at(4, pause(400))).log
    for entry in log:
        entry["time"] = 1798891200
        entry["request"]["tools"][0]["input_schema"] = {"type": "object", "properties": {}}
    report = explain(log)  # the times rule out expiry, so nothing is evidence of a cause
    assert (report["causes"], [miss["requests"] for miss in report["unexplained"]]) == ([], [[5]])
    for entry in log[4:]:
        entry["request"]["tools"][0]["input_schema"] = {"properties": {}, "type": "object"}
    assert causes(explain(log)) == ["tools-changed"]


def test_an_overflow_is_named():
    assert causes(explain(run(window=3000))) == ["too-long"]


def block_markers(_, history):
    last = history[-1]["content"]
    last = text(last) if isinstance(last, str) else last[-1]
    return {"cache_control": None, "messages": [*history[:-1], U(last | {"cache_control": MARKER})]}


def reminder_after_the_marker(turn, history):
    marked = block_markers(turn, history)
    return marked | {"messages": [*marked["messages"], U(f"Turn {turn}.")]}


HEALTHY = {
    "plain": lambda: run(thinking=[th()]),
    "streamed": lambda: run(stream=True),
    "three at once": lambda: run(None, None, None, task="Do the task."),
    "moving markers": lambda: run(always(block_markers)),
    "reminder": lambda: run(always(reminder_after_the_marker)),
    "grows past the minimum": lambda: run(always({"system": None}), size=100),
    "tiny and unmarked": lambda: run(always({"system": None, "cache_control": None}), turns=3, size=1),
    "an hour's entry": lambda: run(
        lambda r: lambda *_: pause(900)(_, r) or {"cache_control": MARKER | {"ttl": "1h"}}
    ),
    "regenerated": lambda: run(at(5, lambda history, _: history.__delitem__(slice(-4, None)))),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_log_names_no_cause(name):
    assert causes(explain(HEALTHY[name]())) == []


@pytest.mark.parametrize(
    ("system", "marker", "expected"),
    [
        (lambda _: [text(SYSTEM, cache_control=MARKER)], {}, []),
        (lambda n: [text(f"{SYSTEM} It is 12:0{n}.", cache_control=MARKER)], {}, ["system-changed"]),
        (lambda n: [text(prose(1500, f"job {n}"), cache_control=MARKER)], {}, []),
        (lambda _: SYSTEM, {}, ["no-marker"]),
        (lambda _: SYSTEM, {"cache_control": MARKER}, ["no-marker"]),
    ],
)
def test_lone_requests_that_share_a_prompt(system, marker, expected):
    recorder = Recorder()
    for n in range(6):
        recorder.send(
            request(U(f"Sort item {n}."), model=BINDING, system=system(n), **marker), [text("Yes.")]
        )
    assert causes(explain(recorder)) == expected


def test_dollars_agree_with_figures_worked_out_by_hand():
    """Sonnet 4.6: $3 a million uncached, $0.30 read, $3.75 and $6 written, $15 out; 1¢ a search."""
    history, log = [U("Go.")], []
    usages = [
        {"cache_creation_input_tokens": 10_000, "cache_creation": {"ephemeral_1h_input_tokens": 4000}},
        {"cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 2000},
        {"cache_creation_input_tokens": 13_000, "server_tool_use": {"web_search_requests": 2}},
    ]
    for n, usage in enumerate(usages):
        reply = {"content": [use(f"t{n}")], "usage": {"input_tokens": 0, "output_tokens": 100, **usage}}
        body = request(*history, model="claude-sonnet-4-6", cache_control=MARKER)
        log.append({"time": 1798891200 + 200 * n * n, "request": body, "response": reply})
        history += [A(use(f"t{n}")), U(res(f"t{n}"))]
    report = explain(log)
    rows = report["conversations"][0]["requests"]
    costs = [0.024 + 0.0225 + 0.0015, 0.003 + 0.0075 + 0.0015, 0.04875 + 0.02 + 0.0015]
    assert [row["cost"] for row in rows] == pytest.approx(costs)
    assert [row["cache_share"] for row in rows] == pytest.approx([0, 10 / 12, 0])
    assert report["usage"]["cost"] == pytest.approx(sum(costs))
    assert (causes(report), report["lost"]) == (["expired"], pytest.approx(12_000 * (3.75 - 0.3) / 1e6))


def test_an_unknown_price_is_null_until_the_user_gives_one(tmp_path):
    recorder = run(always({"model": "claude-mythos-5-1", "cache_control": None}), turns=2)
    report = explain(recorder)
    assert (report["usage"]["cost"], report["lost"], "--prices" in report["notes"][0]) == (None, None, True)
    (tmp_path / "prices.json").write_text(
        '{"claude-mythos-5-1": {"input": 10, "output": 0, "cache_read": 0}}'
    )
    usage = explain(recorder, "--prices", tmp_path / "prices.json")["usage"]
    assert usage["cost"] == pytest.approx(usage["input_tokens"] / 1e5)


def test_without_bodies_it_says_what_cannot_be_told_unless_the_api_told():
    replies = [entry["response"] for entry in run(CLOCK).log]
    report = explain(replies)
    assert (report["causes"], report["unexplained"][0]["requests"]) == ([], [4, 5, 6, 7, 8])
    assert "cannot be told" in report["notes"][0]
    for reply in replies[3:]:
        reply["diagnostics"] = {
            "cache_miss_reason": {"type": "system_changed", "cache_missed_input_tokens": 9}
        }
    report = explain(replies)
    assert (causes(report), report["causes"][0]["tokens"]) == (["system-changed"], 45)
    assert causes(explain([entry["response"] for entry in run(None, None).log])) == []


@pytest.mark.parametrize("name", ["clock", "wide turn", "pause", "no marker", "lost result"])
def test_without_replies_the_documented_rules_stand_in(name):
    change, cause, _, numbers = CAUSES[name]
    report = explain([{key: entry[key] for key in ("time", "request")} for entry in run(change).log])
    assert (causes(report), report["causes"][0]["requests"]) == ([cause], numbers)
    assert "estimates" in report["notes"][0]


def test_without_replies_a_history_that_outgrows_the_window_is_seen():
    messages = [U("Go."), *loop(6, size=50_000)]
    log = [request(*messages[:end], model=MANUAL, cache_control=MARKER) for end in range(3, 14, 2)]
    assert causes(explain(log)) == ["too-long"]


def test_a_log_without_times_or_with_bodies_on_lines_of_their_own():
    log = [body for entry in run(at(4, pause(400))).log for body in (entry["request"], entry["response"])]
    report = explain(log)
    assert (causes(report), report["usage"]["requests"]) == (["expired"], 8)
    assert "no times" in report["causes"][0]["summary"]


@pytest.mark.parametrize(("change", "expected"), [(None, []), (CLOCK, ["system-changed"])])
def test_the_middlewares_own_cuts_are_marked_and_are_no_fault(tmp_path, change, expected):
    recorder = Recorder(middleware=[BudgetMiddleware(5000, log=tmp_path / "log")])
    list(agent(recorder, change and change(recorder), turns=20, thinking=[th()]))
    report = explain(map(json.loads, (tmp_path / "log").read_text().splitlines()))
    (conversation,) = report["conversations"]
    cuts = [mark for row in conversation["requests"] for mark in row["marks"] if mark["kind"] == "cut"]
    assert (causes(report), report["usage"]["requests"]) == (expected, 20)
    assert any("the budget left out" in cut["summary"] and "tool result" in cut["summary"] for cut in cuts)
    if not change:
        assert all(cut["lost"] > 0 for cut in cuts)
        assert causes(explain(recorder)) == ["history-changed"]  # without `original`, the cuts are the app's


def test_errors_that_are_no_fault_of_the_request_and_a_torn_line_are_noted(cli):
    recorder = run()
    busy = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    recorder.log.insert(3, recorder.log[3] | {"status": 529, "response": busy})
    result = cli("explain", input=recorder.text() + '{"request": {"mess')
    assert result.exit_code == 0
    assert all(words in result.stdout for words in ("error 529", "1 entry could not be read", "line 10"))


@pytest.mark.parametrize(
    ("last", "state"),
    [
        ({"type": "error", "error": {"type": "overloaded_error"}}, "broke off: overloaded_error"),
        ({"type": "ping"}, "broke off"),
    ],
)
def test_a_stream_that_broke_off_is_billed_and_says_so(last, state):
    start = {
        "type": "message_start",
        "message": {"model": BINDING, "content": [], "usage": {"input_tokens": 9}},
    }
    sse = "".join(f"data: {json.dumps(event)}\n\n" for event in (start, last))
    report = explain([{"request": request(U("Go.")), "status": 200, "sse": sse}])
    (row,) = report["conversations"][0]["requests"]
    assert (row["state"], row["input_tokens"]) == (state, 9)
    assert "1 request failed" in report["notes"][0]


def test_a_refusal_in_new_words_is_shown_as_it_came():
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": "Not on Sundays."}}
    report = explain([{"request": request(U("Go.")), "status": 400, "response": error}])
    assert (report["causes"], "Not on Sundays." in report["unexplained"][0]["summary"]) == ([], True)


def test_the_terminal_shows_causes_first_and_keeps_text_harmless(cli):
    change = always(lambda turn, _: {"system": f"[red]\x1b[2J{turn // 6}\n{SYSTEM}"})
    shown = cli("explain", input=run(change).text()).stdout
    assert (
        shown.index("request 7: `system` changes") < shown.index("now: [red]\\u001b[2J1") < shown.index("░")
    )
    assert "\x1b" not in shown


def test_claude_codes_billing_line_is_no_change():
    log = run().log
    plain = explain(log)
    for number, entry in enumerate(log):
        entry["request"]["system"] = [text(f"x-anthropic-billing-header: cch={number};"), text(SYSTEM)]
    usage = log[4]["response"]["usage"]
    usage["cache_creation_input_tokens"] += usage.pop("cache_read_input_tokens")
    log[4]["time"] += 400
    assert (causes(plain), causes(explain(log))) == ([], ["expired"])


@pytest.mark.parametrize("marker", [None, MARKER])
@pytest.mark.parametrize(("change", "expected"), [(CLOCK, ["system-changed"]), (None, [])])
def test_a_server_that_reports_reads_and_no_writes(marker, change, expected):
    log = run(change).log
    for entry in log:
        usage = entry["response"]["usage"]
        read = usage["cache_read_input_tokens"] // 128 * 128 or 20
        total = usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
        entry["response"]["usage"] = {"input_tokens": total - read, "cache_read_input_tokens": read}
        entry["request"]["cache_control"] = marker
    report = explain(log)
    assert causes(report) == expected
    assert [item["code"] for item in report["advice"]] == ["fixed-system"] * len(expected)


def speak(history, _):
    history += [A("Done."), U("Now do the next one.")]


@pytest.mark.parametrize("as_transcript", [False, True])
@pytest.mark.parametrize(("model", "expected"), [(MANUAL, ["thinking-dropped"]), (BINDING, [])])
def test_a_users_turn_after_thinking_misses_on_a_model_that_drops_it(model, expected, as_transcript):
    def change(recorder):
        return lambda turn, history: at(5, speak)(recorder)(turn, history) or {"model": model}

    log = run(change, thinking=[th()], size=3000).log
    report = explain([transcript_of(log)] if as_transcript else log)
    assert causes(report) == expected
    for cause in report["causes"]:
        assert (cause["requests"], cause["path"]) == ([6], "messages[1].content[0]")


def transcript_of(log):
    messages = [*log[-1]["request"]["messages"], A(*log[-1]["response"]["content"])]
    replies = [
        {"index": len(e["request"]["messages"]), "usage": e["response"]["usage"], "time": e["time"]}
        for e in log
    ]
    return {"model": log[-1]["request"]["model"], "messages": messages, "replies": replies}


def session(misses, turns=(), read=0, timed=True, model=BINDING, thinking=(), shrinks=False):
    """30 requests, after 10,000 tokens of prompt and tools. The user speaks at `turns`."""
    messages, replies, cached = [U("Go.")], [], 0
    for number in range(1, 31):
        total, kept = 9700 + 300 * number, read if number in misses else cached
        total -= 2000 * (shrinks and number >= min(misses))
        usage = {"cache_read_input_tokens": kept, "cache_creation_input_tokens": total - kept}
        replies.append(
            {
                "index": len(messages),
                "usage": {"input_tokens": 0, **usage},
                "time": (timed and number) or None,
            }
        )
        thought, cached = [th(f"s{number}")] * (number in thinking), total
        step = [A("Done."), U(prose(280, number))] if number + 1 in turns else loop_step(number, thought)
        messages += step
    return [{"model": model, "messages": messages, "replies": replies}]


def loop_step(number, thought):
    return [A(*thought, use(f"t{number}")), U(res(f"t{number}", prose(250, number)))]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (session({10, 20}, turns={10, 20, 25}), "prefix-changed"),
        (session({10}, turns={10, 20}, read=8000), "prefix-changed"),
        (session({10}, turns={10}, model="claude-opus-4-5", thinking={10}), "model-changed"),
        (session({20}, read=12_000, shrinks=True), "history-changed"),
    ],
    ids=["always at the user's turns", "the cache was there", "thinking switched on", "it shrank"],
)
def test_a_miss_in_a_transcript_is_named_by_its_evidence(log, cause):
    assert causes(explain(log)) == [cause]


@pytest.mark.parametrize(
    ("log", "path", "words"),
    [
        (session({10}, turns={10}), "system", "none of the 12,400 tokens"),
        (session({10, 20}, turns={5}, read=8000), "system", "after the first 8,000 of 12,400 tokens"),
        (session({20}, read=12_400), "messages[18]", "in `messages[18]`"),
        (session({10, 20}, turns=range(31), read=8000), "system", "the system prompt and tools"),
        (session({10, 20}, turns={10, 20}, timed=False), "system", "none of"),
    ],
    ids=["once", "in a tool loop", "midway", "the user always speaks", "it may have expired"],
)
def test_a_miss_with_no_evidence_stays_unknown_and_says_where_the_prefix_broke(log, path, words):
    report = explain(log)
    (unknown,) = report["unexplained"]
    assert (report["causes"], report["advice"], unknown["path"]) == ([], [], path)
    assert words in unknown["summary"]


@pytest.mark.parametrize("start", ["", 'data: {"type":"message_start","message":{"content":[]}}\n\n'])
@pytest.mark.parametrize(
    "event",
    [
        'event: error\ndata: {"code":500,"message":"No slot.","type":"server_error"}',
        'error: {"code":500,"message":"No slot.","type":"server_error"}',
        'data: {"error":{"code":500,"message":"No slot.","type":"server_error"}}',
    ],
)
def test_a_bare_error_event_is_named(start, event):
    report = explain([{"request": request(U("Go.")), "status": 200, "sse": f"{start}{event}\n\n"}])
    assert causes(report) == ["broken-stream"]
    assert 'server_error "No slot."' in report["causes"][0]["summary"]


def test_a_stream_that_was_cut_off_in_an_event_is_billed():
    entry = run(stream=True, turns=1).log[0]
    report = explain([entry | {"sse": entry["sse"][:-200]}])
    assert (causes(report), report["usage"]["total_input_tokens"] > 1000) == (["broken-stream"], True)


def test_a_log_of_the_last_release_opens_and_its_broken_stream_is_named():
    report = explain((Path(__file__).parents[1] / "data" / "log-format-1.jsonl").read_text("utf-8"))
    assert (causes(report), report["records"]["read"], report["unread"]) == (["broken-stream"], 7, 0)
    assert 'overloaded_error "Overloaded"' in report["causes"][0]["summary"]
    assert any(mark["kind"] == "cut" for row in rows_of(report) for mark in row["marks"])


def test_a_log_of_failures_says_so_at_once(cli):
    error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down."}}
    shown = cli(
        "explain", input=lines({"request": request(U("Go.")), "status": 429, "response": error})
    ).stdout
    assert shown.splitlines()[0].endswith("but 1 request failed.")


def test_the_managers_names_tell_conversations_and_accounts_apart(cli, tmp_path):
    budgets = BudgetMiddleware(log=tmp_path / "log")
    recorder = Recorder(middleware=[budgets])
    for name, account, task in [("a", "ada", "Go."), ("b", "bob", "Go."), ("a", "ada", "A subagent's task.")]:
        with budgets.scope(f"chat-{name}", account=account):
            list(agent(recorder, turns=3, task=task))
    log = (tmp_path / "log").read_text()
    report = explain(log)
    found = [(each["name"], each["account"], each["usage"]["requests"]) for each in report["conversations"]]
    assert (causes(report), found) == ([], [("chat-a", "ada", 6), ("chat-b", "bob", 3)])
    for account in report["accounts"]:
        assert account["usage"]["cost"] == pytest.approx(budgets.usage(account["name"]).cost)
    for command in (["explain"], ["replay", "--window", 9000]):
        assert "chat-b (account bob)" in cli(*command, input=log).stdout


def test_a_request_for_a_summary_is_billed_and_is_no_step_of_the_conversation():
    log = run().log
    asking = {**log[4]["request"], "messages": [*log[4]["request"]["messages"], U("Sum it up.")]}
    log.insert(5, {**log[4], "request": asking, "purpose": "summary"})
    report = explain(log)
    assert (causes(report), len(report["conversations"])) == ([], 1)
    assert [(row["number"], row["cost"] > 0) for row in rows_of(report) if row["state"]] == [(6, True)]


def test_conversations_in_a_folder_are_named_by_their_files(cli, tmp_path):
    (tmp_path / "monday.jsonl").write_text(run(task="One.", turns=2).text())
    (tmp_path / "tuesday.json").write_text(json.dumps(session(())[0]))
    (tmp_path / "package.json").write_text('{"name": "app"}')
    shown = cli("explain", tmp_path).stdout
    assert {"monday.jsonl", "tuesday.json"} <= set(shown.splitlines())
    assert "Skipped 1 file" in shown
    assert "Conversation 1" not in shown


def clock_after_the_marker(written):
    """Return a log with no reads, whose only marker is before a clock. `written` is "marked" or "whole"."""
    fields = {"cache_control": None, "tools": [TOOLS[0] | {"description": SYSTEM, "cache_control": MARKER}]}
    log = run(always(lambda turn, _: fields | {"system": f"It is 12:0{turn}. {prose(200)}"}), turns=4).log
    for entry in log:
        usage = entry["response"]["usage"]
        marked = usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
        whole = marked + usage["input_tokens"]
        writes = {"marked": marked, "whole": whole}[written]
        entry["response"]["usage"] = {"input_tokens": whole - writes, "cache_creation_input_tokens": writes}
    return log


def test_a_change_after_the_last_marker_is_the_cause_if_the_server_cached_that_far():
    report = explain(clock_after_the_marker("whole"))
    assert causes(report) == ["system-changed"]
    assert report["causes"][0]["requests"] == [2, 3, 4]


def test_a_change_after_all_that_was_cached_is_neither_blamed_nor_denied():
    report = explain(clock_after_the_marker("marked"))
    assert report["causes"] == []
    assert "nothing changed in the marked part" in report["unexplained"][0]["summary"]

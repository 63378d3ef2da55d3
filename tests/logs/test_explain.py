"""`explain` on logs with one known cause each."""

import json

import pytest
from build import BINDING, MANUAL, A, U, loop, prose, request, res, text, th, use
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


@pytest.fixture
def explain(cli):
    def report(log, *options):
        content = log.text() if isinstance(log, Recorder) else "\n".join(map(json.dumps, log))
        result = cli("explain", "--json", *options, input=content)
        report = json.loads(result.stdout)
        assert result.exit_code == (not report["ok"]) == bool(report["causes"] or report["unexplained"])
        return report

    return report


def causes(report):
    assert report["unexplained"] == []
    return [cause["cause"] for cause in report["causes"]]


@pytest.mark.parametrize("name", CAUSES)
def test_one_known_cause_is_named_and_no_other(explain, name):
    change, cause, path, numbers = CAUSES[name]
    report = explain(run(change))
    assert (causes(report), len(report["conversations"])) == ([cause], 1)
    (found,) = report["causes"]
    assert (found["path"], found["requests"]) == (path, numbers)
    assert found["remedy"]
    assert (found["lost"] > 0) == (found["kind"] == "miss")


@pytest.mark.parametrize("name", sorted(CAUSES.keys() - {"pause"}))
def test_an_interleaved_conversation_with_the_same_opening_is_not_blamed(explain, name):
    change, cause, _, numbers = CAUSES[name]
    report = explain(run(None, change, task="Do the task."))
    assert causes(report) == [cause]
    numbers = numbers[name == "reminder" :]  # its second request reads the other's opening
    assert report["causes"][0]["requests"] == [2 * number for number in numbers]
    found = [[row["number"] for row in each["requests"]] for each in report["conversations"]]
    assert found == [[*range(1, 17, 2)], [*range(2, 17, 2)]]


def test_two_causes_come_dearest_first(explain):
    report = explain(run(at(5, edit), CLOCK))
    assert causes(report) == ["system-changed", "history-changed"]
    assert [cause["conversations"] for cause in report["causes"]] == [[2], [1]]
    assert "It is 12:00" in report["causes"][0]["before"]
    assert "It is 12:01" in report["causes"][0]["after"]


def test_stale_thinking_is_traced_to_the_change(explain):
    report = explain(run(CLOCK, thinking=[th()]))
    assert causes(report) == ["stale-thinking"]
    assert (report["causes"][0]["path"], report["causes"][0]["requests"]) == ("system", [4, 5, 6, 7, 8])


def test_a_marker_that_leaves_most_of_the_history_uncached(explain):
    report = explain(run(EARLY, size=1000))
    assert (causes(report), report["causes"][0]["path"]) == (["no-marker"], "system[0]")
    assert causes(explain(run(EARLY, size=20))) == []


def test_keys_in_another_order_are_told_from_a_lost_entry(explain):
    log = run(at(4, pause(400))).log
    for entry in log:
        entry["time"] = 1798891200
        entry["request"]["tools"][0]["input_schema"] = {"type": "object", "properties": {}}
    assert causes(explain(log)) == ["expired"]
    for entry in log[4:]:
        entry["request"]["tools"][0]["input_schema"] = {"properties": {}, "type": "object"}
    assert causes(explain(log)) == ["tools-changed"]


def test_an_overflow_is_named(explain):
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
def test_a_healthy_log_names_no_cause(explain, name):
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
def test_lone_requests_that_share_a_prompt(explain, system, marker, expected):
    recorder = Recorder()
    for n in range(6):
        recorder.send(
            request(U(f"Sort item {n}."), model=BINDING, system=system(n), **marker), [text("Yes.")]
        )
    assert causes(explain(recorder)) == expected


def test_dollars_agree_with_figures_worked_out_by_hand(explain):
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


def test_an_unknown_price_is_null_until_the_user_gives_one(explain, tmp_path):
    recorder = run(always({"model": "claude-mythos-5-1", "cache_control": None}), turns=2)
    report = explain(recorder)
    assert (report["usage"]["cost"], report["lost"], "--prices" in report["notes"][0]) == (None, None, True)
    (tmp_path / "prices.json").write_text(
        '{"claude-mythos-5-1": {"input": 10, "output": 0, "cache_read": 0}}'
    )
    usage = explain(recorder, "--prices", tmp_path / "prices.json")["usage"]
    assert usage["cost"] == pytest.approx(usage["input_tokens"] / 1e5)


def test_without_bodies_it_says_what_cannot_be_told_unless_the_api_told(explain):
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
def test_without_replies_the_documented_rules_stand_in(explain, name):
    change, cause, _, numbers = CAUSES[name]
    report = explain([{key: entry[key] for key in ("time", "request")} for entry in run(change).log])
    assert (causes(report), report["causes"][0]["requests"]) == ([cause], numbers)
    assert "estimates" in report["notes"][0]


def test_without_replies_a_history_that_outgrows_the_window_is_seen(explain):
    messages = [U("Go."), *loop(6, size=50_000)]
    log = [request(*messages[:end], model=MANUAL, cache_control=MARKER) for end in range(3, 14, 2)]
    assert causes(explain(log)) == ["too-long"]


def test_a_log_without_times_or_with_bodies_on_lines_of_their_own(explain):
    log = [body for entry in run(at(4, pause(400))).log for body in (entry["request"], entry["response"])]
    report = explain(log)
    assert (causes(report), report["usage"]["requests"]) == (["expired"], 8)
    assert "no times" in report["causes"][0]["summary"]


@pytest.mark.parametrize(("change", "expected"), [(None, []), (CLOCK, ["system-changed"])])
def test_the_middlewares_own_cuts_are_marked_and_are_no_fault(explain, tmp_path, change, expected):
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
    assert all(words in result.stdout for words in ("error 529", "1 record could not be read", "line 10"))


@pytest.mark.parametrize(
    ("last", "state"),
    [
        ({"type": "error", "error": {"type": "overloaded_error"}}, "broke off: overloaded_error"),
        ({"type": "ping"}, "broke off"),
    ],
)
def test_a_stream_that_broke_off_is_billed_and_says_so(explain, last, state):
    start = {
        "type": "message_start",
        "message": {"model": BINDING, "content": [], "usage": {"input_tokens": 9}},
    }
    sse = "".join(f"data: {json.dumps(event)}\n\n" for event in (start, last))
    report = explain([{"request": request(U("Go.")), "status": 200, "sse": sse}])
    (row,) = report["conversations"][0]["requests"]
    assert (row["state"], row["input_tokens"]) == (state, 9)
    assert "1 request failed" in report["notes"][0]


def test_a_refusal_in_new_words_is_shown_as_it_came(explain):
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

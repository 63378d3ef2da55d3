"""Where `explain` says that the money went, and what it advises."""

import pytest
from build import A, U, image, prose, request, res, text, th, use
from reports import explain, lines
from runs import MARKER, SYSTEM, Recorder, run

HOUR = MARKER | {"ttl": "1h"}


def costs(report, table):
    return {row["name"]: row["cost"] for row in report["bill"][table]}


def mixed_run():
    recorder, history = Recorder(), [U("Go.")]
    for turn, result in enumerate([prose(4000), [text("A page."), image(1000, 1000)], "ok", "ok"]):
        call = use(f"t{turn}", name=["read", "look", "ls", "ls"][turn], input={"path": f"file{turn}"})
        body = request(*history, model="claude-opus-5-6", system=SYSTEM, cache_control=MARKER)
        tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("read", "look", "ls")]
        history += [
            A(*recorder.send(body | {"tools": tools}, [th(), text("Next."), call])),
            U(res(call["id"], result)),
        ]
    return recorder.log


def with_searches():
    log = mixed_run()
    log[-1]["response"]["usage"] |= {"server_tool_use": {"web_search_requests": 3}, "service_tier": "batch"}
    log[-1]["response"]["usage"]["iterations"] = [
        {"type": "message", "input_tokens": 9000, "output_tokens": 10},
        {"type": "message", "input_tokens": 12_000, "output_tokens": 10},
    ]
    return log


LOGS = {
    "whole": mixed_run,
    "server tools": with_searches,
    "replies alone": lambda: [entry["response"] for entry in mixed_run()],
    "requests alone": lambda: [entry["request"] for entry in mixed_run()],
}


@pytest.mark.parametrize("name", LOGS)
def test_the_parts_add_up_to_the_logs_usage(name):
    report = explain(LOGS[name]())
    usage = report["usage"]
    for table in ("by_price", "by_content"):
        assert sum(costs(report, table).values()) == pytest.approx(usage["cost"]) == report["bill"]["cost"]
        tokens = sum(row["tokens"] for row in report["bill"][table])
        assert tokens == usage["total_input_tokens"] + usage["output_tokens"]
        assert min(costs(report, table).values()) >= 0


def test_each_kind_of_content_has_its_row():
    tokens = {row["name"]: row["tokens"] for row in explain(mixed_run())["bill"]["by_content"]}
    assert {"system prompt", "tool definitions", "thinking", "results of ls", "output"} <= tokens.keys()
    assert tokens["media"] == pytest.approx(2 * 36 * 36, rel=0.1)
    assert tokens["results of look"] < 100 < 3 * 4000 < tokens["results of read"] * 1.1


def test_the_bill_agrees_with_figures_worked_out_by_hand():
    """Sonnet 4.6: $3 a million uncached, $0.30 read, $3.75 written, $15 out."""
    history, log = [U("Go.")], []
    for turn, (read, written) in enumerate([(0, 10), (10, 10_000), (10_010, 50), (10_060, 50)]):
        usage = {"input_tokens": 0, "output_tokens": 100}
        usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        body = request(*history, model="claude-sonnet-4-6", cache_control=MARKER)
        log.append({"request": body, "response": {"content": [use(f"t{turn}")], "usage": usage}})
        history += [A(use(f"t{turn}")), U(res(f"t{turn}", "ok" if turn else prose(10_000)))]
    report = explain(log)
    expected = {"cache writes": 10_110 * 3.75e-6, "cache reads": 20_080 * 0.3e-6, "output": 400 * 15e-6}
    assert costs(report, "by_price") == pytest.approx(expected)
    item = report["bill"]["costliest"][0]
    assert (item["name"], item["excerpt"], item["request"], item["times_sent"]) == (
        "read result",
        "a.py",
        2,
        3,
    )
    assert item["cost"] == pytest.approx(10_000 * (3.75 + 0.3 + 0.3) / 1e6, rel=0.02)


def test_a_model_with_no_price_has_its_tokens_shown(cli):
    recorder = run(lambda _: lambda *_: {"model": "my-model"}, turns=2)
    report = explain(recorder)
    assert (report["bill"]["cost"], report["advice"]) == (None, [])
    assert "Tokens by content" in cli("explain", input=recorder.text()).stdout


def paused(at, **fields):
    def change(recorder):
        def each_turn(turn, _):
            recorder.server.now += 600 * (turn in at)
            return {key: value(turn) if callable(value) else value for key, value in fields.items()}

        return each_turn

    return change


def clock(turn):
    return f"It is 12:0{turn}.\n{SYSTEM}"


OFTEN = range(1, 8)
TRIALS = {  # the run, and the same with the advice taken
    "cache-1h": (paused(OFTEN), paused(OFTEN, cache_control=HOUR)),
    "cache-5m": (paused((), cache_control=HOUR), paused(())),
    "add-markers": (paused((), cache_control=None), paused(())),
    "remove-markers": (paused(OFTEN), paused(OFTEN, cache_control=None)),
    "fixed-system": (paused((), system=clock), paused((), system=clock(0))),
}


@pytest.mark.parametrize("code", TRIALS)
def test_advice_saves_what_it_says_when_it_is_taken(code):
    before, after = (explain(run(change)) for change in TRIALS[code])
    saving = next(item["saving"] for item in before["advice"] if item["code"] == code)
    assert saving == pytest.approx(before["usage"]["cost"] - after["usage"]["cost"], rel=0.03)
    assert code not in [item["code"] for item in after["advice"]]


@pytest.mark.parametrize(
    ("change", "taken", "cause"),
    [
        (paused([2]), paused([2], cache_control=HOUR), "expired"),
        (paused(OFTEN, cache_control=None), paused(OFTEN), "no-marker"),
    ],
)
def test_a_remedy_that_would_raise_the_bill_is_not_given(cli, change, taken, cause):
    recorder, turns = run(change, turns=8, size=900), explain(run(taken, turns=8, size=900))
    report = explain(recorder)
    assert turns["usage"]["cost"] > report["usage"]["cost"]
    assert ([each["cause"] for each in report["causes"]], report["advice"]) == ([cause], [])
    assert "would not pay" in report["causes"][0]["remedy"]
    assert "1h" not in cli("explain", input=recorder.text()).stdout


@pytest.mark.parametrize("width", [40, *(pytest.param(n, marks=pytest.mark.slow) for n in (80, 120))])
def test_the_first_screen_answers_and_fits_the_terminal(cli, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr("token_budget_anthropic.cli.layout.is_terminal", lambda: True)
    shown = cli("explain", input=run(TRIALS["cache-1h"][0], turns=70, size=20).text()).stdout.splitlines()
    assert max(map(len, shown)) <= width
    assert all(words in "\n".join(shown[:24]) for words in ("lost", "cache writes", "system prompt"))


@pytest.mark.parametrize(
    ("is_terminal", "variables", "has_styles"),
    [
        (True, {}, True),
        (True, {"NO_COLOR": "1"}, False),
        (True, {"TERM": "dumb"}, False),
        (False, {}, False),
        (False, {"FORCE_COLOR": "1"}, True),
        (True, {"FORCE_COLOR": "1", "NO_COLOR": "1"}, False),
    ],
)
def test_styles_go_only_where_they_are_wanted(cli, monkeypatch, is_terminal, variables, has_styles):
    monkeypatch.setattr("token_budget_anthropic.cli.terminal.is_terminal", lambda: is_terminal)
    for name, value in ({"TERM": "xterm", "NO_COLOR": "", "FORCE_COLOR": ""} | variables).items():
        monkeypatch.setenv(name, value)
    assert ("\x1b[" in cli("explain", input=run(turns=2).text()).stdout) == has_styles


def test_names_from_the_log_stay_text(cli):
    name = "[red]\x1b[2J\nNo request was"
    log = run(turns=2).log
    log[1]["request"]["messages"][1]["content"][1]["name"] = name
    content = lines(*(entry | {"conversation": name, "account": name} for entry in log))
    shown = cli("explain", "--all", input=content).stdout
    assert "\x1b" not in shown
    assert "[red]\\u001b[2J\\nNo request was" in shown
    assert not any(line.startswith("No request was") for line in shown.splitlines()[1:])

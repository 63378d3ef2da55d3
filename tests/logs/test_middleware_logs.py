"""`explain` on the middleware's own log. That it stops marking what changes must not hide the cause."""

import json

import pytest
import runs
from build import U, text
from reports import causes, explain
from scenarios.test_cache_costs import HABITS, LONG_PAUSES, MANUAL, MARK, Run, agent, chat, clock

from token_budget_anthropic.budget import marking
from token_budget_anthropic.manager import log
from token_budget_anthropic.middleware import BudgetMiddleware

TOOL = {"name": "read", "input_schema": {}}
CAUSES = {
    "a clock in the system prompt": "system-changed",
    "a clock behind tools": "system-changed",
    "two system prompts in turn": "system-changed",
    "a clock in a block of its own": None,  # most of each request is still read
    "other tools each turn": "tools-changed",
    "a clock at the start of a chat": "history-changed",
    "a sliding window": "history-changed",
    "a window on a long history": "history-changed",
    "an option that changes": "model-changed",
}
BY_DEFAULT = ("a clock behind tools", "other tools each turn", "a sliding window", "an option that changes")


@pytest.fixture
def logged(tmp_path, monkeypatch):
    """Return a function that runs a habit through the middleware, and explains the log."""

    def report(habit, pause=1, turns=12, **options):
        run, path = Run("one worker"), tmp_path / "log"
        path.unlink(missing_ok=True)
        run.middleware = BudgetMiddleware(log=path, on_event=run.events.append, **options)
        for module in (log, marking):
            monkeypatch.setattr(module, "time", lambda: 1798891200 + run.api.now)
        run.cost(habit, turns, lambda _: pause)
        return explain(path.read_text())

    return report


def savings(report):
    return {item["code"]: item["saving"] for item in report["advice"]}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in BY_DEFAULT else pytest.mark.slow) for name in CAUSES]
)
def test_the_cause_is_what_changes_and_not_the_marker_that_was_withheld(logged, name):
    report = logged(HABITS[name][0])
    assert causes(report) == ([CAUSES[name]] if CAUSES[name] else [])
    assert "add-markers" not in savings(report)


def test_a_clock_in_a_short_prompt_is_named_and_fixing_it_saves_what_is_promised(logged):
    report = logged(lambda n: {"system": clock(n), "tools": [TOOL], "messages": agent(n)})
    fixed = logged(lambda n: {"system": clock(0), "tools": [TOOL], "messages": agent(n)})
    assert causes(report) == ["system-changed"]
    assert "BudgetMiddleware" not in json.dumps([report["causes"], report["advice"]])
    saved = report["usage"]["cost"] - fixed["usage"]["cost"]
    assert savings(report)["fixed-system"] == pytest.approx(saved, rel=0.1)


@pytest.mark.parametrize("name", ["a chat", "lone requests"])
def test_pauses_are_still_the_cause_after_the_markers_have_stopped(logged, name):
    report, longer = logged(LONG_PAUSES[name], 600), logged(LONG_PAUSES[name], 600, cache="1h")
    assert causes(report) == ["expired"]
    saved = report["usage"]["cost"] - longer["usage"]["cost"]
    assert savings(report)["cache-1h"] == pytest.approx(saved, rel=0.25)


def test_where_the_middleware_chose_to_add_no_marker_the_remedy_is_a_marker_of_ones_own(logged):
    report = logged(HABITS["two questions on each document"][0])
    assert causes(report) == ["no-marker"]
    assert "your own `cache_control`" in report["causes"][0]["remedy"]
    assert "use `BudgetMiddleware`" not in json.dumps(report["advice"])


def test_an_app_with_a_clock_and_no_markers_is_told_that_it_needs_both_changes(logged):
    report = logged(HABITS["a clock in the system prompt"][0], turns=4, cache=False)
    assert causes(report) == ["system-changed"]
    assert "needs a cache marker" in report["causes"][0]["remedy"]
    assert "needs a cache marker" in report["advice"][0]["summary"]


def test_markers_are_still_advised_where_most_of_the_prompt_comes_before_the_change(logged):
    report = logged(lambda n: {"system": MANUAL, "messages": [U(clock(n)), *chat(n)]}, turns=4, cache=False)
    marked = [text(MANUAL, cache_control=MARK)]
    fixed = logged(lambda n: {"system": marked, "messages": [U(clock(n)), *chat(n)]}, turns=4, cache=False)
    assert causes(report) == ["no-marker"]
    assert 0 < savings(report)["add-markers"] <= 1.05 * (report["usage"]["cost"] - fixed["usage"]["cost"])


def test_nobody_is_told_to_move_a_marker_that_is_already_at_the_end(logged):
    (cause,) = logged(lambda n: {"messages": chat(n, 5)}, turns=4)["causes"]
    assert (cause["cause"], "already covers" in cause["remedy"]) == ("too-short", True)


def test_what_the_library_wrote_is_not_billed_as_the_users_text(tmp_path):
    path = tmp_path / "log"
    recorder = runs.Recorder(middleware=[BudgetMiddleware(10_000, summarize=True, log=path)])
    list(runs.agent(recorder, turns=12, size=900))
    assert '"purpose": "summary"' in path.read_text()
    report = explain(path.read_text())
    tokens = {row["name"]: row["tokens"] for row in report["bill"]["by_content"]}
    assert tokens["user text"] < 15 * report["usage"]["requests"] < tokens["records and summaries"]

"""What outlasts the messages that it came in: conclusions, failures, short results, plans and kept tools."""

import json
import re

import pytest
from build import BINDING, MANUAL, NON_BINDING, A, U, blocks_in, budget_of, prose, request, res, sent, th, use
from server import Server, check
from test_record import call, lines, notes, work

from token_budget_anthropic import (
    BudgetExceededError,
    TokenBudget,
    fit_request,
    from_anthropic_error,
    from_anthropic_response,
)

REPORT = [f"Cause {n}: the worker pool_{n} closes its socket before the reply is flushed." for n in range(20)]


def narrated(count, start=0):
    says = "Now let me look at module_{}.py to see how the handlers in it are put together."
    steps = range(start, start + count)
    return [m for n in steps for m in call(f"n{n}", "read", prose(400, n), says.format(n), path="src/a.py")]


def grown(history, window, **options):
    """Return the last request of a budget that was fitted, saved and loaded at each turn."""
    budget = TokenBudget(window, **options)
    for end in (at + 1 for at, message in enumerate(history) if message["role"] == "user"):
        body = budget.fit(request(*history[:end]))
        check(body)
        if end % 10 == 1:
            budget = TokenBudget.deserialize(json.loads(json.dumps(budget.serialize())))
    return body["messages"]


def results(messages):
    return {block["tool_use_id"]: block.get("content") for block in blocks_in(messages, "tool_result")}


def outside_results(messages):
    return json.dumps([block for block in blocks_in(messages) if block["type"] != "tool_result"])


def test_conclusions_outlast_narration():
    messages = grown([U("Why?"), *narrated(20), A("\n".join(REPORT)), U("Fix it."), *narrated(90, 20)], 6000)
    record = "\n".join(notes(messages))
    assert [sentence for sentence in REPORT if sentence not in record] == []
    assert record.count("Now let me") < 25


def test_a_finding_stays_without_the_announcement_that_follows_it(fit):
    says = "The lexer drops the last token. Now let me open the parser."
    history = [*call("a", "read", prose(400), says, path="lexer.py"), *narrated(90)]
    assert "you: «The lexer drops the last token. …»" in lines(fit(U("Task."), *history, window=5000))


def test_a_report_that_cannot_stay_whole_keeps_its_start_and_shows_the_gap(fit):
    report = " ".join(f"Check {n} passed on host_{n}." for n in range(900))
    (line,) = [
        s for s in lines(fit(U("Go."), A(report), U("Next."), *narrated(9), window=5000)) if "Check" in s
    ]
    assert line.startswith("you: «Check 0 passed on host_0. Check 1 ")
    assert line.endswith("…»")


@pytest.mark.parametrize("flagged", [True, False], ids=["flagged", "hidden by a pipe"])
def test_the_line_that_says_why_a_command_failed_stays_in_its_result(flagged):
    why = "ImportError: cannot import name 'parse_file' from 'reader'"
    failed = call(
        "f", "run", f"{prose(700, 'a')}\n{why}\n{prose(700, 'b')}", failed=flagged, command="make test"
    )
    messages = grown([U("Task."), *failed, *work(60, size=400)], 6000)
    assert failed[0] in messages
    assert why in results(messages)["f"]
    assert len(results(messages)["f"]) < 800
    assert results(messages)["f"].count("left out") == 1
    assert "parse_file" not in outside_results(messages)


def test_an_error_that_comes_again_and_again_stays_once(fit):
    tries = [
        m for n in range(30) for m in call(f"f{n}", "run", "Error: no key", failed=True, command=f"go {n}")
    ]
    messages = fit(U("Task."), *tries, *work(60, size=400), window=6000)
    assert [*results(messages).values()].count("Error: no key") == 1


def test_an_answer_that_the_user_gave_through_a_tool_stays_among_many_short_results():
    asked = call("q", "ask", "The second one.", question="Shall I use Redis or Postgres?")
    chores = [
        message
        for n in range(70)
        for message in (*call(f"c{n}", "run", f"Job {n * 977} done.", command=f"job {n}"), *work(1, n, 400))
    ]
    messages = grown([U("Task."), *asked, *chores], 6000)
    assert (asked[0] in messages, asked[1] in messages) == (True, True)


def test_one_of_several_parallel_calls_stays_alone_with_its_arguments_as_they_were(fit):
    create = use("b", name="create_ticket", input={"title": "Slow start", "labels": ["bug"]})
    exchange = A("Two things.", use("a"), create), U(res("a", prose(900)), res("b", "Created OPS-4417"))
    messages = fit(U("Task."), *exchange, *work(40, size=400), window=6000)
    assert (A(create) in messages, U(res("b", "Created OPS-4417")) in messages) == (True, True)
    assert lines(messages)[0].startswith("called read a.py")


def test_a_report_in_prose_outlasts_newer_logs(fit):
    words = "The retry loop hides the first error from the caller, and so the logs name the wrong host. " * 12
    review = call("r", "delegate", words, prompt="Review the client")
    assert review[1] in fit(U("Task."), *review, *work(40, size=400), window=8000)


@pytest.mark.parametrize(
    "plan",
    [
        lambda n: {"steps": [{"do": f"Port part {n}", "done": False}, {"do": "Test it", "done": False}]},
        lambda n: {"text": f"1. Port part {n}\n2. Test it"},
        lambda n: {"path": "PLAN.md", "text": f"- [x] Port part {n}\n- [ ] Test it"},
    ],
    ids=["list", "text", "checklist in a file"],
)
def test_the_latest_plan_stays_and_earlier_ones_go(plan):
    old, latest = (call(f"p{n}", "anything", "Saved.", **plan(n)) for n in (1, 2))
    messages = grown([U("Task."), *old, *work(3), *latest, *work(60, 3, 400)], 6000)
    assert (old[0] in messages, latest[0] in messages) == (False, True)


def test_a_small_edit_is_listed_with_its_new_line(fit):
    old = f"{prose(200)}\nretries = 3"
    edit = call("e", "patch", "", path="conf/app.toml", before=old, after=old.replace("= 3", "= 8"))
    record = lines(fit(U("Task."), *edit, *work(30, size=400), window=6000))
    assert {"called patch conf/app.toml", "called patch app.toml | after=… retries = 8"} <= {*record}


def test_paths_are_listed_under_the_folder_that_they_share(fit):
    paths = [f"/home/dev/projects/shop/{name}" for name in ("src/cart.py", "src/tax.py", "tests/test_tax.py")]
    reads = [m for n, path in enumerate(paths) for m in call(f"r{n}", "open", prose(400, n), path=path)]
    listed = "called open, in /home/dev/projects/shop/: src/cart.py, src/tax.py, tests/test_tax.py"
    assert listed in lines(fit(U("Task."), *reads, *work(40, size=400), window=6000))


@pytest.mark.parametrize("model", [BINDING, MANUAL, NON_BINDING])
def test_findings_leave_every_request_valid_for_a_model_that_thinks(model):
    server, budget, messages = Server(), TokenBudget(6000), [U("Task.")]
    options = {"thinking": {"type": "enabled", "budget_tokens": 1024}} if model == MANUAL else {}
    for n in range(60):
        body = budget.fit(request(*messages, model=model, max_tokens=2000, **options))
        calls = [use(f"a{n}"), use(f"b{n}", name="run", input={"command": f"job {n}"})]
        reply = server.reply(body, [th(), *([{"type": "text", "text": "Done."}] if n % 9 == 8 else calls)])
        from_anthropic_response(reply, budget)
        answer = U(
            res(f"a{n}", prose(400, n)), res(f"b{n}", f"Error: port {n * 977} is taken", is_error=True)
        )
        messages += [A(*reply["content"]), U("Go on.") if n % 9 == 8 else answer]
    assert any(f"a{id[1:]}" not in results(body["messages"]) for id in results(body["messages"]))


@pytest.mark.parametrize(
    "arguments",
    [lambda n: {"skill": ["pdf", "slides", "sheets"][n]}, lambda n: {"path": f"memory/{n}.md"}, lambda _: {}],
    ids=["skills", "files", "no arguments"],
)
def test_all_exchanges_of_a_kept_tool_stay_if_they_fit(arguments):
    kept = [m for n in range(3) for m in call(f"k{n}", "load", prose(500, n), **arguments(n))]
    messages = grown([U("Task."), *kept, *work(50, size=400)], 9000, keep_tools=["load"])
    assert [message in messages for message in kept] == [True] * 6


def test_of_a_kept_tool_the_newest_about_each_subject_stays_first():
    paths = ["a.md", "b.md", *["c.md"] * 8]
    views = [m for n, path in enumerate(paths) for m in call(f"k{n}", "view", prose(700, n), path=path)]
    messages = sent(budget_of(U("Task."), *views, *work(30), max_tokens=8000, keep_tools=["view"]))
    assert [id for id in results(messages) if id.startswith("k")] == ["k0", "k1", "k9"]


def test_a_status_block_that_ends_each_turn_stays_once_and_what_was_typed_stays(fit):
    rules = [f"Rule {n}: never touch folder_{n}, whatever the tests or the build may say." for n in range(60)]
    turns = [U(rule, f"<status>Time: 10:{n:02}\n{prose(150)}</status>") for n, rule in enumerate(rules)]
    history = [message for turn in turns for message in (turn, A("Noted."))]
    everything = json.dumps(fit(U("Task."), A("Yes."), *history[:-1], window=8000))
    assert [rule for rule in rules if rule not in everything] == []
    assert "10:59" in everything
    assert everything.count("<status>") < 25  # those that came after the cut


def test_a_status_block_beside_results_does_not_pile_up():
    history = [U("Task.")]
    for n in range(70):
        status = f"<status>Time: 10:{n:02}\n{prose(150)}</status>"
        history += [A(use(f"t{n}")), U(res(f"t{n}", prose(400, n)), *["Use tabs."] * (n == 3), status)]
    everything = json.dumps(grown(history, 8000))
    assert "Use tabs." in everything
    assert everything.count("<status>") < 14


def test_the_reference_to_a_deferred_tool_stays_while_the_tool_is_used():
    schema = {"input_schema": {"type": "object"}}
    tools = [{"name": "find", **schema}, {"name": "read", "defer_loading": True, **schema}]
    loading = call("s", "find", [{"type": "tool_reference", "tool_name": "read"}], query="files")
    assert loading[1] in fit_request(request(U("Task."), *loading, *work(80), tools=tools), 6000)["messages"]
    unused = [m for n in range(80) for m in call(f"o{n}", "find", prose(400, n), path=f"{n}.md")]
    assert (
        loading[1] not in fit_request(request(U("Task."), *loading, *unused, tools=tools), 6000)["messages"]
    )


@pytest.mark.parametrize("tag", ["removed", "conversation-summary"])
def test_a_task_in_our_tags_stays_as_typed(tag):
    task = U({"type": "text", "text": f"<{tag}>\nRestore these lines.\n</{tag}>"})
    assert fit_request(request(task, *work(40)), 5000)["messages"][0] == task
    assert grown([task, *work(40)], 5000)[0] == task


def test_a_note_holds_its_entries_as_data_without_a_second_copy_of_their_text():
    budget = budget_of(U("Why?"), A("\n".join(REPORT)), U("Go on."), *narrated(20), max_tokens=5000)
    budget.get_context()
    budget.commit()
    saved = json.dumps(budget.serialize())
    assert saved.count(REPORT[3]) == 1
    assert saved.count('["said", "msg_2", [') == len(REPORT)


@pytest.mark.parametrize("entries", [[], [0], [0, 1], None])
def test_a_saved_note_whose_entries_are_missing_or_damaged_keeps_its_lines(entries):
    budget = budget_of(U("Task."), A("The cache is stale."), U("Go on."), *work(20), max_tokens=5000)
    budget.get_context()
    budget.commit()
    saved = budget.serialize()
    damaged = re.sub(r'"entries": \[(\d+), \[', r'"entries": [\1, [null, ', json.dumps(saved))
    if entries is not None:
        damaged = json.dumps(
            json.loads(damaged, object_hook=lambda o: o | {"entries": entries} if "entries" in o else o)
        )
    assert damaged != json.dumps(saved)
    budget = TokenBudget.deserialize(json.loads(damaged))
    for message in work(20, 20):
        budget.add_message(**message)
    assert "you: «The cache is stale.»" in lines(sent(budget))


def test_a_chat_goes_on_through_a_gateway_that_takes_few_bytes():
    budget, messages, refusals = TokenBudget(), [], 0
    for n in range(260):
        messages.append(U(f"Question {n}?"))
        while len(json.dumps(body := budget.fit(request(*messages)))) > 30_000:
            refusals += 1
            refusal = {"type": "request_too_large", "message": "Request exceeds the maximum size"}
            assert from_anthropic_error({"type": "error", "error": refusal}, budget)
        answer = {"type": "text", "text": " ".join(f"Réponse {n}.{k} est arrivée." for k in range(12))}
        from_anthropic_response({"content": [answer]}, budget)
        messages.append(A(answer))
    assert 0 < refusals < 25
    assert "Réponse" in "".join(notes(body["messages"]))


@pytest.mark.parametrize("typed", [[], ["Also add tests."]], ids=["alone", "with text beside the result"])
def test_a_note_stands_for_a_newest_call_that_is_larger_than_the_budget(fit, typed):
    before = [U("Task."), *work(3)]
    write = A(use("big", name="write", input={"path": "data.csv", "content": prose(9000)}))
    history = [*before, write, U(res("big", "SECRET RESULT"), *typed)]
    messages = fit(*history, window=5000)
    assert messages[: len(before)] == before
    assert re.fullmatch("called write data.csv; the call was too large.*", lines(messages)[0])
    assert "SECRET" not in json.dumps(messages)
    assert all(words in json.dumps(messages[-1]) for words in typed)
    assert "data.csv" in json.dumps(grown([*history, *work(30, 3)], 5000))


def test_a_pinned_call_that_is_larger_than_the_budget_is_an_error():
    budget = budget_of(U("Task."), *call("big", "write", content=prose(9000)), max_tokens=5000)
    budget.edit_message("big", pinned=True)
    with pytest.raises(BudgetExceededError):
        budget.get_context()


def test_a_failure_is_shown_once_and_with_the_command_that_put_it_right(fit):
    failed = call("f", "run", "fatal: no upstream", failed=True, command="git push")
    retried = call("r", "run", prose(400), command="git push -u origin main")
    chores = [m for n in range(120) for m in call(f"c{n}", "run", prose(400, n), command=f"make part_{n}")]
    messages = fit(U("Task."), *failed, *retried, *chores, window=5000)
    assert failed[1] in messages
    assert [line for line in lines(messages) if "git" in line] == [
        "called run | command=git push -u origin main"
    ]


def test_a_history_of_one_call_that_leaves_no_room_for_its_note_is_an_error(fit):
    exchange = call("w", "write", "Saved.", path="a.py", content=prose(3000))
    with pytest.raises(BudgetExceededError):
        fit(*exchange, window=150)

"""What the commands print uses the docs' words, and says exactly what it means."""

import re

from build import A, U, request, res
from reports import explain, lines, replay
from runs import run

BUSY = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
INVALID = {"type": "error", "error": {"type": "invalid_request_error", "message": "Something new."}}


def test_a_rejection_is_no_refusal_and_a_logs_entry_is_no_record(cli, tmp_path):
    healthy, orphan = run(turns=2).log, {"request": request(U("Go."), A("Yes."), U(res("a")))}
    rejected = {"request": request(U("Hello.")), "status": 400, "response": INVALID}
    faulty = lines(*healthy, orphan, rejected, {"url": "/v1/models", "request": {}}) + "{torn"
    page, shown = tmp_path / "page.html", [cli("explain", "--help").stdout]
    for log in (lines(*healthy), faulty):
        for command in (["explain", "--all"], ["replay", "--window", 500]):
            shown.append(cli(*command, "--html", page, input=log).output)
            shown.append(re.sub(r"(?s)<style>.*</style>|class=\"\w+\"", "", page.read_text()))
    assert re.findall(r"(?i)refus\w*|\brecords?\b|\bmend|manager", " ".join(shown)) == []
    assert [problem["kind"] for problem in explain(faulty)["causes"]] == ["refusal"]


def test_the_demo_speaks_of_no_log_and_no_manager(cli):
    assert not re.search(r"\blog|manager", cli("demo", "--turns", 10).stdout)


def test_a_conversation_that_two_accounts_paid_for_names_both(cli):
    log = [
        entry | {"conversation": "chat", "account": name}
        for entry, name in zip(run(turns=3).log, ["bob", "ada", "bob"], strict=True)
    ]
    (conversation,) = explain(log)["conversations"]
    assert (conversation["account"], conversation["accounts"]) == (None, {"bob": 2, "ada": 1})
    assert "chat (account bob for 2 requests, ada for 1 request)" in cli("explain", input=lines(*log)).stdout


def test_replay_says_which_requests_it_left_out_and_why():
    log = run(turns=2).log
    failed = log[1] | {"status": 529, "response": BUSY}
    log[1:1] = [failed, failed, log[0] | {"purpose": "summary"}, log[0]["response"]]
    assert replay(log, 50_000)["notes"] == [
        "Left out of the replay: requests 2 and 3 (failed), request 4 (asked for a summary) and "
        "request 5 (only the reply is in the log)."
    ]


def test_a_budget_is_never_called_a_window(cli, tmp_path):
    page, log = tmp_path / "page.html", run(turns=6, size=900).text()
    shown = [cli("demo", "--turns", 10).stdout]
    for options in ([], ["--window", 500], ["--window", 5000]):
        shown.append(cli("replay", *options, "--html", page, input=log).output)
        shown.append(re.sub(r"(?s)<style>.*</style>|<[^>]*>", "", page.read_text()))
    assert re.findall(r"(?i).{0,30}(?<!--)window.{0,30}", " ".join(shown)) == []


def test_a_request_for_a_summary_is_labelled_however_it_ends(cli, tmp_path):
    page, log = tmp_path / "page.html", run(turns=2).log
    asked = log[1] | {"purpose": "summary"}
    log += [asked, asked | {"status": 400, "response": INVALID}, asked | {"status": 529, "response": BUSY}]
    shown = cli("explain", "--html", page, input=lines(*log)).stdout
    assert re.findall(r" summary\b.*", shown) == [" summary", " summary, rejected", " summary, error 529"]
    assert "summary, error 529" in page.read_text()
    assert replay(log, 50_000)["notes"] == ["Left out of the replay: requests 3 to 5 (asked for a summary)."]

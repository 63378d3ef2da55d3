import gzip
import json
import re

import pytest
from build import A, U, loop, request, res, text, th, use
from server import events_of

from token_budget_anthropic import count_request_tokens, fit_request
from token_budget_anthropic.logs import readers

REQUEST = request(U("Grüße, 世界\u2028"), A(th(), use("a")), U(res("a")))
REPLY = {
    "type": "message",
    "role": "assistant",
    "content": [th(), text("Привет"), use("b")],
    "stop_reason": "tool_use",
    "usage": {},
}
SSE = "".join(
    f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events_of(REPLY)
)
EXCHANGES = [{"request": REQUEST, "response": REPLY}, {"request": REQUEST, "response": None, "sse": SSE}]
FILES = {
    "request.json": json.dumps(REQUEST, indent=2, ensure_ascii=False),
    "response.json": json.dumps(REPLY, ensure_ascii=False),
    "stream.sse": SSE,
    "events.jsonl": "\n".join(map(json.dumps, events_of(REPLY))),
    "exchanges.jsonl": "\n".join(json.dumps(exchange, ensure_ascii=False) for exchange in EXCHANGES),
}
SAVED = {
    "windows": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: f"\n\n{text}\n \n\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.slow
def test_check_runs_the_shipped_fixtures(cli):
    result = cli("check")
    assert result.exit_code == 0
    assert re.search(r"tool_use +\d+ +\d+ +\d+.*passed, 0 failed", result.stdout, re.S)


@pytest.mark.slow
@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_same_result_however_it_was_saved(cli, name, how):
    clean = cli("check", "--json", "-", input=FILES[name].encode())
    assert (clean.exit_code, json.loads(clean.stdout)["total"]) == (0, 2 if name == "exchanges.jsonl" else 1)
    assert cli("check", "--json", "-", input=SAVED[how](FILES[name])).stdout == clean.stdout


def test_check_reads_a_folder_and_names_what_has_no_spec(cli, tmp_path):
    for name, content in {
        **FILES,
        "new.json": json.dumps(request(U({"type": "new\x1b[2J"}))),
        "notes.json": "{}",
    }.items():
        (tmp_path / name).write_text(content, "utf-8")
    result = cli("check", tmp_path)
    assert (result.exit_code, "\x1b" in result.stdout) == (0, False)
    assert all(
        part in result.stdout for part in ("7 exchanges: 7 passed", "verbatim: new\\u001b", "notes.json")
    )


def test_check_shows_a_diff_for_what_would_be_lost(cli):
    events = events_of(REPLY)
    events.insert(
        3, {"type": "content_block_delta", "index": 0, "delta": {"type": "new_delta", "extra": "lost"}}
    )
    result = cli("check", "-", input=json.dumps(events))
    assert result.exit_code == 1
    assert 'content[0].extra\n    - ["lost"]' in result.stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "in.json"),
        (b"", "is empty"),
        (b"hello", "neither JSON nor an event stream"),
        (b'{"messages": [}', "line 1 column 15"),
        (b'{"a": 1}', "holds no request"),
        ('{"messages": "é"}'.encode("cp1252"), "save it as UTF-8"),
        (gzip.compress(b"{}")[:-9], "ended before"),
        (b"[" * 100_000, "nested too deeply"),
        (gzip.compress(b'["' + b"x" * 3_000_000), "larger than 2 MB"),
        (b'{"messages": 5}', "messages: must be a list"),
    ],
    ids=range(10),
)
@pytest.mark.parametrize("command", ["check", "count", "lint", "fit", "new"])
def test_a_bad_file_gets_a_message_that_names_the_cause(cli, tmp_path, monkeypatch, command, content, cause):
    monkeypatch.setattr(readers, "MAX_BYTES", 2 * 2**20)
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / "in.json").write_bytes(content)
    result = cli(command, "in.json")
    assert result.exit_code != 0
    assert cause in result.output
    assert {path.name for path in tmp_path.iterdir()} <= {"in.json"}


@pytest.mark.parametrize(
    "content",
    [
        "HTTP/2 200\r\ncontent-type: text/event-stream\r\n\r\n" + SSE,
        json.dumps({"custom_id": "a", "params": REQUEST}),
        json.dumps([U("Go."), REPLY]),
        json.dumps(U("Go.")),
    ],
    ids=["with headers", "batch", "messages and a reply", "one message"],
)
def test_other_ordinary_files_are_read(cli, content):
    assert "1 passed, 0 failed" in cli("check", "-", input=content).stdout


def test_a_bad_line_fails_alone_and_only_a_400_excuses_a_shape(cli):
    bad = {"messages": ["x"]}
    lines = [{"request": REQUEST}, {"request": bad, "status": 400}, {"request": bad, "status": 429}]
    report = json.loads(
        cli("check", "--json", "-", input="\n".join(map(json.dumps, lines)) + '\n{"req').stdout
    )
    assert (report["passed"], len(report["refused"]), len(report["failures"])) == (2, 1, 2)


def test_an_empty_folder_fails(cli, tmp_path):
    assert cli("check", tmp_path).exit_code == 1


def test_count_shows_parts_that_add_up(cli):
    counted = json.loads(cli("count", "--json", input=json.dumps(REQUEST)).stdout)
    assert counted["total"] == sum(counted["parts"].values()) == count_request_tokens(REQUEST)
    assert re.search(r"assistant tool_use +\d+ +\d+% +█", cli("count", input=json.dumps(REQUEST)).stdout)


def test_lint_exits_with_1_on_a_fault(cli):
    assert cli("lint", input=json.dumps(REQUEST)).exit_code == 0
    result = cli("lint", "--json", input=json.dumps(request(U(res("a")))))
    assert (result.exit_code, json.loads(result.stdout)[0]["rule"]) == (1, "orphan")


def test_fit_writes_the_whole_file_or_none(cli, tmp_path):
    body, file = request(U("Task.\x9b"), *loop(40)), tmp_path / "request.json"
    file.write_text(json.dumps(body))
    assert cli("fit", file, "--window", 10, "-o", file).exit_code == 2
    assert json.loads(file.read_bytes()) == body
    printed = cli("fit", file, "--window", 3000).stdout
    file.chmod(0o600)
    cli("fit", file, "--window", 3000, "-o", file)
    assert (file.stat().st_mode & 0o777, cli("fit", file, "-o", tmp_path).exit_code) == (0o600, 2)
    assert json.loads(file.read_bytes()) == json.loads(printed) == fit_request(body, 3000)
    assert "\x9b" not in printed
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("width", [40, 80])
def test_count_keeps_its_figures_beside_a_long_name(cli, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    body = request(U({"type": "a_new_type_of_block_with_a_very_long_name_" * 2}))
    _, *rows = cli("count", input=json.dumps(body)).stdout.splitlines()
    assert rows[-1].split()[:3] == ["total", str(count_request_tokens(body)), "100%"]
    assert all(len(row) <= width and re.search(r" \d+ +\d+% ", row) for row in rows)

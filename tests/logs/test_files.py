"""The files that commands read. Every sample here is authored."""

import base64
import gzip
import io
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
import yaml
from build import A, U, loop, request, res, text, use
from reports import explain, lines, rows_of
from server import events_of

from token_budget_anthropic.logs.readers import FileError, iter_samples, read_samples, scanner

URL = "https://api.anthropic.com/v1/messages?beta=true"
SECRET = "sk-ant-secret"
REQUEST = request(U("Grüße"), A(use("a")), U(res("a")))
REPLY = {"id": "msg_1", "type": "message", "role": "assistant", "model": REQUEST["model"]}
REPLY |= {
    "content": [text("Done.")],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 9, "output_tokens": 2},
}
ERROR = {"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long"}}
SSE = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events_of(REPLY))
BODY, ANSWER = json.dumps(REQUEST), json.dumps(REPLY)
NOON, SECONDS = "2027-01-02T12:00:00Z", 1798891200


def encoded(data):
    return base64.b64encode(data).decode()


def har(content, url=URL, body=BODY):
    asked = {"url": url, "headers": [{"name": "x-api-key", "value": SECRET}], "postData": {"text": body}}
    entry = {"startedDateTime": NOON, "request": asked, "response": {"status": 200, "content": content}}
    other = {"request": {"url": "https://example.com/messages"}, "response": {"content": {"text": "[]"}}}
    counting = {**entry, "request": {**asked, "url": "https://api.anthropic.com/v1/messages/count_tokens"}}
    return json.dumps({"log": {"version": "1.2", "pages": [], "entries": [other, counting, entry]}}, indent=1)


def cassette(asked, answered, key="interactions", **more):
    headers = {"x-api-key": [SECRET], "Date": ["Sat, 02 Jan 2027 12:00:00 GMT"]}
    entry = {
        "request": {"uri": URL, "headers": headers, **asked},
        "response": {"headers": headers, **answered},
    }
    return yaml.safe_dump({key: [entry | more]}, explicit_start=True)


ZIPPED = gzip.compress(ANSWER.encode())
OK = {"status": {"code": 200}}
EXCHANGES = {
    "log": lines({"time": SECONDS, "status": 200, "request": REQUEST, "response": REPLY}),
    "bodies as text": lines({"timestamp": SECONDS * 1000, "request": BODY, "response": ANSWER}),
    "array": json.dumps([{"time": NOON, "request": REQUEST, "sse": SSE}]),
    "proxy": lines(
        {"request": {"timestamp": SECONDS, "url": URL, "body": REQUEST}, "response": {"body_raw": SSE}}
    ),
    "har": har({"text": ANSWER}),
    "har, streamed": har({"text": encoded(SSE.encode()), "encoding": "base64"}),
    "har, Polly": har(
        {"text": json.dumps([encoded(ZIPPED[:20]), encoded(ZIPPED[20:])]), "encoding": "base64"}
    ).replace('"version"', '"_recordingName": "a test", "version"'),
    "har, a recorder's key": '{"_recorder": 1,'
    + har({"text": json.dumps([ZIPPED.hex()]), "_isBinary": True})[1:],
    "har, Bedrock": har(
        {
            "text": encoded(
                b"".join(
                    b'\0\xff{"bytes":"%s"}' % base64.b64encode(json.dumps(e).encode())
                    for e in events_of(REPLY)
                )
            ),
            "encoding": "base64",
        },
        f"https://bedrock.example/model/{REQUEST['model']}/invoke-with-response-stream",
        json.dumps({key: REQUEST[key] for key in ("max_tokens", "messages")}),
    ),
    "Bedrock's log": lines(
        {
            "timestamp": NOON,
            "input": {"inputBodyJson": REQUEST},
            "output": {"outputBodyJson": events_of(REPLY)},
        }
    ),
    "vcrpy": cassette({"body": BODY}, {**OK, "body": {"string": gzip.compress(ANSWER.encode())}}),
    "vcrpy, httpx": cassette({"body": BODY}, {"status_code": 200, "content": SSE}),
    "vcrpy, parsed": cassette({"parsed_body": REQUEST}, {**OK, "parsed_body": REPLY}),
    "go-vcr": cassette({"body": BODY}, {"code": 200, "body": ANSWER}),
    "ruby": cassette(
        {"body": {"string": BODY}},
        {**OK, "body": {"base64_string": encoded(ANSWER.encode())}},
        "http_interactions",
    ),
}


@pytest.fixture
def read(tmp_path):
    def samples(content):
        (tmp_path / "file").write_bytes(content.encode())
        return read_samples(tmp_path / "file")

    return samples


@pytest.mark.parametrize("kind", EXCHANGES)
def test_every_form_of_an_exchange_reads_alike(read, cli, kind):
    (sample,) = read(EXCHANGES[kind])
    assert (sample.parts["request"], sample.time) == (REQUEST, SECONDS)
    assert sample.parts.get("response") == REPLY or sample.parts["stream"] == events_of(REPLY)
    assert SECRET not in repr(sample)
    usage = json.loads(cli("explain", "--json", input=EXCHANGES[kind]).stdout)["usage"]
    assert (usage["requests"], usage["input_tokens"], usage["output_tokens"]) == (1, 9, 2)


def test_records_that_are_passed_over_are_counted(cli):
    records = explain(EXCHANGES["har"])["records"]
    assert (records["read"], records["passed_over"], records["unread"]) == (1, 2, 0)
    assert (
        "Read 1 request, and skipped 2 entries for another" in cli("explain", input=EXCHANGES["har"]).stdout
    )


@pytest.mark.parametrize(
    ("content", "part"),
    [(har({"text": ANSWER[:-9]}), "response"), (har({"text": ANSWER}, body=BODY[:-9]), "request")],
)
def test_a_broken_body_is_reported_as_broken_and_is_no_all_clear(content, part):
    report = explain(content)
    assert (report["ok"], report["unread"]) == (False, 1)
    assert f"the {part} has a broken body" in " ".join(report["notes"])


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"request": {"contents": []}, "response": {"candidates": []}}, "Gemini"),
        (
            {"request": {"model": "m", "input": "Hi"}, "response": {"usage": {"input_tokens": 1}}},
            "Responses API",
        ),
        ({"object": "response", "output": [], "usage": {"input_tokens": 1}}, "Responses API"),
        ({"type": "response_item", "payload": {}}, "Codex"),
        ({"request": {"prompt": "Hi"}, "response": {"text": "Hello"}}, "its keys are prompt"),
        ({"request": "Hi", "response": "Hello"}, "starts with 'Hi'"),
        ({"response": [{"token": "Hello"}]}, "its keys are token"),
        ({"content": "A note."}, "its keys are content"),
        ({"usage": {"minutes": 3}}, "its keys are usage"),
        ({"level": "info", "msg": "started"}, "its keys are level, msg"),
        ({"type": "progress", "sessionId": "s"}, "holds no request"),
        ({"messages": [{"from": "human", "value": "Hi"}]}, "its keys are from, value"),
        ({"role": "user", "parts": [{"text": "Hi"}]}, "Gemini"),
        ({"role": "user", "id": "a"}, "its keys are role, id"),
    ],
)
@pytest.mark.parametrize("command", [["explain"], ["replay"]])
def test_a_shape_that_is_not_known_is_refused_by_name(cli, command, record, words):
    result = cli(*command, input=lines(record, record))
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def pi_line(id, parent, role, content, **more):
    return {
        "type": "message",
        "id": id,
        "parentId": parent,
        "message": {"role": role, "content": content, **more},
    }


def pi_reply(id, parent, content, read):
    usage = {"input": 3, "output": 5, "cacheRead": read, "cacheWrite": 10}
    return pi_line(id, parent, "assistant", content, model=REQUEST["model"], usage=usage)


PI_SESSION = [
    {"type": "session", "version": 3, "id": "s", "cwd": "/"},
    {"type": "model_change", "id": "0", "parentId": None},
    pi_line("1", "0", "user", [text("Task.")]),
    pi_reply("2", "1", [{"type": "toolCall", "id": "a", "name": "read", "arguments": {"path": "a.py"}}], 0),
    pi_line("3", "2", "toolResult", [text("ok")], toolCallId="a", isError=False),
    pi_reply("4", "3", [text("Done.")], 10),
    pi_line("5", "4", "user", "More."),
    pi_reply("6", "5", [text("More done.")], 20),
    {
        "type": "compaction",
        "id": "7",
        "parentId": "6",
        "summary": "So far.",
        "firstKeptEntryId": "5",
        "firstKeptEntryIndex": 6,
    },
    pi_line("8", "7", "user", "Last."),
    pi_reply("9", "8", [text("Bye.")], 0),
]


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_pi_session_is_read_with_its_compaction(read, has_ids):
    left_out = ("firstKeptEntryIndex",) if has_ids else ("id", "parentId", "firstKeptEntryId")
    records = [{k: v for k, v in each.items() if k not in left_out} for each in PI_SESSION]
    content = lines(*records)
    before, after = (sample.parts["request"]["messages"] for sample in read(content))
    assert before[:3] == [U(text("Task.")), A(use("a")), U(res("a", [text("ok")], is_error=False))]
    assert [m["content"][0]["text"] for m in after] == ["So far.", "More.", "More done.", "Last.", "Bye."]
    assert [row["cache_read_input_tokens"] for row in rows_of(explain(content))] == [0, 10, 20, 0]


def test_a_cassette_may_hold_half_of_an_emoji(read):
    request = REQUEST | {"messages": [{"role": "user", "content": "Cut \ud83d"}]}
    (sample,) = read(cassette({"parsed_body": request}, {**OK, "parsed_body": REPLY}))
    assert sample.parts["request"]["messages"] == request["messages"]


def test_a_folder_gives_its_cassettes_and_no_other_yaml(cli, tmp_path):
    for name, content in {"a.yaml": EXCHANGES["vcrpy"], "b.har": EXCHANGES["har"], "c.yaml": "a: 1"}.items():
        (tmp_path / name).write_text(content)
    assert "2 exchanges: 2 passed" in cli("check", tmp_path).stdout


def test_one_message_a_line_is_one_conversation(cli, read):
    content = lines(*REQUEST["messages"])
    assert [sample.parts for sample in read(content)] == [{"request": {"messages": REQUEST["messages"]}}]
    assert cli("lint", input=content).exit_code == 0
    assert len(read(lines(REQUEST["messages"], REQUEST["messages"]))) == 2


def test_what_follows_a_saved_reply_is_fitted_and_linted(cli):
    assert cli("lint", input=lines(U("Go."), REPLY)).exit_code == 0
    assert "orphan" in cli("lint", input=lines(U("Go."), REPLY, U(res("a")))).stdout
    assert json.loads(cli("fit", input=lines(U("Go."), REPLY, U("More."))).stdout)["messages"][-1] == U(
        "More."
    )


def test_a_batch_and_its_results_are_read(cli, read):
    body = json.dumps({"requests": [{"custom_id": id, "params": REQUEST} for id in "ab"]})
    assert [sample.parts for sample in read(body)] == [{"request": REQUEST}] * 2
    results = [
        {"type": "succeeded", "message": REPLY},
        {"type": "errored", "error": ERROR},
        {"type": "expired"},
    ]
    content = lines(*({"custom_id": f"r{at}", "result": result} for at, result in enumerate(results)))
    assert [sample.rejected for sample in read(content)] == [False, True, False]
    assert "3 passed, 0 failed" in cli("check", "-", input=content).stdout


def test_every_block_of_headers_from_curl_is_passed_over(read):
    start = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 %s\r\ncontent-type: application/json\r\n\r\n"
    assert read(start % "200 OK" + ANSWER)[0].parts == {"response": REPLY}
    (sample,) = read(start % "413 Too Large" + "<html>No.</html>")
    assert (sample.rejected, sample.status) == (True, 413)


def line(uuid, parent, role, *content, id=None, **more):
    message = {"role": role, "content": list(content)}
    if role == "assistant":
        message |= {"id": id or uuid, "model": more.pop("model", REQUEST["model"])}
        message |= {"usage": {"input_tokens": 5, "output_tokens": more.pop("output", 1)}}
    return {"type": role, "uuid": uuid, "parentUuid": parent, "message": message, "timestamp": NOON, **more}


SESSION = [
    {"type": "a-new-kind"},
    line("1", None, "user", text("Task.")),
    line("2", "1", "assistant", use("a"), id="m"),
    {"type": "progress", "uuid": "3", "parentUuid": "2"},
    line("4", "3", "user", res("a")),
    line("5", "4", "assistant", use("b"), id="m"),
    line("6", "5", "assistant", use("c"), id="m", output=70),
    line("s1", None, "user", text("Look."), isSidechain=True),
    line("7", "6", "user", res("c")),
    line("8", "5", "user", res("b")),
    line("s2", "s1", "assistant", text("Seen."), isSidechain=True),
    line("9", "8", "assistant", text("Done.")),
    line("10", "9", "user", text("A wrong turn.")),
    line("11", "10", "assistant", text("Oh.")),
    line("12", "9", "user", text("Go on.")),
    line("13", "12", "assistant", text("No response requested."), model="<synthetic>"),
    line("14", "13", "assistant", text("Going.")),
    line("15", "14", "user", text("Summary."), isCompactSummary=True),
    line("16", "15", "assistant", text("Anew.")),
]


@pytest.mark.parametrize("resumed", [False, True])
def test_a_claude_code_log_gives_each_branch_and_each_reply_once(read, cli, resumed):
    def renamed(old):
        return old | {key: f"again {old[key]}" for key in ("uuid", "parentUuid") if old.get(key)}

    content = lines(*SESSION[:12], *map(renamed, SESSION)) if resumed else lines(*SESSION)
    main, side, abandoned, compacted = read(content)
    start = [
        U(text("Task.")),
        A(use("a"), use("b"), use("c")),
        U(res("a"), res("c"), res("b")),
        A(text("Done.")),
    ]
    assert main.parts["request"]["messages"] == [*start, U(text("Go on.")), A(text("Going."))]
    assert [(a.length, a.body["usage"]["output_tokens"]) for a in main.answers] == [(1, 70), (3, 1), (5, 1)]
    assert [answer.length for answer in abandoned.answers] == [5]
    assert [len(sample.parts["request"]["messages"]) for sample in (side, compacted)] == [2, 2]
    assert cli("lint", input=content).stdout == "No faults.\n"


def test_an_error_in_a_claude_code_log_is_explained(cli):
    failure = line("3", "1", "assistant", text(f"API Error: 400 {json.dumps(ERROR)}"), model="<synthetic>")
    report = json.loads(cli("explain", "--json", input=lines(SESSION[1], failure)).stdout)
    assert [cause["cause"] for cause in report["causes"]] == ["too-long"]


def test_count_sums_a_log(cli):
    short, long = request(U("Go.")), request(U("Go."), *loop(3))
    sizes = [json.loads(cli("count", "--json", input=json.dumps(r)).stdout)["total"] for r in (short, long)]
    counted = json.loads(cli("count", "--json", input=lines({"request": short}, {"request": long})).stdout)
    assert [each["total"] for each in counted["requests"]] == sizes
    assert counted["total"] == sum(counted["parts"].values()) == sum(sizes)


def test_count_passes_over_a_malformed_request_only_if_the_api_refused_it(cli):
    good, bad = {"request": request(U("Go."))}, {"request": request("Go.")}
    result = cli("count", input=lines(good, bad | {"status": 400, "response": ERROR}))
    assert result.exit_code == 0
    assert "Read 1 request, and skipped 1 entry that the API rejected" in result.stderr
    result = cli("count", input=lines(good, bad))
    assert (result.exit_code, "standard input:2" in result.stderr) == (2, True)


@pytest.mark.parametrize("asked", [[], [U("Go.")]])
def test_replies_whose_usage_cannot_be_read_are_no_all_clear(cli, asked):
    reply = A(text("Done.")) | {"usage": {"input": 5, "cacheWrite": 9000}}
    result = cli("explain", input=lines(*asked, reply, *asked, reply))
    assert result.exit_code == 1
    assert result.stdout.startswith("No usage could be read for 2 requests, so the log cannot be judged.")


def test_lint_does_not_pass_what_the_api_refused(cli):
    result = cli("lint", "--json", input=lines({"request": REQUEST, "status": 400, "response": ERROR}))
    assert (result.exit_code, json.loads(result.stdout)[0]["rule"]) == (1, "too-long")


VALUES = [
    None,
    -12345678901,
    1.5e-9,
    "",
    'a "b" \\ ]},\n',
    "é\U0001f600",
    [],
    [[1, 2], {}],
    {"b": {"[": [True]}},
]


@pytest.mark.parametrize(("indent", "array"), [(None, False), (None, True), (1, False), (1, True)])
def test_values_are_the_same_wherever_a_read_ends(indent, array):
    values = [{"a": value} for value in VALUES]
    content = (
        json.dumps(values, indent=indent)
        if array
        else "\n".join(json.dumps(v, indent=indent) for v in values)
    )
    for size in range(1, len(content)):
        file = io.StringIO(content)
        documents = scanner.Scanner(
            lambda _, file=file, size=size: file.read(size), "file", 10**6
        ).documents()
        assert [document.value for document in documents] == values


@pytest.mark.parametrize("form", ["lines", "array", "har"])
def test_memory_follows_an_entry_and_not_the_file(tmp_path, form):
    records = [{"request": request(U("x" * 100_000))}] * 100
    whole = {"array": records, "har": {"log": {"entries": records}}}
    (tmp_path / "log").write_text(lines(*records) if form == "lines" else json.dumps(whole[form]))
    tracemalloc.start()
    count = sum(1 for _ in iter_samples(tmp_path / "log"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 2_000_000) == (100, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("interactions: [", "not a valid cassette"),
        ("interactions: " + "[" * 400 + "]" * 400, "not a valid cassette: .*nested too deeply"),
        ("interactions:\n- request: {parsed_body: &a {messages: *a}}", "not a valid cassette"),
        (cassette({}, {"body": {"string": b"\x8b\x05\x80"}}), "save it decompressed"),
        (json.dumps({"messages": [], "replies": [{"index": 3}]}), "needs the `index`"),
        ('{"log": {"entries": [{}, {', "line 1 column 27"),
    ],
    ids=range(6),
)
def test_a_damaged_file_gets_a_message(read, content, cause):
    with pytest.raises(FileError, match=cause):
        read(content)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
@pytest.mark.parametrize(
    ("shell", "status", "words"),
    [
        ("{} lint file >/dev/full", 2, "error: the output cannot be written: No space left on device\n"),
        ("{} check - <&-", 2, "error: standard input: is closed; name a file\n"),
        ("{} explain file >&-", 2, "error: standard output: is closed\n"),
        ("ulimit -v 250000; {} lint file", 0, ""),
    ],
)
def test_a_harsh_environment_gives_no_traceback(tmp_path, shell, status, words):
    (tmp_path / "file").write_text(BODY)
    command = shell.format('"$PYTHON" -m token_budget_anthropic')
    environment = os.environ | {"PYTHON": sys.executable}
    result = subprocess.run(
        command,
        shell=True,
        cwd=tmp_path,
        env=environment,
        input="",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (status, words)

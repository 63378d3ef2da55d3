"""The examples, with the real packages, against the stand-in server on a loopback port."""

import json
import runpy
import subprocess
import sys
from io import BytesIO

import pytest
from build import blocks_in, prose, text, th
from conftest import ROOT

PACKAGES = {
    "with_langchain": "langchain",
    "with_langchain_bedrock": "langchain_aws",
    "with_pydantic_ai": "pydantic_ai",
    "with_strands": "strands",
    "with_strands_bedrock": "strands",
}


@pytest.mark.parametrize("name", ["coding_agent", "plain_sdk", "tool_runner", *PACKAGES])
@pytest.mark.slow
def test_an_example_runs_far_past_its_window(request, tmp_path, name):
    api = request.getfixturevalue("gateway" if name.endswith("bedrock") else "api")

    def script(request):
        turn = len(api.log)
        call = {
            "type": "tool_use",
            "id": f"toolu_{turn}",
            "name": "read_file",
            "input": {"path": f"{turn}.txt"},
        }
        if turn == 30 and "recall" in [tool["name"] for tool in request["tools"]]:
            call |= {"name": "recall", "input": {"query": "the needle"}}
        return [th(), text(f"Step {turn}."), call] if turn <= 30 else [text("All done.")]

    file = ROOT / "examples" / f"{name}.py"
    if name in PACKAGES:
        pytest.importorskip(PACKAGES[name])
    api.window, api.script = 1_000_000, script
    for turn in range(32):
        (tmp_path / f"{turn}.txt").write_text(
            prose(2000) + "\nthe needle is 4711\n" * (turn == 1) + prose(2000)
        )
    run = subprocess.run([sys.executable, file, "The task."], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "All done.\n", run.stderr
    assert (len(api.requests), api.refusals) == (32, [])
    assert all("The task." in json.dumps(request["messages"][0]) for request in api.requests)
    total, read = map(sum, zip(*api.log, strict=True))
    assert (max(api.log)[0] <= 60_000, read / total > 0.7) == (True, True)
    assert sum(bool(blocks_in(request["messages"], "thinking")) for request in api.requests) > 24
    assert ["4711" in json.dumps(request) for request in api.requests[-2:]] == [False, name != "plain_sdk"]


def test_the_web_chat_edits_regenerates_caps_and_deletes(api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = runpy.run_path(str(ROOT / "examples/web_chat.py"))["app"]
    api.script = lambda _: [th(), text(prose(900, len(api.log)))]

    def post(chat, method="POST", user="ada", **asked):
        body = json.dumps(asked).encode()
        environ = {"PATH_INFO": f"/{user}{chat}", "REQUEST_METHOD": method, "CONTENT_LENGTH": len(body)}
        environ["wsgi.input"] = BytesIO(body)
        return json.loads(*app(environ, lambda *_: None))

    for n in range(40):
        last = post("/a", text=f"Question {n}?")
    post("/b", text="Another chat.")
    assert post("/a", at=last["at"])["at"] == last["at"]
    assert api.requests[-1] == api.requests[-3]
    assert post("/a", text="Edited.", at=6)["at"] == 7
    assert [words in json.dumps(api.requests[-1]) for words in ("Question 2?", "Edited.", "Question 3?")] == [
        True,
        True,
        False,
    ]
    assert (api.refusals, max(api.log)[0] <= 20_000) == ([], True)
    assert "error" in post("/a", at=2)
    assert (3 in last["no_longer_seen"], 0 in last["no_longer_seen"], last["spent"] > 0) == (
        True,
        False,
        True,
    )

    post("/a", "DELETE")
    assert post("/a", text="Hello again.")["at"] == 1
    monkeypatch.setitem(app.__globals__, "DOLLARS_A_MONTH", last["spent"])
    assert "max_cost" in post("/c", text="More?")["error"]
    assert "text" in post("/c", user="bob", text="More?")


@pytest.mark.slow
def test_the_examples_type_check(tmp_path):
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", tmp_path, "examples"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout

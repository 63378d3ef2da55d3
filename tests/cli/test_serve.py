"""`token-budget serve`, as a process."""

import re
import subprocess
import sys
import threading

import httpx2
import pytest
from build import BINDING, A, U, prose
from proxies import command, is_listening, wait_for
from server.upstream import serving

HELLO = {"model": BINDING, "max_tokens": 100, "messages": [U("A private question.")]}
HEADERS = {"x-api-key": "secret-key", "token-budget-conversation": "chat"}


@pytest.fixture
def upstream(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving() as upstream:
        yield upstream


def test_it_prints_each_request_and_lets_a_stream_finish_at_sigterm(upstream, tmp_path):
    output, release = tmp_path / "output", threading.Event()
    long = [*HELLO["messages"], *[A(prose(500, "private")), U("Go on.")] * 20]

    def held(events):
        yield events[0]
        release.wait(20)
        yield from events[1:]

    with (
        command(upstream.url, output, "--max-tokens", 4000) as (process, url),
        httpx2.Client(base_url=url, headers=HEADERS, timeout=20) as client,
    ):
        client.post("/v1/messages?key=secret-key", json=HELLO | {"messages": long})
        client.post("/v1/messages", json=HELLO | {"messages": [{"role": "private", "content": prose(9000)}]})
        client.get("/v1/a%0A%1B[2Jb")
        assert client.get("/token-budget/usage").is_success
        upstream.damage = held
        with client.stream("POST", "/v1/messages", json=HELLO | {"stream": True}) as response:
            process.terminate()
            wait_for(lambda: not is_listening(url))
            release.set()
            assert b"message_stop" in response.read()
        assert process.wait(20) == 0

    printed = output.read_text()
    *opening, cut, refused, passed, own, streamed, total = printed.splitlines()
    assert f"  export ANTHROPIC_BASE_URL={url}" in opening and url.startswith("http://127.0.0.1:")
    assert f"For an OpenAI client, the base URL is {url}/v1" in opening
    assert re.search(
        rf"200 .* \[chat]  {upstream.log[0][0]:,} in \(0% cached\), 6 out, \$0\.0\d+  cut: \d+ ", cut
    )
    assert refused.endswith("error: invalid_request") and "GET /v1/a \\u001b[2Jb 200" in passed
    assert "GET /token-budget/usage 200" in own
    assert "cut" not in streamed and "broken off" not in streamed
    assert re.fullmatch(rf"Total: 4 requests, {sum(size for size, _ in upstream.log):,} in .* 1 cut", total)
    assert "secret" not in printed and "private" not in printed


def test_a_store_is_one_whole_file_after_the_exit(upstream, tmp_path):
    options = "--max-tokens", 1000, "--store", tmp_path / "store"
    with command(upstream.url, tmp_path / "output", *options) as (_, url):
        assert httpx2.post(f"{url}/v1/messages", json=HELLO).is_success
        assert httpx2.post(f"{url}/v1/messages", json=HELLO | {"system": prose(2000)}).status_code == 400
    assert [file.name for file in tmp_path.glob("store*")] == ["store"]


def test_a_busy_port_gets_a_clear_error(cli, upstream):
    run = cli("serve", "--upstream", upstream.url, "--port", httpx2.URL(upstream.url).port)
    assert (run.exit_code, "the port is in use" in run.stderr) == (2, True)


@pytest.mark.parametrize(
    "url",
    ["127.0.0.1:{}", "ftp://127.0.0.1:{}", "http://a:secret@127.0.0.1:{}", "http://127.0.0.1:{}?key=secret"],
)
def test_a_wrong_upstream_gets_a_clear_error(cli, upstream, url):
    run = cli("serve", "--upstream", url.format(httpx2.URL(upstream.url).port), "--port", 0)
    assert (run.exit_code, run.stderr.startswith("error: upstream: must"), "secret" in run.output) == (
        2,
        True,
        False,
    )


@pytest.mark.parametrize("package", ["uvicorn", "starlette", "httpx2"])
def test_a_missing_extra_gets_a_clear_error(upstream, package):
    program = (
        f"import sys; sys.modules['{package}'] = None; from token_budget_anthropic.cli import main; main()"
    )
    arguments = [sys.executable, "-c", program, "serve", "--upstream", upstream.url, "--port", "0"]
    run = subprocess.run(arguments, capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stderr.endswith("install token-budget-anthropic[serve]\n")) == (2, True)

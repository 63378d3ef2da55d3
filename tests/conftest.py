import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from build import NON_BINDING, budget_of, sent
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from other_clients import gateway  # noqa: F401
from server import Refused, Server, check, events_of
from stores import redis_url, shared_store, store  # noqa: F401

from token_budget_anthropic import count_request_tokens, fit_request, lint_request
from token_budget_anthropic.cli import main

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["get_context", "fit_request"])
def fit(request):
    """Returns the messages that are sent, once two judges have found them valid and they fit."""

    def fitted(*messages, window=100_000, model=NON_BINDING, judge=check):
        body = {"model": model, "max_tokens": 100, "messages": list(messages)}
        if request.param == "fit_request":
            body = fit_request(body, window)
        else:
            body["messages"] = sent(budget_of(*messages, max_tokens=window, reserve=100, model=model))
        if judge:
            judge(body)
        assert lint_request(body) == []
        assert count_request_tokens(body) <= window - 100
        return body["messages"]

    return fitted


@pytest.fixture
def cli():
    """Runs `token-budget` in this process. An exception, which a user would see as a traceback, fails."""
    return lambda *args, input=None: CliRunner().invoke(
        main, [*map(str, args)], input, catch_exceptions=False
    )


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Copies the project, and returns a function that runs Python in the copy."""
    left_out = shutil.ignore_patterns(".*", "__pycache__", "venv", "node_modules")
    shutil.copytree(ROOT, tmp_path, ignore=left_out, dirs_exist_ok=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"))
    monkeypatch.chdir(tmp_path)
    return lambda *args: subprocess.run(
        [sys.executable, *args], capture_output=True, encoding="utf-8", timeout=3600
    )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        api = self.server.api
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api.requests.append(request)
        try:
            status, reply = 200, api.reply(request, api.script(request))
        except Refused as refusal:
            status, reply = refusal.status_code, refusal.body
        kind, body = "application/json", json.dumps(reply)
        if request.get("stream") and status == 200:
            events = api.damage(events_of(reply))
            kind, body = (
                "text/event-stream",
                "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events),
            )
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(monkeypatch):
    """Serves the stand-in on a loopback port, where the SDK finds it. Set `script` to choose its replies."""
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.api = api = Server()
        api.requests, api.script, api.damage = [], lambda _: [{"type": "text", "text": "Done."}], list
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield api
        http.shutdown()

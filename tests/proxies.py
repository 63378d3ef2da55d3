"""Running the proxy on a loopback port: in a thread, or as the command."""

import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import uvicorn

COMMAND = [sys.executable, "-c", "from token_budget_anthropic.cli import main; main()", "serve"]
NO_TELEMETRY = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OTEL_SDK_DISABLED": "true",
}


@contextmanager
def hosting(app):
    """Serve an ASGI app in a thread, and yield its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            wait_for(lambda: server.started)
            server.should_exit = True
            thread.join()


@contextmanager
def command(upstream, output, *options):
    """Run `token-budget serve`, which prints to the file `output`. Yield its process and its URL."""
    arguments = [*COMMAND, "--upstream", upstream, "--port", "0", *map(str, options)]
    with output.open("wb") as file, subprocess.Popen(arguments, stdout=file, stderr=file) as process:
        try:
            wait_for(lambda: "URL=" in output.read_text() or process.poll() is not None, 60)
            found = re.search(r"URL=(\S+)", output.read_text())
            assert found, output.read_text()
            yield process, found[1]
        finally:
            process.terminate()


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)

"""Starts this interpreter's `token-budget serve`, and asks its health route. CI runs it in clean installs."""

import json
import re
import socket
import subprocess
import sysconfig
from http.client import HTTPConnection
from pathlib import Path

command = [Path(sysconfig.get_path("scripts"), "token-budget"), "serve", "--port", "0"]
with socket.create_server(("127.0.0.1", 0)) as upstream:  # the health route does not call it
    command += ["--upstream", f"http://127.0.0.1:{upstream.getsockname()[1]}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            addresses = (re.search(r"ANTHROPIC_BASE_URL=http://(\S+)", line) for line in proxy.stdout)
            address = next(filter(None, addresses), None)
            if not address:
                raise SystemExit("serve ended without printing its address")
            connection = HTTPConnection(address[1], timeout=60)
            connection.request("GET", "/token-budget/health")
            health = json.load(connection.getresponse())
        finally:
            proxy.terminate()
if health != {"status": "ok"}:
    raise SystemExit(f"the health route answered {health}")
print("serve is healthy")

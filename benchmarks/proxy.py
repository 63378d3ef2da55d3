"""Times `token-budget serve` beside LiteLLM's proxy. Usage: python benchmarks/proxy.py [PATH_OF_LITELLM]

Install `litellm[proxy]` in an environment of its own. Each proxy is one process, before a loopback server
that answers at once. Conversations grow turn by turn, and the budget is so large that nothing is cut, so both
proxies send the same text. A delay is the median time through a proxy, less that of a direct call, with the
routes taking turns. Processor time is read from /proc, so it needs Linux.
"""

import json
import multiprocessing
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from http.client import HTTPConnection
from http.server import ThreadingHTTPServer
from itertools import count
from pathlib import Path
from statistics import median

import workloads

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from proxies import NO_TELEMETRY, command, is_listening, wait_for
from server import events_of
from server.upstream import Handler, server_sent

# By the mean count of messages: the turns of one conversation, and the conversations for delay and for rate.
SIZES = {6: (4, 25, 80), 600: (20, 3, 8)}
CLIENTS = 8  # at once, for the rate
HUGE = 20_000  # messages, which make 28 MB
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM will not start without one of its own
HEADERS = {"x-api-key": KEY, "anthropic-version": "2023-06-01", "content-type": "application/json"}
seeds = count()


@cache
def history(size, seed):
    return workloads.request(size + SIZES[size][0] + 2, seed)


def conversation(size, streams):
    """Return the bodies of a new conversation. Each tells the server which reply comes next."""
    seed, turns = next(seeds), SIZES[size][0]
    request = history(size, seed) | {"stream": streams}
    return [
        json.dumps(
            request
            | {"messages": request["messages"][:end], "metadata": {"user_id": f"turn-{size}-{seed}-{end}"}}
        ).encode()
        for end in range(size - turns - 1, size + turns, 2)
    ]


class InstantHandler(Handler):
    def do_POST(self):
        content = self.read_body()
        size, seed, end = map(int, re.search(rb"turn-(\d+)-(\d+)-(\d+)", content).groups())
        usage = {"input_tokens": len(content) // 3, "output_tokens": 200}
        reply = {"id": f"msg_{seed}_{end}", "type": "message", "model": workloads.MODEL, "usage": usage}
        reply |= history(size, seed)["messages"][end] | {"stop_reason": "end_turn", "stop_sequence": None}
        if re.search(rb'"stream": ?true', content):
            self.send_stream("text/event-stream", map(server_sent, events_of(reply)))
        else:
            self.send_json(200, reply)


@contextmanager
def instant_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), InstantHandler) as http:
        process = multiprocessing.get_context("fork").Process(target=http.serve_forever, daemon=True)
        process.start()
        try:
            yield process, f"http://127.0.0.1:{http.server_port}"
        finally:
            process.terminate()


@contextmanager
def litellm_proxy(program, upstream, folder):
    target = {"model": f"anthropic/{workloads.MODEL}", "api_base": upstream, "api_key": "unused"}
    config = {"model_list": [{"model_name": workloads.MODEL, "litellm_params": target}]}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [program, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    environment = NO_TELEMETRY | {
        "PATH": os.environ["PATH"],
        "LITELLM_LOG": "ERROR",
        "LITELLM_MASTER_KEY": KEY,
    }
    with subprocess.Popen(
        [*arguments, "--telemetry", "False"], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    ) as process:
        try:
            wait_for(lambda: is_listening(f"http://127.0.0.1:{port}") or process.poll() is not None, 300)
            yield process, f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def connect(url):
    return closing(HTTPConnection(url.removeprefix("http://")))


def post(connection, body):
    """Return the milliseconds to the first byte of the reply's body, and to its end."""
    began = time.perf_counter()
    connection.request("POST", "/v1/messages", body, HEADERS)
    response = connection.getresponse()
    content, first = response.read(1), time.perf_counter()
    content += response.read()
    assert response.status == 200 and b"end_turn" in content, content[:500]
    return 1000 * (first - began), 1000 * (time.perf_counter() - began)


def delays(routes, size, streams):
    """Return what each proxy adds to the first byte, the whole reply, and a conversation's first reply."""
    times = {name: [] for name in routes}
    with ExitStack() as stack:
        connections = {name: stack.enter_context(connect(url)) for name, (_, url) in routes.items()}
        for _ in range(SIZES[size][1]):
            bodies = conversation(size, streams)
            post(connections["direct"], bodies[0])  # the server makes its copy of the conversation
            for turn, body in enumerate(bodies):
                for name, connection in connections.items():
                    times[name].append((turn, *post(connection, body)))
                    time.sleep(0.02)  # a proxy may go on working after its reply
    medians = {
        name: [
            median(first for turn, first, _ in rows if turn),
            median(whole for turn, _, whole in rows if turn),
            median(whole for turn, _, whole in rows if not turn),
        ]
        for name, rows in times.items()
    }
    return {
        name: [ms - direct for ms, direct in zip(row, medians["direct"], strict=True)]
        for name, row in medians.items()
    }


def rates(routes, size):
    """Return each route's requests a second, and its milliseconds of processor time for one."""
    conversations, figures = [conversation(size, False) for _ in range(SIZES[size][2])], {}
    requests = sum(len(bodies) - 1 for bodies in conversations)
    for name, (process, url) in routes.items():

        def talk(bodies, url=url):
            with connect(url) as connection:
                for body in bodies:
                    post(connection, body)

        with ThreadPoolExecutor(CLIENTS) as pool:
            [*pool.map(talk, [bodies[:1] for bodies in conversations])]
            began, used = time.perf_counter(), processor_seconds(process)
            [*pool.map(talk, [bodies[1:] for bodies in conversations])]
        figures[name] = (
            requests / (time.perf_counter() - began),
            1000 * (processor_seconds(process) - used) / requests,
        )
    return figures


def longest_wait(url):
    """Return the milliseconds of the slowest small request, while another client sends a huge one."""
    small, waits = conversation(6, False)[0], []
    huge = json.dumps(json.loads(small) | workloads.request(HUGE)).encode()
    with ThreadPoolExecutor() as pool, connect(url) as first, connect(url) as second:
        sending = pool.submit(post, first, huge)
        while not sending.done():
            waits.append(post(second, small)[1])
        sending.result()
    return max(waits)


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def main(litellm=None):
    os.environ["NO_PROXY"] = "127.0.0.1"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        routes = {"direct": stack.enter_context(instant_server())}
        upstream = routes["direct"][1]
        routes["ours"] = stack.enter_context(command(upstream, folder / "output", "--max-tokens", 900_000))
        if litellm:
            routes["LiteLLM"] = stack.enter_context(litellm_proxy(Path(litellm).absolute(), upstream, folder))
        proxies = [*routes][1:]
        print(f"{'':48}", *(f"{name:>8}" for name in proxies))
        for size in SIZES:
            whole, streamed, rate = (
                delays(routes, size, False),
                delays(routes, size, True),
                rates(routes, size),
            )
            for label, figures, at in (
                ("ms added to a reply", whole, 1),
                ("ms added to a stream's first byte", streamed, 0),
                ("ms added to a whole stream", streamed, 1),
                ("ms added when first seen", whole, 2),
                ("requests a second", rate, 0),
                ("processor ms a request", rate, 1),
            ):
                print(f"{size:3} messages, {label:34}", *(f"{figures[name][at]:8.1f}" for name in proxies))
        waits = (f"{longest_wait(routes[name][1]):8.1f}" for name in proxies)
        print(f"{'longest wait in ms, beside a huge request':48}", *waits)
        print(f"The load average was {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Keeps many streams open through `token-budget serve`.

Usage: python benchmarks/proxy_soak.py [SECONDS] [STREAMS]

Each client has a key of its own and the same names as the others. It holds one chat after another, long
enough to be cut, and hangs up on a tenth of its replies. The tests' stand-in server judges each request, and
spreads each reply over ten seconds. The script fails if a reply is wrong, a request holds another client's
text, a bill differs from the server's, or memory keeps growing. Memory is read from /proc, so it needs Linux.
"""

import json
import os
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from build import BINDING, A, U, prose, text
from proxies import command, wait_for
from server.upstream import serving

BUDGET, TURNS = 2000, 8  # of one chat
REPLY_SECONDS, HANG_UPS = 10, 0.1
MOST_GROWTH = 0.05  # of memory, late in the run; it rises for three minutes, until ended chats expire
NAMES = {"token-budget-conversation": "chat", "token-budget-account": "account"}


def answer_to(question):
    return f"To {question.splitlines()[0]}\n{prose(60)}"


class Judge:
    """The server's side: it notes what each client was charged, and whose text each request held."""

    def __init__(self, upstream):
        self.upstream, self.lock = upstream, threading.Lock()
        self.requests, self.input_tokens, self.mixed = Counter(), Counter(), 0
        self.open_streams = 0
        upstream.respond, upstream.script, upstream.damage = self.respond, self.script, self.spread
        upstream.calls, upstream.received, upstream.requests = (deque(maxlen=0) for _ in range(3))

    def respond(self, handler):
        self.mixed += {*re.findall(r"client-\d+", handler.content.decode())} != {handler.headers["x-api-key"]}
        handler.message(self.upstream, json.loads(handler.content))

    def script(self, request):
        content = request["messages"][-1]["content"]
        return [text(answer_to(content if isinstance(content, str) else content[-1]["text"]))]

    def spread(self, events):
        message = events[0]["message"]
        client = re.search(r"client-\d+", "".join(e.get("delta", {}).get("text", "") for e in events))[0]
        with self.lock:
            self.requests[client] += 1
            self.input_tokens[client] += input_tokens(message["usage"])
            self.open_streams += 1
        try:
            for event in events:
                yield event
                time.sleep(REPLY_SECONDS / len(events) * (event is not events[-1]))
        finally:
            with self.lock:
                self.open_streams -= 1


def input_tokens(usage):
    return usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]


def ask(connection, key, method, route, body=None):
    connection.request(method, route, body and json.dumps(body), NAMES | {"x-api-key": key})
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response


def stream_reply(connection, key, messages, hangs_up):
    """Return the reply's text, or None after hanging up."""
    body = {"model": BINDING, "max_tokens": 500, "stream": True, "messages": messages}
    pieces = []
    with ask(connection, key, "POST", "/v1/messages", body) as response:
        for line in response:
            if b"text_delta" in line:
                pieces.append(json.loads(line.removeprefix(b"data: "))["delta"]["text"])
            if hangs_up and len(pieces) == 10:
                connection.close()
                return None
    return "".join(pieces)


def chat_until(deadline, address, key):
    rng, counts, messages = random.Random(key), Counter(), []
    time.sleep(rng.uniform(0, REPLY_SECONDS))
    with closing(HTTPConnection(address, timeout=120)) as connection:
        while time.monotonic() < deadline:
            if len(messages) == 2 * TURNS:
                messages = []
            question = f"{key}, question {counts.total()}\n{prose(300)}"
            reply = stream_reply(connection, key, [*messages, U(question)], rng.random() < HANG_UPS)
            counts["hung up" if reply is None else "whole" if reply == answer_to(question) else "wrong"] += 1
            messages += [U(question), A(reply)] if reply else []
    return counts


def usage_of(address, key):
    with closing(HTTPConnection(address)) as connection:
        return json.load(ask(connection, key, "GET", "/token-budget/usage"))


def megabytes(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def main(seconds=300, streams=200):
    os.environ["NO_PROXY"] = "127.0.0.1"
    keys, memory = [f"client-{number}" for number in range(streams)], []
    with (
        tempfile.TemporaryDirectory() as folder,
        serving() as upstream,
        command(upstream.url, Path(folder, "output"), "--max-tokens", BUDGET) as (process, url),
        ThreadPoolExecutor(streams) as pool,
    ):
        judge, address, deadline = Judge(upstream), url.removeprefix("http://"), time.monotonic() + seconds
        clients = [pool.submit(chat_until, deadline, address, key) for key in keys]
        for tenth in range(1, 11):
            time.sleep(seconds / 10)
            memory.append(megabytes(process))
            elapsed, load = seconds * tenth / 10, os.getloadavg()[0]
            print(f"{elapsed:4.0f} s: {judge.open_streams} streams, {memory[-1]:.0f} MB, load {load:.1f}")
        counts = sum((client.result() for client in clients), Counter())
        wait_for(lambda: judge.open_streams == 0)
        bills = {key: usage_of(address, key) for key in keys}
        cuts = Path(folder, "output").read_text().count("cut:")
    faults = {
        "wrong replies": counts["wrong"],
        "lost requests": abs(counts.total() - judge.requests.total()),
        "refusals": len(upstream.refusals),
        "requests with another client's text": judge.mixed,
        "wrong bills": sum(
            (bill["requests"], input_tokens(bill)) != (judge.requests[key], judge.input_tokens[key])
            for key, bill in bills.items()
        ),
    }
    growth = memory[-1] / memory[6] - 1
    print(f"{counts['whole']:,} whole replies, {counts['hung up']:,} hang-ups, {cuts:,} cuts")
    print(", ".join(f"{count} {fault}" for fault, count in faults.items()))
    print(f"Memory changed by {growth:+.1%} in the last {seconds * 0.3:.0f} seconds.")
    return any(faults.values()) or growth > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

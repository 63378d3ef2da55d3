"""Times a call through the SDK with the middleware and without. Usage: python benchmarks/middleware.py

The transport is a mock that answers at once, so the SDK's time is all its own work. Each figure is the
median of 40 turns of one conversation, in milliseconds of processor time.
"""

import gc
import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import anthropic
import httpx2
import workloads

from token_budget_anthropic import count_request_tokens
from token_budget_anthropic.middleware import BudgetMiddleware

TURNS = 40


def run(messages, middlewares):
    """The middlewares take turns, as workers would."""
    request = workloads.request(messages + TURNS + 2)
    history, answer, times = request["messages"], [], []

    def reply(http):
        began = time.process_time()
        usage = {"input_tokens": count_request_tokens(json.loads(http.content)), "output_tokens": 200}
        body = {"id": "msg", "type": "message", "model": workloads.MODEL, "stop_reason": "end_turn"}
        response = httpx2.Response(200, json={**body, **answer[-1], "usage": usage})
        times.append(began - time.process_time())
        return response

    http = httpx2.Client(transport=httpx2.MockTransport(reply))
    clients = [
        anthropic.Anthropic(api_key="unused", base_url="http://127.0.0.1", http_client=http, middleware=each)
        for each in middlewares
    ]
    gc.collect()
    gc.freeze()  # or a full collection, which earlier runs make dearer, may fall on every call
    for turn, end in enumerate(range(max(messages - TURNS, 0) + 1, len(history) - 1, 2)):
        answer.append(history[end])
        began = time.process_time()
        clients[turn % len(clients)].messages.create(**{**request, "messages": history[:end]})
        times[-1] += time.process_time() - began
    return 1000 * median(times)


@contextmanager
def redis_server(folder):
    """Yield the URL of a new Redis on a socket in the folder, or None if it is not installed."""
    if not shutil.which("redis-server"):
        yield None
        return
    command = ["redis-server", "--port", "0", "--unixsocket", folder / "redis", "--save", "", "--dir", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while not (folder / "redis").exists():
                time.sleep(0.01)
            yield f"unix://{folder}/redis"
        finally:
            server.kill()


def main():
    cases = ((6, 180_000), (600, 180_000), (600, 900_000), (6_000, 180_000))
    print(f"{'messages, budget':24}", *(f"{f'{messages:,}, {window:,}':>16}" for messages, window in cases))
    alone = [run(messages, [[]]) for messages, _ in cases]
    print(f"{'SDK alone':24}", *(f"{ms:16.1f}" for ms in alone))
    with TemporaryDirectory() as name, redis_server(Path(name)) as redis:
        numbers = count()  # each run gets a store of its own
        setups = {
            "no store": (1, lambda: None),
            "a dict": (1, dict),
            "two workers, a dict": (2, dict),
            "two workers, SQLite": (2, lambda: Path(name) / f"{next(numbers)}.db"),
            **({"two workers, Redis": (2, lambda: f"{redis}?db={next(numbers)}")} if redis else {}),
        }
        for title, (workers, new_store) in setups.items():
            cells = []
            for (messages, window), sdk in zip(cases, alone, strict=True):
                store = new_store()
                ms = run(messages, [[BudgetMiddleware(window, store=store)] for _ in range(workers)])
                cells.append(f"{ms:8.1f} ({ms / sdk - 1:+4.0%})")
            print(f"{title:24}", *(f"{cell:>16}" for cell in cells))


if __name__ == "__main__":
    main()

"""Times a call through the SDK with the middleware and without. Usage: python benchmarks/middleware.py

The transport is a mock that answers at once, so the SDK's time is all its own work. Each figure is the
median of 40 turns of one conversation, in milliseconds of processor time.
"""

import gc
import json
import time
from statistics import median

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
        anthropic.Anthropic(api_key="unused", http_client=http, middleware=each) for each in middlewares
    ]
    gc.collect()
    gc.freeze()  # or a full collection, which earlier runs make dearer, may fall on every call
    for turn, end in enumerate(range(max(messages - TURNS, 0) + 1, len(history) - 1, 2)):
        answer.append(history[end])
        began = time.process_time()
        clients[turn % len(clients)].messages.create(**{**request, "messages": history[:end]})
        times[-1] += time.process_time() - began
    return 1000 * median(times)


def main():
    headings = (f"{heading:>16}" for heading in ("no store", "a store", "two workers"))
    print(f"{'messages':>9} {'budget':>9} {'SDK alone':>10}", *headings)
    for messages, window in ((6, 180_000), (600, 180_000), (600, 900_000), (6_000, 180_000)):
        alone, store = run(messages, [[]]), {}
        setups = [
            [[BudgetMiddleware(window)]],
            [[BudgetMiddleware(window, store={})]],
            [[BudgetMiddleware(window, store=store)] for _ in "ab"],
        ]
        cells = [f"{ms:8.1f} ({ms / alone - 1:+4.0%})" for ms in (run(messages, each) for each in setups)]
        print(f"{messages:9,} {window:9,} {alone:10.1f}", *(f"{cell:>16}" for cell in cells))


if __name__ == "__main__":
    main()

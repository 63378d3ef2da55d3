"""Our counts and the peers' against the API's own. Usage: python benchmarks/request_accuracy.py RECORDINGS"""

import json
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles

from recorded import events, exchanges, project, true_count

import token_budget_anthropic as tba
from token_budget_anthropic.harness.peers import installed_peers

# The framing constants and the text tables were fitted with these projects' recordings.
FITTED = {"Mirascope/mirascope", "activeagents/activeagent", "maruel/genai"}


def counters():
    yield "ours", tba.count_request_tokens
    if sys.version_info >= (3, 12) and find_spec("ctok"):
        yield "ours, exact", lambda request: tba.count_request_tokens(request, tokenizer="exact")
    yield (
        "4 characters a token",
        lambda request: len(json.dumps(conversation(request), ensure_ascii=False)) / 4,
    )
    for peer in installed_peers():
        yield peer.name, peer.count


def conversation(request):
    return [request.get(key) for key in ("system", "tools", "messages") if key in request]


def follow_ups(counted):
    """Yield each pair of exchanges in which the second request adds to the first and its reply."""
    for first, second in pairwise(counted):
        before, after = first["request"], second["request"]
        same_file = first["id"].rpartition("#")[0] == second["id"].rpartition("#")[0]
        settings = [
            [r.get(key) for key in ("model", "system", "tools", "tool_choice")] for r in (before, after)
        ]
        known = len(before["messages"])
        grows = len(after["messages"]) >= known + 2 and after["messages"][known]["role"] == "assistant"
        if same_file and settings[0] == settings[1] and grows and first["endpoint"] == "messages":
            echoed = after["messages"][known]["content"]
            if gist(store_reply(first, tba.TokenBudget()).content) == gist(echoed):
                yield first, second


def gist(content):
    """Return a reply's text and its number of calls, which tell whether a client sent it back unchanged."""
    if isinstance(content, str):
        return content, 0
    return "".join(block.get("text", "") for block in content), sum("name" in block for block in content)


def store_reply(exchange, budget):
    if exchange["sse"]:
        return tba.from_anthropic_stream(events(exchange), budget)
    return tba.from_anthropic_response(exchange["response"], budget)


def anchored(first, second):
    """Count the second request as a budget with no options does, after the first's reply."""
    budget = tba.TokenBudget()
    known = tba.from_anthropic_context(first["request"])
    for message in known:
        budget.add_message(**message)
    budget.get_context()
    store_reply(first, budget)
    for message in tba.from_anthropic_context(second["request"])[len(known) + 1 :]:
        budget.add_message(**message)
    return budget.stats().tokens_used


def report(name, results):
    """Print the errors of (exchange, estimate) pairs."""
    for part, wanted in (("held out", False), ("fitted", True)):
        errors = [abs(n / true_count(x) - 1) * 100 for x, n in results if (project(x) in FITTED) == wanted]
        cuts = quantiles(errors, n=20, method="inclusive")
        print(f"{name:22} {part:9} {len(errors):5} {median(errors):7.1f}% {cuts[17]:7.1f}% {cuts[18]:7.1f}%")


def main(folder):
    counted = [exchange for exchange in exchanges(folder) if true_count(exchange)]
    print(f"{'absolute error':32} {'n':>5} {'median':>8} {'90th':>8} {'95th':>8}")
    for name, count in counters():
        report(name, [(exchange, count(exchange["request"])) for exchange in counted])
    report("ours, anchored", [(second, anchored(first, second)) for first, second in follow_ups(counted)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))

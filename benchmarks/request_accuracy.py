"""Our counts and the peers' against the API's own. Usage: python benchmarks/request_accuracy.py RECORDINGS"""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import median, quantiles

from recorded import exchanges, project, true_count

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


if __name__ == "__main__":
    main(Path(sys.argv[1]))

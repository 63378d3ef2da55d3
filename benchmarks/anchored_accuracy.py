"""The count after a reply, against the API's own, on long real runs.

    python benchmarks/anchored_accuracy.py TRANSCRIPTS

Each file holds `model`, `messages`, and `replies` with an `index`, a `model` and a `usage`. These logs lack
the system prompt, the tools and some injected reminders, and their `output_tokens` are often too low. So the
budget is given each reply's input figures alone, and is judged on the next request.
"""

import gzip
import json
import sys
from pathlib import Path
from statistics import median, quantiles

import token_budget_anthropic as tba


def errors(run):
    budget, replies, anchored = tba.TokenBudget(), {reply["index"]: reply for reply in run["replies"]}, False
    for at, message in enumerate(run["messages"]):
        if at not in replies:
            (imported,) = tba.from_anthropic_context({"messages": [message]})
            budget.add_message(**{**imported, "id": None})
            continue
        usage = {name: n for name, n in replies[at]["usage"].items() if name.endswith("input_tokens")}
        true = sum(n or 0 for n in usage.values())
        if anchored and true:
            yield 100 * abs(budget.stats().tokens_used / true - 1)
        tba.from_anthropic_response({**message, "model": replies[at]["model"], "usage": usage}, budget)
        anchored = bool(true)


if __name__ == "__main__":
    runs = [json.loads(gzip.decompress(path.read_bytes())) for path in Path(sys.argv[1]).glob("*.json.gz")]
    found = [error for run in runs for error in errors(run)]
    print(f"{len(found):,} requests in {len(runs)} runs:", end=" ")
    print(f"median {median(found):.2f}%, 95th percentile {quantiles(found, n=20)[-1]:.2f}%")

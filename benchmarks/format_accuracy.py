"""Our counts for Claude in the other formats against the server's own.

Usage: python benchmarks/format_accuracy.py FOLDER, which has recordings in `openai/` and `converse/`.
"""

import json
import sys
from pathlib import Path
from statistics import median, quantiles

from recorded import ALTERED, exchanges, project

import token_budget_anthropic as tba

PROMPT_KEYS = ("prompt_tokens", "inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")


def true_count(exchange):
    """Return the prompt's tokens by the last `usage` in the reply, or 0 if it has none."""
    lines = (exchange.get("sse") or "").split("\n")
    parts = [exchange.get("response") or {}]
    parts += [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data: {")]
    parts += [event.get("metadata", {}) for event in exchange.get("events") or ()]
    usage = next((part["usage"] for part in reversed(parts) if part.get("usage")), {})
    return sum(usage.get(key, 0) for key in PROMPT_KEYS)


def percent_error(exchange, format):
    request = exchange["request"] | ({"modelId": exchange["model"]} if format == "converse" else {})
    return abs(tba.count_request_tokens(request, format=format) / true_count(exchange) - 1) * 100


def main(folder):
    print(f"{'absolute error':20} {'n':>5} {'median':>8} {'90th':>8}")
    for format in ("openai", "converse"):
        counted = [x for x in exchanges(folder / format) if "claude" in str(x["model"]) and true_count(x)]
        unaltered = [x for x in counted if project(x) not in ALTERED]
        for name, chosen in (("all", counted), ("unaltered", unaltered)):
            if errors := [percent_error(x, format) for x in chosen]:
                ninetieth = quantiles(errors, n=10, method="inclusive")[-1]
                print(f"{format:9} {name:10} {len(errors):5} {median(errors):7.2f}% {ninetieth:7.1f}%")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

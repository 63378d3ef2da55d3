"""What an agent can still see after cuts, beside the peers. Usage: python benchmarks/memory.py TRANSCRIPTS

TRANSCRIPTS is a folder of real runs. Their judge, `transcripts.py`, lies beside it. Each figure but `bill` is
the share that is missing from a request. Needs Python 3.12, `ctok` and the `peers` extra.
"""

import argparse
import runpy
from functools import cache, partial
from pathlib import Path

import token_budget_anthropic as tba
from token_budget_anthropic.counting.text import exact_counter
from token_budget_anthropic.harness.peers import LangChain, PydanticAI

MODEL = "claude-opus-4-6"
FIGURES = ("instructions", "files", "notes", "edits", "bill")


def ours(window):
    budget = tba.TokenBudget(window)
    return lambda history: budget.fit({"model": MODEL, "max_tokens": 1, "messages": history})["messages"]


def langchain(window, size, clear):
    """It acts only when over budget and keeps the outcome. It counts exactly, and keeps the task."""
    from langchain.agents.middleware import ClearToolUsesEdit

    peer, built, seen = LangChain(), [], 0

    def tokens(messages):
        contents = (message.content for message in messages)
        return sum(
            sum(map(size, content)) if isinstance(content, list) else size(content) for content in contents
        )

    def trim(history):
        nonlocal built, seen
        built, seen = built + peer.build(history[seen:]), len(history)
        if (total := tokens(built)) > window:
            if clear:
                ClearToolUsesEdit(trigger=0, clear_at_least=total - int(0.6 * window)).apply(
                    built, count_tokens=tokens
                )
            if tokens(built) > (goal := int(window * (0.75 if clear else 0.6))):
                built = peer.trim(built[:1], built[1:], goal)
        return peer.request(built)["messages"]

    peer.tokens = tokens
    return trim


def pydantic_ai(window):
    """It keeps the outcome of each compaction, and counts by its own estimate."""
    peer, sent, seen = PydanticAI(), [], 0

    def trim(history):
        nonlocal sent, seen
        sent, seen = (
            peer.fit({"model": MODEL, "messages": sent + history[seen:]}, window, [])["messages"],
            len(history),
        )
        return sent

    return trim


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcripts", type=Path, help="a folder of real runs")
    parser.add_argument("--windows", type=int, nargs="+", default=[32_000, 48_000], help="in tokens")
    parser.add_argument("--only", default="", help="run only the trimmers whose name holds this")
    args = parser.parse_args()
    judge = runpy.run_path(str(args.transcripts.resolve().with_name("transcripts.py")))
    count = cache(exact_counter("3.0"))

    def size(block):
        return 8 + sum(map(count, judge["strings"](block)))

    trimmers = {
        "LangChain, trim": partial(langchain, size=size, clear=False),
        "LangChain, clear then trim": partial(langchain, size=size, clear=True),
        "pydantic-ai": pydantic_ai,
        "Ours": ours,
    }
    for window in args.windows:
        print(f"{f'{window:,} tokens':28}", *(f"{name:>12}" for name in (*FIGURES, "over", "runs")))
        for name, start in trimmers.items():
            if args.only in name:
                found = judge["replay"](partial(start, window), count, window, args.transcripts)
                cells = (f"{found[figure]:12.1%}" for figure in FIGURES)
                print(f"{name:28}", *cells, f"{found['over']:12} {found['runs']:12}", flush=True)


if __name__ == "__main__":
    main()

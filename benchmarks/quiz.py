"""What an agent still knows after cuts. Usage: python benchmarks/quiz.py TRANSCRIPTS

TRANSCRIPTS is a folder of real runs, NAME.json.gz, with `questions.json`. For each run, that gives `after`,
a number of messages, and `questions`. Each question has a `kind`, an `answer`, and `evidence`: snippets of
the run, of which any one gives the answer. A question is missed if no snippet is in the request any more.
"""

import argparse
import gzip
import json
from collections import Counter
from functools import cache, partial
from pathlib import Path

from memory import langchain, ours

from token_budget_anthropic.counting.text import exact_counter

WINDOWS = (18_000, 21_000, 24_000, 28_000, 32_000)  # a request may fall just before a cut, or just after
UNREAD = {"type", "id", "tool_use_id", "signature", "data", "cache_control"}


def blocks_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def read_quiz(folder):
    """Yield each run's name, its messages without thinking, and its questions."""
    for name, sheet in json.loads((folder / "questions.json").read_bytes()).items():
        messages = json.loads(gzip.decompress((folder / f"{name}.json.gz").read_bytes()))["messages"]
        history = [
            {"role": m["role"], "content": [b for b in blocks_of(m) if "thinking" not in b["type"]]}
            for m in messages[: sheet["after"]]
        ]
        yield name, history, sheet["questions"]


def last_request(history, trim):
    """Give a trimmer each request of a run in turn, and return the messages that it made of the last."""
    for end, message in enumerate(history, 1):
        if message["role"] == "user" and (end == len(history) or history[end]["role"] == "assistant"):
            sent = trim(history[:end])
    return sent


def texts_in(value):
    """Return the strings that a model would read."""
    if isinstance(value, dict):
        return texts_in([item for key, item in value.items() if key not in UNREAD])
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


def one_line(text):
    return " ".join(text.split())


def missed(runs, start, windows):
    """Return the share of questions that are missed, in all and by kind. `start` makes a trimmer."""
    asked, lost = Counter(), Counter()
    for _, history, questions in runs:
        for window in windows:
            sent = last_request(history, start(window))
            visible = one_line(" ".join(texts_in([message["content"] for message in sent])))
            for question in questions:
                is_lost = not any(one_line(snippet) in visible for snippet in question["evidence"])
                for kind in ("all", question["kind"]):
                    asked[kind] += 1
                    lost[kind] += is_lost
    return {kind: lost[kind] / asked[kind] for kind in sorted(asked)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcripts", type=Path, help="a folder of real runs, with questions.json")
    parser.add_argument("--windows", type=int, nargs="+", default=WINDOWS, help="in tokens")
    parser.add_argument("--runs", nargs="+", help="the names of the runs to use; by default all")
    parser.add_argument(
        "--peer", action="store_true", help="add LangChain; needs `ctok` and the `peers` extra"
    )
    args = parser.parse_args()
    runs = [run for run in read_quiz(args.transcripts) if not args.runs or run[0] in args.runs]
    if not runs:
        parser.error("no run has such a name")
    trimmers = {"Ours": ours}
    if args.peer:
        count = cache(exact_counter("3.0"))
        trimmers["LangChain, clear then trim"] = partial(
            langchain, size=lambda block: 8 + sum(map(count, texts_in(block))), clear=True
        )
    for name, start in trimmers.items():
        shares = missed(runs, start, args.windows)
        print(f"{name:28}", *(f"{kind} {share:.1%} " for kind, share in shares.items()))


if __name__ == "__main__":
    main()

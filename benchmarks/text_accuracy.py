"""Measure the text estimator, and its peers, on the counted parts of scripts/text_corpus.py's corpus.

    python benchmarks/text_accuracy.py FOLDER

Each counter's cell is the median and the 90th percentile of the absolute error against ctok, in percent.
"Too low" is the number of texts whose error the headroom does not cover.
The figures for a project's transcripts are fair only if scripts/fit_text.py was told to leave it out.
"""

import json
import os
import sys
import timeit
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from token_budget_anthropic.counting.text import estimator

Count = Callable[[str], int]
HEADROOM = 1.08
Sample = tuple[str, str, int]  # kind, text, true count
MODELS = {"old": "claude-sonnet-4-5", "new": "claude-opus-4-8"}
PARTS = {"tool results": "agents/*.results.jsonl", "other text": "held-out/*.jsonl"}


def counters(generation: str) -> dict[str, Count]:
    found = {"ours": estimator(generation), "chars / 4": lambda text: -(-len(text) // 4)}
    with suppress(ImportError):
        from langchain_core.messages.utils import count_tokens_approximately

        frame = count_tokens_approximately([""])
        found["LangChain"] = lambda text: count_tokens_approximately([text]) - frame
    with suppress(ImportError):
        os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        from litellm import token_counter

        found["LiteLLM"] = lambda text: token_counter(model=MODELS[generation], text=text)
    return found


def row(label: str, cells: list[str]) -> None:
    print(f"{label:30}" + "".join(f"{cell:>15}" for cell in cells))


def report(title: str, samples: list[Sample], counts: dict[str, Count]) -> None:
    kinds, texts, truth = zip(*samples, strict=True)
    ratios = [np.array([*map(count, texts)]) / truth for count in counts.values()]
    print(f"\n{title}")
    row("", ["texts", *counts, "ours exact", "ours too low"])
    for kind in [*sorted(set(kinds)), "all"]:
        chosen = np.array([kind in (other, "all") for other in kinds])
        cells = ["{:.1f} / {:.1f}".format(*np.percentile(100 * abs(r[chosen] - 1), [50, 90])) for r in ratios]
        ours = ratios[0][chosen]
        row(kind, [str(len(ours)), *cells, f"{np.mean(ours == 1):.0%}", str(sum(ours * HEADROOM < 1))])
    row("MB/s", ["", *(f"{speed(count, texts):.1f}" for count in counts.values())])


def speed(count: Count, texts: tuple[str, ...]) -> float:
    seconds = min(timeit.repeat(lambda: sum(map(count, texts)), number=1, repeat=3))
    return len("".join(texts).encode()) / seconds / 1e6


def main(folder: Path) -> None:
    for title, pattern in PARTS.items():
        rows = [
            (path.stem, *json.loads(line))
            for path in sorted(folder.glob(pattern))
            for line in path.read_text().splitlines()
        ]
        for generation in MODELS:
            samples = [(kind, text, truth[generation]) for kind, text, truth in rows if truth[generation]]
            counts, name = counters(generation), f"{title}, {generation}"
            report(f"{name}: over 400 characters", [s for s in samples if len(s[1]) > 400], counts)
            report(f"{name}: 5 to 300 characters", [s for s in samples if 5 <= len(s[1]) <= 300], counts)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Measure the text estimator, and its peers, on the held-out part of scripts/text_corpus.py's corpus.

    python benchmarks/text_accuracy.py FOLDER

Each cell is the median and the 90th percentile of the absolute error against ctok, in percent.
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
Sample = tuple[str, str, int]  # kind, text, true count
MODELS: dict[str, str] = {"old": "claude-sonnet-4-5", "new": "claude-opus-4-8"}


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
    print(f"{label:24}" + "".join(f"{cell:>15}" for cell in cells))


def report(title: str, samples: list[Sample], counts: dict[str, Count]) -> None:
    kinds, texts, truth = zip(*samples, strict=True)
    errors = [100 * abs(np.array([*map(count, texts)]) / truth - 1) for count in counts.values()]
    print(f"\n{title}")
    row("", ["texts", *counts, "ours exact"])
    for kind in [*sorted(set(kinds)), "all"]:
        chosen = np.array([kind in (other, "all") for other in kinds])
        cells = ["{:.1f} / {:.1f}".format(*np.percentile(error[chosen], [50, 90])) for error in errors]
        row(kind, [str(chosen.sum()), *cells, f"{np.mean(errors[0][chosen] == 0):.0%}"])
    row("MB/s", ["", *(f"{speed(count, texts):.1f}" for count in counts.values())])


def speed(count: Count, texts: tuple[str, ...]) -> float:
    seconds = min(timeit.repeat(lambda: sum(map(count, texts)), number=1, repeat=3))
    return len("".join(texts).encode()) / seconds / 1e6


def main(folder: Path) -> None:
    rows = [
        (path.stem, *json.loads(line))
        for path in sorted(folder.glob("held-out/*.jsonl"))
        for line in path.read_text().splitlines()
    ]
    for index, generation in enumerate(MODELS):
        samples = [(kind, text, truth[index]) for kind, text, *truth in rows if truth[index]]
        counts = counters(generation)
        report(f"{generation}: over 400 characters", [s for s in samples if len(s[1]) > 400], counts)
        report(f"{generation}: 5 to 300 characters", [s for s in samples if 5 <= len(s[1]) <= 300], counts)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

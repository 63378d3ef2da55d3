"""Fit the text estimator's tables to the corpus that text_corpus.py gathered.

    python scripts/fit_text.py FOLDER [PROJECT...]

Needs the `exact` extra. The transcripts of each PROJECT are left out, so that they can be measured on.
The weights come from least squares, by Adagrad, on the counts of each word and gap and of whole excerpts.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
from text_labels import VERSIONS, Labels

from token_budget_anthropic.counting import text as model

Array = Any
Excerpt = tuple[str, str]  # kind, text
PASSES, RATE, BATCH = 8, 0.1, 600
# How much more than others a kind of text counts in the fit.
EMPHASIS = {
    "runs": 10,
    "chat": 3,
    "tools": 2,
    "english": 2,
    "essays": 2,
    "markdown": 2,
    "russian": 2,
    "dictionary": 0.3,
}
# The price of a run of one sign jumps about with its length, which no window sees. So in these kinds of
# text, a low count of such a run weighs more than a high one.
WITH_RUNS, CAUTION = ("runs", "screens", "grids"), 10


class Batch:
    """Excerpts laid end to end, with the size and the true count of each word and gap."""

    def __init__(self, excerpts: list[Excerpt], labels: Labels) -> None:
        rows = []
        for number, (kind, text) in enumerate(excerpts):
            parts = [[len(model.padded(part)) - 2, count] for part, count in labels.parts(text)]
            parts[-1][0] += 2  # the last part also owns the windows of the padding
            rows += [(*part, EMPHASIS.get(kind, 1), kind in WITH_RUNS, number) for part in parts if part[0]]
            rows.append((2, 0, 0, False, number))  # the zeros between two excerpts count for nothing
        self.data = b"".join(model.padded(text) + b"\0\0" for _, text in excerpts)
        sizes, self.counts, self.emphasis, with_runs, owners = np.array(rows, "f4").T
        self.sizes, self.owners = sizes.astype("i4"), owners.astype("i4")
        self.is_run = (with_runs > 0) & (sizes > 4 * self.counts) & (sizes > 12)

    def gradient(self, weights: Array) -> Array:
        slots = model.slot_finder()(self.data).transpose(0, 2, 1).reshape(3, -1)[:, : len(self.data)]
        estimates = np.add.reduceat(weights.take(slots).sum(0), self.sizes.cumsum() - self.sizes)
        errors = (estimates - self.counts) * (self.emphasis > 0)
        errors[self.is_run & (errors < 0)] *= CAUTION
        # Errors grow with size. Dividing by the token count instead would favour low counts.
        of_excerpts = np.bincount(self.owners, errors) / (np.bincount(self.owners, self.sizes) + 4)
        pull = (errors / (self.sizes + 4) + of_excerpts[self.owners]) * self.emphasis
        gradient, by_window = np.zeros_like(weights), pull.astype("f4").repeat(self.sizes)
        for row in slots:
            np.add.at(gradient, row, by_window)
        return gradient


def fit_weights(batches: list[Batch]) -> bytes:
    weights = np.zeros(model.HASHED + model.PAIRS, "f4")
    pairs = weights[model.HASHED :].reshape(256, 256)
    squares, squares_by_byte = np.full_like(weights, 0.1), np.full((256, 1), 0.1, "f4")
    steps = PASSES * len(batches)
    for step, batch in enumerate(batches * PASSES):
        gradient, rate = batch.gradient(weights), RATE * min(1, 2 - 2 * step / steps)
        if step < steps - len(batches):
            # Pairs with the same second byte also move together, so that an unseen pair has a weight.
            by_byte = gradient[model.HASHED :].reshape(256, 256).sum(1, keepdims=True)
            squares_by_byte += by_byte * by_byte
            pairs -= rate * by_byte / np.sqrt(squares_by_byte)
        else:  # in the last pass, the rest make up for the rounding of the pairs
            pairs[:] = np.round(pairs * model.SCALE) / model.SCALE
            gradient[model.HASHED :] = 0
        squares += gradient * gradient
        weights -= rate * gradient / np.sqrt(squares)
        weights[[0, model.HASHED]] = 0
    return np.clip(np.round(weights * model.SCALE), -128, 127).astype("i1").tobytes()


def read(folder: Path, left_out: list[str]) -> list[Excerpt]:
    excerpts = []
    for path in sorted(folder.glob("fit/*.jsonl")):
        excerpts += [(path.stem, json.loads(line)) for line in path.read_text().splitlines()]
    for path in sorted(folder.glob("agents/*.jsonl")):
        project, kind = path.stem.rsplit(".", 1)
        if project not in left_out:
            texts = [json.loads(line)[0] for line in path.read_text().splitlines()]
            parts = {text[at : at + 400] for text in texts for at in range(0, len(text), 400)}
            excerpts += [(kind, part) for part in sorted(parts)]
    random.Random(0).shuffle(excerpts)
    return excerpts


def main(folder: Path, left_out: list[str]) -> None:
    excerpts = read(folder, left_out)
    for generation, version in VERSIONS.items():
        labels = Labels(folder / f"labels-{generation}.json", version)
        batches = [Batch(excerpts[at : at + BATCH], labels) for at in range(0, len(excerpts), BATCH)]
        labels.save()
        Path(model.__file__).with_name(f"text-{generation}.bin").write_bytes(fit_weights(batches))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

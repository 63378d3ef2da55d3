"""Fit the text estimator's two tables to the corpus that text_corpus.py gathered.

    python scripts/fit_text.py FOLDER

Needs scipy and the `exact` extra. The weights come from ridge regression on the counts of windows.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from token_budget_anthropic.counting import text as model

Array = Any
PART = 1 << 16
RIDGE = 0.2
# How much each kind of text says about the words in short messages.
WORD_SOURCES = {
    "chat": 30,
    "tools": 10,
    "dictionary": 5,
    "english": 4,
    "markdown": 4,
    "essays": 2,
    "python": 1,
    "json": 1,
}
# How much more than others a kind of text counts in the regression.
EMPHASIS = {
    "runs": 100,
    "chat": 3,
    "tools": 2,
    "english": 2,
    "essays": 2,
    "markdown": 2,
    "russian": 2,
    "dictionary": 0.1,
}


def window_counts(texts: list[str]) -> Array:
    """Return a matrix with a row for each text, and a column for each weight and then for each byte."""
    datas = [model.padded(text) for text in texts]
    windows = np.concatenate([np.ndarray(len(data) - 3, "<u4", data, 0, 1) for data in datas])
    slots = [(windows * np.uint32(factor) >> 16) + part * PART for part, factor in enumerate(model.HASHES)]
    columns = np.stack([*slots, (windows & 255) + 3 * PART], axis=1).ravel().astype("i4")
    ends = np.cumsum([0] + [4 * (len(data) - 3) for data in datas], dtype="i4")
    matrix = sparse.csr_array((np.ones(len(columns), "f4"), columns, ends), (len(texts), 3 * PART + 256))
    matrix.sum_duplicates()
    return matrix


def ridge(matrix: Array, target: Array, emphasis: Array) -> Array:
    size, emphasis = matrix.shape[1], emphasis.astype("f4")
    normal = LinearOperator(
        (size, size), lambda x: matrix.T @ (emphasis * (matrix @ x)) + RIDGE * x, dtype="f4"
    )
    diagonal = sparse.diags_array(1 / (matrix.power(2).T @ emphasis + RIDGE))
    return cg(normal, matrix.T @ (emphasis * target.astype("f4")), M=diagonal, rtol=0, maxiter=100)[0]


def quantized(weights: Array) -> Array:
    return np.clip(np.round(weights * model.SCALE), -128, 127).astype("i1")


def fit_weights(matrix: Array, counts: Array, emphasis: Array) -> bytes:
    weights = ridge(matrix, counts, emphasis)
    # A pair takes in the weight of its first byte, which is all that an unseen pair has to go on.
    pairs = quantized(weights[:PART] + np.tile(weights[3 * PART :], 256))
    # Each later part is fitted again to make up for the rounding of those before it.
    rest = counts - matrix[:, :PART] @ (pairs / model.SCALE)
    threes = quantized(ridge(matrix[:, PART : 3 * PART], rest, emphasis)[:PART])
    rest -= matrix[:, PART : 2 * PART] @ (threes / model.SCALE)
    fours = quantized(ridge(matrix[:, 2 * PART : 3 * PART], rest, emphasis))
    return np.concatenate([pairs, threes, fours]).tobytes()


def fit_fixes(weights: bytes, counts: dict[str, int]) -> bytes:
    """Store a fingerprint and a correction for each wrong probe, in order, where its bucket has room."""
    weigh, buckets = model.Estimator(weights).weigh, [b""] * (PART // 8)
    for text, count in counts.items():
        key = crc32(data := model.padded(text))
        if error := count - round(weigh(data) / model.SCALE):
            buckets[key % PART // 8] += (key >> 16 ^ model.FIXES.index(max(-2, min(error, 2)))).to_bytes(2)
    return b"".join(bucket[:8].ljust(8, b"\0") for bucket in buckets)


def main(folder: Path) -> None:
    rows = [
        (path.stem, *json.loads(line))
        for path in sorted(folder.glob("fit/*.jsonl"))
        for line in path.read_text().splitlines()
    ]
    uses: Counter[str] = Counter()
    for kind, text, *_ in rows:
        for piece in model.pieces(text) if kind in WORD_SOURCES else ():
            uses[model.probe(piece)[0]] += WORD_SOURCES[kind]
    probes = [text for text, score in uses.most_common() if score > 1 and 0 < len(text) < 30]
    texts = [row[1] for row in rows] + probes
    matrix = window_counts(texts)
    emphasis = np.array(
        [EMPHASIS.get(row[0], 1.0) for row in rows] + [min(uses[text], 400) ** 0.5 / 20 for text in probes]
    )
    # Errors grow with size. Dividing by the token count instead would favour low counts.
    emphasis /= [3 + len(text.encode(errors="replace")) / 3 for text in texts]
    for column, generation in enumerate(("old", "new"), 2):
        exact = model.exact_counter({"old": "3.0", "new": "4.8"}[generation])
        probe_counts = {text: exact(text) for text in probes}
        counts = np.array([row[column] for row in rows] + list(probe_counts.values()))
        weights = fit_weights(matrix, counts, emphasis)
        table = weights + fit_fixes(weights, probe_counts)
        Path(model.__file__).with_name(f"text-{generation}.bin").write_bytes(table)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The text estimator on the kinds of text that tools return, against counts from ctok."""

import pytest
from texts import TEXTS

from token_budget_anthropic.counting.text import estimator, exact_counter

HEADROOM = 1.08
COUNTS = {
    "sparse CSV": {"old": 1081, "new": 1729},
    "nearly empty CSV": {"old": 827, "new": 1532},
    "sparse TSV": {"old": 561, "new": 560},
    "CSV with semicolons": {"old": 1144, "new": 1975},
    "zeros and ones": {"old": 3600, "new": 3599},
    "test dots": {"old": 755, "new": 942},
    "test dots, all passing": {"old": 539, "new": 770},
    "test dots by file": {"old": 1106, "new": 1325},
    "test dots in colour": {"old": 7859, "new": 9110},
    "test names": {"old": 914, "new": 1074},
    "coloured log": {"old": 1897, "new": 1997},
    "escaped colours": {"old": 1508, "new": 1854},
    "tree": {"old": 589, "new": 690},
    "ls -l": {"old": 1802, "new": 2106},
    "numbered with tabs": {"old": 798, "new": 968},
    "numbered with arrows": {"old": 798, "new": 968},
    "Windows line ends": {"old": 606, "new": 776},
    "grep": {"old": 1231, "new": 1579},
    "diff": {"old": 673, "new": 845},
    "minified": {"old": 1384, "new": 1486},
    "source map": {"old": 1022, "new": 1202},
    "npm lock file": {"old": 2721, "new": 3022},
    "Cargo lock file": {"old": 3198, "new": 3717},
    "progress in blocks": {"old": 1293, "new": 1293},
    "progress in hashes": {"old": 567, "new": 589},
    "progress in arrows": {"old": 897, "new": 1038},
    "progress in shades": {"old": 1448, "new": 1447},
    "Markdown table": {"old": 853, "new": 962},
    "drawn table": {"old": 1264, "new": 1328},
    "SQL table": {"old": 1144, "new": 1388},
    "dotted leaders": {"old": 428, "new": 954},
    "hex dump": {"old": 2484, "new": 2503},
    "stack trace": {"old": 1096, "new": 1577},
    "everyday Russian": {"old": 205, "new": 205},
}


@pytest.mark.parametrize("generation", ["old", "new"])
@pytest.mark.parametrize("kind", TEXTS)
def test_the_headroom_covers_the_error(kind, generation):
    estimate, truth = estimator(generation)(TEXTS[kind]), COUNTS[kind][generation]
    assert truth / HEADROOM <= estimate <= truth * 1.15


def test_the_pinned_counts_are_those_of_ctok():
    pytest.importorskip("ctok")
    old, new = exact_counter("3.0"), exact_counter("4.8")
    assert {kind: {"old": old(text), "new": new(text)} for kind, text in TEXTS.items()} == COUNTS

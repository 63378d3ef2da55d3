"""The line that says why a command failed outlasts a cut, whichever tool printed it.

The output here is authored, not recorded.
"""

import pytest
from build import U, blocks_in
from test_record import call, work

PROGRESS = "\n".join(f"collecting item {n} ... ok, {n * 37 % 101} of them were checked" for n in range(60))
WARNINGS = "\n".join(
    f"src/old_{name}.c:{len(name)}:1: warning: {name} is unused" for name in map(chr, range(97, 123))
)
HARMLESS = "\n".join(f"test {name}_reports_an_error ... ok" for name in (chr(n) * 3 for n in range(97, 123)))

REASONS = {
    "go": "./main.go:12:5: undefined: parseFile",
    "go test": "    parser_test.go:41: got 3 tokens, want 4",
    "gcc": "src/main.c:7:3: error: too few arguments to function 'parse'",
    "tsc": "src/app.ts(14,9): error TS2304: Cannot find name 'parseFile'.",
    "ruff": "src/app.py:3:1: F401 `os` imported but unused",
    "eslint": "  14:9  error  'parseFile' is not defined  no-undef",
    "maven": "[ERROR] /src/App.java:[14,9] package org.json does not exist",
    "npm": "npm ERR! peer react@17 is needed by react-dom@17.0.2",
    "make": "make: *** No rule to make target 'parser.o'.  Stop.",
    "rust": "thread 'main' panicked at src/main.rs:4:5:",
    "git": "CONFLICT (content): Merge conflict in src/app.py",
    "curl": "curl: (7) Connection refused",
    "apt": "E: Package 'libfoo' has no installation candidate",
    "a signal": "Segmentation fault (core dumped)",
    "another language": "Zugriff verweigert: C:\\Daten\\bericht.xlsx",
}


def kept_of(fit, output, failed=True):
    exchange = call("f", "run", output, failed=failed, command="make test")
    messages = fit(U("Task."), *exchange, *work(40, size=400), window=6000)
    return "".join(b["content"] for b in blocks_in(messages, "tool_result") if b["tool_use_id"] == "f")


@pytest.mark.parametrize("noise", [PROGRESS, WARNINGS, HARMLESS], ids=["progress", "warnings", "test names"])
@pytest.mark.parametrize("tool", REASONS)
def test_the_reason_stays_from_the_middle_of_long_output(fit, tool, noise):
    kept = kept_of(fit, f"{noise}\n{REASONS[tool]}\n{noise}\nError: exit status 1")
    assert REASONS[tool] in kept
    assert len(kept) < 800


def test_a_compilers_line_shows_a_failure_that_a_pipe_has_hidden(fit):
    assert REASONS["go"] in kept_of(fit, f"{WARNINGS}\n{REASONS['go']}\n{WARNINGS}", failed=False)


@pytest.mark.parametrize("place", ["app.go:{}:", "app.go:{}:5:"])
def test_the_lines_that_a_search_found_are_no_failure(fit, place):
    matches = "\n".join(f"{place.format(n)}    return parse(file_{n})" for n in range(90))
    assert kept_of(fit, matches, failed=False) == ""

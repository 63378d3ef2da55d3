"""The live suite itself, against the stand-in: it must not first be tried with someone's money."""

import os
import re
import subprocess
import sys

import pytest
from build import BINDING, text, th, use
from conftest import ROOT
from other_clients import is_summary_request


def run_live(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if "TOKEN_BUDGET_LIVE" not in name}
    environment |= {f"TOKEN_BUDGET_LIVE_{name}": value for name, value in variables.items()}
    command = [sys.executable, "-m", "pytest", "-q", "-rs", "-m", "live", "tests/live", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stdout


@pytest.fixture
def url(api):
    def script(request):
        thought = [th()] if "thinking" in request else []
        if is_summary_request(request):
            return [text("Carts went to town.")]
        return [*thought, use(f"toolu_{len(api.log)}", name="read_file")]

    api.script, api.window, api.bytes_per_token = script, 1_000_000, 2.8
    return os.environ["ANTHROPIC_BASE_URL"]


@pytest.mark.slow
def test_it_sends_nothing_without_its_own_url(api):
    assert re.search(r"^\d+ skipped", run_live(MODEL=BINDING, KEY="unused"), re.M)
    assert api.requests == []


@pytest.mark.slow
def test_it_passes_within_its_default_cap_where_the_rules_hold(url):
    output = run_live("-k", "not chat and not first_count", URL=url, MODEL=BINDING, KEY="unused")
    assert re.search(r"^10 passed, \d+ deselected", output, re.M), output


@pytest.mark.slow
def test_it_stops_short_of_the_cap(api, url):
    output = run_live("-k", "after_a_cut and not chat", URL=url, MODEL=BINDING, MAX_COST="0.05")
    assert "the cost cap of $0.05" in output
    assert 0 < float(re.search(r"cost at most \$([\d.]+)", output)[1]) <= 0.05
    assert 0 < len(api.requests) < 20

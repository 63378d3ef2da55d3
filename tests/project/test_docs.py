"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest
from conftest import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, api, gateway, tmp_path):
    (tmp_path / "test_page.py").write_text(examples(page), "utf-8")
    runner = ["-m", "pytest", "-q"] if "def test_" in examples(page) else []
    run = subprocess.run(
        [sys.executable, *runner, "test_page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert all("cache_control" in str(request) for request in api.requests if request["messages"][1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []

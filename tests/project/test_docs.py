"""The manual's examples run and print what it shows, its links lead somewhere, and it lists every error."""

import ast
import re
import subprocess
import sys
from functools import cache

import pytest
from conftest import ROOT

import token_budget_anthropic
from token_budget_anthropic import formats

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
GENERATED_PAGES = sorted(ROOT.glob("docs/*/*.md"))
ERRORS = (ROOT / "docs/errors.md").read_text("utf-8")


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
@pytest.mark.slow
def test_a_pages_examples_run_in_order(page, api, gateway, tmp_path):
    (tmp_path / "test_page.py").write_text(examples(page), "utf-8")
    runner = ["-m", "pytest", "-q"] if "def test_" in examples(page) else []
    run = subprocess.run(
        [sys.executable, *runner, "test_page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert api.refusals == []


def compare_output(page):
    command = [sys.executable, ROOT / "scripts/shown_output.py", page]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("page", ["docs/quickstart.md", pytest.param("README.md", marks=pytest.mark.slow)])
def test_the_output_that_a_page_shows_is_the_real_one(page):
    run = compare_output(ROOT / page)
    assert run.returncode == 0, f"{run.stderr}\nRun python scripts/generate_docs.py"


@pytest.mark.parametrize(
    "example", ["```python\nprint(6 * 7)\n```\n\n```text\n41\n```\n", "```console\n$ echo 42\n41\n```\n"]
)
def test_output_that_is_not_the_real_one_is_found(example, tmp_path):
    (tmp_path / "page.md").write_text(example)
    run = compare_output(tmp_path / "page.md")
    assert run.returncode == 1
    assert "-41\n+42\n" in run.stderr


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)


@cache
def anchors_of(page):
    """Those that GitHub makes from the page's headings, and those in its HTML."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    from_headings = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return from_headings.union(re.findall(r'<a id="([^"]+)"', prose_of(page)))


@pytest.mark.parametrize("page", PAGES + GENERATED_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_lead_to_files_and_headings(page):
    def leads_somewhere(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r"\]\((?!https:)([^)]+)", prose_of(page))
    assert [link for link in links if not leads_somewhere(link)] == []


def test_every_page_is_listed_in_the_readme():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in readme] == []


def test_every_exported_error_and_warning_is_explained():
    exported = [
        getattr(module, name) for module in (token_budget_anthropic, formats) for name in module.__all__
    ]
    errors = [each.__name__ for each in exported if isinstance(each, type) and issubclass(each, Exception)]
    assert sorted(errors) == sorted(re.findall(r"^(?:###|\|) `(\w+(?:Error|Warning))`", ERRORS, re.M))


def event_codes(node):
    """The codes that a piece of source gives to events, in each of the ways that the source does so."""
    match node:
        case ast.Call(func=ast.Name("Event"), args=[_, ast.Constant(code), *_]):
            return [code]
        case ast.Call(func=ast.Attribute(attr="_warn") | ast.Name("warn"), args=[ast.Constant(code), *_]):
            return [code]
        case ast.Subscript(value=ast.Name("warnings"), slice=ast.Constant(code)):
            return [code]
        case ast.Assign(value=ast.Dict(keys=[ast.Constant("evicted"), *_])):
            return [key.value for key in node.value.keys]
    return []


def test_every_event_code_is_explained():
    trees = (ast.parse(path.read_text("utf-8")) for path in (ROOT / "src").rglob("*.py"))
    codes = {code for tree in trees for node in ast.walk(tree) for code in event_codes(node)}
    assert codes == set(re.findall(r"^\| `([a-z_]+)` \|", ERRORS, re.M))

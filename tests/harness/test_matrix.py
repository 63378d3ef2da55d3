import json
import os
import re
import shutil
import subprocess
from html import unescape
from urllib.parse import unquote

import pytest
from click.testing import CliRunner
from conftest import ROOT
from markdown_it import MarkdownIt

from token_budget_anthropic.cli import main
from token_budget_anthropic.conformance import Adapter
from token_budget_anthropic.harness import fixtures, peers
from token_budget_anthropic.harness.behaviours import BEHAVIOURS
from token_budget_anthropic.harness.matrix import cells
from token_budget_anthropic.harness.views import DESCRIPTIONS, view

HOSTILE = "<img src=x> | [a](b) *x* `y` _z_ </pre><script>document.title=1</script>\x1b[2J"
PROBE = """
<iframe src="index.html#thinking-1" width=WIDTH></iframe><iframe src="hostile.html"></iframe><script>
onload = () => {
  const [page, hostile] = [0, 1].map(n => frames[n].document), all = q => [...page.querySelectorAll(q)];
  document.body.innerText = JSON.stringify({
    fits: page.documentElement.scrollWidth <= page.documentElement.clientWidth,
    shown: all("section").filter(section => section.offsetHeight).map(section => section.id),
    dead: all("a[href^='#']").filter(link => !page.getElementById(link.hash.slice(1))).length,
    active: hostile.querySelectorAll("img, script, link").length,
  });
};</script>"""
QUIET = "disable-gpu disable-quic disable-background-networking disable-component-update disable-sync"


def without_peers(monkeypatch):
    monkeypatch.setattr(peers, "installed_peers", list)
    monkeypatch.setattr(peers, "installed_format_peers", list)


@pytest.fixture(scope="module")
def written_once(tmp_path_factory):
    """A folder with the matrix, beside the folders that tests copy it to, so that its links hold there."""
    folder = tmp_path_factory.mktemp("matrix")
    with pytest.MonkeyPatch.context() as patch:
        without_peers(patch)
        patch.chdir(folder)
        assert CliRunner().invoke(main, ["matrix", "--write", "--dir", str(folder)]).exit_code == 0
    return folder


@pytest.fixture
def saved(written_once, tmp_path, monkeypatch):
    """A committed matrix, with no peers."""
    without_peers(monkeypatch)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(written_once, tmp_path, dirs_exist_ok=True)
    return tmp_path / "results.json"


@pytest.fixture
def hostile(saved):
    results = json.loads(saved.read_bytes())
    results["columns"].append({"name": HOSTILE, "version": HOSTILE, "note": HOSTILE})
    result = {"status": "lossy", "detail": HOSTILE, "diff": f"{HOSTILE}\n```\n{HOSTILE}"}
    results["fixtures"][HOSTILE] = {
        "row": HOSTILE,
        "claim": HOSTILE,
        "file": HOSTILE,
        "digest": "",
        "results": {HOSTILE: result},
    }
    return results


def test_each_view_is_made_from_the_results_file(cli, saved):
    for kind, name in [
        ("markdown", "README.md"),
        ("html", "index.html"),
        ("badge", "badge.svg"),
        ("json", saved.name),
    ]:
        assert cli("matrix", "--no-run", "--dir", saved.parent, "--format", kind).stdout == (
            saved.parent / name
        ).read_text("utf-8")
    link = re.search(r"\| thinking \| \[exact\]\((.*?)\)", cli("matrix").stdout)[1]
    assert "thinking" in (saved.parent / unquote(link)).read_text("utf-8")


@pytest.mark.slow
def test_check_fails_on_a_stale_view_a_cut_file_and_a_worse_cell(cli, saved, tmp_path_factory):
    def check(*more):
        return cli("matrix", "--check", "--dir", saved.parent, *more)

    assert check().exit_code == 0
    broken = tmp_path_factory.mktemp("own") / "spec"
    broken.mkdir()
    (broken / "deltas.yaml").write_text("signature_delta: {signature: {op: ignore}}")
    assert "worse: thinking, stream: was exact, is now failed" in check("--specs", broken).stdout
    (saved.parent / "README.md").write_text("Old.")
    assert (check().exit_code, "stale" in check().stdout) == (1, True)
    saved.write_bytes(saved.read_bytes()[:-99])
    assert (check().exit_code, "not a whole results file" in check().stderr) == (2, True)


@pytest.mark.slow
def test_a_column_that_cannot_be_run_is_kept(cli, saved):
    results = json.loads(saved.read_bytes())
    results["columns"].append({"name": "Peer", "version": "1", "note": ""})
    results["fixtures"]["blocks/text/request"]["results"]["Peer"] = {"status": "lossy"}
    saved.write_text(json.dumps(results))
    cli("matrix", "--write", "--dir", saved.parent)
    assert json.loads(saved.read_bytes()) == results


class Peer(Adapter):
    name = "Peer"

    def round_trip(self, request):
        return request


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project with fixtures of its own. Returns a function that adds one."""
    monkeypatch.setattr(peers, "installed_peers", list)
    monkeypatch.setattr(peers, "installed_format_peers", list)
    monkeypatch.setattr(fixtures, "fixture_folders", lambda _: [tmp_path / "fixtures"])
    monkeypatch.chdir(tmp_path)

    def add(name):
        shutil.copytree(ROOT / "fixtures/blocks" / name, tmp_path / "fixtures/blocks" / name)

    add("text")
    return add


@pytest.mark.slow
@pytest.mark.parametrize("first", [[Peer()], []])
def test_check_gives_one_verdict_with_and_without_the_peers(cli, project, monkeypatch, first):
    def run(installed, option):
        monkeypatch.setattr(peers, "installed_peers", lambda: installed)
        return cli("matrix", option)

    run(first, "--write")
    project("image")
    assert [run(installed, "--check").exit_code for installed in ([], [Peer()])] == [1, 1]
    run([], "--write")
    here, in_ci = run([], "--check"), run([Peer()], "--check")
    assert (here.exit_code, in_ci.exit_code) == (0, 0)
    assert ("Peer was not run here" in here.stdout) == bool(first)
    assert "Peer lacks a committed result for" in in_ci.stdout


def test_check_holds_a_peer_to_its_committed_results(cli, project, monkeypatch):
    monkeypatch.setattr(peers, "installed_peers", lambda: [Peer()])
    cli("matrix", "--write")
    monkeypatch.setattr(Peer, "round_trip", lambda *_: {"messages": []})
    assert "worse: text, Peer: was exact, is now failed" in cli("matrix", "--check").stdout


@pytest.mark.slow
def test_it_makes_no_difference_where_it_is_run(cli, project, tmp_path, tmp_path_factory, monkeypatch):
    cli("matrix", "--write")
    written = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    outside = tmp_path_factory.mktemp("outside"), "--dir", tmp_path / "docs/matrix"
    for where, *options in [(tmp_path / "docs",), (tmp_path / "fixtures/blocks",), outside]:
        monkeypatch.chdir(where)
        assert cli("matrix", "--check", *options).exit_code == 0
        cli("matrix", "--write", *options)
        assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == written
        link = re.search(r"\[exact\]\((.*?)\)", cli("matrix", "--no-run", *options).stdout)[1]
        assert (where / unquote(link)).is_file()


def test_behaviours_come_first(saved):
    rows = list(cells(json.loads(saved.read_bytes())))
    assert rows[: len(BEHAVIOURS)] == list(BEHAVIOURS)
    assert rows.index("cache-markers") < rows.index("advisor_tool_result") < rows.index("rejections")


@pytest.mark.parametrize("name", ["README.md", "index.html"])
def test_the_legend_comes_first_and_only_a_round_trip_is_called_exact(saved, name):
    legend, table = (saved.parent / name).read_text("utf-8").split("Behaviour or block type")
    rows = re.split(r"\n\| |<tr>", table.split("</table>")[0])[1:]
    words = r"[\[>](exact|passes|within 25%)"
    shown = {re.sub("<.*?>", "", row).split()[0].rstrip(":"): set(re.findall(words, row)) for row in rows}
    assert all(word in legend for word in ("exact", "passes", "within 25%", "lossy", "failed", "n/a"))
    assert (shown["count"], shown["pinned"], shown["text"]) == ({"within 25%"}, {"passes"}, {"exact"})
    assert all(DESCRIPTIONS[row] in unescape(table) for row in BEHAVIOURS)


def test_text_stays_text_in_markdown(hostile):
    page = MarkdownIt().enable("table").render(view(hostile, "markdown", ROOT))
    assert not re.search(r'<(img|script|em)|href="b"|\x1b', page)
    assert page.split("</table>")[1].count("<th>") == 1 + len(hostile["columns"])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [1200, 375])
def test_the_page_fits_and_its_text_stays_text_in_a_browser(saved, hostile, tmp_path, width):
    (tmp_path / "hostile.html").write_text(view(hostile, "html", ROOT), "utf-8")
    (tmp_path / "probe.html").write_text(PROBE.replace("WIDTH", str(width)))
    flags = [*QUIET.split(), "headless", "no-first-run", "allow-file-access-from-files", "dump-dom"]
    flags.append(f"user-data-dir={tmp_path / 'profile'}")
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags), (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert json.loads(re.search(r"<body>(.*?)\s*</body>", dom, re.S)[1]) == {
        "fits": True,
        "shown": ["thinking-1"],
        "dead": 0,
        "active": 0,
    }

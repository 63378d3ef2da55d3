"""The page that `--html` writes."""

import json
import re
import shutil
import subprocess
from html import unescape

import pytest
from runs import SYSTEM, run

MARKUP = '"><img src=x onerror=alert(1)><script>'
COMMANDS = {"explain": ["explain"], "replay": ["replay", "--window", 4000, "--window", 5000]}

# The page allows no script, so a copy of it is measured from the outside.
PROBE = """<body><script>
const frame = document.body.appendChild(document.createElement("iframe"));
frame.style = "border: 0; width: %dpx; height: 800px";
frame.onload = () => {
  const page = frame.contentDocument, all = (query, root = page) => [...root.querySelectorAll(query)];
  all("details").forEach(details => details.open = true);
  document.body.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    foreign: all("script, img").length,
    text: page.body.innerText,
    bars: all(".chart").map(chart => all("a", chart).map(
      bar => all("i", bar).reduce((sum, layer) => sum + layer.getBoundingClientRect().height, 0))),
    unlinked: all("a").filter(link => !page.getElementById(link.getAttribute("href").slice(1))).length,
  });
};
frame.srcdoc = %s;
</script>"""


@pytest.fixture(scope="module")
def log():
    return run(lambda _: lambda turn, _: {"system": f"{turn // 9}{MARKUP}\n{SYSTEM}"}, turns=14).text()


@pytest.fixture(params=COMMANDS)
def written(request, cli, log, tmp_path):
    """Returns a command's page, and the conversations that it charts."""
    result = cli(*COMMANDS[request.param], "--json", "--html", tmp_path / "page.html", input=log)
    report = json.loads(result.stdout)
    runs = [report] if request.param == "explain" else [*report["windows"], report["untrimmed"]]
    return (tmp_path / "page.html").read_text("utf-8"), [each["conversations"][0] for each in runs]


def test_the_page_stands_alone_and_explains_every_mark(written):
    page, conversations = written
    assert not re.search(r"<(script|img|link)|url\(|https?:", page)
    marks = [mark for each in conversations for row in each["requests"] for mark in row["marks"]]
    assert page.count('class="remark"') == len(marks) > 0


def test_the_page_never_replaces_the_log(cli, log, tmp_path):
    (path := tmp_path / "log.jsonl").write_text(log)
    assert (cli("explain", path, "--html", path).exit_code, path.read_text()) == (2, log)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [340, 1200])
def test_the_page_in_a_browser(written, tmp_path, width):
    page, conversations = written
    (tmp_path / "probe.html").write_text(PROBE % (width, json.dumps(page).replace("<", "\\u003c")))
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}/data",
    ]
    command = ["chromium", *options, "--virtual-time-budget=5000", "--dump-dom", tmp_path / "probe.html"]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dumped, re.S)[1]))
    assert (seen["overflow"], seen["foreign"], seen["unlinked"]) == (0, 0, 0)
    assert MARKUP in seen["text"] or len(conversations) > 1
    for heights, conversation in zip(seen["bars"], conversations, strict=True):
        tokens = [row["total_input_tokens"] for row in conversation["requests"]]
        assert [height / max(heights) for height in heights] == pytest.approx(
            [each / max(tokens) for each in tokens], abs=0.01
        )

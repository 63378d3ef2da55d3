"""Runs the examples of a Markdown page whose output the page shows, and compares that with the real output.

    python scripts/shown_output.py docs/quickstart.md

An example is either a `python` block with a `text` block right after it, or a `console` block whose first
line is `$ COMMAND`. They run in order, in an empty folder, and the Python blocks share their variables.
This script needs only the standard library, so that it can test a bare install of the package.
"""

import difflib
import io
import os
import re
import subprocess
import sys
import sysconfig
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

LINES = r"(?:(?!```).*\n)*"  # up to the end of a block
PYTHON = rf"```python\n(?P<code>{LINES})```\n\n```text\n"
CONSOLE = r"```console\n\$ (?P<command>.*)\n"
EXAMPLE = re.compile(rf"^(?P<head>{PYTHON}|{CONSOLE}){LINES}(?=```)", re.M)


def with_real_output(page, variables):
    """Return the page's text with each example's real output. The examples define `variables`."""

    def run(example):
        output = (
            run_command(example["command"]) if example["command"] else run_code(example["code"], variables)
        )
        if not output.strip():
            raise SystemExit(f"{page}: this example printed nothing:\n{example['head']}")
        return example["head"] + "".join(f"{line.rstrip()}\n" for line in output.rstrip().splitlines())

    text = page.read_text("utf-8")
    with TemporaryDirectory() as folder, chdir(folder):
        text, examples = EXAMPLE.subn(run, text)
    if not examples:
        raise SystemExit(f"{page}: shows no example's output")
    return text


def run_code(code, variables):
    with redirect_stdout(io.StringIO()) as output:
        exec(code, variables)
    return output.getvalue()


def run_command(command):
    """Run it with this interpreter's `token-budget`. Its status is ignored, since 1 reports a finding."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "COLUMNS": "100", "TERM": "dumb"}
    return subprocess.run(
        command, shell=True, env=environment, stdout=subprocess.PIPE, encoding="utf-8"
    ).stdout


if __name__ == "__main__":
    page = Path(sys.argv[1])
    shown, real = page.read_text("utf-8"), with_real_output(page, {})
    difference = difflib.unified_diff(shown.splitlines(True), real.splitlines(True), "shown", "real")
    sys.exit("".join(difference) or 0)

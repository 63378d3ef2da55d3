"""What commands and an agent's file tools print, for the files of Debian packages."""

import difflib
import subprocess
from collections.abc import Iterable

from . import Texts, rng
from .debian import paths, words

# Each runs in a folder of a package. $1 is a word, and $2 is a file.
COMMANDS = (
    "ls -l",
    "ls -la",
    "ls -lah --color=always",
    "ls -CF",
    "ls -R",
    "tree",
    "tree -C -L 3",
    "tree -h --charset ascii",
    "find . -type f",
    'find . -printf "/home/$1/src/%P\\n"',
    'find . -printf "/Users/$1/Projects/app/%P\\n"',
    "du -ah",
    "wc -l *",
    "stat *",
    "file *",
    "sha256sum *",
    "tar c . | tar tv",
    "grep -rnI -m 5 return .",
    "grep -rnI -m 3 -C 2 if *",
    "grep -rnI -m 5 --color=always for .",
    "grep -rcI the .",
    'od -A x -t x1z "$2"',
    'od -c "$2"',
    'strings "$2"',
    'git diff --no-index --stat "$(dirname "$2")" .',
    'git diff --no-index --color "$2" "$(ls | head -1)"',
)
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "TERM": "xterm"}
LINE_STYLES = (
    "{:6}\t{}",
    "{:6}→{}",
    "{}\t{}",
    "{}→{}",
    "{}: {}",
    "{}:{}",
    "{:4} | {}",
    "{:05}| {}",
    "{:4} │ {}",
)


def commands(packages: str) -> Texts:
    for package in packages.split():
        for command in COMMANDS * 8:
            file = rng.choice(paths(package))
            folder = rng.choice([file.parent, file.parent.parent])
            name = rng.choice(words())
            line = ["sh", "-c", f"({command}) | head -c 6000", "sh", name, file.relative_to(folder)]
            done = subprocess.run(line, cwd=folder, capture_output=True, env=ENVIRONMENT, check=False)
            yield done.stdout.decode(errors="replace")


def numbered(texts: Iterable[str]) -> Texts:
    for text in texts:
        style, lines = (
            rng.choice(LINE_STYLES),
            enumerate(text.splitlines()[:200], rng.choice([1, 1, 95, 950])),
        )
        yield "\n".join(style.format(*line) for line in lines)


def diffs(texts: Iterable[str]) -> Texts:
    for text in texts:
        old, new = ([line for line in text.splitlines(True)[:300] if rng.random() < 0.9] for _ in "ab")
        yield "".join(difflib.unified_diff(old, new, "a/main", "b/main"))

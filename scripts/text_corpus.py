"""Gather varied text in a folder, for fit_text.py and benchmarks/text_accuracy.py.

    python scripts/text_corpus.py FOLDER RECORDINGS TRANSCRIPTS

Needs Debian 12 (after `apt-get update`), `tree` and the `exact` extra. It skips the files that exist.

    fit/KIND.jsonl        a text on each line
    held-out/KIND.jsonl   [text, {generation: count}] on each line, from other packages and recordings
    agents/PROJECT.KIND.jsonl   the same, from transcripts; fit_text.py uses those that it is not told to skip
"""

import json
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path

from text_labels import VERSIONS
from text_sources import made_up, rng
from text_sources.debian import dictionary, files, fortunes, held_language, java, language, untagged
from text_sources.screens import grids, screens
from text_sources.terminal import commands, diffs, numbered
from text_sources.traffic import chat, results, rewritten, talk, tools

from token_budget_anthropic.counting.text import exact_counter

FIT_PROJECTS = ("0xPlaygrounds+rig", "pydantic+pydantic-ai", "Mirascope+", "activeagents+")
MAIN = "ar bn de el es fr he hi ja ko pl pt ru ta th tr uk vi zh"
OTHER = "am bg ca cs da fa fi gu hu hy id it ka km kn ml mr my nb nl pa ro si sr sv sw te tl ur"
TREES = "mediawiki rust-src golang-1.19-src python3-django"
APPS = "jest webpack eslint node-babel7 ruby-actionpack python3-pandas python3-pytest ansible-core erlang-src"
BUNDLES = "libjs-jquery libjs-bootstrap4 libjs-bootstrap5 libjs-d3 libjs-vue libjs-three libjs-moment"
CODE = r"\.(py|go|rs|js|ts|rb|php|c|h|erl|md|yml)$"
LOCKS = r"(\.lock|go\.sum|-lock\.json|installed\.json)$"
GENERATED = (made_up.records, made_up.encoded, made_up.runs, made_up.phrases, made_up.emoji, screens, grids)

Source = tuple[int, Callable[[], Iterable[str]]]  # kilobytes to take, and the texts to take them from
FIT: dict[str, Source] = {
    "english": (2500, lambda: chain(fortunes("fortunes"), files("dasher-data", "training_english_"))),
    "dictionary": (1500, dictionary),
    "stories": (4000, lambda: files("dasher-data", r"training_(?!spy|canna|hira|english)[a-z]+_")),
    "essays": (2500, lambda: untagged(files("anarchism", r"\.html$"), "p")),
    "manuals": (1500, lambda: untagged(files("python3-botocore", r"service-2\.json$", 150), "p")),
    "handbook": (800, lambda: untagged(files("debian-handbook", r"en-US/.*\.html$"), 'div class="para"')),
    "russian": (2000, lambda: fortunes("fortunes-ru")),
    "chinese": (1200, lambda: (re.sub("<.*?>", "", text) for text in files("dasher-data", "training_spy"))),
    "sayings": (2500, lambda: fortunes("fortunes-bg fortunes-br fortunes-cs fortunes-it fortunes-zh")),
    "markdown": (3000, lambda: files("rust-src mediawiki golang-1.19-src", r"\.md$")),
    "python": (3000, lambda: files("libpython3.11-stdlib python3-django python3-sklearn", r"\.py$")),
    "web": (3500, lambda: files("mediawiki node-typescript", r"\.(js|ts|vue|css|less|php|sql)$")),
    "systems": (3000, lambda: files("golang-1.19-src rust-src libstdc++-12-dev", r"\.(go|rs|c|h|tcc)$")),
    "java": (1200, java),
    "scripts": (900, lambda: files("perl-modules-5.36 bash-completion", r"\.pm$|completions/", 400)),
    "settings": (1500, lambda: files("rust-src mediawiki", r"\.(toml|ya?ml|sh|xml|svg|txt|stderr)$", 500)),
    "html": (600, lambda: files("debian-handbook python3-django", r"(en-US|templates)/.*\.html$")),
    "json": (2500, lambda: rewritten(files("python3-botocore rust-src iso-codes", r"\.json$", 400))),
    "csv": (500, lambda: files("ieee-data python3-sklearn", r"\.csv$")),
    "tables": (500, lambda: files("unicode-data wesnoth-1.16-data freeciv-data", r"\.(txt|lua|ruleset)$")),
    "apps": (4000, lambda: files(APPS, CODE, 500)),
    "diffs": (1200, lambda: diffs(files(f"{TREES} {APPS}", CODE, 80))),
    "numbered": (3000, lambda: numbered(files(f"{TREES} {APPS}", CODE, 80))),
    "commands": (3500, lambda: commands(f"{TREES} jest ansible-core")),
    "errors": (1200, lambda: files("rust-src", r"\.(stderr|stdout)$")),
    "changes": (500, lambda: files(f"{TREES} {APPS}", "(?i)changelog|history|release-notes")),
    "minified": (1000, lambda: files(BUNDLES, r"min\.(js|css)$")),
    "source-maps": (700, lambda: files(BUNDLES, r"\.map$")),
    "locks": (700, lambda: files("rust-src golang-1.19-src mediawiki", LOCKS)),
    "screens": (3000, screens),
    "grids": (2000, grids),
    "jumbles": (1000, made_up.jumbles),
    "vocabulary": (4000, made_up.vocabulary),
    "records": (1500, made_up.records),
    "encoded": (600, made_up.encoded),
    "runs": (600, made_up.runs),
    "emoji": (400, made_up.emoji),
    "characters": (1500, made_up.characters),
    **{
        code: (2000 if code in ("ja", "ko", "ru", "zh") else 1000, partial(language, code))
        for code in MAIN.split()
    },
    **{code: (250, partial(language, code)) for code in OTHER.split()},
}
HELD_OUT: dict[str, Source] = {
    "english": (150, lambda: fortunes("fortunes-min")),
    "sayings": (300, lambda: fortunes("fortunes-de fortunes-es fortunes-pl")),
    "markdown": (150, lambda: files("nodejs-doc", r"\.md(\.gz)?$")),
    "code": (400, lambda: files("python3-sympy libruby3.1 libgit2-dev npm", r"\.(py|rb|h|js)$", 100)),
    "code-samples": (200, lambda: files("ruby-rouge", "demos/")),
    "html": (100, lambda: files("nodejs-doc", r"\.html$")),
    "json": (150, lambda: rewritten(files("npm nodejs-doc python3-vega-datasets", r"\.json(\.gz)?$"))),
    "csv": (80, lambda: files("python3-vega-datasets", r"\.csv$")),
    "logs": (150, lambda: files("fail2ban", "files/logs/")),
    "diffs": (100, lambda: diffs(files("libruby3.1 npm", r"\.(rb|js)$", 100))),
    "numbered": (150, lambda: numbered(files("libruby3.1 npm libgit2-dev", CODE, 100))),
    "commands": (400, lambda: commands("libruby3.1 npm fail2ban")),
    "minified": (100, lambda: files("libjs-leaflet libjs-katex libjs-underscore", r"min\.(js|css)$")),
    "source-maps": (100, lambda: files("libjs-leaflet libjs-underscore", r"\.map$")),
    **{f"made-up-{make.__name__}": (100, make) for make in GENERATED},
    **{code: (80, partial(held_language, code)) for code in MAIN.split()},
}


def excerpts(text: str, sizes: tuple[int, ...]) -> list[str]:
    """Cut a text into parts of about these sizes, before a space where there is one."""
    parts, start = [], 0
    while start < min(len(text), 400_000):
        end = start + rng.choice(sizes)
        end += max(text[end : end + 30].find(" "), 0)
        parts.append(text[start:end])
        start = end + (text[end : end + 1] == " ")
    return rng.sample(parts, min(len(parts), 20 + len(parts) // 2))


def sample(source: Source, sizes: tuple[int, ...]) -> list[str]:
    kilobytes, gather = source
    texts = sorted({excerpt for text in gather() for excerpt in excerpts(text, sizes)})
    rng.shuffle(texts)
    room = kilobytes * 1000
    return [text for text in texts if (room := room - len(text.encode(errors="replace"))) > 0]


def write(path: Path, gather: Callable[[], list[str]]) -> None:
    if path.exists():
        return
    part = path.parent.name
    rng.seed(f"{part}/{path.stem}")
    counters = {name: exact_counter(version) for name, version in VERSIONS.items()}
    rows = [
        text if part == "fit" else [text, {name: count(text) for name, count in counters.items()}]
        for text in gather()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def whole(source: Callable[[list[Path]], Iterable[str]], paths: list[Path]) -> list[str]:
    return sorted(set(source(paths)) - {""})


def main(folder: Path, recordings: Path, transcripts: Path) -> None:
    recorded = sorted(recordings.glob("*.jsonl.gz"))
    used = [path for path in recorded if path.name.startswith(FIT_PROJECTS)]
    unused = [path for path in recorded if path not in used]
    fit = {"chat": (1500, partial(chat, used)), "tools": (500, partial(tools, used)), **FIT}
    held_out = {"chat": (300, partial(chat, unused)), "tools": (100, partial(tools, unused)), **HELD_OUT}
    for kind, source in fit.items():
        # Chinese and the like cannot be cut into words, so short excerpts tell the fit more.
        sizes = (20, 40, 80) if kind in ("chinese", "ja", "ko", "zh") else (100, 200, 400)
        write(folder / f"fit/{kind}.jsonl", partial(sample, source, (100, 1500) if kind == "runs" else sizes))
    for kind, source in held_out.items():
        sizes = (3000,) if kind == "chat" else (30, 100, 250, 500, 1000, 2000)
        write(folder / f"held-out/{kind}.jsonl", partial(sample, source, sizes))
    for project in {re.sub(r"-\d+\.json\.gz", "", path.name) for path in transcripts.glob("*.json.gz")}:
        runs = sorted(transcripts.glob(f"{project}-*.json.gz"))
        for source in (results, talk):
            write(folder / f"agents/{project}.{source.__name__}.jsonl", partial(whole, source, runs))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

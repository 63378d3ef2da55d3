"""Gather varied text, count it with ctok, and write it to a folder for fit_text.py.

    python scripts/text_corpus.py FOLDER [RECORDINGS]

Needs Debian 12 (after `apt-get update`) and the `exact` extra. It writes FOLDER/fit/KIND.jsonl and
FOLDER/held-out/KIND.jsonl, with [text, old count, new count] on each line, and skips those that exist.
No package and no recorded project gives text to both parts.
"""

import base64
import difflib
import gettext
import gzip
import html
import json
import random
import re
import subprocess
import sys
import unicodedata
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from token_budget_anthropic.counting.text import exact_counter

Texts = Iterator[str]
FOLDER = Path(sys.argv[1])
RECORDINGS = sorted(Path(sys.argv[2]).glob("*.jsonl.gz")) if sys.argv[2:] else []
FIT_PROJECTS = ("0xPlaygrounds+rig", "pydantic+pydantic-ai", "Mirascope+", "activeagents+")
MAIN = "ar bn de el es fr he hi ja ko pl pt ru ta th tr uk vi zh"
OTHER = "am bg ca cs da fa fi gu hu hy id it ka km kn ml mr my nb nl pa ro si sr sv sw te tl ur"
rng = random.Random()


def unpacked(package: str) -> Path:
    root = FOLDER / "packages" / package
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", package], cwd=root.parent, check=True)
        subprocess.run(["dpkg", "-x", next(root.parent.glob(f"{package}_*.deb")), root], check=True)
    return root


@cache
def paths(package: str) -> list[Path]:
    return sorted(path for path in unpacked(package).rglob("*") if path.is_file() and not path.is_symlink())


def files(packages: str, pattern: str, most: int = 1500) -> Texts:
    """Yield the text of a random choice of the matching files in each package."""
    for package in packages.split():
        found = [path for path in paths(package) if re.search(pattern, str(path.relative_to(FOLDER)))]
        for path in rng.sample(found, min(most, len(found))):
            with suppress(UnicodeError, LookupError), path.open("rb") as file:
                if path.suffix == ".mo":
                    messages = vars(gettext.GNUTranslations(file))["_catalog"]
                    yield "\n".join(text.replace("~", "") for key, text in messages.items() if key)
                else:
                    yield (gzip.decompress(file.read()) if path.suffix == ".gz" else file.read()).decode()


def untagged(texts: Iterable[str], tag: str) -> Texts:
    for text in texts:
        bodies = re.findall(f"<{tag}[^>]*>(.*?)</{tag.split()[0]}>", text, re.DOTALL)
        yield "\n".join(" ".join(html.unescape(re.sub("<[^>]*>", "", body)).split()) for body in bodies)


def fortunes(packages: str) -> Texts:
    for text in files(packages, r"games/fortunes/(?!.*(\.dat|ascii-art)$)"):
        yield re.sub(r"\x1b\[[\d;]*m", "", text).replace("\n%\n", "\n\n")


def strings(value: Any) -> Texts:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def translated(text: str) -> str:
    return "\n".join(line for line in text.replace(" | ", " ").splitlines() if not line.isascii())


def language(code: str) -> Texts:
    """Yield stories, help pages, messages and the names of everyday things in one language."""
    tag = f"/{code}([-_](CN|TW|BR|IN|hans|hant|ec|{code.upper()}|MA|IR|GR|JP|KR|VN))?"
    catalogues = "wesnoth-1.16-data wesnoth-1.16-httt freeciv-data python3-django"
    if code in ("bn", "he", "hi", "ko", "ta", "th"):
        catalogues += f" libreoffice-l10n-{code}"
    wiki = ("\n".join(strings(json.loads(text))) for text in files("mediawiki", rf"i18n{tag}\.json$"))
    pages = untagged(files("gnome-user-docs", rf"help{tag}/.*\.page$"), "p")
    book = untagged(files("debian-handbook", rf"html{tag}/.*\.html$"), 'div class="para"')
    names = untagged(files("unicode-cldr-core", rf"annotations{tag}\.xml$"), "annotation ")
    for text in chain(files(catalogues, rf"{tag}/LC_MESSAGES/.*\.mo$"), wiki, pages, book, names):
        yield text if code in ("id", "it", "nl", "sw", "tl") else translated(text)


def held_language(code: str) -> Texts:
    packages = "wesnoth-1.16-utbs tuxpaint-data libgtk-3-common"
    return map(translated, files(packages, rf"/{code}(_..)?/LC_MESSAGES/.*\.mo$"))


def recorded(fit: bool, *keys: str) -> list[Any]:
    """Return the values under these keys in recorded API traffic."""
    found: list[Any] = []

    def note(item: dict[str, Any]) -> dict[str, Any]:
        found.extend(item[key] for key in keys if key in item)
        return item

    for path in RECORDINGS:
        if path.name.startswith(FIT_PROJECTS) == fit:
            for line in gzip.decompress(path.read_bytes()).splitlines():
                json.loads(line, object_hook=note)
    return found


def chat(fit: bool) -> list[str]:
    values = recorded(fit, "text", "content", "system", "thinking", "description")
    return sorted({value for value in values if isinstance(value, str)})


def tools(fit: bool) -> Texts:
    return rewritten(sorted(set(map(json.dumps, recorded(fit, "tools", "input", "schema")))) * 2)


def rewritten(texts: Iterable[str]) -> Texts:
    styles: list[dict[str, Any]] = [{}, {}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 4}]
    for text in texts:
        with suppress(ValueError):
            yield json.dumps(json.loads(text), ensure_ascii=rng.random() < 0.05, **rng.choice(styles))


def java() -> Texts:
    with zipfile.ZipFile(next(p for p in paths("openjdk-17-source") if p.suffix == ".zip")) as archive:
        yield from (archive.read(name).decode() for name in rng.sample(archive.namelist(), 1000))


def diffs(texts: Iterable[str]) -> Texts:
    for text in texts:
        old, new = ([line for line in text.splitlines(True)[:300] if rng.random() < 0.9] for _ in "ab")
        yield "".join(difflib.unified_diff(old, new, "a/main", "b/main"))


def listings(packages: str) -> Texts:
    for package in packages.split():
        archive = next(unpacked(package).parent.glob(f"{package}_*.deb"))
        yield subprocess.check_output(["dpkg", "-c", archive], text=True)


@cache
def words() -> list[str]:
    return (unpacked("scowl") / "usr/share/dict/scowl/english-words.10").read_text("utf-8").split()


def dictionary() -> Texts:
    """Yield English words and names, with the commoner ones capitalized too."""
    common = "".join(files("scowl", r"(english|american)-.*\.[12]0$")).split()
    others = "".join(files("scowl", r"(english|american)-.*(\.35|\.40|upper\.50)$")).split()
    yield from (f"{word} {word.capitalize()} {word}" for word in common)
    yield from (word for word in others if not word.endswith("'s"))


def field(kind: int) -> str:
    """Make up one value of a kind that logs, tables and stack traces hold."""
    pick, below, noise = rng.choice, rng.randrange, rng.randbytes(32)
    a, b, c = rng.choices(words(), k=3)
    when = datetime.fromtimestamp(below(2**31), UTC)
    return pick(
        [
            (when.isoformat(), f"{when:%F %T},{below(999)}", f"[{when:%d/%b/%Y:%T %z}]", f"{when:%b %d %T}"),
            ("INFO", "INFO", "DEBUG", "WARN", "[ERROR]", "WARNING", "PASSED", "FAILED", "GET", "POST"),
            (str(below(10 ** below(1, 7))),),
            (f"{rng.gauss(0, 300):.2f}", f"{rng.gauss(0, 90):.{below(1, 10)}f}"),
            (str(rng.gauss(0, 9)), f"${below(10**7):,}", f"{below(100)}%", f"{below(999)}ms"),
            (".".join(map(str, noise[:4])),),
            (str(uuid.UUID(bytes=noise[:16])),),
            (noise.hex(), noise.hex()[:12], "0x" + noise.hex()[:8].upper(), noise[:8].hex(" ")),
            (base64.b64encode(noise[:30]).decode(),),
            (f"{a} {b} {c}", f"{a.title()} {b.title()}", a, f"{a}_{b}".upper()),
            (f"{a}={b}", f"{a}_{b}={below(999)}", f"{a}.{b}@{c}.com", f"https://{a}.com/{b}?{c}=1"),
            (f'File "/app/{a}/{b}.py", line {below(999)}, in {c}', f"/usr/lib/{a}/{b}.go:{below(999)}"),
            (f"at org.{a}.{b.title()}.get{c.title()}({b.title()}.java:{below(999)})",),
            (f"at {a}{b.title()} (/app/node_modules/{c}/index.js:{below(999)}:{below(99)})",),
        ][kind]
    )


def records() -> Texts:
    for _ in range(3000):
        kinds, width = rng.choices(range(14), k=rng.choice([1, 1, 3, 5, 7])), rng.choice([0, 0, 0, 12])
        gap, end = rng.choice([" ", " ", ",", ", ", "\t", " | "]), rng.choice(["\n", "\n", "\n    ", "\r\n"])
        yield end.join(gap.join(field(kind).ljust(width) for kind in kinds) for _ in range(20))


def encoded() -> Texts:
    for _ in range(1000):
        noise = rng.choice([rng.randbytes(600)] * 3 + [" ".join(rng.choices(words(), k=70)).encode()])
        yield rng.choice([base64.b64encode(noise).decode(), noise.hex()])


def runs() -> Texts:
    units = [*map(chr, range(32, 127)), *" \n\t-=*#._─═█…😀" * 4, "\r\n", "- ", "ha", "ab", "0,", "\n "]
    return (rng.choice(units) * rng.randrange(20, 1500) for _ in range(3000))


def phrases() -> Texts:
    return ((" ".join(rng.choices(words(), k=rng.randrange(1, 9))) + ". ") * 60 for _ in range(200))


def emoji() -> Texts:
    signs = re.findall(r"; fully-qualified +# (\S+)", next(files("unicode-data", "emoji-test.txt")))
    signs += [sign for sign in signs if len(sign) <= 2] * 3
    for _ in range(600):
        pool = signs + words() * rng.choice([0, 5])
        yield rng.choice([" ", " ", " ", ""]).join(rng.choices(pool, k=150))


def characters() -> Texts:
    """Yield short jumbles from every part of Unicode, so that rare characters have a price."""
    every = [char for char in map(chr, range(0x24000)) if unicodedata.category(char) not in ("Cn", "Cs")]
    for start in [*range(0, len(every), 8), *range(0, 12000, 4)] * 3:
        yield "".join(rng.choices([*every[start : start + 32], " ", " "], k=12))


Source = tuple[int, Callable[[], Iterable[str]]]  # kilobytes to take, and the texts to take them from
FIT: dict[str, Source] = {
    "chat": (1500, partial(chat, True)),
    "tools": (500, partial(tools, True)),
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
    "diffs": (400, lambda: diffs(files("python3-django golang-1.19-src", r"\.(py|go)$", 200))),
    "shell": (300, lambda: listings("mediawiki rust-src golang-1.19-src python3-django")),
    "records": (1500, records),
    "encoded": (600, encoded),
    "runs": (600, runs),
    "emoji": (400, emoji),
    "characters": (1500, characters),
    **{
        code: (2000 if code in ("ja", "ko", "ru", "zh") else 1000, partial(language, code))
        for code in MAIN.split()
    },
    **{code: (250, partial(language, code)) for code in OTHER.split()},
}
HELD_OUT: dict[str, Source] = {
    "chat": (300, partial(chat, False)),
    "tools": (100, partial(tools, False)),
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
    "shell": (80, lambda: listings("libruby3.1 npm fail2ban")),
    **{f"made-up-{make.__name__}": (100, make) for make in (records, encoded, runs, phrases, emoji)},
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


def write(part: str, kind: str) -> None:
    path = FOLDER / part / f"{kind}.jsonl"
    if path.exists():
        return
    rng.seed(f"{part}/{kind}")
    kilobytes, source = (FIT if part == "fit" else HELD_OUT)[kind]
    # Short excerpts tell the fit more for each byte counted.
    sizes = (20, 40, 80, 160) if part == "fit" else (30, 100, 250, 500, 1000, 2000)
    if kind == "runs":
        sizes = (100, 1500)
    elif kind == "chat" and part == "held-out":
        sizes = (3000,)
    texts = sorted({excerpt for text in source() for excerpt in excerpts(text, sizes)})
    rng.shuffle(texts)
    old, new, room, lines = exact_counter("3.0"), exact_counter("4.8"), kilobytes * 1000, []
    for text in texts:
        if (room := room - len(text.encode(errors="replace"))) > 0:
            lines.append(json.dumps([text, old(text), new(text)]) + "\n")
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(lines))


if __name__ == "__main__":
    for part, sources in (("held-out", HELD_OUT), ("fit", FIT)):
        for kind in sources:
            write(part, kind)

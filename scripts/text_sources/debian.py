"""Prose, code and data from Debian packages, which are downloaded when first needed."""

import gettext
import gzip
import html
import json
import re
import subprocess
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from . import Texts, rng
from .traffic import strings

DOWNLOADS = Path.home() / ".cache/token-budget-anthropic/debian"


def unpacked(package: str) -> Path:
    root = DOWNLOADS / package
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
        found = [path for path in paths(package) if re.search(pattern, str(path.relative_to(DOWNLOADS)))]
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


def java() -> Texts:
    with zipfile.ZipFile(next(p for p in paths("openjdk-17-source") if p.suffix == ".zip")) as archive:
        yield from (archive.read(name).decode() for name in rng.sample(archive.namelist(), 1000))


@cache
def words() -> list[str]:
    return (unpacked("scowl") / "usr/share/dict/scowl/english-words.10").read_text("utf-8").split()


def dictionary() -> Texts:
    """Yield English words and names, with the commoner ones capitalized too."""
    common = "".join(files("scowl", r"(english|american)-.*\.[12]0$")).split()
    others = "".join(files("scowl", r"(english|american)-.*(\.35|\.40|upper\.50)$")).split()
    yield from (f"{word} {word.capitalize()} {word}" for word in common)
    yield from (word for word in others if not word.endswith("'s"))

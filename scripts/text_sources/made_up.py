"""Generated text: records, encoded data, runs of one sign, and rare characters."""

import base64
import re
import string
import unicodedata
import uuid
from datetime import UTC, datetime

from ctok import pieces

from . import Texts, rng
from .debian import files, words

FIELD_KINDS = 14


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
        kinds, width = (
            rng.choices(range(FIELD_KINDS), k=rng.choice([1, 1, 3, 5, 7])),
            rng.choice([0, 0, 0, 12]),
        )
        gap, end = rng.choice([" ", " ", ",", ", ", "\t", " | "]), rng.choice(["\n", "\n", "\n    ", "\r\n"])
        yield end.join(gap.join(field(kind).ljust(width) for kind in kinds) for _ in range(20))


def encoded() -> Texts:
    for _ in range(1000):
        noise = rng.choice([rng.randbytes(600)] * 3 + [" ".join(rng.choices(words(), k=70)).encode()])
        yield rng.choice([base64.b64encode(noise).decode(), noise.hex()])


def runs() -> Texts:
    units = [
        *map(chr, range(32, 127)),
        *" " * 20,
        *" \n\t-=*#._─═━█░…😀éяあ" * 4,
        "\r\n",
        "- ",
        "ha",
        "ab",
        "0,",
        "\n ",
    ]
    return (rng.choice(units) * rng.randrange(20, rng.choice([100, 1500])) for _ in range(6000))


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


def jumbles() -> Texts:
    """Yield random ASCII, as in keys and passwords, and short runs of signs between letters and digits."""
    signs = [*map(chr, range(32, 127))]
    for _ in range(2500):
        pool = rng.choice([signs, [*filter(str.isalnum, signs)], [*filter(str.islower, signs)]])
        yield "".join(rng.choices(pool, k=200))
        few = rng.sample(string.punctuation + " \n\t", rng.randint(1, 4)) + rng.sample("0Fsx", 1)
        yield "".join(rng.choice(few) * rng.choice([1, 1, 1, 2, 3, rng.randint(4, 20)]) for _ in range(60))


def vocabulary() -> Texts:
    """Yield the words that ctok lists as one token, as they stand in prose, names and paths."""
    known = "".join(sorted({*pieces("3.0"), *pieces("4.8")}))
    found = re.findall(r"⟨bow⟩(\w+)⟨eow⟩", known)
    found += [word for word in found if word.isascii()] * 11
    rng.shuffle(found)
    cases, gaps = [*[str] * 12, *[str.title] * 5, str.upper], [*"        __//..-(\n", ", ", ": ", '"']
    for start in range(0, len(found), 30):
        yield "".join(rng.choice(cases)(word) + rng.choice(gaps) for word in found[start : start + 30])

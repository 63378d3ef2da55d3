"""Generated terminal output: test runs, builds, logs, progress bars and tables."""

import re

from . import Texts, rng
from .debian import words
from .made_up import FIELD_KINDS, field

# `value` fills each <name>. <a|b> is a choice, and <x*9> is one of those signs, up to nine times over.
LINES = (
    "<path> <dots><gap>[<pad>%]",
    "<dots>",
    "<phrase> <.*70> <ok|OK|done|Passed>",
    "<path>::test_<snake> <PASSED|PASSED|FAILED|SKIPPED|XFAIL><gap>[<pad>%]",
    "test_<snake> (tests.test_<word>.Test<Camel>) ... <ok|ok|FAIL|ERROR>",
    "<=_-*40> <n> passed, <n> failed, <n> warnings in <time> <=_-*40>",
    "E<gap>AssertionError: assert <n> == <field>",
    "<gap><✓|✔|✕|✗|×|√|●|○|↓|❯|›|✅|❌|⚠️|•|→> <phrase> (<time>)",
    " <PASS|FAIL|RUN|✓>  <path> (<n> tests) <time>",
    "test <word>::tests::<snake> ... <ok|ok|FAILED|ignored>",
    "=== RUN   Test<Camel>\n--- <PASS|FAIL>: Test<Camel> (<time>)",
    "<ok  |FAIL|?   >\tgithub.com/<word>/<word>\t<time>",
    "<gap><Compiling|Checking|Downloaded|Installing|Fetching> <word>-<word> v<version>",
    "[<pad>%] Building <C|CXX> object CMakeFiles/<word>.dir/<path>.o",
    "gcc -Wall -Wextra -O2 -std=c11 -I<word> -D<UPPER> -c <path> -o build/<word>.o",
    "make[<n>]: <Entering|Leaving> directory '/<path>'",
    "<path>:<n>:<n>: <warning|error|note>: <phrase> ‘<snake>’\n<pad> | <phrase>;\n    |<gap>^<~^*25>",
    "<path>(<n>,<n>): error TS<n>: Property '<word>' does not exist on type '<Camel>'.",
    "Requirement already satisfied: <word>>=<version> in ./.venv/lib/python3.12/site-packages (<version>)",
    "Collecting <word>\n  Downloading <snake>-<version>-py3-none-any.whl (<size>)",
    "npm <WARN|warn|ERR!|error> deprecated <word>@<version>: <phrase>",
    "<Unpacking|Setting up|Preparing to unpack> lib<word>:amd64 (<version>-<n>) ...",
    "<├──|├─┬|│ ├──|│   ├──|│   │   └──|└──|+--|`--> <word><@| v|==><version>",
    '<word>@^<version>:\n  version "<version>"\n  integrity sha512-<base64>==',
    '    "node_modules/<word>": {\n      "version": "<version>",\n      "dev": true\n    },',
    '    {file = "<snake>-<version>-cp312-cp312-manylinux_2_17_x86_64.whl", hash = "sha256:<hash>"},',
    "<hex> <feat|fix|docs|chore>: <phrase> (#<n>)",
    "commit <hash>\nAuthor: <Camel> <word>@<word>.com\nDate:   <date>\n\n    <phrase>\n",
    "diff --git a/<path> b/<path>\nindex <hex>..<hex> 100644\n@@ -<n>,<n> +<n>,<n> @@",
    " <path><gap>| <pad> <+*30><-*12>",
    "<\tmodified:   |\tnew file:   | M |?? | create mode 100644 ><path>",
    "<pad>%|<█#*40><▏|▎|▍|▌|▋|▊|▉|><gap>| <n>/<n> [00:<n>, <n>.<n>it/s]<\r|>",
    "[<=#█▓■*40><> |><-. ░·*40>] <n>% <size>/s ETA <time><\r|>",
    "<[|[|(|><#*40><.. -*40><]|]|)|> <n>%",
    "<[|[|(|><█▓*30><░░▒ *30><]|]|)|> <n>%",
    "<gap><━─*40><╸|╺|> <n>.<n>/<size> <size>/s eta 0:00:<n>",
    "<n>K .......... .......... .......... <n>% <size> <time>",
    "\x1b[2K\x1b[1G<⠋|⠙|⠹|⠸|⠼|⠴|⠦|⠧|⠇|⠏> <phrase>...",
    "Epoch <n>/<n> - loss: 0.<n> - accuracy: 0.<n> - lr: <n>e-05",
    "<date> <level> <word>.<word>: <phrase> <snake>=<field>",
    "[<date>] [<level>] <phrase>",
    '{"time":"<date>","level":"<level>","msg":"<phrase>","<snake>":<n>}',
    '127.0.0.1 - - <date> "<GET|POST> /api/<word>/<n> HTTP/1.1" <200|304|404|500> <n>',
    "<root|www-data|postgres><gap><n>  0.<n>  0.0<gap><n> <?|pts/0><gap><S|Ss|R+>   0:00 /usr/bin/<word>",
    "<UPPER>=<field>",
    "C:\\Users\\<word>\\<Camel>\\<Camel>.cs\r",
)
COLOURS = (
    "31",
    "32",
    "33",
    "36",
    "90",
    "1",
    "2",
    "1;31",
    "1;32",
    "0;34",
    "01;34",
    "38;5;208",
    "38;2;98;9;255",
)
# A table's wall and rule, then the left, middle and right joints at its top, inside it and at its foot.
BORDERS = (
    *(f"|{rule}{joint * 9}" for rule, joint in ("-+", "-|", "=+")),
    *(f" {rule}{' ' * 9}" for rule in "-=─"),
    *("│─┌┬┐├┼┤└┴┘", "│─┌┬┐├┼┤└┴┘", "│─╭┬╮├┼┤╰┴╯", "┃━┏┳┓┣╋┫┗┻┛", "│━┏┳┓┡╇┩┗┻┛", "║═╔╦╗╠╬╣╚╩╝"),
)


def dots() -> str:
    weights = [rng.choice([10, 100, 300, 9999]), 2, 2, 1, 1]
    return "".join(rng.choices(".FsEx", weights, k=rng.randint(1, 100)))


def value(name: str) -> str:
    if repeat := re.fullmatch(r"(.+)\*(\d+)", name):
        return rng.choice(repeat[1]) * rng.randint(1, int(repeat[2]))
    if "|" in name:
        return rng.choice(name.split("|"))
    few, below = rng.choices(words(), k=rng.randint(1, 4)), rng.randrange
    return {
        "word": lambda: few[0],
        "snake": lambda: "_".join(few),
        "Camel": lambda: "".join(map(str.title, few)),
        "UPPER": lambda: "_".join(few).upper(),
        "phrase": lambda: " ".join(few + rng.choices(words(), k=2)),
        "path": lambda: "/".join([value("src|tests|lib"), *few]) + value(".py|.ts|.tsx|.c|.go|.rs|.test.js"),
        "n": lambda: str(below(10 ** below(1, 4))),
        "pad": lambda: f"{below(101):3}",
        "gap": lambda: " " * rng.randint(1, rng.choice([8, 50])),
        "dots": dots,
        "time": lambda: rng.choice([f"{below(999)}ms", f"{below(99)} ms", f"{below(999) / 100}s"]),
        "size": lambda: f"{below(999) / 10}" + value(" kB| MB|M|K| MiB"),
        "version": lambda: f"{below(9)}.{below(30)}.{below(12)}",
        "hex": lambda: rng.randbytes(4).hex()[:7],
        "hash": lambda: rng.randbytes(20).hex(),
        "base64": lambda: field(8),
        "date": lambda: field(0),
        "level": lambda: field(1),
        "field": lambda: field(below(FIELD_KINDS)),
    }.get(name, lambda: f"<{name}>")()


def screens() -> Texts:
    """Yield screens of a few kinds of line, some of them in colour."""

    def fill(found: re.Match[str]) -> str:
        text = value(found[1])
        return f"\x1b[{rng.choice(COLOURS)}m{text}\x1b[{reset}m" if rng.random() < colourful else text

    for _ in range(3000):
        colourful, reset = rng.choice([0, 0, 0, 0.3, 0.8]), value("0|0|39|22|")
        lines = rng.choices(rng.sample(LINES, rng.randint(1, 3)), k=20)
        yield re.sub("<([^<>]*)>", fill, "\n".join(lines))


def grids() -> Texts:
    """Yield tables, full or sparse, with separators or drawn borders."""
    cells = ("n", "n", "word", "Camel", "date", "field", "0|1", "0|0.0", "true|false", "Y|N", "yes|no", "✓|✗")
    for _ in range(2500):
        kinds = rng.choices(rng.sample(cells, 3), k=rng.choice([2, 3, 5, 8, 30]))
        filled, blank = rng.choice([1, 1, 0.6, 0.3, 0.1, 0.03]), value('|||||0|-|NULL|NaN|null|""|N/A')
        rows = [[value(kind) if rng.random() < filled else blank for kind in kinds] for _ in range(10)]
        if rng.random() < 0.6:
            gap = rng.choice([",", ",", ",", ";", "\t", "|", " | ", ", ", '","', " "])
            yield "\n".join(map(gap.join, rows))
            continue
        (wall, rule, *joints), align = rng.choice(BORDERS), rng.choice([str.ljust, str.rjust])
        widths = [max(map(len, column)) + 1 for column in zip(*rows, strict=True)]
        lines = [f" {wall} ".join(["", *map(align, row, widths), ""]).strip() for row in rows]
        rules = [rule * (width + 2) for width in widths]
        top, inside, foot = (joints[at] + joints[at + 1].join(rules) + joints[at + 2] for at in (0, 3, 6))
        body = rng.choice(["\n", "\n", f"\n{inside}\n"]).join(lines[1:])
        yield "\n".join([top, lines[0], inside, body, foot])

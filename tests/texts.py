"""Seeded text of the kinds that tools return. It shares nothing with the sources of the fit."""

import base64
import json
import random
from hashlib import sha256, sha512

NAMES = [
    "billing",
    "cart",
    "checkout",
    "invoice",
    "ledger",
    "parser",
    "queue",
    "router",
    "session",
    "shipping",
    "widget",
    "worker",
]
VERBS = ["build", "cancel", "fetch", "load", "merge", "parse", "refund", "render", "retry", "update"]


def lines(line, count=60):
    """Return what `line(rng, number, name, verb)` makes, for many numbers, names and verbs."""
    rng = random.Random(7)
    return "\n".join(line(rng, at, rng.choice(NAMES), rng.choice(VERBS)) for at in range(1, count + 1))


def sparse(gap, share):
    return lines(
        lambda r, *_: gap.join(str(r.randrange(99)) if r.random() < share else "" for _ in range(25))
    )


def dots(rng, most):
    return "".join("F" if rng.random() < 0.02 else "." for _ in range(most))


def code(at, name, verb):
    return (
        f"export async function {verb}{name.title()}(id: string) {{",
        f"  const {name} = await db.{name}s.findUnique({{ where: {{ id }} }});",
        f'  if (!{name}) throw new Error("cannot {verb} the {name}");',
        "}",
        "",
    )[at % 5]


def branch(rng, name):
    return "│\xa0\xa0 " * rng.randrange(4) + rng.choice(["├── ", "├── ", "└── "]) + name


def bar(done, full, empty):
    return full * (done // 2) + empty * (30 - done // 2)


def mapping(rng, *_):
    return ",".join(rng.choice("ACEGIKMOS") + "AA" + rng.choice("ACEGIKMO") for _ in range(rng.randrange(9)))


def package(rng, at, name, verb):
    digest = base64.b64encode(sha512(bytes(at)).digest()).decode()
    entry = {"version": f"{at % 7}.{at}.0", "integrity": f"sha512-{digest}", "engines": {"node": ">=18"}}
    return json.dumps({f"node_modules/{verb}-{name}": entry}, indent=2)


TEXTS = {
    "sparse CSV": sparse(",", 0.15),
    "nearly empty CSV": sparse(",", 0.02),
    "sparse TSV": sparse("\t", 0.15),
    "CSV with semicolons": sparse(";", 0.3),
    "zeros and ones": lines(lambda r, *_: ",".join(r.choices("0001", k=30))),
    "test dots": lines(lambda r, at, *_: f"{dots(r, 72)} [{at:3}%]"),
    "test dots, all passing": lines(lambda r, at, *_: f"{'.' * 72} [{at:3}%]"),
    "test dots by file": lines(lambda r, at, n, v: f"tests/test_{n}.py {dots(r, at % 40):50} [{at:3}%]"),
    "test dots in colour": lines(lambda r, at, *_: "\x1b[32m.\x1b[0m" * 20 + f"\x1b[32m [{at:3}%]\x1b[0m"),
    "test names": lines(lambda r, at, n, v: f"    ✓ can {v} a {n} ({r.randrange(300)} ms)"),
    "coloured log": lines(
        lambda r, at, n, v: f"\x1b[2m10:04:{at:02}\x1b[0m \x1b[32mINFO\x1b[0m \x1b[1m{n}\x1b[0m: {v} done"
    ),
    "escaped colours": lines(lambda r, at, n, v: json.dumps({"log": f"\x1b[33mwarn\x1b[39m {v} {n}\n"})),
    "tree": lines(lambda r, at, n, v: branch(r, r.choice([n, f"{v}_{n}.py"]))),
    "ls -l": lines(lambda r, at, n, v: f"-rw-r--r--  1 user  staff  {at * 377:6} Mar  4 09:{at:02} {n}.ts"),
    "numbered with tabs": lines(lambda r, at, *words: f"{at:6}\t{code(at, *words)}"),
    "numbered with arrows": lines(lambda r, at, *words: f"{at:6}→{code(at, *words)}"),
    "Windows line ends": lines(lambda r, at, *words: code(at, *words) + "\r"),
    "grep": lines(lambda r, at, n, v: f"src/{n}/{v}.ts:{r.randrange(400)}:{code(at, n, v)}"),
    "diff": lines(lambda r, at, *words: r.choice("+-  ") + code(at, *words)),
    "minified": lines(lambda r, at, n, v: f"function {n[0]}(e,t){{return e&&!t?e.{v}(t):void 0}}").replace(
        "\n", ";"
    ),
    "source map": lines(mapping).replace("\n", ";"),
    "npm lock file": lines(package, 20),
    "Cargo lock file": lines(
        lambda r, at, n, v: f'[[package]]\nname = "{n}"\nchecksum = "{sha256(bytes(at)).hexdigest()}"\n'
    ),
    "progress in blocks": lines(lambda r, at, *_: f"{at:3}%|{bar(at, '█', ' ')}| {at}/100 [00:{at:02}]"),
    "progress in hashes": lines(lambda r, at, *_: f"[{bar(at, '#', '.')}] {at}%"),
    "progress in arrows": lines(lambda r, at, *_: f"[{bar(at, '=', ' ')}>] {at * 1.5}MB/90MB"),
    "progress in shades": lines(lambda r, at, *_: f"{bar(at, '█', '░')} {at}%"),
    "Markdown table": lines(lambda r, at, n, v: f"| {n:10} | {v:8} | {r.random():6.2f} |"),
    "drawn table": lines(lambda r, at, n, v: f"│ {n:10} │ {at:4} │\n├{'─' * 12}┼{'─' * 6}┤"),
    "SQL table": lines(lambda r, at, n, v: f"| {at:4} | {n:10} | NULL |\n+------+------------+------+"),
    "dotted leaders": lines(lambda r, at, n, v: f"{f'{v} {n} ':.<60} SUCCESS"),
    "hex dump": lines(
        lambda r, at, *_: f"{at * 16:08x}  {r.randbytes(3).hex(' ')}{' 00' * 13}  |{'.' * 16}|"
    ),
    "stack trace": lines(lambda r, at, n, v: f"\tat com.shop.{n}.{n.title()}Service.{v}(Unknown Source)"),
    "everyday Russian": (
        "Привет! Слушай, я сегодня задержусь на работе, так что ужинайте без меня. Забери, пожалуйста, "
        "Мишу из садика и зайди в аптеку: у нас закончились капли от насморка. В холодильнике остались "
        "вчерашние котлеты и гречка. Если позвонит мама, скажи ей, что в субботу мы приедем на дачу "
        "пораньше, поможем выкопать картошку. И не забудь покормить кота, а то он опять будет орать всю "
        "ночь. Кстати, ты не видел мои ключи от машины? Утром обыскала всю квартиру и не нашла."
    ),
}

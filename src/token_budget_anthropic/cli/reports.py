"""The results of `explain` and `replay`, in the terminal."""

import shutil
import sys
import textwrap
from itertools import accumulate, pairwise

from rich.text import Text

from ..core.values import Json
from ..logs import wording
from ..logs.wording import counted, dollars, numbered, percent
from .terminal import say, say_rich, say_table

_TABLE, _CHARTS, _MARKS = 60, 4, 8  # how much is shown without --all
_HEADINGS = ("request", "read", "written", "uncached", "output", "cached", "cost")
_TOKENS = ("cache_read_input_tokens", "cache_creation_input_tokens", "input_tokens", "output_tokens")


def show_explanation(report: Json, everything: bool) -> None:
    say_rich(Text(wording.verdict(report), "bold green" if report["ok"] else "bold"))
    _prose(wording.totals(report["usage"]))
    for problem in report["causes"] + report["unexplained"]:
        say("")
        say_rich(Text(problem["cause"] or "cause unknown", "bold red"))
        _prose(f"{numbered('request', problem['requests'])}: {problem['summary']}", 2)
        if problem["before"] or problem["after"]:
            say(f"    was: {problem['before']}\n    now: {problem['after']}")
        _prose(f"{wording.loss(problem).capitalize()}. {problem['remedy']}".rstrip(), 2)
    tables = everything or report["usage"]["requests"] <= _TABLE
    _conversations(report["conversations"], "Conversation", everything, 0 if tables else _CHARTS)
    _ending(report, report["conversations"], tables)


def show_replay(report: Json, everything: bool) -> None:
    headings, *rows = wording.comparison(report)
    say_table(headings, rows, range(1, len(headings)))
    say("")
    _prose(wording.basis(report))
    most = max(_CHARTS // len(report["windows"]), 1)
    for run in report["windows"]:
        title = f"Window {run['window']:,}, conversation"
        _conversations(run["conversations"], title, everything, 0 if everything else most)
    _ending(report, [each for run in report["windows"] for each in run["conversations"]], everything)


def _conversations(conversations: list[Json], title: str, everything: bool, most: int) -> None:
    """Chart the `most` dearest conversations, or if it is 0 list the requests of all."""
    dearest = sorted(
        conversations, key=lambda c: (-(c["usage"]["cost"] or 0), -c["usage"]["total_input_tokens"])
    )
    shown = sorted(dearest[:most], key=lambda c: c["number"]) if most else conversations
    for conversation in shown:
        rows = conversation["requests"]
        say("")
        say_rich(Text(f"{title} {conversation['number']}", "bold"))
        _prose(f"{rows[0]['model'] or 'No model named'}: {wording.totals(conversation['usage'])}")
        say_rich(columns(rows, _width()) if most else _table(rows))
        # A cause is told above already. A cut, or a request that a budget could not send, is not.
        marks = [(row, mark) for row in rows for mark in row["marks"] if mark["kind"] != "miss"]
        marks = [
            (row, mark) for row, mark in marks if mark["kind"] != "refusal" or row["state"] == "not sent"
        ]
        for row, mark in marks if everything else marks[:_MARKS]:
            _prose(f"request {row['number']}: {wording.remark(mark)}", 2)
        if marks[_MARKS:] and not everything:
            say(f"  and {len(marks) - _MARKS:,} more")
    if hidden := len(conversations) - len(shown):
        say(f"\nNot shown: {counted(hidden, 'cheaper conversation')}.")


def _table(rows: list[Json]) -> Text:
    """Laid out by hand, since rich takes seconds over a table of thousands of rows."""
    cells = [
        (
            str(row["number"]),
            *(f"{row[key]:,}" for key in _TOKENS),
            percent(row["cache_share"]),
            dollars(row["cost"]),
        )
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *cells, strict=True)]
    heading, *lines = (" ".join(map(str.rjust, line, widths)) for line in (_HEADINGS, *cells))
    top, length = (
        max(row["total_input_tokens"] for row in rows) or 1,
        max(min(_width() - len(heading) - 19, 30), 5),
    )
    table = Text(heading)
    for row, line in zip(rows, lines, strict=True):
        labels = [mark["cause"] or mark["kind"] for mark in row["marks"]] or [row["state"]]
        table.append_tokens(
            [(f"\n{line} ", ""), *bar(row, top, length), (f" {', '.join(labels)}".rstrip(), "red")]
        )
    return table


def _ending(report: Json, conversations: list[Json], complete: bool) -> None:
    say("")
    say_rich(
        key([row for conversation in conversations for row in conversation["requests"]] * (not complete))
    )
    for note in report["notes"] + ["--all, --json and --html give each request's figures."] * (not complete):
        _prose(note)


def _prose(text: str, indent: int = 0) -> None:
    """Wraps lines for a person, and leaves them whole for a program."""
    margin = " " * indent
    wrapped = textwrap.fill(
        text, _width(), initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )
    say(wrapped if sys.stdout.isatty() else margin + text)


def _width() -> int:
    return max(min(shutil.get_terminal_size().columns, 120), 20)


_HEIGHT, _MARGIN = 8, 11
_LAYERS = [
    ("cache_read_input_tokens", "░", "blue", "read"),
    ("cache_creation_input_tokens", "▓", "yellow", "written"),
    ("input_tokens", "█", "magenta", "uncached"),
]
_SIGNS = {"refusal": ("x", "red"), "miss": ("!", "red"), "cut": ("^", ""), "shortened": ("s", "")}


def key(rows: list[Json]) -> Text:
    kinds = {mark["kind"] for row in rows for mark in row["marks"]}
    entries = [layer[1:] for layer in _LAYERS] + [(*_SIGNS[kind], kind) for kind in _SIGNS if kind in kinds]
    return Text("  ").join(Text.assemble((sign, style), " ", name) for sign, style, name in entries)


def bar(row: Json, top: int, length: int) -> list[tuple[str, str]]:
    """Return a request's cells, each with its style, on a scale where `top` tokens fill the length."""
    cells: list[tuple[str, str]] = []
    ends = accumulate(row[field] for field, *_ in _LAYERS)
    for end, (_, cell, style, _) in zip(ends, _LAYERS, strict=True):
        cells += [(cell, style)] * (max(round(length * end / top), bool(end)) - len(cells))
    return cells


def columns(rows: list[Json], width: int) -> Text:
    """Where requests outnumber the columns, each column shows the one that read least of those it covers."""
    room = max(width - _MARGIN - 1, 10)
    count, repeat = min(len(rows), room), max(min(room // len(rows), 3), 1)
    edges = [at * len(rows) // count for at in range(count + 1)]
    groups = [rows[start:end] for start, end in pairwise(edges) for _ in range(repeat)]
    top = max(row["total_input_tokens"] for row in rows) or 1
    shown = [max(g, key=lambda row: row["input_tokens"] + row["cache_creation_input_tokens"]) for g in groups]
    bars = [bar(row, top, _HEIGHT) for row in shown]
    lines = [
        Text.assemble(
            f"{f'{top:,} ┤' if level == _HEIGHT - 1 else '│':>{_MARGIN}}",
            *(cells[level] if level < len(cells) else " " for cells in bars),
        )
        for level in reversed(range(_HEIGHT))
    ]
    signs = [_sign(group) if at % repeat == repeat // 2 else "─" for at, group in enumerate(groups)]
    ends = f"{rows[0]['number']:<{len(groups) // 2}} {rows[-1]['number']:>{(len(groups) - 1) // 2}}"
    axis = Text.assemble(f"{'0 └':>{_MARGIN}}", *signs)
    return Text("\n").join([*lines, axis, Text(f"{'request ':>{_MARGIN}}{ends}")])


def _sign(rows: list[Json]) -> tuple[str, str] | str:
    kinds = {mark["kind"] for row in rows for mark in row["marks"]}
    return next((_SIGNS[kind] for kind in _SIGNS if kind in kinds), "─")

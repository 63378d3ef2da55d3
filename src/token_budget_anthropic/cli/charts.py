"""Charts of requests and of shares, drawn in characters."""

from itertools import accumulate, pairwise
from typing import NamedTuple

from rich.cells import cell_len

from ..core.values import Json
from ..logs.wording import dollars, kind_name, label, percent, with_purpose
from .layout import clipped, one_line
from .terminal import styled


class _Layer(NamedTuple):
    """How one kind of input token is drawn."""

    field: str
    character: str
    style: str
    name: str


_HEIGHT = 8  # lines
_MARGIN = 11  # characters left of the chart, for the axis and its numbers
_LABEL_WIDTH = 19  # characters kept free beside a table's bars, for the name of a finding
_LAYERS = [
    _Layer("cache_read_input_tokens", "░", "blue", "read"),
    _Layer("cache_creation_input_tokens", "▓", "yellow", "written"),
    _Layer("input_tokens", "█", "magenta", "uncached"),
]
# A character and a style for each kind of finding, the most serious first.
_SIGNS = {
    "refusal": ("x", "red"),
    "broken": ("b", "red"),
    "over": ("o", "red"),
    "miss": ("!", "red"),
    "cut": ("^", ""),
    "shortened": ("s", ""),
}
_HEADINGS = ("request", "read", "written", "uncached", "output", "cached", "cost")
_TOKENS = ("cache_read_input_tokens", "cache_creation_input_tokens", "input_tokens", "output_tokens")


def legend(rows: list[Json]) -> str:
    """Return the chart's legend: its three layers, and the signs that these rows use."""
    kinds = {mark["kind"] for row in rows for mark in row["marks"]}
    entries = [(layer.character, layer.style, layer.name) for layer in _LAYERS]
    entries += [(*_SIGNS[kind], kind_name(kind)) for kind in _SIGNS if kind in kinds]
    return "  ".join(f"{styled(sign, style)} {name}" for sign, style, name in entries)


def bar(row: Json, top: int, length: int) -> list[str]:
    """Return a request's styled cells, on a scale where `top` tokens fill the length."""
    cells: list[str] = []
    ends = accumulate(row[layer.field] for layer in _LAYERS)
    for end, layer in zip(ends, _LAYERS, strict=True):
        filled = max(round(length * end / top), 1) if end else 0  # any tokens at all take a cell
        cells += [styled(layer.character, layer.style)] * (filled - len(cells))
    return cells


def columns(rows: list[Json], width: int) -> str:
    """Return a chart with a column of tokens for each request.

    Where requests outnumber the columns, each column shows the one that read least of those it covers.
    """
    room = max(width - _MARGIN - 1, 10)
    count = min(len(rows), room)
    repeat = max(min(room // len(rows), 3), 1)  # a few requests get wider columns
    edges = [at * len(rows) // count for at in range(count + 1)]
    groups = [rows[start:end] for start, end in pairwise(edges) for _ in range(repeat)]
    top = max(row["total_input_tokens"] for row in rows) or 1
    shown = [max(g, key=lambda row: row["input_tokens"] + row["cache_creation_input_tokens"]) for g in groups]
    bars = [bar(row, top, _HEIGHT) for row in shown]
    lines = [
        f"{f'{top:,} ┤' if level == _HEIGHT - 1 else '│':>{_MARGIN}}"
        + "".join(cells[level] if level < len(cells) else " " for cells in bars)
        for level in reversed(range(_HEIGHT))
    ]
    signs = [_sign_for(group) if at % repeat == repeat // 2 else "─" for at, group in enumerate(groups)]
    ends = f"{rows[0]['number']:<{len(groups) // 2}} {rows[-1]['number']:>{(len(groups) - 1) // 2}}"
    axis = "0 └".rjust(_MARGIN) + "".join(signs)
    return "\n".join([*lines, axis, "request ".rjust(_MARGIN) + ends])


def _sign_for(rows: list[Json]) -> str:
    """Return the sign of the most serious finding in these requests, or else a piece of the axis."""
    kinds = {mark["kind"] for row in rows for mark in row["marks"]}
    return next((styled(*_SIGNS[kind]) for kind in _SIGNS if kind in kinds), "─")


def table(rows: list[Json], width: int) -> str:
    """Return a line of figures and a bar for each request.

    Laid out by hand, since rich takes seconds over a table of thousands of rows.
    """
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
    top = max(row["total_input_tokens"] for row in rows) or 1
    length = max(min(width - len(heading) - _LABEL_WIDTH, 30), 5)
    drawn = [heading]
    for row, line in zip(rows, lines, strict=True):
        labels = with_purpose(row, list(map(label, row["marks"])) or [row["state"]])
        drawn.append(f"{line} {''.join(bar(row, top, length))}{styled(f' {labels}'.rstrip(), 'red')}")
    return "\n".join(drawn)


def share_table(title: str, rows: list[tuple[str, str, float]], width: int) -> list[str]:
    """Return a title, and a line for each name with its amount, its share and a bar. All are `width` wide."""
    amount_width = max(len(amount) for _, amount, _ in rows)
    # The margins and the percentage take 9 characters, and at least 3 are left for the bar.
    name_width = min(max(cell_len(one_line(name)) for name, _, _ in rows), width - amount_width - 12)
    length = min(width - name_width - amount_width - 9, 20)
    largest_share = max(share for _, _, share in rows)
    lines = [styled(title, "bold") + " " * (width - len(title))]
    for name, amount, share in rows:
        line = f"  {clipped(name, name_width, pad=True)} {amount:>{amount_width}} {percent(share):>4} "
        drawn = share_bar(share / largest_share, length).rstrip()
        lines.append(line + styled(drawn, "blue") + " " * (width - cell_len(line) - len(drawn)))
    return lines


def share_bar(share: float, length: int) -> str:
    """Return a bar in eighths of a character, padded to the length."""
    filled = max(round(8 * length * min(share, 1)), 1) if share > 0 else 0
    whole, eighths = divmod(filled, 8)
    return ("█" * whole + " ▏▎▍▌▋▊▉"[eighths]).rstrip().ljust(length)

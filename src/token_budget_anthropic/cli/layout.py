"""Laying out prose and columns to the width of the terminal."""

import shutil
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from ..logs.output import harmless
from .terminal import is_terminal, say, say_styled, styled


def print_columns(rows: Sequence[Sequence[str]], alignments: str, wrap: bool = False) -> None:
    """Print rows in columns. On a terminal, the last cell is wrapped or clipped.

    `alignments` has "<" or ">" for each column.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        aligned = (
            f"{cell:{how}{width}}"
            for cell, how, width in zip(cells, alignments, widths, strict=False)
            if width
        )
        start = f"  {'  '.join(aligned)}  "
        if wrap and is_terminal():
            say(textwrap.fill(last, line_width(), initial_indent=start, subsequent_indent=" " * len(start)))
        else:
            say((clipped(start + last, line_width()) if is_terminal() else start + one_line(last)).rstrip())


def print_heading(text: str, style: str = "bold") -> None:
    say("")
    print_prose(text, style=style)


def print_prose(text: str, indent: int = 0, style: str = "") -> None:
    """Print a paragraph: wrapped on a terminal, and otherwise as one line."""
    margin = " " * indent
    text = one_line(text)
    if is_terminal():
        text = textwrap.fill(
            text, line_width(), initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
        )
    else:
        text = margin + text
    say_styled(styled(text, style))


def clipped(text: str, width: int, pad: bool = False) -> str:
    """Return the text on one line of at most `width` cells.

    A path at the end loses its start, since the file's name says the most.
    """
    text = one_line(text)
    if cell_len(text) > width:
        words, _, path = text.rpartition(" ")
        if "/" in path and path.isascii() and (room := width - cell_len(words) - 2) > 5:
            return f"{words} …{path[-room:]}"
        return set_cell_size(text, max(width - 1, 0)) + "…"
    return set_cell_size(text, width) if pad else text


def one_line(text: str) -> str:
    """Escape the text's line breaks and tabs, so that a name from the log cannot start a line of its own."""
    return harmless(text).replace("\n", "\\n").replace("\t", "\\t")


def line_width() -> int:
    return max(min(shutil.get_terminal_size().columns, 120), 30)

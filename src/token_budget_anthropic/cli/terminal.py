"""What the commands share: options, and printing that keeps users' text harmless."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from ..counting.prices import Prices, check_prices
from ..logs.output import harmless, harmless_json
from ..logs.readers import FileError
from ..specs import Specs, default_specs, load_specs

specs_option = click.option(
    "--specs", "folders", multiple=True, type=Path, metavar="DIR", help="Add the specs in this folder."
)
prices_option = click.option("--prices", type=Path, metavar="FILE", help="Your own prices, as JSON.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def specs_in(folders: tuple[Path, ...]) -> Specs:
    """Load the specs with those in these folders. With no folders, skip the slow validation."""
    return load_specs(*folders) if folders else default_specs()


def prices_in(path: Path | None) -> Prices | None:
    """Read and check the file of `--prices`, if one was given."""
    try:
        return check_prices(json.loads(path.read_bytes())) if path else None
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or f"is not valid JSON: {error}"
        raise FileError(f"{path}: {problem}") from None


def is_terminal() -> bool:
    return sys.stdout.isatty()


def say(text: str, err: bool = False) -> None:
    """Print a line, with any terminal control characters made harmless."""
    click.echo(harmless(text).encode(), err=err)


def styled(text: str, style: str) -> str:
    """Return the text, made harmless, for `say_styled`. The style is a colour, "bold", both or neither."""
    text, colour = harmless(text), style.removeprefix("bold").strip()
    return click.style(text, fg=colour or None, bold="bold" in style or None) if text and style else text


def say_styled(text: str) -> None:
    """Print text, with its styles if the terminal wants them. Any text of a user must be harmless already."""
    can_show_styles = os.environ.get("FORCE_COLOR") or (is_terminal() and os.environ.get("TERM") != "dumb")
    click.echo((text if can_show_styles and not os.environ.get("NO_COLOR") else click.unstyle(text)).encode())


def say_json(value: Any) -> None:
    click.echo(harmless_json(value).encode())


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: range) -> None:
    """Print a table. The columns whose indices are in `numbers` are aligned right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, heading in enumerate(headings):
        table.add_column(heading, justify="right" if at in numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(harmless(f"{cell:,}" if type(cell) is int else str(cell))) for cell in row))
    console = Console()
    with console.capture() as captured:
        console.print(table)
    click.echo(captured.get().encode(), nl=False)

"""`token-budget explain`, `replay` and `demo`."""

import gc
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from ..core.values import Json
from ..counting.prices import Prices, check_prices
from ..logs.calls import Call, read_calls
from ..logs.output import write_whole
from ..logs.readers import FileError, files_in, name_of
from ..logs.report import Notes
from ..specs import Specs
from .reading import counting, progress_bar, refuse_overwrite, samples_of
from .terminal import json_option, say, say_json, specs_in, specs_option

_logs = click.argument("logs", nargs=-1, type=Path, metavar="[LOG]...")
_prices = click.option("--prices", type=Path, metavar="FILE", help="Your own prices, as JSON.")


def _views(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--html", type=Path, metavar="FILE", help="Also write a page of charts.")(command)
    command = click.option("--all", "everything", is_flag=True, help="List every request.")(command)
    return json_option(command)


@click.command()
@_logs
@_prices
@specs_option
@_views
def explain(logs: tuple[Path, ...], prices: Path | None, folders: tuple[Path, ...], **views: Any) -> None:
    """Say why a run was refused or expensive, and what to do about it.

    A LOG is a file or a folder, and defaults to standard input.
    """
    from ..logs.explain import explain

    refuse_overwrite(views["html"], [*files_in(logs), prices])
    specs, own, notes = specs_in(folders), _read_prices(prices), Notes()
    with _calls(logs, specs, notes) as calls:
        report = explain(calls, specs, own, notes)
    _show("explain", report, _names(logs), **views)


@click.command()
@_logs
@click.option(
    "--window",
    "windows",
    type=click.IntRange(1),
    multiple=True,
    required=True,
    help="A budget's max_tokens. Repeat it to compare several.",
)
@click.option("--turn", type=click.IntRange(1), help="Print only the request of this number, as it is sent.")
@_prices
@specs_option
@_views
def replay(
    logs: tuple[Path, ...],
    windows: tuple[int, ...],
    turn: int | None,
    prices: Path | None,
    folders: tuple[Path, ...],
    **views: Any,
) -> None:
    """Show what a budget would have cost and kept of a run, to help you pick max_tokens.

    A LOG is a file or a folder, and defaults to standard input.
    """
    from ..logs.replay import replay, request_at

    if turn and (windows[1:] or views["html"]):
        raise click.UsageError("--turn takes one --window, and no --html.")
    refuse_overwrite(views["html"], [*files_in(logs), prices])
    specs, own, notes = specs_in(folders), _read_prices(prices), Notes()
    with _calls(logs, specs, notes) as calls:
        result = (
            request_at(calls, windows[0], turn, specs) if turn else replay(calls, windows, specs, own, notes)
        )
    if turn:
        say_json(result)
    else:
        _show("replay", result, _names(logs), **views)


@click.command()
@click.option("--turns", type=click.IntRange(10, 5_000), default=200, show_default=True, help="Turns to run.")
@click.option(
    "--window", type=click.IntRange(5_000, 1_000_000), default=40_000, show_default=True, help="In tokens."
)
@_views
def demo(turns: int, window: int, **views: Any) -> None:
    """Replay a long scripted agent run. The server is simulated, so no key is needed."""
    from ..logs.demo import scripted_run
    from ..logs.replay import replay

    source = f"A scripted agent: {turns:,} turns in a {window:,}-token window. The server is simulated."
    with progress_bar() as progress:
        report = replay(
            counting(scripted_run(turns, window), progress), [window], specs_in(()), None, Notes()
        )
    if not views["as_json"]:
        say(f"{source}\n")
    _show("replay", report, source, **views)


@contextmanager
def _calls(logs: tuple[Path, ...], specs: Specs, notes: Notes) -> Iterator[Iterator[Call]]:
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)  # parsed JSON has no cycles, and looking for them would double the time
    try:
        with progress_bar() as progress:
            yield counting(read_calls(samples_of(logs, progress), specs, notes.problems), progress)
    finally:
        gc.set_threshold(*thresholds)


def _read_prices(path: Path | None) -> Prices | None:
    try:
        return check_prices(json.loads(path.read_bytes())) if path else None
    except (OSError, ValueError) as error:
        raise FileError(
            f"{path}: {getattr(error, 'strerror', None) or f'is not valid JSON: {error}'}"
        ) from None


def _names(logs: tuple[Path, ...]) -> str:
    return ", ".join(map(name_of, logs or [Path("-")]))


def _show(kind: str, report: Json, source: str, as_json: bool, everything: bool, html: Path | None) -> None:
    if html:
        from ..logs.page import page

        write_whole(html, page(kind, report, source))
    if as_json:
        say_json(report)
    else:
        from .reports import show_explanation, show_replay

        (show_explanation if kind == "explain" else show_replay)(report, everything)
    sys.exit(0 if report["ok"] else 1)

"""`token-budget explain`, `replay` and `demo`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..core.values import Json
from ..logs.calls import Call, read_calls
from ..logs.output import page, write_whole
from ..logs.readers import Tally, files_in, name_of
from ..specs import Specs
from .reading import (
    progress_bar,
    refuse_overwrite,
    samples_of,
    tuned_for_reading,
    with_progress_bar,
    with_request_count,
)
from .terminal import (
    is_terminal,
    json_option,
    prices_in,
    prices_option,
    say,
    say_json,
    specs_in,
    specs_option,
)

if TYPE_CHECKING:
    from rich.progress import Progress

_logs_argument = click.argument("logs", nargs=-1, type=Path, metavar="[LOG]...")
_turn_option = click.option(
    "--turn",
    type=click.IntRange(1),
    help="Show the request of this number as it is sent, with what a cut wrote.",
)


def _output_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--html", type=Path, metavar="FILE", help="Also write a page of charts.")(command)
    command = click.option("--all", "everything", is_flag=True, help="Leave nothing out.")(command)
    return json_option(command)


@click.command()
@_logs_argument
@prices_option
@specs_option
@_output_options
@tuned_for_reading()
def explain(logs: tuple[Path, ...], prices: Path | None, folders: tuple[Path, ...], **output: Any) -> None:
    """Say where a run's money went, why requests were rejected, and what would help.

    A LOG is a file or a folder, and defaults to standard input.
    """
    from ..logs.explain import explain

    refuse_overwrite(output["html"], [*files_in(logs), prices])
    specs = specs_in(folders)
    own_prices = prices_in(prices)
    tally = Tally()
    with progress_bar() as progress:
        report = explain(_read_calls(logs, specs, tally, progress), specs, own_prices, tally)
    _show("explain", report, _names(logs), **output)


@click.command()
@_logs_argument
@click.option(
    "--window",
    "windows",
    type=click.IntRange(1),
    multiple=True,
    help="A budget's max_tokens. Repeat it to compare several. The default is a range.",
)
@_turn_option
@prices_option
@specs_option
@_output_options
@tuned_for_reading()
def replay(
    logs: tuple[Path, ...],
    windows: tuple[int, ...],
    turn: int | None,
    prices: Path | None,
    folders: tuple[Path, ...],
    **output: Any,
) -> None:
    """Show what a budget would have cost and kept of a run, and recommend a max_tokens.

    A LOG is a file or a folder, and defaults to standard input.
    """
    from ..logs.replay import replay

    if turn and len(windows) != 1:
        raise click.UsageError("--turn takes one --window.")
    refuse_overwrite(output["html"], [*files_in(logs), prices])
    specs = specs_in(folders)
    own_prices = prices_in(prices)
    tally = Tally()
    if turn:
        _show_turn(partial(_read_calls, logs, specs, tally), windows[0], turn, specs, **output)
        return
    with progress_bar() as progress:
        calls = _read_calls(logs, specs, tally, progress)
        report = replay(calls, windows, specs, own_prices, tally, partial(with_progress_bar, progress))
    _show("replay", report, _names(logs), **output)


@click.command()
@click.option("--turns", type=click.IntRange(10, 5_000), default=200, show_default=True, help="Turns to run.")
@click.option(
    "--window",
    type=click.IntRange(5_000, 1_000_000),
    default=40_000,
    show_default=True,
    help="The budget, in tokens.",
)
@_turn_option
@_output_options
@tuned_for_reading()
def demo(turns: int, window: int, turn: int | None, **output: Any) -> None:
    """Replay a long scripted agent run. The server is simulated, so no key is needed."""
    from ..logs.demo import scripted_run
    from ..logs.replay import replay

    specs = specs_in(())
    calls = scripted_run(turns, window)
    if turn:
        _show_turn(partial(with_request_count, calls), window, turn, specs, **output)
        return
    source = f"A scripted agent: {turns:,} turns with a {window:,}-token budget. The server is simulated."
    with progress_bar() as progress:
        tally = Tally(read=turns)
        track = partial(with_progress_bar, progress)
        report = replay(
            with_request_count(calls, progress), [window], specs, prices=None, tally=tally, track=track
        )
    if not output["as_json"]:
        say(f"{source}\n")
    _show("demo", report, source, **output)


def _read_calls(
    logs: tuple[Path, ...], specs: Specs, tally: Tally, progress: "Progress | None"
) -> Iterator[Call]:
    return with_request_count(read_calls(samples_of(logs, progress, tally), specs, tally), progress)


def _names(logs: tuple[Path, ...]) -> str:
    return ", ".join(map(name_of, logs or [Path("-")]))


def _show(
    command: str, report: Json, source: str, as_json: bool, everything: bool, html: Path | None
) -> None:
    """Print a report, write its page if asked, and exit with 1 if it is not `ok`."""
    if html:
        write_whole(html, page("explain" if command == "explain" else "replay", report, source))
    if as_json:
        say_json(report)
    else:
        from .reports import show_explanation, show_replay

        if command == "explain":
            show_explanation(report, everything)
        else:
            show_replay(report, everything, with_cut=command == "demo")
    sys.exit(0 if report["ok"] else 1)


def _show_turn(
    read: Callable[["Progress | None"], Iterable[Call]],
    window: int,
    turn: int,
    specs: Specs,
    as_json: bool,
    everything: bool,
    html: Path | None,
) -> None:
    """Show one request as the budget would send it.

    A pipe or a file gets the request as JSON. The outline goes to the terminal, or else to standard error.
    """
    from ..logs.replay import request_at
    from .reports import show_outline

    if html:
        raise click.UsageError("--turn takes no --html.")
    with progress_bar() as progress:
        request, outline = request_at(read(progress), window, turn, specs)
    is_for_program = as_json or not is_terminal()
    if is_for_program:
        say_json(request)
    if not as_json:
        show_outline(outline, everything, err=is_for_program)

"""`token-budget check`."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import indent

import click

from ..core.values import Json
from ..specs import load_specs
from .terminal import json_option, say, say_json, say_table, specs_option

_COLUMNS = ("request", "response", "stream", "failed")


@click.command()
@click.argument(
    "paths", nargs=-1, type=click.Path(exists=True, allow_dash=True, path_type=Path), metavar="[PATH]..."
)
@specs_option
@json_option
def check(paths: tuple[Path, ...], folders: tuple[Path, ...], as_json: bool) -> None:
    """Check that traffic survives conversion, save and load.

    A PATH is a request or a response as JSON, JSON Lines of exchanges, a raw event stream, any of these
    gzipped, a folder of them, or - for standard input. With no PATH, the shipped fixtures are run, and
    those in a `fixtures` folder beside each --specs folder.
    """
    from ..harness.check import check_fixtures, check_traffic
    from ..harness.fixtures import fixture_folders

    specs = load_specs(*folders)
    report = check_traffic(paths, specs, _track) if paths else check_fixtures(specs, fixture_folders(folders))
    result = report.to_json()
    if as_json:
        say_json(result)
    else:
        _show(result, "exchange" if paths else "fixture")
    sys.exit(0 if result["ok"] else 1)


def _track(files: Sequence[Path]) -> Iterable[Path]:
    from rich.console import Console
    from rich.progress import track

    return track(
        files, "Checking", console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )


def _show(report: Json, noun: str) -> None:
    if report["blocks"]:
        rows = (
            [name, *(counts.get(column, "") for column in _COLUMNS)]
            for name, counts in report["blocks"].items()
        )
        say_table(["block type", *_COLUMNS], rows, range(1, 5))
        say("")
    if report["without_spec"]:
        say(f"No spec, so kept verbatim: {', '.join(report['without_spec'])}. `token-budget new` drafts one.")
    if ignored := report["ignored"]:
        more = f" and {len(ignored) - 1} more" if ignored[1:] else ""
        say(f"Not traffic, so passed over: {ignored[0]}{more}")
    for refusal in report["refused"]:
        say(f"Refused, as it was by the API: {refusal['name']}: {refusal['reason']}")
    for failure in report["failures"]:
        say(f"FAILED {failure['problem']}\n{indent(failure['diff'], '    ')}".rstrip())
    total, problems = report["total"], len(report["failures"])
    others = f"; problems in all: {problems}" if problems > report["failed"] else ""
    counted = f"{total:,} {noun}{'s' * (total != 1)}"
    say(f"{counted}: {report['passed']:,} passed, {report['failed']:,} failed{others}")

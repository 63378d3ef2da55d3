"""`token-budget check`."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import indent

import click

from ..core.values import Json
from ..specs import default_specs, load_specs
from ..specs.files import shipped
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
    those in a `fixtures` folder beside each --specs folder; each spec must do what its fixtures say.
    """
    from ..harness.check import check_fixtures, check_traffic
    from ..harness.fixtures import fixture_folders

    specs = load_specs(*folders)
    if paths:
        report = check_traffic(paths, specs, _with_progress_bar)
    else:
        report = check_fixtures(specs, fixture_folders(folders), default_specs() if folders else specs)
    result = report.to_json()
    if as_json:
        say_json(result)
    else:
        _print_report(result, "exchange" if paths else "fixture", _unloaded_spec_folder(folders))
    sys.exit(0 if result["ok"] else 1)


def _unloaded_spec_folder(folders: Sequence[Path]) -> Path | None:
    """Return the project's own folder of specs, if this run was not given it."""
    from ..harness.fixtures import project_root

    own = project_root() / "spec"
    loaded = own.resolve() in [folder.resolve() for folder in (*folders, shipped("spec"))]
    return own if any(own.glob("**/blocks/*.yaml")) and not loaded else None


def _with_progress_bar(files: Sequence[Path]) -> Iterable[Path]:
    from rich.console import Console
    from rich.progress import track

    return track(
        files, "Checking", console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )


def _print_report(report: Json, noun: str, unloaded: Path | None) -> None:
    """Print the report of a run. `noun` is what was checked: "fixture" or "exchange"."""
    if report["blocks"]:
        rows = (
            [name, *(counts.get(column, "") for column in _COLUMNS)]
            for name, counts in report["blocks"].items()
        )
        say_table(["block type", *_COLUMNS], rows, numbers=range(1, 1 + len(_COLUMNS)))
        say("")
    if noun != "fixture":  # a fixture names what it leaves without a spec on purpose
        if types := ", ".join(report["without_spec"]):
            say(f"No spec, so kept verbatim: {types}. `token-budget new` drafts one.")
        if fields := ", ".join(report["new_fields"]):
            say(f"Not in its spec, so kept but not counted: {fields}. `token-budget new` adds it.")
    if unloaded:
        say(f"The specs in {unloaded} were not loaded. To use them, give --specs {unloaded}.")
    if ignored := report["ignored"]:
        more = f" and {len(ignored) - 1} more" if len(ignored) > 1 else ""
        say(f"Not traffic, so skipped: {ignored[0]}{more}")
    for rejection in report["refused"]:
        say(f"Rejected, as it was by the API: {rejection['name']}: {rejection['reason']}")
    for failure in report["failures"]:
        say(f"FAILED {failure['problem']}\n{indent(failure['diff'], '    ')}".rstrip())
    total, problems = report["total"], len(report["failures"])
    others = f"; problems in all: {problems}" if problems > report["failed"] else ""
    counted = f"{total:,} {noun}{'' if total == 1 else 's'}"
    say(f"{counted}: {report['passed']:,} passed, {report['failed']:,} failed{others}")

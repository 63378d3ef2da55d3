"""`token-budget matrix`."""

import os
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from ..core.values import Json
from ..logs.output import write_whole
from ..specs import load_specs
from .terminal import say, specs_option

_FOLDER = "docs/matrix"


@click.command()
@click.option(
    "--format",
    "kind",
    type=click.Choice(["markdown", "json", "html", "badge"]),
    default="markdown",
    help="The view to print.",
    show_default=True,
)
@click.option(
    "--dir",
    "folder",
    type=Path,
    metavar="DIR",
    help=f"The committed matrix. [default: {_FOLDER} in the project]",
)
@click.option("--write", is_flag=True, help="Write the results file and every view of it to DIR.")
@click.option("--check", "compare", is_flag=True, help="Fail if DIR is stale, or a cell got worse.")
@click.option("--no-run", is_flag=True, help="Run nothing: show the results file in DIR.")
@click.option("--adapter", "commands", multiple=True, metavar="COMMAND", help="Add a program's column.")
@click.option(
    "--timeout",
    type=click.IntRange(1, 3600),
    default=10,
    help="Seconds for each of its answers.",
    show_default=True,
)
@specs_option
def matrix(
    kind: str,
    folder: Path | None,
    write: bool,
    compare: bool,
    no_run: bool,
    commands: tuple[str, ...],
    timeout: float,
    folders: tuple[Path, ...],
) -> None:
    """Run the fixtures through us and the installed peers, and show what each supports.

    With --write and --check, a committed column that cannot be run here is kept as it is. To drop one,
    delete DIR/results.json first. You need no peers to add a fixture: --check holds a peer only to the
    results that are committed for it.
    """
    from ..harness.matrix import gaps, read_results, with_committed_results
    from ..harness.views import FILES, stale_files, view

    if write and compare:
        raise click.UsageError("give --write or --check, not both")
    root = _find_root(folder)
    folder = folder or root / _FOLDER
    saved = folder / FILES["json"]
    committed = read_results(saved) if no_run or compare or (write and saved.exists()) else None
    run_results = committed if committed and no_run else _run_fixtures(commands, timeout, folders, root)
    results = with_committed_results(run_results, committed) if committed else run_results
    if committed and compare:
        problems = stale_files(results, committed, folder, root)
        say("\n".join([*gaps(run_results, committed), *(problems or ["The matrix is up to date."])]))
        sys.exit(1 if problems else 0)
    if write:
        for view_kind, name in FILES.items():
            write_whole(folder / name, view(results, view_kind, folder, root))
        say(
            "\n".join([*gaps(run_results, results), f"wrote {', '.join(FILES.values())} to {folder}"]),
            err=True,
        )
    else:
        say(view(results, kind, Path(), root).rstrip())


def _find_root(folder: Path | None) -> Path:
    """Return the nearest folder that holds a matrix or specs, from DIR or from here upwards."""
    from ..harness.fixtures import project_root

    start = (folder or Path()).resolve()
    holders = (p for p in (start, *start.parents) if (p / _FOLDER).is_dir() or (p / "spec/blocks").is_dir())
    return Path(os.path.relpath(next(holders, project_root())))


def _run_fixtures(commands: tuple[str, ...], timeout: float, folders: tuple[Path, ...], root: Path) -> Json:
    """Run every fixture through the library, the installed peers and the `--adapter` commands."""
    from ..harness.fixtures import find_fixtures, fixture_folders
    from ..harness.formats.fixtures import find_format_fixtures
    from ..harness.matrix import run_matrix, with_other_formats
    from ..harness.peers import installed_format_peers, installed_peers
    from ..harness.process import ProcessAdapter

    specs = load_specs(*folders)
    fixtures = [fixture for folder in fixture_folders(folders) for fixture in find_fixtures(folder)]
    with ExitStack() as stack:
        programs = [
            stack.enter_context(ProcessAdapter(_split_command(command), timeout)) for command in commands
        ]
        results = run_matrix(fixtures, specs, [*installed_peers(), *programs], root)
    others = find_format_fixtures(fixture_folders(folders))
    return with_other_formats(results, others, specs, installed_format_peers(), root)


def _split_command(command: str) -> list[str]:
    try:
        return shlex.split(command) or [command]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--adapter") from None

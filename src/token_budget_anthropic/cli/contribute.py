"""`token-budget new` and `matrix`."""

import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from ..core.values import Json
from ..harness.text import write_whole
from ..harness.traffic import read_samples, sound
from ..specs import load_specs
from ..specs.files import shipped
from .terminal import say, specs_option

_IN_CHECKOUT = "Then: pytest --snapshot-update; token-budget matrix --write; python scripts/generate_docs.py"


@click.command()
@click.argument("sample", type=Path)
@click.option(
    "--into", type=Path, default=".", metavar="DIR", help="Where `spec` and `fixtures` are. [default: .]"
)
def new(sample: Path, into: Path) -> None:
    """Draft a spec and a fixture for each new block type in a captured request, response or stream."""
    from ..harness.scaffold import scaffold

    written = scaffold(sound(read_samples(sample)), into)
    say("\n".join(f"wrote {path}" for path in written))
    say("\nA fixture's text will be public once you share it. Headers and keys were left out, but read it.")
    if not any(path.suffix == ".yaml" for path in written):
        say("Every block type in the sample has a spec already.")
    say("Next: finish any draft spec, and write the fixture's claim.")
    own = (
        f"Then: token-budget check --specs {into / 'spec'}; in code, specs=load_specs({str(into / 'spec')!r})"
    )
    say(_IN_CHECKOUT if (into / "spec").resolve() == shipped("spec").resolve() else own)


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
    default="docs/matrix",
    metavar="DIR",
    help="The committed matrix.",
    show_default=True,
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
    folder: Path,
    write: bool,
    compare: bool,
    no_run: bool,
    commands: tuple[str, ...],
    timeout: float,
    folders: tuple[Path, ...],
) -> None:
    """Run the fixtures through us and the installed peers, and show what each supports.

    With --write and --check, a committed column that cannot be run here is kept as it is. To drop one,
    delete DIR/results.json first.
    """
    from ..harness.matrix import carried_over, read_results
    from ..harness.views import FILES, stale_files, view

    if write and compare:
        raise click.UsageError("give --write or --check, not both")
    saved = folder / FILES["json"]
    committed = read_results(saved) if no_run or compare or (write and saved.exists()) else None
    results = committed if committed and no_run else _run(commands, timeout, folders)
    results = carried_over(results, committed) if committed else results
    if committed and compare:
        problems = stale_files(results, committed, folder)
        say("\n".join(problems) or "The matrix is up to date.")
        sys.exit(1 if problems else 0)
    if write:
        for each, name in FILES.items():
            write_whole(folder / name, view(results, each, folder))
        say(f"wrote {', '.join(FILES.values())} to {folder}", err=True)
    else:
        say(view(results, kind, Path()).rstrip())


def _run(commands: tuple[str, ...], timeout: float, folders: tuple[Path, ...]) -> Json:
    from ..harness.fixtures import find_fixtures, fixture_folders
    from ..harness.matrix import run_matrix
    from ..harness.peers import installed_peers
    from ..harness.process import ProcessAdapter

    specs = load_specs(*folders)
    fixtures = [fixture for folder in fixture_folders(folders) for fixture in find_fixtures(folder)]
    with ExitStack() as stack:
        programs = [stack.enter_context(ProcessAdapter(_words(command), timeout)) for command in commands]
        return run_matrix(fixtures, specs, [*installed_peers(), *programs])


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command) or [command]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--adapter") from None

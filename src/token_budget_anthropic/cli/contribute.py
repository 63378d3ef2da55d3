"""`token-budget new`."""

import shlex
from pathlib import Path

import click

from ..logs.readers import read_samples, sound
from ..specs.files import shipped, spec_files
from .terminal import say


@click.command()
@click.argument("sample", type=Path)
@click.option(
    "--into",
    type=Path,
    metavar="DIR",
    help="Where `spec` and `fixtures` are. [default: the nearest folder with `spec/blocks`, or else .]",
)
def new(sample: Path, into: Path | None) -> None:
    """Draft specs and fixtures for the new block types and fields in captured traffic.

    SAMPLE is any file that `check` reads, such as the middleware's log. If nothing in it is new, its last
    exchange becomes a fixture.
    """
    from ..harness.fixtures import project_root
    from ..harness.scaffold import scaffold

    own = (into or project_root()) / "spec"
    written = scaffold(sound(read_samples(sample)), own.parent)
    say("\n".join(f"wrote {path}" for path in written))
    say("\nA fixture's text will be public once you share it. Headers and keys were left out, but read it.")
    if all(path.suffix == ".json" for path in written):
        say("The specs know every block type and field in the sample already.")
    say("Next: do what each spec's `todo` says, and write each fixture's claim.")
    if own.resolve() == shipped("spec").resolve():
        say("Then: token-budget check, and the other commands in CONTRIBUTING.md")
    elif spec_files(own):
        say(f"Then: token-budget check --specs {shlex.quote(str(own))}")
        say(f"In code: specs=load_specs({str(own)!r})")
    else:
        say(f"Then: token-budget check {shlex.quote(str(own.parent / 'fixtures'))}")

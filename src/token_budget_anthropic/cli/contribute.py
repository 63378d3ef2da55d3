"""`token-budget new`."""

import shlex
from pathlib import Path

import click

from ..logs.readers import read_samples, sound
from ..specs.files import shipped
from ..specs.formats import every_spec_file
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
    """Draft specs and fixtures for the new block types, fields and errors in captured traffic.

    SAMPLE is any file that `check` reads, such as the middleware's log, or an error's body. If nothing in it
    is new, its last exchange becomes a fixture.
    """
    from ..harness.fixtures import project_root
    from ..harness.scaffold import scaffold

    spec_folder = (into or project_root()) / "spec"
    written = scaffold(sound(read_samples(sample)), spec_folder.parent)
    say("\n".join(f"wrote {path}" for path in written))
    say("\nA fixture's text will be public once you share it. Headers and keys were left out, but read it.")
    specs = [path for path in written if path.is_relative_to(spec_folder)]
    if not specs:
        say("The specs already cover everything in the sample, so only fixtures were written.")
    if any(path.stem != "refusals" for path in specs):
        say("Next: do what each block spec's `todo` says.")
    if any(path.stem == "refusals" for path in specs):
        say("Next: replace `cause: todo` with what the error means, in refusals.yaml and in its fixture.")
    if any(path.suffix == ".json" for path in written):
        say("Next: write the `claim` of each JSON fixture.")
    if any(path.is_relative_to(spec_folder.parent / "fixtures" / "formats") for path in written):
        say("Next: write the `claim` of each new fixture, and put under `expect` what it should become.")
    if spec_folder.resolve() == shipped("spec").resolve():
        say("Then: token-budget check, and the other commands in CONTRIBUTING.md")
    elif every_spec_file(spec_folder):
        say(f"Then: token-budget check --specs {shlex.quote(str(spec_folder))}")
        say(f"In code: specs=load_specs({str(spec_folder)!r})")
    elif any(path.suffix == ".json" for path in written):
        say(f"Then: token-budget check {shlex.quote(str(spec_folder.parent / 'fixtures'))}")

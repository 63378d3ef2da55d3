"""`token-budget count`, `lint` and `fit`."""

import sys
from pathlib import Path

import click

from .. import fit_request, lint_request
from ..core.values import Json
from ..counting.requests import token_breakdown
from ..harness.text import harmless_json, write_whole
from ..harness.traffic import FileError, read_samples, sound
from ..specs import Specs, load_specs
from .terminal import json_option, say, say_json, say_table, specs_option

_BAR = 30

file_argument = click.argument("file", type=Path, default="-")
model_option = click.option("--model", help="Use this model in place of the request's.")


@click.command()
@file_argument
@model_option
@click.option("--exact", is_flag=True, help="Count text with ctok. Needs the `exact` extra.")
@specs_option
@json_option
def count(file: Path, model: str | None, exact: bool, folders: tuple[Path, ...], as_json: bool) -> None:
    """Show where a request's tokens go. FILE defaults to standard input."""
    parts = token_breakdown(_only(file, model), tokenizer="exact" if exact else None, specs=_specs(folders))
    total, most = sum(parts.values()), max(parts.values())
    if as_json:
        say_json({"total": total, "parts": parts})
        return
    rows = [(part, n, f"{n / total:.0%}", "█" * round(_BAR * n / most) or "▏") for part, n in parts.items()]
    say_table(["part", "tokens", "share", ""], [*rows, ("total", total, "", "")], range(1, 3))


@click.command()
@click.argument("files", nargs=-1, type=Path, metavar="[FILE]...")
@model_option
@specs_option
@json_option
def lint(files: tuple[Path, ...], model: str | None, folders: tuple[Path, ...], as_json: bool) -> None:
    """List what the API would refuse in requests. FILE defaults to standard input."""
    specs = _specs(folders)
    requests = [request for file in files or [Path("-")] for request in _requests(file, model)]
    faults = [(name, fault) for name, request in requests for fault in lint_request(request, specs=specs)]
    if as_json:
        say_json([{"file": name, **fault._asdict()} for name, fault in faults])
    else:
        say("\n".join(f"{name}: {fault}" for name, fault in faults) or "No faults.")
    sys.exit(1 if faults else 0)


@click.command()
@file_argument
@click.option("--window", type=click.IntRange(1), help="Tokens to fit in. The default is the model's window.")
@model_option
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write here, not to standard output.")
@specs_option
def fit(
    file: Path, window: int | None, model: str | None, output: Path | None, folders: tuple[Path, ...]
) -> None:
    """Mend a request and cut it to fit. FILE defaults to standard input."""
    request = _only(file, model)
    fitted = fit_request(request, window, specs=_specs(folders))
    if output and str(output) != "-":
        write_whole(output, harmless_json(fitted) + "\n")
    else:
        say_json(fitted)
    sizes = f"{len(request['messages']):,} messages in, {len(fitted['messages']):,} out."
    say("It was already valid and within the window." if fitted == request else sizes, err=True)


def _specs(folders: tuple[Path, ...]) -> Specs | None:
    return load_specs(*folders) if folders else None


def _requests(file: Path, model: str | None) -> list[tuple[str, Json]]:
    found = [
        (sample.name, sample.parts["request"])
        for sample in sound(read_samples(file))
        if "request" in sample.parts
    ]
    if not found:
        raise FileError(f"{file}: holds a reply, not a request")
    return [
        (name, {**body, "model": model} if model and type(body) is dict else body) for name, body in found
    ]


def _only(file: Path, model: str | None) -> Json:
    found = _requests(file, model)
    if len(found) > 1:
        raise FileError(f"{file}: holds {len(found):,} requests; give one")
    return found[0][1]

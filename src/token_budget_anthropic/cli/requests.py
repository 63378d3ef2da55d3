"""`token-budget count`, `lint` and `fit`."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..core.errors import InputError
from ..core.values import omit
from ..formats.protocol import FORMATS
from ..logs import wording
from ..logs.calls import format_of, native_request
from ..logs.output import harmless_json, write_whole
from ..logs.readers import FileError, Sample, Tally, name_of, sound
from ..logs.repeats import Linter, TokenCounter
from ..specs import Specs
from .reading import progress_bar, samples_of, tuned_for_reading
from .terminal import json_option, say, say_json, specs_in, specs_option

file_argument = click.argument("file", type=Path, default="-")
model_option = click.option("--model", help="Use this model in place of the request's.")
format_option = click.option(
    "--format", type=click.Choice(FORMATS), help="The API that it is for. By default its shape tells."
)


@click.command()
@file_argument
@model_option
@format_option
@click.option("--exact", is_flag=True, help="Count text with ctok. Needs the `exact` extra.")
@specs_option
@json_option
@tuned_for_reading()
def count(
    file: Path, model: str | None, format: str | None, exact: bool, folders: tuple[Path, ...], as_json: bool
) -> None:
    """Show where the tokens of a request go, or of all the requests in a log.

    FILE defaults to standard input.
    """
    from ..counting.request_tokens import token_breakdown

    specs = specs_in(folders)
    tally = Tally()
    summed: Counter[str] = Counter()
    sizes = []  # each request's name and tokens
    counter = TokenCounter(specs)
    breakdown = partial(token_breakdown, tokenizer="exact" if exact else None, specs=specs, known_texts={})
    for sample, request in _read_requests([file], model, format, specs, tally):
        try:
            request_parts = counter.breakdown(request, partial(breakdown, format=sample.format))
        except InputError as error:
            if not sample.rejected:
                raise FileError(f"{sample.name}: {error}") from None
            tally.passed_over["that the API rejected"] += 1
            continue
        summed.update(request_parts)
        sizes.append((sample.name, sum(request_parts.values())))
    if not sizes:
        raise FileError(f"{name_of(file)}: holds only malformed requests, which the API rejected")
    _say_passed_over(len(sizes), tally)
    parts = dict(summed.most_common())
    if as_json:
        total = sum(parts.values())
        per_request = [{"name": name, "total": size} for name, size in sizes]
        say_json({"total": total, "parts": parts} | ({"requests": per_request} if len(sizes) > 1 else {}))
        return
    from .reports import show_count

    show_count(parts, sizes, noun="conversations" if sample.answers else "requests")


@click.command()
@click.argument("files", nargs=-1, type=Path, metavar="[FILE]...")
@model_option
@format_option
@specs_option
@json_option
@tuned_for_reading()
def lint(
    files: tuple[Path, ...], model: str | None, format: str | None, folders: tuple[Path, ...], as_json: bool
) -> None:
    """List what the API would reject in requests. FILE defaults to standard input."""
    from ..logs.rejections import lint_sample

    specs = specs_in(folders)
    linter, tally = Linter(specs), Tally()
    faults = [
        (sample.name, fault)
        for sample, request in _read_requests(files or [Path("-")], model, format, specs, tally)
        for fault in lint_sample(sample, request, linter)
    ]
    _say_passed_over(tally.read, tally)
    if as_json:
        say_json([{"file": name, **fault._asdict()} for name, fault in faults])
    else:
        say("\n".join(f"{name}: {fault}" for name, fault in faults) or "No faults.")
    sys.exit(1 if faults else 0)


@click.command()
@file_argument
@click.option("--window", type=click.IntRange(1), help="Tokens to fit in. The default is the model's window.")
@model_option
@format_option
@click.option("-o", "--output", type=Path, metavar="FILE", help="Write here, not to standard output.")
@specs_option
def fit(
    file: Path,
    window: int | None,
    model: str | None,
    format: str | None,
    output: Path | None,
    folders: tuple[Path, ...],
) -> None:
    """Repair a request and cut it to fit. FILE defaults to standard input."""
    from ..engine.stateless import fit_request
    from ..formats.native.codecs import on_the_wire

    specs = specs_in(folders)
    sample, request = _single_request(file, model, format, specs)
    fitted = on_the_wire(fit_request(request, window, format=sample.format, specs=specs))
    if output and str(output) != "-":
        write_whole(output, harmless_json(fitted) + "\n")
    else:
        say_json(fitted)
    sizes = f"{len(request['messages']):,} messages in, {len(fitted['messages']):,} out."
    say("It was already valid and within the window." if fitted == request else sizes, err=True)


def _read_requests(
    files: Sequence[Path], model: str | None, format: str | None, specs: Specs, tally: Tally
) -> Iterator[tuple[Sample, Any]]:
    """Yield each request in the files with its sample, after applying `--model` and `--format`."""
    with progress_bar() as progress:
        for file in files:
            found = False
            for sample in samples_of([file], progress, tally):
                if "request" in sound([sample])[0].parts:
                    found = True
                    body = sample.parts["request"]
                    tally.read += 1
                    sample = sample._replace(format=format or format_of(sample, specs))
                    if model and type(body) is dict:
                        body = {**omit(body, "modelId"), "model": model}
                    yield sample, native_request(body, sample.format) if type(body) is dict else body
            if not found:
                raise FileError(f"{name_of(file)}: holds a reply, not a request")


def _say_passed_over(read: int, tally: Tally) -> None:
    """If any entries or files were skipped, say so on standard error."""
    if tally.passed_over or tally.other_files:
        from ..logs.report import notes_on_reading, records_json

        reading = wording.reading(records_json(tally) | {"read": read})
        say(" ".join([reading, *notes_on_reading(tally, [])]), err=True)


def _single_request(file: Path, model: str | None, format: str | None, specs: Specs) -> tuple[Sample, Any]:
    """Return the one request in a file. Raise if it holds more."""
    requests = _read_requests([file], model, format, specs, Tally())
    first = next(requests)
    if more := sum(1 for _ in requests):
        raise FileError(f"{name_of(file)}: holds {more + 1:,} requests; give one, or use `replay --turn`")
    return first

"""Reading the files that a command is given, with a progress bar for a person who waits."""

import atexit
import gc
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..logs.readers import FileError, NotTrafficError, Sample, Tally, files_in, iter_samples

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")


def refuse_overwrite(output: Path | None, inputs: Iterable[Path | None]) -> None:
    """Raise if the output file is one of the inputs."""
    if (
        output
        and output.is_file()
        and any(path and path.exists() and path.samefile(output) for path in inputs)
    ):
        raise FileError(f"{output}: is an input of this command; write to another file")


def samples_of(
    paths: Sequence[Path], progress: "Progress | None", tally: Tally | None = None
) -> Iterator[Sample]:
    """Yield the samples in these files and folders. Raise if there are none.

    In a folder, a valid file that is not traffic is skipped, and named in `tally`.
    """
    tally = tally or Tally()
    found = False
    for file in files_in(paths):
        watch = None
        if progress and file.is_file():
            task = progress.add_task("Reading")
            watch = partial(progress.wrap_file, total=file.stat().st_size, task_id=task)
        try:
            for sample in iter_samples(file, watch, tally):
                found = True
                yield sample
        except NotTrafficError as error:
            if file in paths or not paths:
                raise
            tally.other_files.append(str(error))
        if progress and watch:
            progress.remove_task(task)
    if not found:
        problem = f"{', '.join(map(str, paths))}: no traffic was found"
        raise FileError(". ".join([problem, *tally.other_files[:1]]))


def with_request_count(items: Iterable[T], progress: "Progress | None") -> Iterator[T]:
    """Yield the items, and show how many are done. A pipe or a transcript gives no other progress."""
    task = progress.add_task("", total=None) if progress else None
    for number, item in enumerate(items, 1):
        if progress and task is not None:
            progress.update(task, description=f"Request {number:,}")
        yield item
    if progress and task is not None:
        progress.remove_task(task)


def with_progress_bar(progress: "Progress | None", items: Sequence[T], name: str) -> Iterator[T]:
    """Yield the items, and show a bar with this name meanwhile."""
    if not progress:
        yield from items
        return
    task = progress.add_task(name)
    yield from progress.track(items, task_id=task)
    progress.remove_task(task)


@contextmanager
def tuned_for_reading() -> Iterator[None]:
    """Spare a command that reads logs two costs that can each double its time.

    One is the search for garbage, of which parsed JSON and imported modules hold little. The other is the
    threads that numpy starts for linear algebra, which we do not use.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # which spares Python a last search as it exits
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def progress_bar() -> Iterator["Progress | None"]:
    """Yield a display on standard error, or None if that is no terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield progress

"""The one reader of users' files. `docs/logs.md` lists the formats."""

import codecs
import gzip
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...core.errors import TokenBudgetError
from .bodies import GZIP, STREAM, parse_stream, read_body
from .entries import NO_TRAFFIC, as_error, from_documents, from_events, samples_in
from .sample import Answer, FileError, NotTrafficError, Sample, Tally, is_rejection
from .scanner import Scanner

__all__ = [
    "Answer",
    "FileError",
    "NotTrafficError",
    "Sample",
    "Tally",
    "files_in",
    "files_under",
    "is_rejection",
    "iter_samples",
    "name_of",
    "read_samples",
    "sound",
]

MAX_BYTES = 256 * 2**20  # of one entry

Watch = Callable[[Any], Any]  # wraps a binary file, to see how much of it has been read

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".sse", ".har", ".txt")
_CASSETTE = re.compile(r"^(http_)?interactions:", re.MULTILINE)
_HEADERS = re.compile(r"HTTP/\S+ (\d{3}).*?\r?\n\r?\n", re.DOTALL)  # as `curl -i` saves them


def files_under(path: Path) -> list[Path]:
    """Return the files below a folder that may hold traffic, sorted, without hidden ones."""
    found = (file for file in path.rglob("*") if file.is_file())
    shown = (file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts))
    return sorted(filter(_may_hold_traffic, shown))


def files_in(paths: Sequence[Path]) -> list[Path]:
    """Return the paths with each folder replaced by its files. With no paths, return standard input's."""
    return [
        file for path in paths or [Path("-")] for file in (files_under(path) if path.is_dir() else [path])
    ]


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_samples(path: Path) -> list[Sample]:
    """Return what a file holds. The path "-" is standard input."""
    return list(iter_samples(path))


def iter_samples(path: Path, watch: Watch | None = None, tally: Tally | None = None) -> Iterator[Sample]:
    """Yield what a file holds, while it is read. An entry that cannot be read has a `problem`.

    Entries that are no call to a model are only counted, in `tally`.
    """
    name, tally = name_of(path), tally or Tally()
    has_traffic = False
    early_problems: list[Sample] = []  # held back, since they count only in a file that holds traffic
    try:
        with ExitStack() as stack:
            for sample in _samples(Scanner(_open(path, stack, watch), name, MAX_BYTES), path):
                if sample.passed_over:
                    tally.passed_over[sample.passed_over] += 1
                    continue
                if not has_traffic and not sample.parts:
                    early_problems.append(sample)
                    continue
                if not has_traffic:
                    has_traffic = True
                    yield from early_problems
                yield sample._replace(file=name)
    except UnicodeDecodeError:
        raise FileError(f"{name}: is not UTF-8; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"{name}: {getattr(error, 'strerror', None) or error}") from None
    if not has_traffic:
        raise NotTrafficError(early_problems[0].problem if early_problems else f"{name}: {NO_TRAFFIC}")


def sound(samples: Iterable[Sample]) -> list[Sample]:
    """Return the samples as a list. Raise if one of them could not be read."""
    samples = list(samples)
    if problems := [sample.problem for sample in samples if sample.problem]:
        raise FileError(problems[0])
    return samples


def _may_hold_traffic(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(_SUFFIXES) or _is_cassette(path)


def _is_cassette(path: Path) -> bool:
    """Return whether the file is YAML that starts like a recording of the VCR family."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(_CASSETTE.search(file.read(1000)))


def _open(path: Path, stack: ExitStack, watch: Watch | None) -> Callable[[int], str]:
    """Return a function that reads text from the file."""
    if str(path) == "-" and sys.stdin is None:
        raise TokenBudgetError("standard input: is closed; name a file")
    file: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
    file = _Peeked(watch(file) if watch else file)
    if file.start.startswith(GZIP):
        file = _Peeked(gzip.GzipFile(fileobj=file))
    decode = codecs.getincrementaldecoder(json.detect_encoding(file.start))().decode
    return lambda size: decode(file.read(size))


class _Peeked:
    """A binary file whose first bytes are known. A pipe cannot go back to them."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.start: bytes = file.read(4)

    def read(self, size: int) -> bytes:
        start, self.start = self.start[:size], self.start[size:]
        return start + bytes(self._file.read(size - len(start)))


def _samples(scanner: Scanner, path: Path) -> Iterator[Sample]:
    """Read a file as an HTTP response, JSON, a cassette or a stream, going by how it starts."""
    name, status = scanner.name, None
    while headers := scanner.take(_HEADERS):  # a redirect, a proxy or `100 Continue` adds a block
        status = int(headers[1])
    if status and status >= 400:
        body = as_error(read_body(scanner.rest(), name))
        yield Sample(name, {"response": body}, rejected=is_rejection(status, body), status=status)
    elif scanner.next_character() in ("{", "["):
        yield from from_documents(scanner.documents(), name)
    elif _CASSETTE.search(text := scanner.rest()):
        from .cassettes import read_cassette

        yield from samples_in(read_cassette(text, name), name)
    elif STREAM.match(text):
        yield from from_events(parse_stream(text, name), name)
    elif text:
        error = NotTrafficError if ".txt" in path.suffixes else FileError
        raise error(f"{name}: is neither JSON nor an event stream; it starts with {text[:30]!r}")
    else:
        raise FileError(f"{name}: is empty")

"""Keeping the result of slow start-up work beside Python's bytecode, for the next process."""

import marshal
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any


def cached_on_disk(name: str, sources: Iterable[Path], build: Callable[[], Any]) -> Any:
    """Return `build()`, which must be plain data that depends only on the files in `sources`.

    Like bytecode, the saved result is used until a source's size or time changes, and is not saved where
    that is not allowed. It is for our own data and our dependencies', and never for a user's.
    """
    file = _cache_file(name)
    try:
        stamp = [(str(path), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in sources]
    except OSError:  # a frozen app has no source files
        return build()
    with suppress(OSError, EOFError, TypeError, ValueError):
        saved_stamp, saved = marshal.loads(file.read_bytes())
        if saved_stamp == stamp:
            return saved
    value = build()
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(marshal.dumps((stamp, value)))
        partial.replace(file)
    return value


def _cache_file(name: str) -> Path:
    """Return a path in `__pycache__`, or under `PYTHONPYCACHEPREFIX`, that names the version of Python."""
    return Path(cache_from_source(Path(__file__).with_name(f"{name}.py"))).with_suffix(".marshal")

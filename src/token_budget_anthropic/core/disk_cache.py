"""Keeping the result of slow start-up work on disk, for the next process."""

import marshal
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any
from zlib import crc32

from .files import write_atomically


def cached_on_disk(name: str, sources: Iterable[Path], build: Callable[[], Any]) -> Any:
    """Return `build()`, which must be plain data that depends only on the files in `sources`.

    The saved result is used until a source changes. A cache that cannot be read or written costs only time.
    It is for our own data and our dependencies', and never for a user's.
    """
    file = _cache_file(name)
    try:
        checksums = [(path.name, crc32(path.read_bytes())) for path in sources]
    except OSError:  # a frozen app has no source files
        return build()
    with suppress(OSError, EOFError, TypeError, ValueError):
        saved_checksums, saved = marshal.loads(file.read_bytes())
        if saved_checksums == checksums:
            return saved
    value = build()
    with suppress(OSError, ValueError):
        write_atomically(file, marshal.dumps((checksums, value)))
    return value


def _cache_file(name: str) -> Path:
    """Return a path in the `__pycache__` beside the package, or under `PYTHONPYCACHEPREFIX`.

    A file inside the package would outlast an uninstall, and leave a folder that can still be imported.
    """
    package = Path(__file__).parent.parent
    return Path(cache_from_source(f"{package}-{name}.py")).with_suffix(".marshal")

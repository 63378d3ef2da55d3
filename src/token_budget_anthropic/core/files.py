"""Writing a file so that no reader ever sees a part of it."""

import os
import stat
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Write a regular file completely or not at all. It keeps its permissions, and a link stays a link."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        partial.touch()
        if target.exists():
            partial.chmod(stat.S_IMODE(target.stat().st_mode))
        partial.write_bytes(data)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)

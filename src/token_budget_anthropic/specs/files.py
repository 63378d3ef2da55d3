"""Finding and reading the YAML files."""

from pathlib import Path
from typing import Any

import yaml

from ..core.errors import InputError, SpecError
from ..core.values import plain

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_ALIASES = 30

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def shipped(name: str) -> Path:
    """Return `spec` or `fixtures`: inside the package in a wheel, beside `src` in a checkout."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent.parent / name


def spec_files(folder: Path) -> list[tuple[str, Path]]:
    """Return the kind and the path of each spec in a folder."""
    if not folder.is_dir():
        raise SpecError(f"{folder}: there is no such folder of specs")
    paths = sorted([*folder.glob("*.y*ml"), *folder.glob("blocks/*.y*ml")])
    kinds = ("roles", "deltas", "models")
    return [
        (path.stem if path.stem in kinds and path.parent == folder else "block", path)
        for path in paths
        if not path.name.startswith(".")
    ]


def read_trusted(path: Path) -> Any:
    return yaml.load(path.read_bytes(), _LOADER)


def read_guarded(path: Path) -> Any:
    """Read a file that may be huge, deep, cyclic or not YAML at all."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"is larger than {MAX_BYTES:,} bytes")
        depth = aliases = 0
        for event in yaml.parse(path.read_bytes(), _LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > MAX_DEPTH or aliases > MAX_ALIASES:
                raise InputError(f"has more than {MAX_DEPTH} levels or {MAX_ALIASES} aliases")
        return plain(read_trusted(path))
    except (OSError, ValueError, yaml.YAMLError, InputError) as error:
        raise SpecError(f"{path}: {' '.join(str(error).split())}. Save it as plain YAML in UTF-8.") from None

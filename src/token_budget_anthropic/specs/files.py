"""Finding the spec files, and reading the shipped ones."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from ..core.disk_cache import cached_on_disk
from ..core.values import Json

Read = Callable[[str, Path], Any]  # takes a spec's kind and its path, and returns its document

KINDS = ("roles", "deltas", "models", "api", "rules", "refusals")  # any other file is a block's spec


def shipped(name: str) -> Path:
    """Return the path of `spec` or `fixtures`: inside the package in a wheel, beside `src` in a checkout."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent.parent / name


@cache
def schema(kind: str) -> Json:
    """Return the JSON Schema in `spec/schemas/{kind}.json`."""
    loaded: Json = json.loads((shipped("spec") / "schemas" / f"{kind}.json").read_bytes())
    return loaded


def spec_files(folder: Path) -> list[tuple[str, Path]]:
    """Return the kind and the path of each spec in a folder."""
    paths = sorted(
        path
        for pattern in ("*", "blocks/*")
        for path in folder.glob(pattern)
        if path.suffix.lower() in (".yaml", ".yml")
    )
    return [
        (path.stem if path.stem in KINDS and path.parent == folder else "block", path)
        for path in paths
        if not path.name.startswith(".")
    ]


def shipped_reader(name: str, files: list[tuple[str, Path]]) -> Read:
    """Return a `Read` for these files of the library's own. They are parsed once, and kept under `name`."""
    paths = [path for _, path in files]

    def parse() -> list[Any]:
        from .yaml_reading import read_trusted

        return list(map(read_trusted, paths))

    documents = dict(zip(paths, cached_on_disk(f"specs-{name}", paths, parse), strict=True))
    return lambda _, path: documents[path]

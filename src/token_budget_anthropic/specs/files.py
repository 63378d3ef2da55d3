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


class _CarefulLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Every key is a name: `on` is not true, and the second of two does not silently win."""
        names = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in names:
                    raise InputError(f"line {key.start_mark.line + 1}: has the key `{key.value}` twice")
                key.tag = yaml.resolver.BaseResolver.DEFAULT_SCALAR_TAG
                names.add(key.value)
        return super().construct_mapping(node, deep)


def shipped(name: str) -> Path:
    """Return `spec` or `fixtures`: inside the package in a wheel, beside `src` in a checkout."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent.parent / name


def spec_files(folder: Path) -> list[tuple[str, Path]]:
    """Return the kind and the path of each spec in a folder."""
    paths = sorted(
        path
        for pattern in ("*", "blocks/*")
        for path in folder.glob(pattern)
        if path.suffix.lower() in (".yaml", ".yml")
    )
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
        return plain(yaml.load(path.read_bytes(), _CarefulLoader))
    except (OSError, ValueError, yaml.YAMLError, InputError) as error:
        raise SpecError(f"{path}: {' '.join(str(error).split())}. Save it as plain YAML in UTF-8.") from None

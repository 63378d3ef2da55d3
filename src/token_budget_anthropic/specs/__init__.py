"""Loads, validates and compiles the YAML files in `spec/`."""

from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from ..core.errors import InputError, SpecError
from ..core.values import Json
from .compiled import Specs
from .files import Read, shipped, shipped_reader, spec_files
from .formats import OTHER_FORMATS, every_spec_file, format_files, read_format
from .models import with_gaps_filled

__all__ = ["Specs", "default_specs", "load_specs", "specs_or_default"]


def load_specs(*folders: str | PathLike[str]) -> Specs:
    """Validate and compile the shipped specs together with those in your own folders.

    A block, a delta or a rule of yours replaces a shipped one of the same name. A `roles.yaml`, a
    `models.yaml` or an `api.yaml` replaces the whole shipped file. Your rejections are added. The specs of
    other formats go in `formats/openai` and `formats/converse`.
    """
    from .validation import validate
    from .yaml_reading import read_guarded

    if not all(isinstance(folder, str | PathLike) for folder in folders):
        raise InputError("must be paths, each an argument of its own", "folders")

    def read(kind: str, path: Path) -> Any:
        document = read_guarded(path)
        validate(kind, document, path)
        return document

    return _compile([shipped("spec"), *map(Path, folders)], read)


@cache
def default_specs() -> Specs:
    """Return the shipped specs. CI validates them, so that starting a program need not."""
    try:
        folder = shipped("spec")
        return _compile([folder], shipped_reader("anthropic", spec_files(folder)))
    except Exception:  # someone has edited them: validation says what is wrong
        return load_specs()


def specs_or_default(specs: Specs | None) -> Specs:
    """Return the specs that were passed as `specs=`, or the shipped ones for None."""
    if not isinstance(specs, Specs | None):
        raise InputError("must be what load_specs() returns", "specs")
    return specs or default_specs()


def _compile(folders: list[Path], read: Read) -> Specs:
    """Read the folders in order, with later ones overriding earlier ones, and compile the result."""
    blocks: dict[str, tuple[Path, Json]] = {}
    sources_by_kind: Json = {}
    for folder in folders:
        files = spec_files(folder)
        if not files and not every_spec_file(folder):  # the latter includes other formats' specs
            raise SpecError(f"{folder}: holds no specs. Give a folder with *.yaml or blocks/*.yaml in it.")
        for kind, path in files:
            document = read(kind, path)
            if kind == "block":
                blocks[document["type"]] = (path, document)
            elif kind == "refusals":
                sources_by_kind[kind] = document + sources_by_kind.get(kind, [])
            elif kind == "models":
                sources_by_kind[kind] = with_gaps_filled(document, sources_by_kind.get(kind, {}), path)
            elif kind == "roles":
                sources_by_kind[kind] = document
            else:
                sources_by_kind[kind] = sources_by_kind.get(kind, {}) | document
    for kind in ("roles", "models", "api", "rules", "refusals"):
        if kind not in sources_by_kind:
            raise SpecError(f"{folders[0] / kind}.yaml: is missing. Restore it.")
    _check_across_files(list(blocks.values()), sources_by_kind["roles"])
    user_folders = folders[1:]
    # A format that the user has no specs for is read when it is first used.
    customised_formats = [
        name for name in OTHER_FORMATS if any(format_files(folder, name) for folder in user_folders)
    ]
    if customised_formats:
        sources_by_kind["formats"] = {name: read_format(name, folders, read) for name in customised_formats}
    return Specs({"blocks": [document for _, document in blocks.values()], **sources_by_kind})


def _check_across_files(blocks: list[tuple[Path, Json]], roles: Json) -> None:
    """Raise if a block spec disagrees with `roles.yaml`, or uses a name that another block has."""
    taken = {block["type"] for _, block in blocks}
    for path, block in blocks:
        for key in ("calls", "answers"):
            if key in block and block[key]["link"] not in roles["links"]:
                raise SpecError(f"{path}: {key}.link: is not known. Use one of: {', '.join(roles['links'])}.")
        link = roles["links"].get(block.get("answers", {}).get("link"))
        if link and link["answered_by"] == "user" and "holds" not in block:
            raise SpecError(f"{path}: holds: is missing. A caller's result must say where its content is.")
        if (name := block.get("budget_type", block["type"])) != block["type"]:
            if name in taken:
                raise SpecError(f"{path}: budget_type: `{name}` is taken. Choose another name.")
            taken.add(name)

"""Holding `refusals.yaml` to its fixtures."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..core.values import Json, omit
from ..formats.anthropic.errors import Refusal, read_refusal, signs_in
from ..specs import Specs
from ..specs.files import read_guarded, shipped
from ..specs.validation import validate


def refusal_problems(specs: Specs, folders: Sequence[Path] = ()) -> Iterator[str]:
    """Yield a line for each error that is misread, and for each sign that no fixture shows.

    `folders` are the `fixtures` folders to look in; the default is the shipped one.
    """
    shown = set()
    for path, wanted in _fixtures(folders or [shipped("fixtures")]):
        refusal = read_refusal(specs, wanted["error"], wanted.get("status"))
        shown.add(refusal.sign)
        read = refusal._asdict() | {"paths": list(refusal.paths), "blocks": list(refusal.blocks)}
        for key in Refusal._fields[2:]:
            if (read[key] or None) != wanted.get(key):
                yield f"{path}: {wanted['error']!r:.80}: `{key}` is {read[key]!r}, not {wanted.get(key)!r}."
                break
    for sign in signs_in(specs):
        if sign.name not in shown:
            yield f"refusals.yaml: `{sign.name}` matches no fixture best. Add one in fixtures/refusals."
        for type in set(sign.entry.get("blocks", ())) - specs.blocks.keys():
            yield f"refusals.yaml: `{sign.name}` blames the block `{type}`, which has no spec. Correct it."


def _fixtures(folders: Sequence[Path]) -> Iterator[tuple[Path, Json]]:
    for path in (path for folder in folders for path in sorted(folder.glob("refusals/*.y*ml"))):
        groups = read_guarded(path)
        validate("refusal-fixtures", groups, path)
        for group in groups:
            yield from ((path, group["means"] | omit(error, "via")) for error in group["errors"])

"""Finding and reading the specs of other formats. `spec/schemas/format*.json` say what each key means."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from ..core.values import Json, omit
from .files import read_trusted, shipped, spec_files
from .models import Model, Models, PdfHandling

OTHER_FORMATS = ("openai", "converse")
FORMAT_OPTION = "token_budget_format"  # in a converted body, the name of the format that it came in
UNLIMITED = 10**9
_TOOL_PROMPT = [30, 30, 30]  # tokens that other families put around their tools; replies correct it


def format_files(folder: Path, name: str) -> list[tuple[str, Path]]:
    """Return the schema's name and the path of each spec that a folder has for a format."""
    home = folder / "formats" / name
    return [
        (kind, path)
        for kind, pattern in (("format", "format.y*ml"), ("format-block", "blocks/[!.]*.y*ml"))
        for path in sorted(home.glob(pattern))
    ]


def every_spec_file(folder: Path) -> list[Path]:
    """Return the paths of a folder's specs, for Anthropic's format and for the others."""
    others = [each for name in OTHER_FORMATS for each in format_files(folder, name)]
    return [path for _, path in spec_files(folder) + others]


def read_format(name: str, folders: Iterable[Path], read: Callable[[str, Path], Any]) -> Json:
    """Return a format's specs as one value. A later file replaces a block, or the keys that it has."""
    table: Json = {}
    blocks: Json = {}
    for folder in folders:
        for kind, path in format_files(folder, name):
            if kind == "format":
                table |= read(kind, path)
            else:
                blocks[path.stem] = read(kind, path)
    return {**table, "blocks": blocks}


@cache
def shipped_format(name: str) -> Json:
    """Return the shipped specs of a format. They are read on first use, to keep start-up fast."""
    return read_format(name, [shipped("spec")], lambda _, path: read_trusted(path))


def model_in_format(facts: Json, models: Models, rules: Json, id: str | None, platform: str | None) -> Model:
    """Return the facts about a model as it is reached through another format.

    `facts` is the `models` entry of that format's spec. For a model that is not Claude, none of Claude's
    limits is assumed, and only the rules in `for_all` apply.
    """
    model = models.find(id, platform or facts.get("platform"))
    model = model._replace(block_limits=tuple(facts.get("limits", {}).items()))
    if not id or re.search(facts["maybe_claude"], id.lower()):
        takes_markers = model.name not in map(str, facts.get("without_cache", ()))
        waived = frozenset(rule for rule, ids in facts["waived"].items() if re.search(ids, id or ""))
        rows = (row for row in facts.get("pdfs", ()) if re.search(row["ids"], (id or "").lower()))
        pdfs = next((PdfHandling(**omit(row, "ids")) for row in rows), None)
        return model._replace(takes_markers=takes_markers, waived=waived, pdfs=pdfs)
    rule_names = {name for id, rule in rules.items() for name in (id, rule.get("trait", id))}
    return model._replace(
        name="",
        platform=model.platform._replace(request_bytes=UNLIMITED),
        tokenizer=next(iter(models.tokenizers)),  # the older is the nearer to other families' tokenizers
        tool_prompt=_TOOL_PROMPT,
        prefill=True,
        binds_thinking=False,
        cache_minimum=UNLIMITED,
        media_limit=UNLIMITED,
        assumed_window=UNLIMITED,
        takes_markers=False,
        waived=frozenset(rule_names - {*facts["for_all"]}),
    )

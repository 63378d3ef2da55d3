"""Finding and reading the specs of other formats. `spec/schemas/format*.json` say what each key means."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ..core.values import Json, omit
from .files import Read, shipped, shipped_reader, spec_files
from .models import Model, Models, PdfHandling

OTHER_FORMATS = ("openai", "converse")
FORMAT_OPTION = "token_budget_format"  # in a converted body, the name of the format that it came in
OTHER_FAMILY_TOKENS = "token_budget_tokens"  # in a converted image, its count if the model is not Claude
UNLIMITED = 10**9
# The tokens that other vendors' models put around their tools, for each `tool_choice`. Replies correct it.
_TOOL_PROMPT = [30, 30, 30]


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


def read_format(name: str, folders: Iterable[Path], read: Read) -> Json:
    """Return a format's `format.yaml`, with its block specs under `blocks`.

    A later folder replaces whole block specs, and single top-level keys of `format.yaml`.
    """
    settings: Json = {}
    blocks: Json = {}
    for folder in folders:
        for kind, path in format_files(folder, name):
            if kind == "format":
                settings |= read(kind, path)
            else:
                blocks[path.stem] = read(kind, path)
    return {**settings, "blocks": blocks}


@cache
def shipped_format(name: str) -> Json:
    """Return the shipped specs of a format. They are read on first use, to keep start-up fast."""
    folder = shipped("spec")
    return read_format(name, [folder], shipped_reader(name, format_files(folder, name)))


def model_in_format(facts: Json, models: Models, rules: Json, id: str | None, platform: str | None) -> Model:
    """Return a model's limits and features when it is called in OpenAI's format or in Converse's.

    `facts` is the `models` entry of that format's spec.
    """
    model = models.find(id, platform or facts.get("platform"))
    model = model._replace(block_limits=tuple(facts.get("limits", {}).items()))
    if not id or re.search(facts["maybe_claude"], id.lower()):
        return _as_claude(model, facts, id or "")
    return as_other_family(model, facts, models, rules)


def _as_claude(model: Model, facts: Json, id: str) -> Model:
    """Return a Claude model with the format's exceptions: for caching, for rules and for PDFs."""
    takes_markers = model.name not in map(str, facts.get("without_cache", ()))
    waived = frozenset(rule for rule, pattern in facts["waived"].items() if re.search(pattern, id))
    pdf_entries = (entry for entry in facts.get("pdfs", ()) if re.search(entry["ids"], id.lower()))
    pdfs = next((PdfHandling(**omit(entry, "ids")) for entry in pdf_entries), None)
    return model._replace(takes_markers=takes_markers, waived=waived, pdfs=pdfs)


def as_other_family(model: Model, facts: Json, models: Models, rules: Json) -> Model:
    """Return a model without Claude's limits, and with every rule waived but those in `for_all`."""
    rule_names = {name for id, rule in rules.items() for name in (id, rule.get("trait", id))}
    return model._replace(
        name="",
        is_other_family=True,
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

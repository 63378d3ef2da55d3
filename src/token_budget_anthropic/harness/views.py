"""Views of a results file: Markdown, JSON, an HTML page and a badge."""

import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from ..core.values import Json
from ..logs.output import harmless, harmless_json, templates_beside
from .behaviours import is_behaviour
from .matrix import DIRECTIONS, FORMAT_GROUPS, Cell, as_committed, cells, group, relative, worse_cells
from .sizes import TOLERANCE

FILES = {"json": "results.json", "markdown": "README.md", "html": "index.html", "badge": "badge.svg"}
CLOSE_COUNT = f"within {TOLERANCE:.0%}"

_FORMAT_ROWS = {
    "models": "Markers, windows and Claude's own rules go only to Claude.",
    "options": "A request's options are read, and can be written back.",
    "signs": "A request in this format is told from the others.",
    "validity": "What the API would reject is found and repaired.",
}

# What each heading and each behaviour's row stands for. A block type's row needs no description.
DESCRIPTIONS = {
    "Cutting and counting": "A conversation is cut to fit a budget, or its tokens are counted.",
    "Conversion": "A conversation is converted to the library's own form and back.",
    "Block types": "The same round trip, for each type of content block.",
    "Bad input": "Malformed input must raise a clear error.",
    **dict.fromkeys(FORMAT_GROUPS.values(), "The same round trip, for each type of part in this format."),
    **{f"{format}:{row}": text for format in FORMAT_GROUPS for row, text in _FORMAT_ROWS.items()},
    "task-kept": "The user's first message survives every cut.",
    "instructions-kept": "So does what the user typed during a tool loop.",
    "pinned": "The system prompt and pinned messages stay whole.",
    "atomicity": "A tool call and its result stay or go together.",
    "oversized-result": "A tool result larger than the budget is shortened to fit.",
    "citations-after-a-cut": "Citations still point at the right source.",
    "stale-thinking": "Thinking blocks that a cut made invalid are not sent.",
    "stable-prefix": "Most requests extend the one before, so the prompt cache hits.",
    "accounting": "What fits is unchanged, and a cut is within the budget.",
    "count": "The estimate is close to an offline tokenizer's count.",
    "cache-markers": "Each cache_control marker stays on its block.",
    "citations": "A cited answer keeps its text and its citations.",
    "echo": "SDK-only fields and incomplete blocks are not sent back.",
    "interleaved-thinking": "Thinking between other blocks keeps its place.",
    "parallel-calls": "Several calls in one reply stay linked to their results.",
    "system-prompt": "System text keeps its form and its place.",
    "unknown-blocks": "A block of an unknown type is kept as it is.",
    "unknown-fields": "An unknown field is kept as it is.",
}


def view(results: Json, kind: str, folder: Path, root: Path = Path()) -> str:
    """Render the results as one of the kinds in `FILES`, for a file in `folder`.

    The fixtures' paths in the results are relative to `root`.
    """
    if kind == "json":
        return harmless_json(results, indent=1) + "\n"
    templates = templates_beside(__file__)
    templates.filters.update(
        md=as_markdown, link=lambda id: quote(relative(root / results["fixtures"][id]["file"], folder))
    )
    table = cells(results)
    groups: dict[str, list[str]] = {}
    for row, its_cells in table.items():
        first = min((id for cell in its_cells for id in cell.results), default="")
        groups.setdefault(group(first, row), []).append(row)
    tried = [cell for row in table.values() for cell in row if cell.status != "n/a"]
    ours = [cell.status for cell in tried if cell.column in DIRECTIONS]
    names = [column["name"] for column in results["columns"]]

    def anchor(cell: Cell) -> str:
        return f"{re.sub(r'[^a-z0-9_]+', '-', cell.row.lower())}-{names.index(cell.column) + 1}"

    page = templates.get_template(FILES[kind]).render(
        results,
        table=table,
        sections=_sections(results["columns"], groups, table),
        anchor=anchor,
        label=label,
        descriptions=DESCRIPTIONS,
        close_count=CLOSE_COUNT,
        passed=ours.count("exact"),
        total=len(ours),
        directions=len(DIRECTIONS),
    )
    return harmless(page)


def _sections(columns: list[Json], groups: dict[str, list[str]], table: dict[str, list[Cell]]) -> list[Json]:
    """Split the matrix into one table for Anthropic's format and one for each other format.

    Each table has our own columns, and those of the libraries that were run on its fixtures.
    """

    def section(own_groups: dict[str, list[str]], column_names: set[str]) -> Json:
        names = {*DIRECTIONS, *column_names}
        return {"groups": own_groups, "columns": [c for c in columns if c["name"] in names], "names": names}

    main_groups = {}
    main_columns = {column["name"] for column in columns}
    format_sections = []
    for heading, rows in groups.items():
        if heading in FORMAT_GROUPS.values():
            columns_run = {cell.column for row in rows for cell in table[row] if cell.results}
            format_sections.append(section({heading: rows}, columns_run))
            main_columns -= columns_run
        else:
            main_groups[heading] = rows
    return [section(main_groups, main_columns), *format_sections]


def label(status: str, row: str, fixture_ids: Iterable[str]) -> str:
    """Return the word to show for a status. Every pass is stored as `exact`, but only a round trip is."""
    if status != "exact":
        return status
    if any(is_behaviour(id, row) for id in fixture_ids):
        return CLOSE_COUNT if row == "count" else "passes"
    return "passes" if row == "rejections" or row.partition(":")[2] in _FORMAT_ROWS else "exact"


def stale_files(results: Json, committed: Json, folder: Path, root: Path = Path()) -> list[str]:
    """Return what is wrong with a committed matrix."""
    results = as_committed(results, committed)
    problems = [f"worse: {cell}" for cell in worse_cells(results, committed)]
    for kind, name in FILES.items():
        path = folder / name
        if not path.is_file() or path.read_text("utf-8", "replace") != view(results, kind, folder, root):
            problems.append(f"stale: {path}; run `token-budget matrix --write`")
    return problems


def as_markdown(text: str) -> str:
    """Escape text for a cell of a Markdown table. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&~#!$]|(?<![^\W_])_|_(?![^\W_])|:(?=/)", r"\\\g<0>", " ".join(text.split()))

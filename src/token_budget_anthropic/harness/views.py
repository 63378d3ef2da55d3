"""Views of a results file: Markdown, JSON, an HTML page and a badge."""

import re
from pathlib import Path
from urllib.parse import quote

from ..core.values import Json
from ..logs.output import harmless, harmless_json
from ..logs.rendering import templates_beside
from .matrix import DIRECTIONS, Cell, as_committed, cells, group, relative, worse_cells

FILES = {"json": "results.json", "markdown": "README.md", "html": "index.html", "badge": "badge.svg"}


def view(results: Json, kind: str, folder: Path, root: Path = Path()) -> str:
    """Return one view. Its links lead from `folder` to the fixtures, whose files are named from `root`."""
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

    figures = {"exact": ours.count("exact"), "total": len(ours), "directions": len(DIRECTIONS)}
    return harmless(
        templates.get_template(FILES[kind]).render(
            results, table=table, groups=groups, anchor=anchor, **figures
        )
    )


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
    """Return text that stays text in a table cell. An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&~#!$]|(?<![^\W_])_|_(?![^\W_])|:(?=/)", r"\\\g<0>", " ".join(text.split()))

"""The result of `explain` or `replay` as one page, with no script and nothing to fetch."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...core.values import Json
from ..text import harmless
from . import wording


def page(kind: str, report: Json, source: str) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals.update(say=wording)
    return harmless(templates.get_template(f"{kind}.html").render(report, report=report, source=source))

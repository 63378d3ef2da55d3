"""The result of `explain` or `replay` as one page, with no script and nothing to fetch."""

from ..core.values import Json
from . import wording
from .output import harmless
from .rendering import templates_beside


def page(kind: str, report: Json, source: str) -> str:
    templates = templates_beside(__file__)
    templates.globals.update(say=wording)
    return harmless(templates.get_template(f"{kind}.html").render(report, report=report, source=source))

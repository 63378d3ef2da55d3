"""The one set-up of Jinja, for the matrix and for the pages of logs."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape


def templates_beside(module: str) -> Environment:
    """Return the templates in the folder next to a module's file. In HTML and SVG, values are escaped."""
    return Environment(
        loader=FileSystemLoader(Path(module).with_name("templates")),
        autoescape=select_autoescape(["html", "svg"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )

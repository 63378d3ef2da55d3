"""Users' text on its way to a terminal, a page or a file."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.files import write_atomically
from ..core.values import Json
from . import wording
from .readers import FileError

if TYPE_CHECKING:
    from jinja2 import Environment

# Control characters but for tab and newline, marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Return the text with what could steer a terminal written as JSON's escapes."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def harmless_json(value: object, indent: int = 2) -> str:
    return harmless(json.dumps(value, indent=indent, ensure_ascii=False))


def templates_beside(module: str) -> "Environment":
    """Return the templates in the folder next to a module's file. In HTML and SVG, values are escaped."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

    return Environment(
        loader=FileSystemLoader(Path(module).with_name("templates")),
        autoescape=select_autoescape(["html", "svg"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def page(command: str, report: Json, source: str) -> str:
    """Return the result of `explain` or `replay` as one page, with no script and nothing to fetch."""
    templates = templates_beside(__file__)
    templates.globals.update(say=wording)
    return harmless(templates.get_template(f"{command}.html").render(report, report=report, source=source))


def write_whole(path: Path, text: str) -> None:
    """Write a file completely or not at all. It keeps its permissions, and a link to it stays a link."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device, or else a folder, which is an error
            path.write_bytes(text.encode())
        else:
            write_atomically(path, text.encode())
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {error.strerror}") from None

"""The tool that the examples share."""

from pathlib import Path


def read_file(path: str) -> str:
    """Return the text of a file in the project."""
    file = Path(path).resolve()
    if not (file.is_relative_to(Path.cwd()) and file.is_file()):
        return f"The project has no file {path}."
    return file.read_text(errors="replace")

"""The `token-budget` command."""

import gc
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import click

from ..core.errors import TokenBudgetError

_MODULE_OF_COMMAND = {
    "check": "check",
    "count": "requests",
    "demo": "logs",
    "explain": "logs",
    "fit": "requests",
    "lint": "requests",
    "matrix": "matrix",
    "new": "contribute",
    "replay": "logs",
    "serve": "serve",
}


class _Commands(Mapping[str, click.Command]):
    """The commands by name. Each is imported when it is asked for, so that the others cost no time."""

    def __getitem__(self, name: str) -> click.Command:
        gc.disable()  # an import makes many objects, and next to no garbage
        try:
            command: click.Command = getattr(import_module(f".{_MODULE_OF_COMMAND[name]}", __name__), name)
        finally:
            gc.enable()
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULE_OF_COMMAND)

    def __len__(self) -> int:
        return len(_MODULE_OF_COMMAND)


class _Group(click.Group):
    """Prints any expected error as one line and exits with 2, so that users see no traceback."""

    def main(self, *args: Any, **options: Any) -> Any:
        try:
            if sys.stdout is None:
                raise TokenBudgetError("standard output: is closed")
            return super().main(*args, **options)
        except TokenBudgetError as error:
            problem = str(error)
        except RecursionError:
            problem = "the input is nested too deeply"
        except MemoryError:
            problem = "out of memory"
        except OSError as error:
            problem = f"{error.filename or 'the output cannot be written'}: {error.strerror or error}"
            sys.stdout = None  # or Python would try the write again as it exits
        from .terminal import say

        try:
            say(f"error: {problem}", err=True)
        except OSError:
            sys.stderr = None
        sys.exit(2)


@click.group(cls=_Group, commands=_Commands())
@click.version_option(package_name="token-budget-anthropic")
def main() -> None:
    """Keep long Claude conversations valid, in budget and cached.

    Commands exit with 0 if all is well, 1 if they find a fault, and 2 if they cannot do their job.
    """

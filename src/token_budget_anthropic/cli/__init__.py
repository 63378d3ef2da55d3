"""The `token-budget` command. Each command imports the heavy libraries that it needs when it runs."""

import sys
from typing import Any

import click

from ..core.errors import TokenBudgetError
from .check import check
from .contribute import new
from .logs import demo, explain, replay
from .matrix import matrix
from .requests import count, fit, lint
from .serve import serve
from .terminal import say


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
        try:
            say(f"error: {problem}", err=True)
        except OSError:
            sys.stderr = None
        sys.exit(2)


@click.group(cls=_Group, commands=[check, count, demo, explain, fit, lint, matrix, new, replay, serve])
@click.version_option(package_name="token-budget-anthropic")
def main() -> None:
    """Keep long Claude conversations valid, in budget and cached.

    Commands exit with 0 if all is well, 1 if they find a fault, and 2 if they cannot do their job.
    """

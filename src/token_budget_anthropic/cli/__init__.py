"""The `token-budget` command. Each command imports the heavy libraries that it needs when it runs."""

from typing import Any

import click

from ..core.errors import TokenBudgetError
from .check import check
from .contribute import matrix, new
from .demo import demo
from .requests import count, fit, lint
from .terminal import say


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TokenBudgetError as error:
            say(f"error: {error}", err=True)
            ctx.exit(2)


@click.group(cls=_Group, commands=[check, count, demo, fit, lint, matrix, new])
@click.version_option(package_name="token-budget-anthropic")
def main() -> None:
    """Keep long Claude conversations valid, in budget and cached.

    Commands exit with 0 if all is well, 1 if they find a fault, and 2 if they cannot do their job.
    """

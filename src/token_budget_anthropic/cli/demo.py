"""`token-budget demo`."""

import click

from ..harness.demo import Turn, run_demo
from .terminal import say

_ROWS, _COLUMNS = 10, 67
_EIGHTHS = " ▁▂▃▄▅▆▇█"


@click.command()
@click.option(
    "--turns", type=click.IntRange(10, 100_000), default=200, show_default=True, help="Turns to run."
)
@click.option(
    "--window", type=click.IntRange(5_000, 1_000_000), default=40_000, show_default=True, help="In tokens."
)
def demo(turns: int, window: int) -> None:
    """Chart a long scripted agent run. The server is simulated, so no key is needed."""
    run = list(run_demo(turns, window))
    say(f"A scripted agent: {turns:,} turns in a {window:,}-token window. The server is simulated.\n")
    say("\n".join(_chart(run, window)))
    total = sum(turn.tokens for turn in run)
    cuts = [turn.evicted for turn in run if turn.evicted]
    figures = {
        "Cuts": f"{len(cuts)}, evicting {sum(cuts):,} messages",
        "Requests with a fault, or too large": sum(turn.faults > 0 or turn.tokens > window for turn in run),
        "Requests without the task or the instruction": sum(not turn.remembered for turn in run),
        "Input that repeats the previous prefix": f"{sum(turn.cached for turn in run) / total:.0%}",
        "Window in use, on average": f"{total / turns / window:.0%}",
    }
    say("\n" + "\n".join(f"{name:46}{value}" for name, value in figures.items()))


def _chart(run: list[Turn], window: int) -> list[str]:
    step = -(-len(run) // _COLUMNS)
    groups = [run[at : at + step] for at in range(0, len(run), step)]
    heights = [round(group[-1].tokens / window * _ROWS * 8) for group in groups]
    lines = [
        (f"{window * (row + 1) // _ROWS:>9,} ┤" if row % 5 == 4 else f"{'│':>11}")
        + "".join(_EIGHTHS[min(max(height - 8 * row, 0), 8)] for height in heights)
        for row in reversed(range(_ROWS))
    ]
    marks = "".join(
        "^" if any(t.evicted for t in group) else "s" if any(t.shortened for t in group) else "─"
        for group in groups
    )
    return [*lines, f"{'0 └':>11}{marks}", f"{'':11}tokens in each request; ^ a cut, s a result shortened"]

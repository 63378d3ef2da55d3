"""Messages that the API's own features need a cut to keep."""

from collections.abc import Sequence

from ..convert.turn import Turn
from ..core.window import is_ask
from ..rules.mending import RUNNING
from .gauges import turn_start


def needs(turns: Sequence[Turn], binds: bool) -> tuple[list[Turn], list[Turn]]:
    """Return the messages that must stay, and those that should if there is room."""
    summary = [
        turn for turn in turns if any(block.spec.restarts and block.is_restart for block in turn.blocks)
    ]
    opener, asides = ([], []) if binds else _loop(turns)
    return summary[-1:] + opener, asides + _still_running(turns)


def _loop(turns: Sequence[Turn]) -> tuple[list[Turn], list[Turn]]:
    """With manual thinking, the reply that opens the current tool loop must stay, with its thinking.

    What the user typed beside later results keeps those results, or it would start a new turn.
    """
    start = turn_start(turns)
    opener: list[Turn] = []
    asides: list[Turn] = []
    heard: list[Turn] = []
    for turn in turns:
        if turn.order < start:
            continue
        if turn.side == "user":
            heard.append(turn)
        elif turn.side == "assistant":
            if any(map(is_ask, heard)):
                thinks = bool(turn.blocks and turn.blocks[0].spec.bound)
                opener, asides = ([turn], []) if thinks else (opener, asides + heard)
            heard = []
    return opener, asides if opener else []


def _still_running(turns: Sequence[Turn]) -> list[Turn]:
    if not any(turn.marks & RUNNING for turn in turns):
        return []
    latest = {block.answer: (turn, block) for turn in turns for block in turn.blocks if block.is_result}
    return [turn for turn, result in latest.values() if result.is_running]

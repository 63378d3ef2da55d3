"""Messages that the API's own features need a cut to keep."""

from collections.abc import Sequence
from itertools import groupby

from ..convert.turn import Turn
from ..core.cut import Needs
from ..core.window import is_ask
from ..rules.mending import RESTART, RUNNING

_ASIDES = 4  # past this many messages they are a harness's reminders, and keeping them would fill the window


def needs(turns: Sequence[Turn], binds: bool) -> Needs:
    restarts = [turn for turn in turns if turn.marks & RESTART and any(b.is_restart for b in turn.blocks)]
    opener, asides = ([], []) if binds else _loop(turns)
    return Needs(opener, asides + _still_running(turns), restarts[-1] if restarts else None)


def _loop(turns: Sequence[Turn]) -> tuple[list[Turn], list[Turn]]:
    """With manual thinking, the reply that opens the current tool loop must stay, with its thinking.

    What the user typed beside later results keeps those results, or it would start a new turn.
    """
    spoken = (turn for turn in turns if turn.side != "system")
    runs = [[*run] for _, run in groupby(spoken, lambda turn: turn.side)]
    if runs and runs[-1][0].side == "user" and not any(b.is_result for turn in runs[-1] for b in turn.blocks):
        return [], []  # a new turn is about to begin
    asides: list[Turn] = []
    for heard, said in zip(runs[-2::-1], runs[::-1], strict=False):
        if heard[0].side == "user" and any(map(is_ask, heard)):
            if said[0].blocks and said[0].blocks[0].spec.bound:
                return said[:1], asides if len(asides) <= _ASIDES else []
            if not any(block.is_result for turn in heard for block in turn.blocks):
                break
            asides += heard
    return [], []


def _still_running(turns: Sequence[Turn]) -> list[Turn]:
    if not any(turn.marks & RUNNING for turn in turns):
        return []
    latest = {block.answer: (turn, block) for turn in turns for block in turn.blocks if block.is_result}
    return [turn for turn, result in latest.values() if result.is_running]

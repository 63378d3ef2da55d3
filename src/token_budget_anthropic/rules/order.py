"""Rules about what may open and end a conversation, and where system messages may stand."""

from ..convert.turn import Turn
from .mending import Mending


def compaction(mending: Mending) -> None:
    """A signed summary opens the request, and stands for the messages before it. Pinned ones follow it."""
    turns = mending.turns
    signed = [
        (at, block) for at, turn in enumerate(turns) for block in turn.blocks if block.is_signed_restart
    ]
    if not signed:
        return
    at, block = signed[-1]
    turn = turns[at]
    if at or turn.blocks[0] is not block:
        mending.report("compact", "is signed, so it must be the only one and come first", turn, block)
        opening = turn.rewritten([block, *(b for b in turn.blocks if not b.is_signed_restart)])
        pinned = [t for t in turns[:at] if t.label.pinned and not any(b.is_signed_restart for b in t.blocks)]
        mending.turns = [opening, *pinned, *turns[at + 1 :]]


def system_messages(mending: Mending) -> None:
    """One that is out of place moves behind the user turn that follows it, or gets one put before it."""
    done: list[Turn] = []
    waiting: list[Turn] = []
    before: Turn | None = None  # the last message that is not a system message
    for turn in [*(_supported(mending, turn) for turn in mending.turns), None]:
        if turn and turn.side == "system":
            (waiting if turn.wire else done).append(turn)
            continue
        if turn and turn.side == "user":
            _misplaced(mending, waiting, "must precede an assistant message or end the list")
        elif waiting:
            if not (before and (before.side == "user" or (before.blocks and before.blocks[-1].answer))):
                _misplaced(mending, waiting, "must follow a user message")
                done.append(mending.filler(waiting[0]))
            done, waiting = done + waiting, []
        done += [turn] if turn else []
        before = turn
    if any(finding.rule == "system" for finding in mending.findings):
        mending.turns = done


def _misplaced(mending: Mending, turns: list[Turn], problem: str) -> None:
    reported = {finding.where for finding in mending.findings if finding.rule == "system"} if turns else ()
    for turn in turns:
        if turn not in reported:
            mending.report("system", problem, turn)


def _supported(mending: Mending, turn: Turn) -> Turn:
    """On a model that takes no system role, its text is sent as the user's, in the same place."""
    if turn.side != "system" or mending.setup.model.system_role:
        return turn
    spoken = bool(turn.wire) and all(block.spec.prose for block in turn.blocks)
    mending.report(
        "system", f"is a system message, which {mending.setup.model_id} refuses", turn, mended=spoken
    )
    return turn.followed_by("system", turn.blocks) if spoken else turn


def opening(mending: Mending) -> None:
    if not mending.turns:
        mending.report("empty", "needs at least one message with content", "messages", mended=False)
    elif mending.setup.model.platform.user_first and mending.turns[0].side == "assistant":
        first = mending.turns[0]
        if not (first.blocks and first.blocks[0].is_signed_restart):
            mending.report("first", "must be a user message on this platform", first)
            mending.turns = [mending.filler(first), *mending.turns]


def ending(mending: Mending) -> None:
    """A final assistant turn that ends in text is a prefill, unless a server tool may have paused it."""
    turn = mending.turns[-1]
    text = turn.blocks[-1].text if turn.side == "assistant" and turn.blocks else None
    if not text:
        return
    block = turn.blocks[-1]
    paused = any(each.spec.link and not each.spec.client for each in turn.blocks)
    if mending.setup.model_id and not mending.setup.model.prefill and not paused:
        mending.report("prefill", f"is a prefill, which {mending.setup.model_id} refuses", turn, mended=False)
    elif text != text.rstrip():
        mending.report("trail", "ends the request in white space", turn, block)
        stripped = block.mended({**block.data, block.spec.prose: text.rstrip()})
        mending.turns = [*mending.turns[:-1], turn.rewritten([*turn.blocks[:-1], stripped])]

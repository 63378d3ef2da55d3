"""Rules that look at one message alone. Each message is tidied once."""

from ..convert.turn import Turn
from ..core.values import as_text, dig
from ..model.block import Block, text_block, walk
from .blocks import tidy_block
from .mending import (
    ANY,
    CACHE,
    CITES,
    LOADS,
    MEDIA,
    RESTART,
    RUNNING,
    SERVER,
    SYSTEM,
    UNTIDY,
    Finding,
    Mending,
)
from .surrogates import mend_surrogates


def tidy(mending: Mending) -> int:
    """Tidy each turn that is new, and replay what was found in the others. Return all their marks."""
    last = mending.turns[-1] if mending.turns else None
    marks = 0

    def tidied(turns: list[Turn]) -> list[Turn]:
        nonlocal marks
        done: list[Turn] = []
        start = 0  # of the turns that are not in `done`
        for at in [at for at, turn in enumerate(turns) if turn.marks != ANY]:
            turn = turns[at]
            new = _tidy_once(mending, turn, turn is last) if turn.marks & UNTIDY else [turn]
            if new != [turn]:
                done += turns[start:at]
                done += (
                    [mending.filler(turn)] if not new and _answers_a_reply(done, turns[at : at + 2]) else new
                )
                start = at + 1
            for each in new:
                marks |= each.marks
        return done + turns[start:] if start else turns

    mending.system, mending.turns = tidied(mending.system), tidied(mending.turns)
    return marks


def _answers_a_reply(before: list[Turn], rest: list[Turn]) -> bool:
    """Tell whether `rest[0]` is all that keeps a reply from being a prefill, or from joining the next."""
    return (
        rest[0].side == "user"
        and bool(before)
        and before[-1].side == "assistant"
        and not (rest[1:] and rest[1].side == "user")
    )


def _tidy_once(mending: Mending, turn: Turn, last: bool) -> list[Turn]:
    """A final assistant turn is judged more leniently, so it is looked at again once it is not final."""
    final = last and turn.side == "assistant"
    turns, findings = _tidy(turn, final, mending.whole) if final or not turn.tidied else turn.tidied
    if findings and not final:
        turn.tidied = turns, findings
    for each in turns:
        each.marks = _marks(each) | (UNTIDY if final else 0)
    mending.findings += findings
    return turns


def _tidy(turn: Turn, final: bool, whole: bool) -> tuple[list[Turn], list[Finding]]:
    findings: list[Finding] = []
    kept: list[Block] = []
    moved: list[Block] = []

    def report(rule: str, problem: str) -> None:
        findings.append(Finding(rule, problem, turn, block))

    block: Block | None
    voided = _voided(turn.blocks) if turn.blocks[1:] else ()
    for block in turn.blocks:
        if block in voided:
            report("fallback", "comes before a fallback")
        elif block.spec.bound and not block.data.get(block.spec.bound):
            report("think-edit", "has no signature")
        elif block.text == "" and not isinstance(turn.wire, str):
            report("empty", "is an empty text block")
        elif turn.side in block.spec.roles:
            kept += tidy_block(block, turn.side, report, keep_ids=final and not whole)
        else:
            report("role", f"{block.spec.type} cannot be in a message of role {turn.side}")
            if turn.side == "assistant" and "user" in block.spec.roles:
                moved.append(block)
            elif not block.spec.bound:
                kept.append(text_block(as_text(mend_surrogates(block.data)), turn.specs))
    while kept and kept[-1].spec.bound and (whole or not final):
        block = kept.pop()
        report("think-last", "ends its message")

    block, turns = None, [turn.rewritten(kept)]
    if _blank(kept) and not _may_be_empty(turn, final and whole):
        turns = []
        if not findings:
            report("empty", "has no content, or only white space")
    if moved:
        turns += _tidy(turn.followed_by("moved", moved), False, whole)[0]
    return turns, findings


def _blank(blocks: list[Block]) -> bool:
    for block in blocks:
        text = block.text
        if text is None or (text and not text.isspace()):
            return False
    return True


def _may_be_empty(turn: Turn, final: bool) -> bool:
    return not turn.wire and (final or turn.top_level or bool(dig(turn.hints, ("fields", "output_config"))))


def _voided(blocks: list[Block]) -> list[Block]:
    """Return the blocks that a model wrote before it handed over, and that must not be sent back."""
    for at in range(len(blocks) - 1, 0, -1):
        if handover := blocks[at].spec.hands_over:
            answered = {block.answer for block in blocks}
            return [
                block
                for block in blocks[:at]
                if block.data["type"] in handover["voids"]
                or (block.spec.link and block.call and block.call not in answered)
            ]
    return []


def _marks(turn: Turn) -> int:
    found = ANY | (SYSTEM if turn.side == "system" and not turn.top_level else 0)
    for block in walk(turn.blocks):
        spec, data = block.spec, block.data
        if data.get("cache_control"):
            found |= CACHE
        if spec.prose:
            found |= CITES if data.get(spec.cites) else 0
        elif spec.client:
            found |= (RUNNING if block.is_running else 0) | (SERVER if block.caller else 0)
        else:
            found |= SERVER if spec.link or not spec.type else 0
            found |= RESTART if spec.restarts else 0
            found |= LOADS if spec.loads_tool or spec.defines_tool else 0
            found |= MEDIA if spec.media else 0
    return found

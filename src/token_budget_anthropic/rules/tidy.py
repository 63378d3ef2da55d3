"""Rules that look at one message alone. Each message is tidied once."""

import marshal
import re
from collections.abc import Callable
from typing import Any

from ..convert.block import Block, text_block, walk
from ..convert.interpreter import sendable
from ..convert.turn import Turn
from ..core.values import as_text, dig, digest, omit, put
from ..specs.blocks import Link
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
    rewrite_nested,
)

FAILED = "[The tool failed and gave no message.]"

Report = Callable[[str, str], None]


def tidy(mending: Mending) -> int:
    """Tidy each turn that is new, and replay what was found in the others. Return all their marks."""
    last = mending.turns[-1] if mending.turns else None
    marks = 0

    def tidied(turns: list[Turn]) -> list[Turn]:
        nonlocal marks
        done: list[Turn] = []
        start = 0
        for at in [at for at, turn in enumerate(turns) if turn.marks != ANY]:
            new = (
                _tidy_once(mending, turns[at], turns[at] is last) if turns[at].marks & UNTIDY else [turns[at]]
            )
            for turn in new:
                marks |= turn.marks
            done += turns[start:at] + new
            start = at + 1
        return done + turns[start:]

    mending.system, mending.turns = tidied(mending.system), tidied(mending.turns)
    if last and last.side == "user" and mending.turns and mending.turns[-1].side == "assistant":
        mending.turns = [*mending.turns, mending.filler(last)]  # or the reply before it would be a prefill
    return marks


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
            kept += _tidy_block(block, turn, report, as_it_came=final and not whole)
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


def _tidy_block(block: Block, turn: Turn, report: Report, as_it_came: bool) -> list[Block]:
    spec = block.spec
    if (data := mend_surrogates(block.data)) is not block.data:
        report("surrogate", "holds a lone surrogate")
        block = block.mended(data)
    block = _tidy_fields(block, report)
    if spec.holds and block.children:
        block = rewrite_nested(block, lambda child: _tidy_child(child, report))
    if spec.link and not as_it_came:
        block = _tidy_ids(block, spec.link, report)
    if spec.cites and turn.side == "user" and block.data.get(spec.cites):
        report("cite", "has citations, which only a reply may have")
        block = block.mended(omit(block.data, spec.cites))
    return _tidy_result(block, report) if spec.error else [block]


def _tidy_fields(block: Block, report: Report) -> Block:
    if (data := sendable(block.data, block.specs)) is not block.data:
        report("extra", "has a field that only the SDK knows, or a null that the API refuses")
        block = block.mended(data)
    if not block.spec.cacheable and "cache_control" in block.data:
        report("cache-4", "cannot carry a cache marker")
        block = block.mended(omit(block.data, "cache_control"))
    return block


def _tidy_child(child: Block, report: Report) -> Block | None:
    if child.text == "":
        report("empty", "holds an empty text block")
        return None
    return _tidy_fields(child, report)


def _tidy_ids(block: Block, link: Link, report: Report) -> Block:
    field = block.spec.call_id or block.spec.answer_id
    id = block.data[field]
    if link.allows(id):
        return block
    report("id", f"has the id {id!r:.80}, which the API does not allow")
    data = {**block.data, field: allowed_id(id, link)}
    if block.caller and not link.client:
        data = put(data, block.spec.refers, allowed_id(block.caller, link))
    return block.mended(data)


def allowed_id(id: str, link: Link) -> str:
    """Return an id that the API allows. It depends on the old id alone, so a call and its result agree."""
    return id if link.allows(id) else f"{link.prefix}{re.sub('[^a-zA-Z0-9]', '_', id)}_{digest(id)[:6]}"


def _tidy_result(block: Block, report: Report) -> list[Block]:
    """Return the result, followed by anything that had to be taken out of it."""
    spec, data = block.spec, block.data
    failed = data.get(spec.error) or data.get(spec.status) == "failed"
    if spec.error in data and spec.status in data:
        report("is-error", f"has both `{spec.error}` and `{spec.status}`")
        block = block.mended(omit(data, spec.error) | ({spec.status: "failed"} if failed else {}))
    if not failed:
        return [block]
    others = [child for child in block.children if child.spec.type and not child.spec.prose]
    if others:
        report("is-error", "is an error that holds more than text")
        block = block.holding([child for child in block.children if child not in others])
    if not block.held:
        report("is-error", "is an error with no content")
        block = block.holding(FAILED)
    return [block, *map(as_user_block, others)]


def as_user_block(block: Block) -> Block:
    """Return a block from inside a result in a form that may stand in a user message."""
    return block if "user" in block.spec.roles else text_block(as_text(block.data), block.specs)


def mend_surrogates(value: Any) -> Any:
    """Return the value with lone surrogates replaced: itself, if it has none."""
    if b"\xed" not in marshal.dumps(value, 2):  # the byte that starts a surrogate; a fast first look
        return value
    mended = _without_surrogates(value)
    return value if mended == value else mended


def _without_surrogates(value: Any) -> Any:
    if type(value) is str:
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if type(value) is dict:
        return {_without_surrogates(key): _without_surrogates(item) for key, item in value.items()}
    return list(map(_without_surrogates, value)) if type(value) is list else value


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

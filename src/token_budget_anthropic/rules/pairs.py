"""Rules that tie the caller's results to the model's calls."""

from collections import deque
from collections.abc import Iterator

from ..convert.turn import Turn
from ..core.values import dig
from ..model.block import Block, text_block
from .blocks import as_user_block
from .mending import Mending

INTERRUPTED = "The tool call was interrupted and returned no result."


def pair(mending: Mending, start: int) -> None:
    """Check each exchange from turn `start` on."""
    done: list[Turn] = []
    running: dict[str, Block] = {}
    for said, heard in _exchanges(mending.turns[start:]):
        if heard or mending.whole:
            said, heard = _renamed(mending, said, heard)
            heard = _answered(mending, said, heard, running)
        done += said + heard
    if done != mending.turns[start:]:
        mending.turns = mending.turns[:start] + done


def _exchanges(turns: list[Turn]) -> Iterator[tuple[list[Turn], list[Turn]]]:
    """Yield each assistant turn with the user turn after it. Messages of one role are one turn."""
    said: list[Turn] = []
    heard: list[Turn] = []
    for turn in turns:
        side = turn.side
        if side == "assistant" and heard:
            yield said, heard
            said, heard = [], []
        (heard if heard or side == "user" else said).append(turn)
    yield said, heard


def _renamed(mending: Mending, said: list[Turn], heard: list[Turn]) -> tuple[list[Turn], list[Turn]]:
    """Give each repeated id a new name. Results are taken to come in the order of their calls."""
    ids = [block.call for turn in said for block in turn.blocks if block.spec.call_id and block.spec.link]
    taken = set(ids)
    if len(taken) == len(ids):
        return said, heard
    names: dict[str, deque[str]] = {}
    uses: dict[str, int] = {}

    def rename(turn: Turn, block: Block) -> Block:
        if block.spec.link and (id := block.call) is not None:
            name, uses[id] = id, uses.get(id, 0) + 1
            if uses[id] > 1:
                mending.report("unique", f"repeats the id {id}", turn, block)
                name = f"{id}_{uses[id]}"
                while name in taken:
                    name += "_"
                taken.add(name)
            names.setdefault(id, deque()).append(name)
            return block if name == id else block.mended({**block.data, block.spec.call_id: name})
        if waiting := names.get(block.answer or ""):
            name = waiting.popleft()
            return block if name == block.answer else block.mended({**block.data, block.spec.answer_id: name})
        return block

    turns = [turn.rewritten([rename(turn, block) for block in turn.blocks]) for turn in said + heard]
    return turns[: len(said)], turns[len(said) :]


def _answered(mending: Mending, said: list[Turn], heard: list[Turn], running: dict[str, Block]) -> list[Turn]:
    """Return the user turn with one result for each call, ahead of everything else."""
    calls: dict[str, tuple[Turn, Block]] = {}  # the caller's to answer; one of an unknown type may be
    for turn in said:
        calls |= {id: (turn, b) for b in turn.blocks if (b.spec.client or not b.spec.type) and (id := b.call)}
    waiting = dict(calls)
    given: dict[str | None, Block] = {}
    strays: dict[Block, list[Block]] = {}  # results that cannot stand, and what replaces each
    late = spoken = False
    for turn in heard:
        for block in turn.blocks if turn.side == "user" else ():
            id = block.answer
            if id is not None and (id in waiting or id in running):
                call = waiting.pop(id)[1] if id in waiting else running.pop(id)
                given[id] = block
                if block.is_running:
                    running[id] = call
                    _check_async(mending, turn, block, call)
                if spoken:
                    mending.report("pair", "comes after a block that is not a result", turn, block)
                    late = True
            elif block.is_result:
                rule, problem = ("single", "is a second result") if id in calls else ("orphan", "has no call")
                mending.report(rule, f"{problem} for the id {id}", turn, block)
                strays[block] = [] if id in given and given[id].data == block.data else _as_text(block)
            else:
                spoken = True
    missing = []
    for id, (turn, call) in waiting.items():
        if call.spec.client:
            mending.report("pair", f"has no result for the id {id} in the next message", turn, call)
            missing.append(_interrupted(id, call))
    return _reordered(said, heard, strays, missing) if late or strays or missing else heard


def _reordered(
    said: list[Turn], heard: list[Turn], strays: dict[Block, list[Block]], missing: list[Block]
) -> list[Turn]:
    """Gather the results that are out of place, or missing, behind those that lead the turn."""

    def is_answer(block: Block) -> bool:
        return block.answer is not None and block not in strays

    if not heard:
        return [said[-1].followed_by("results", missing, "tool")]
    users = [turn for turn in heard if turn.side == "user"]
    leading = next((at for at, turn in enumerate(users) if not all(map(is_answer, turn.blocks))), len(users))
    gathering = users[max(leading - 1, 0) :]
    results = [block for turn in gathering for block in turn.blocks if is_answer(block)] + missing
    new = {}
    for turn in gathering:
        rest = [each for block in turn.blocks if not is_answer(block) for each in strays.get(block, [block])]
        new[turn] = turn.rewritten(results + rest if turn is gathering[0] else rest)
    return [new.get(turn, turn) for turn in heard if turn not in new or new[turn].blocks]


def _as_text(result: Block) -> list[Block]:
    """Return a result's content as blocks that need no call."""
    heading = f"[Result of tool call {result.answer}]"
    if type(result.held) is str:
        return [text_block(f"{heading}\n{result.held}", result.specs)]
    return [text_block(heading, result.specs), *map(as_user_block, result.children)]


def _interrupted(id: str, call: Block) -> Block:
    specs, spec = call.specs, call.specs.result
    data = specs.answer(id, INTERRUPTED) | {
        field: call.data[field] for field in spec.echoes if call.data.get(field)
    }
    return Block(data | {spec.error: True} if spec.error else data, specs)


def _check_async(mending: Mending, turn: Turn, result: Block, call: Block) -> None:
    if mending.tools is None:
        return
    wait = mending.specs.models.limits["async_tool"]
    name = dig(call.data, (call.spec.call_name,))
    defined = (
        dig(b.data, b.spec.defines_tool) for t in mending.turns for b in t.blocks if b.spec.defines_tool
    )
    if not any(str(tool.get("type")).startswith(wait) for tool in mending.tools):
        mending.report("async", "is still running, but `tools` has no wait tool", turn, result, mended=False)
    elif name not in [tool.get("name") for tool in mending.tools] and name not in defined:
        mending.report("async", f"is still running, but `tools` lacks {name}", turn, result, mended=False)

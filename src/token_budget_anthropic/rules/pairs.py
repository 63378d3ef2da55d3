"""Rules that tie the caller's results to the model's calls."""

from collections import deque
from collections.abc import Iterator

from ..core.values import dig
from ..model.block import Block, text_block
from ..model.message import Message
from .repair import Repair
from .results import as_user_block

INTERRUPTED = "The tool call was interrupted and returned no result."


def pair(repair: Repair, start: int) -> None:
    """Check each exchange from message `start` on."""
    done: list[Message] = []
    running: dict[str, Block] = {}
    for reply, user_turn in _exchanges(repair.messages[start:]):
        if user_turn or repair.judges_ending:
            reply, user_turn = _renamed(repair, reply, user_turn)
            user_turn = _answered(repair, reply, user_turn, running)
        done += reply + user_turn
    if done != repair.messages[start:]:
        repair.messages = repair.messages[:start] + done


def _exchanges(messages: list[Message]) -> Iterator[tuple[list[Message], list[Message]]]:
    """Yield each assistant turn with the user turn after it. Messages of one role are one turn."""
    reply: list[Message] = []
    user_turn: list[Message] = []
    for message in messages:
        side = message.side
        if side == "assistant" and user_turn:
            yield reply, user_turn
            reply, user_turn = [], []
        (user_turn if user_turn or side == "user" else reply).append(message)
    yield reply, user_turn


def _renamed(
    repair: Repair, reply: list[Message], user_turn: list[Message]
) -> tuple[list[Message], list[Message]]:
    """Give each repeated id a new name. Results are taken to come in the order of their calls."""
    ids = [
        block.call for message in reply for block in message.blocks if block.spec.call_id and block.spec.link
    ]
    taken = set(ids)
    if len(taken) == len(ids):
        return reply, user_turn
    names: dict[str, deque[str]] = {}
    uses: dict[str, int] = {}

    def rename(message: Message, block: Block) -> Block:
        if block.spec.link and (id := block.call) is not None:
            name, uses[id] = id, uses.get(id, 0) + 1
            if uses[id] > 1:
                repair.report("unique", f"repeats the id {id}", message, block)
                name = f"{id}_{uses[id]}"
                while name in taken:
                    name += "_"
                taken.add(name)
            names.setdefault(id, deque()).append(name)
            return block if name == id else block.repaired({**block.data, block.spec.call_id: name})
        if waiting := names.get(block.answer or ""):
            name = waiting.popleft()
            return (
                block if name == block.answer else block.repaired({**block.data, block.spec.answer_id: name})
            )
        return block

    messages = [
        message.rewritten([rename(message, block) for block in message.blocks])
        for message in reply + user_turn
    ]
    return messages[: len(reply)], messages[len(reply) :]


def _answered(
    repair: Repair, reply: list[Message], user_turn: list[Message], running: dict[str, Block]
) -> list[Message]:
    """Return the user turn with one result for each call, ahead of everything else."""
    waiting: dict[str, tuple[Message, Block]] = {}  # the caller's to answer; one of an unknown type may be
    for message in reply:
        for block in message.blocks:
            if (block.spec.client or not block.spec.type) and (id := block.call) is not None:
                waiting[id] = message, block
    given: dict[str | None, Block] = {}
    strays: dict[Block, list[Block]] = {}  # results that cannot stand, and what replaces each
    late = spoken = False
    for message in user_turn:
        for block in message.blocks if message.side == "user" else ():
            id = block.answer
            if id is not None and (id in waiting or (id in running and id not in given)):
                call = waiting.pop(id)[1] if id in waiting else running.pop(id)
                given[id] = block
                if block.is_running:
                    running[id] = call
                    _check_async(repair, message, block, call)
                if spoken:
                    repair.report("pair", "comes after a block that is not a result", message, block)
                    late = True
            elif block.is_result:
                rule, problem = ("single", "is a second result") if id in given else ("orphan", "has no call")
                repair.report(rule, f"{problem} for the id {id}", message, block)
                strays[block] = [] if id in given and given[id].data == block.data else _as_text(block)
            else:
                spoken = True
    missing = []
    for id, (message, call) in waiting.items():
        if call.spec.client:
            repair.report("pair", f"has no result for the id {id} in the next message", message, call)
            missing.append(_interrupted(id, call))
    return _reordered(reply, user_turn, strays, missing) if late or strays or missing else user_turn


def _reordered(
    reply: list[Message], user_turn: list[Message], strays: dict[Block, list[Block]], missing: list[Block]
) -> list[Message]:
    """Gather the results that are out of place, or missing, behind those that lead the turn."""

    def is_answer(block: Block) -> bool:
        return block.answer is not None and block not in strays

    if not user_turn:
        return [reply[-1].followed_by("results", missing)]
    users = [message for message in user_turn if message.side == "user"]
    leading = next(
        (at for at, message in enumerate(users) if not all(map(is_answer, message.blocks))), len(users)
    )
    gathering = users[max(leading - 1, 0) :]
    results = [block for message in gathering for block in message.blocks if is_answer(block)] + missing
    new = {}
    for message in gathering:
        rest = [
            each for block in message.blocks if not is_answer(block) for each in strays.get(block, [block])
        ]
        new[message] = message.rewritten(results + rest if message is gathering[0] else rest)
    return [new.get(message, message) for message in user_turn if message not in new or new[message].blocks]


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


def _check_async(repair: Repair, message: Message, result: Block, call: Block) -> None:
    if repair.tools is None:
        return
    wait = repair.specs.models.limits["async_tool"]
    name = dig(call.data, (call.spec.call_name,))
    defined = (
        dig(b.data, b.spec.defines_tool) for t in repair.messages for b in t.blocks if b.spec.defines_tool
    )
    if not any(str(tool.get("type")).startswith(wait) for tool in repair.tools):
        repair.report(
            "async", "is still running, but `tools` has no wait tool", message, result, repaired=False
        )
    elif name not in [tool.get("name") for tool in repair.tools] and name not in defined:
        repair.report("async", f"is still running, but `tools` lacks {name}", message, result, repaired=False)

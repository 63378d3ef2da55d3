"""Rules that pair each client tool call with exactly one result in the next user turn."""

from collections import deque
from collections.abc import Iterator

from ..core.values import dig
from ..model.block import Block, text_block
from ..model.message import Message
from .repair import Repair
from .results import as_user_block

INTERRUPTED = "The tool call was interrupted and returned no result."


def check_tool_pairs(repair: Repair, start: int) -> None:
    """Repair the tool calls and results from index `start` on, one assistant turn at a time."""
    repaired: list[Message] = []
    running: dict[str, Block] = {}  # by id, the async calls whose final result is still to come
    for reply, user_turn in _exchanges(repair.messages[start:]):
        if user_turn or repair.judges_ending:
            reply, user_turn = _make_ids_unique(repair, reply, user_turn)
            user_turn = _match_results_to_calls(repair, reply, user_turn, running)
        repaired += reply + user_turn
    if repaired != repair.messages[start:]:
        repair.messages = repair.messages[:start] + repaired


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


def _make_ids_unique(
    repair: Repair, reply: list[Message], user_turn: list[Message]
) -> tuple[list[Message], list[Message]]:
    """Return both turns with each repeated call id renamed. Results are matched to calls in order."""
    ids = [
        block.call for message in reply for block in message.blocks if block.spec.call_id and block.spec.link
    ]
    taken = set(ids)
    if len(taken) == len(ids):
        return reply, user_turn
    new_ids: dict[str, deque[str]] = {}
    use_counts: dict[str, int] = {}

    def rename(message: Message, block: Block) -> Block:
        if block.spec.link and (id := block.call) is not None:
            new_id = id
            use_counts[id] = use_counts.get(id, 0) + 1
            if use_counts[id] > 1:
                repair.report("unique", f"repeats the id {id}", message, block)
                new_id = f"{id}_{use_counts[id]}"
                while new_id in taken:
                    new_id += "_"
                taken.add(new_id)
            new_ids.setdefault(id, deque()).append(new_id)
            return block if new_id == id else block.repaired({**block.data, block.spec.call_id: new_id})
        if unmatched := new_ids.get(block.answer or ""):
            new_id = unmatched.popleft()
            return (
                block
                if new_id == block.answer
                else block.repaired({**block.data, block.spec.answer_id: new_id})
            )
        return block

    messages = [
        message.rewritten([rename(message, block) for block in message.blocks])
        for message in reply + user_turn
    ]
    return messages[: len(reply)], messages[len(reply) :]


def _match_results_to_calls(
    repair: Repair, reply: list[Message], user_turn: list[Message], running: dict[str, Block]
) -> list[Message]:
    """Return the user turn with exactly one result for each of the reply's calls, before all other blocks.

    A missing result gets a placeholder, and a result with no call becomes text. `running` holds the async
    calls of earlier replies that may still be answered, and is updated.
    """
    unanswered: dict[str, tuple[Message, Block]] = {}  # client calls, and calls of an unknown type
    for message in reply:
        for block in message.blocks:
            if (block.spec.client or not block.spec.type) and (id := block.call) is not None:
                unanswered[id] = message, block
    results: dict[str | None, Block] = {}
    replacements: dict[Block, list[Block]] = {}  # for each result that is not allowed
    has_late_result = seen_other_block = False
    for message in user_turn:
        for block in message.blocks if message.side == "user" else ():
            id = block.answer
            if id is not None and (id in unanswered or (id in running and id not in results)):
                if id in unanswered:
                    _, call = unanswered.pop(id)
                else:
                    call = running.pop(id)
                results[id] = block
                if block.is_running:
                    running[id] = call
                    _check_running_result(repair, message, block, call)
                if seen_other_block:
                    repair.report("pair", "comes after a block that is not a result", message, block)
                    has_late_result = True
            elif block.is_result:
                if id in results:
                    repair.report("single", f"is a second result for the id {id}", message, block)
                else:
                    repair.report("orphan", f"has no call for the id {id}", message, block)
                is_duplicate = id in results and results[id].data == block.data
                replacements[block] = [] if is_duplicate else _result_as_user_blocks(block)
            else:
                seen_other_block = True
    missing = []
    for id, (message, call) in unanswered.items():
        if call.spec.client:
            repair.report("pair", f"has no result for the id {id} in the next message", message, call)
            missing.append(_interrupted_result(id, call))
    if has_late_result or replacements or missing:
        return _put_results_first(reply, user_turn, replacements, missing)
    return user_turn


def _put_results_first(
    reply: list[Message],
    user_turn: list[Message],
    replacements: dict[Block, list[Block]],
    missing: list[Block],
) -> list[Message]:
    """Return the user turn with its late and `missing` results moved up to join those at its start.

    `replacements` gives the blocks to send in place of each result that is not allowed.
    """

    def is_answer(block: Block) -> bool:
        return block.answer is not None and block not in replacements

    if not user_turn:
        return [reply[-1].new_message_after("results", missing)]
    user_messages = [message for message in user_turn if message.side == "user"]
    leading_count = next(  # of the messages at the start that hold only results
        (at for at, message in enumerate(user_messages) if not all(map(is_answer, message.blocks))),
        len(user_messages),
    )
    to_rewrite = user_messages[max(leading_count - 1, 0) :]
    results = [block for message in to_rewrite for block in message.blocks if is_answer(block)] + missing
    rewritten = {}
    for message in to_rewrite:
        rest = [
            each
            for block in message.blocks
            if not is_answer(block)
            for each in replacements.get(block, [block])
        ]
        rewritten[message] = message.rewritten(results + rest if message is to_rewrite[0] else rest)
    return [
        rewritten.get(message, message)
        for message in user_turn
        if message not in rewritten or rewritten[message].blocks
    ]


def _result_as_user_blocks(result: Block) -> list[Block]:
    """Return a result's content as blocks that need no call."""
    heading = f"[Result of tool call {result.answer}]"
    if type(result.held) is str:
        return [text_block(f"{heading}\n{result.held}", result.specs)]
    return [text_block(heading, result.specs), *map(as_user_block, result.children)]


def _interrupted_result(id: str, call: Block) -> Block:
    """Return an error result for a call that has none."""
    specs, spec = call.specs, call.specs.result
    data = specs.answer(id, INTERRUPTED) | {
        field: call.data[field] for field in spec.echoes if call.data.get(field)
    }
    return Block(data | {spec.error: True} if spec.error else data, specs)


def _check_running_result(repair: Repair, message: Message, result: Block, call: Block) -> None:
    """Report an async tool's interim result if the request lacks that tool, or the tool that waits for it."""
    if repair.tools is None:
        return
    wait_tool_type = repair.specs.models.limits["async_tool"]
    name = dig(call.data, (call.spec.call_name,))
    defined_in_messages = (
        dig(b.data, b.spec.defines_tool) for t in repair.messages for b in t.blocks if b.spec.defines_tool
    )
    if not any(str(tool.get("type")).startswith(wait_tool_type) for tool in repair.tools):
        repair.report(
            "async", "is still running, but `tools` has no wait tool", message, result, repaired=False
        )
    elif name not in [tool.get("name") for tool in repair.tools] and name not in defined_in_messages:
        repair.report("async", f"is still running, but `tools` lacks {name}", message, result, repaired=False)

"""Rules about the tools that the API runs itself, and about references to tools."""

from ..core.values import Json, dig, omit
from ..model.block import Block, walk
from ..model.message import Message
from .repair import Repair, placeholder_for, rewrite_nested


def check_server_calls(repair: Repair) -> None:
    """Drop server tool results that have no call, and calls that can no longer get a result.

    A call may wait for its result across user turns, but only if those hold nothing but tool results.
    """
    pending: dict[str, tuple[Message, Block]] = {}
    dropped: list[Block] = []

    def drop_pending(ids: list[str], problem: str) -> None:
        for message, call in map(pending.pop, ids):
            if call.spec.link:
                repair.report("server", problem, message, call)
                dropped.append(call)

    last_turn_is_open = not repair.judges_ending and repair.messages[-1].side == "assistant"
    for message in repair.messages:
        if message.side == "user":
            if pending and any(block.answer is None for block in message.blocks):
                drop_pending(list(pending), "has no result before the user's next message")
            continue
        for block in message.blocks if "server" in message.traits else ():
            if block.spec.client:
                continue
            if block.answer is not None and not pending.pop(block.answer, None) and block.spec.link:
                repair.report("orphan", f"has no call for the id {block.answer}", message, block)
                dropped.append(block)
            if block.call is not None and last_turn_is_open and message is repair.messages[-1]:
                break  # the open turn's own calls may still get their results
            if block.call is not None:
                pending[block.call] = (message, block)
    if not last_turn_is_open:
        undeclared = [id for id, (_, call) in pending.items() if not _is_declared(repair, call)]
        drop_pending(undeclared, "awaits its result, but `tools` lacks the tool")
        _check_waiting_code(repair, set(pending))
    if dropped:
        _drop_blocks(repair, set(dropped))


def _is_declared(repair: Repair, call: Block) -> bool:
    """Tell whether the request may have the tool for a server call. If that is unknown, assume so.

    A call's name need only contain the tool's, as `bash_code_execution` contains `code_execution`.
    """
    name = str(call.data.get(call.spec.call_name, ""))
    if repair.tools is None or not name or any("loads" in message.traits for message in repair.messages):
        return True
    names = [tool.get("name") for tool in repair.tools]
    implicit = repair.specs.models.limits["implicit_tool"] in name
    return implicit or any(declared and declared in name for declared in names)


def _drop_blocks(repair: Repair, dropped: set[Block]) -> None:
    """Drop these blocks, and remove from other blocks any reference to a dropped call."""
    dropped_ids = {block.call for block in dropped} - {None}

    def change(_: Message, block: Block) -> Block | None:
        if block in dropped:
            return None
        return (
            block.repaired(omit(block.data, block.spec.refers[0])) if block.caller in dropped_ids else block
        )

    repair.rewrite("server", change)


def _check_waiting_code(repair: Repair, pending: set[str]) -> None:
    """Check the client tool calls made by server-side code that is still waiting for their results.

    The request must name the code's container, and the results may hold only text. `pending` holds the ids of
    the server calls that have no result yet.
    """
    if not pending:
        return
    blocks = (block for message in repair.messages for block in message.blocks)
    calls = {block.call for block in blocks if block.spec.client and block.caller in pending}
    if calls and "model" in repair.options and not repair.options.get("container"):
        repair.report("code", "is missing, while code waits for a tool", "container", repaired=False)

    def change(message: Message, block: Block) -> Block:
        answers_code = block.is_result and block.answer in calls
        if not answers_code or all(child.spec.prose for child in block.children):
            return block
        repair.report("code", "answers code with more than text", message, block)
        return block.holding(
            [child if child.spec.prose else placeholder_for(child) for child in block.children]
        )

    if calls:
        repair.rewrite(None, change)


def check_tool_names(repair: Repair) -> None:
    """Merge tools that have the same name. If their definitions differ, the violation is not repairable."""
    tools = repair.tools or []
    names = [tool["name"] for tool in tools if "name" in tool]
    if len(set(names)) == len(names):
        return
    by_name: dict[object, Json] = {}
    for at, tool in enumerate(tools):
        if (earlier := by_name.setdefault(tool.get("name", at), tool)) is not tool:
            is_identical = omit(earlier, "cache_control") == omit(tool, "cache_control")
            repair.report("name", f"repeats the name {tool['name']}", f"tools[{at}]", repaired=is_identical)
            by_name[tool["name"]] = earlier | tool
    repair.tools = [*by_name.values()]


def check_tool_references(repair: Repair) -> None:
    """Drop from tool results each reference to a tool that the request does not declare."""
    tools = repair.tools
    if tools is None or any("name" not in tool for tool in tools):  # a toolset's members are not listed
        return
    loading = [
        block for message in repair.messages if "loads" in message.traits for block in walk(message.blocks)
    ]
    names = [tool["name"] for tool in tools]
    names += [dig(block.data, block.spec.defines_tool) for block in loading if block.spec.defines_tool]

    def change(message: Message, block: Block) -> Block:
        def keep_if_declared(child: Block) -> Block | None:
            name = dig(child.data, child.spec.loads_tool) if child.spec.loads_tool else None
            if name is None or name in names or block.spec.restarts:
                return child
            repair.report("ref", f"refers to the tool {name}, which is not in `tools`", message, block)
            return None

        return rewrite_nested(block, keep_if_declared)

    repair.rewrite("loads", change)

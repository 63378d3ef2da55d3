"""A coding agent's loop. It reads files in the current folder, for as many turns as the task takes."""

import sys
from pathlib import Path

import anthropic
from anthropic.types import ToolParam

from token_budget_anthropic import (
    RECALL_TOOL,
    TokenBudget,
    from_anthropic_error,
    from_anthropic_response,
    to_anthropic_messages,
)

MODEL, REPLY_TOKENS = "claude-opus-5-6", 4096
TOOLS: list[ToolParam] = [
    {
        "name": "read_file",
        "description": "Return the text of a file in the project.",
        "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    },
    RECALL_TOOL,
]


def read_file(path: str) -> str:
    file = Path(path).resolve()
    if not (file.is_relative_to(Path.cwd()) and file.is_file()):
        return f"The project has no file {path}."
    return file.read_text(errors="replace")


client = anthropic.Anthropic()
budget = TokenBudget(max_tokens=60_000, reserve=REPLY_TOKENS, model=MODEL, tools=TOOLS)
budget.on("eviction", lambda event: print(event.message, file=sys.stderr))
budget.add_message(role="system", content="You are a careful coding agent.")
budget.add_message(role="user", content=" ".join(sys.argv[1:]) or "Describe this project.")

while True:
    request = to_anthropic_messages(budget.get_context())
    try:
        response = client.messages.create(
            model=MODEL, max_tokens=REPLY_TOKENS, tools=TOOLS, cache_control={"type": "ephemeral"}, **request
        )
    except anthropic.APIStatusError as error:
        if from_anthropic_error(error, budget):
            continue
        raise
    reply = from_anthropic_response(response, budget)
    calls = [block for block in reply.content if block["type"] == "tool_call"]
    if not calls:
        print("".join(block["text"] for block in reply.content if block["type"] == "text"))
        break
    for call in calls:
        result = (
            budget.recall(**call["arguments"]) if call["name"] == "recall" else read_file(**call["arguments"])
        )
        budget.add_message(role="tool", content=result, tool_call_id=call["id"])

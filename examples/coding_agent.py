"""A coding agent's loop. It reads files in the current folder, for as many turns as the task takes."""

import sys
from typing import Any

import anthropic
from anthropic.types import ToolParam
from files import read_file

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

client = anthropic.Anthropic()
budget = TokenBudget(max_tokens=60_000, reserve=REPLY_TOKENS, model=MODEL, tools=TOOLS, cache=True)
budget.on("eviction", lambda event: print(event.message, file=sys.stderr))
budget.add_message(role="system", content="You are a careful coding agent.")
budget.add_message(role="user", content=" ".join(sys.argv[1:]) or "Describe this project.")

while True:
    request = to_anthropic_messages(budget.get_context())
    try:
        response = client.messages.create(model=MODEL, max_tokens=REPLY_TOKENS, tools=TOOLS, **request)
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
        tool: Any = budget.recall if call["name"] == "recall" else read_file
        budget.add_message(role="tool", content=tool(**call["arguments"]), tool_call_id=call["id"])

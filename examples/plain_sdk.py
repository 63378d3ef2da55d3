"""A loop on the plain SDK. It keeps its whole list, and the middleware fits each request."""

import sys

import anthropic
from anthropic.types import MessageParam, ToolParam, ToolResultBlockParam
from files import read_file

from token_budget_anthropic.middleware import BudgetMiddleware

READ_FILE: ToolParam = {
    "name": "read_file",
    "description": "Return the text of a file in the project.",
    "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}

client = anthropic.Anthropic(middleware=[BudgetMiddleware(max_tokens=55_000)])
messages: list[MessageParam] = [
    {"role": "user", "content": " ".join(sys.argv[1:]) or "Describe this project."}
]
while True:
    reply = client.messages.create(
        model="claude-opus-5-6", max_tokens=4096, tools=[READ_FILE], messages=messages
    )
    results: list[ToolResultBlockParam] = [
        {"type": "tool_result", "tool_use_id": block.id, "content": read_file(str(block.input["path"]))}
        for block in reply.content
        if block.type == "tool_use"
    ]
    if not results:
        break
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
print("".join(block.text for block in reply.content if block.type == "text"))

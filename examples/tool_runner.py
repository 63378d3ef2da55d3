"""The SDK's tool runner. With the `recall` tool, the model can read again what a cut has removed."""

import sys

import anthropic
from files import read_file

from token_budget_anthropic import recall
from token_budget_anthropic.middleware import BudgetMiddleware

client = anthropic.Anthropic(middleware=[BudgetMiddleware(max_tokens=55_000)])
runner = client.beta.messages.tool_runner(
    model="claude-opus-5-6",
    max_tokens=4096,
    tools=[anthropic.beta_tool(read_file), anthropic.beta_tool(recall)],
    messages=[{"role": "user", "content": " ".join(sys.argv[1:]) or "Describe this project."}],
    thread=False,  # with a thread, the history is on the server, where it cannot be cut
)
print("".join(block.text for block in runner.until_done().content if block.type == "text"))

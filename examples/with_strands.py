"""A Strands agent. Its own trimming is turned off, so that the middleware sees the whole list."""

import sys

import anthropic
from files import read_file
from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models.anthropic import AnthropicModel

from token_budget_anthropic import recall
from token_budget_anthropic.middleware import BudgetMiddleware

client = anthropic.AsyncAnthropic(middleware=[BudgetMiddleware(max_tokens=55_000)])
agent = Agent(
    AnthropicModel(client=client, model_id="claude-opus-5-6", max_tokens=4096),
    tools=[tool(read_file), tool(recall)],
    conversation_manager=NullConversationManager(),
    callback_handler=None,
)
print(str(agent(" ".join(sys.argv[1:]) or "Describe this project.")).strip())

"""A Strands agent on Bedrock. Its own trimming is turned off, so that the manager sees the whole list."""

import sys

from files import read_file
from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models.bedrock import BedrockModel

from token_budget_anthropic import BudgetManager, recall

model = BedrockModel(model_id="us.anthropic.claude-opus-5-6", max_tokens=4096)
BudgetManager(max_tokens=55_000).attach(model.client)
agent = Agent(
    model,
    tools=[tool(read_file), tool(recall)],
    conversation_manager=NullConversationManager(),
    callback_handler=None,
)
print(str(agent(" ".join(sys.argv[1:]) or "Describe this project.")).strip())

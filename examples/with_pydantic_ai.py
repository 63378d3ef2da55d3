"""A pydantic-ai agent."""

import sys

import anthropic
from files import read_file
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from token_budget_anthropic import recall
from token_budget_anthropic.middleware import BudgetMiddleware

client = anthropic.AsyncAnthropic(middleware=[BudgetMiddleware(max_tokens=55_000)])
model = AnthropicModel("claude-opus-5-6", provider=AnthropicProvider(anthropic_client=client))
agent = Agent(model, tools=[read_file, recall])
print(agent.run_sync(" ".join(sys.argv[1:]) or "Describe this project.").output)

"""LangChain's `create_agent` on Bedrock."""

import sys

from files import read_file
from langchain.agents import create_agent
from langchain_aws import ChatBedrockConverse

from token_budget_anthropic import BudgetManager, recall

model = ChatBedrockConverse(model="us.anthropic.claude-opus-5-6", max_tokens=4096)
BudgetManager(max_tokens=55_000).attach(model.client)
agent = create_agent(model, tools=[read_file, recall])
task = {"role": "user", "content": " ".join(sys.argv[1:]) or "Describe this project."}
print(agent.invoke({"messages": [task]})["messages"][-1].text)

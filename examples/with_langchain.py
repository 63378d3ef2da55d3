"""LangChain's `create_agent`."""

import sys

import anthropic
from files import read_file
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic

from token_budget_anthropic import recall
from token_budget_anthropic.middleware import BudgetMiddleware

budget = BudgetMiddleware(max_tokens=55_000)
model = ChatAnthropic(
    model="claude-opus-5-6",
    streaming=True,  # the SDK asks for it, since LangChain allows a reply 128,000 tokens
    client=anthropic.Anthropic(middleware=[budget]),
    async_client=anthropic.AsyncAnthropic(middleware=[budget]),
)
agent = create_agent(model, tools=[read_file, recall])
task = {"role": "user", "content": " ".join(sys.argv[1:]) or "Describe this project."}
print(agent.invoke({"messages": [task]})["messages"][-1].text)

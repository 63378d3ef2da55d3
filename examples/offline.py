"""One tool call, with a canned reply in place of the API's. It needs no SDK and no key."""

from token_budget_anthropic import TokenBudget, from_anthropic_response, lint_request, to_anthropic_messages

budget = TokenBudget(max_tokens=200_000, reserve=4096)
budget.add_message(role="system", content="You are a helpful assistant.", pinned=True)
budget.add_message(role="user", content="What is the weather in Paris?")
budget.get_context()

call = {"type": "tool_use", "id": "toolu_1", "name": "get_weather", "input": {"city": "Paris"}}
from_anthropic_response({"content": [call], "usage": {"input_tokens": 540, "output_tokens": 54}}, budget)
budget.add_message(role="tool", content="Sunny, 22°C", tool_call_id="toolu_1")

context = budget.get_context()
request = to_anthropic_messages(context)
print(
    f"{len(request['messages'])} messages, {context.tokens_used} tokens, {len(lint_request(request))} faults"
)

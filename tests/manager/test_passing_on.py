"""A request that we cannot read or mend is for the server to judge, unless it could pass the user's limit."""

import pytest
from agents import create
from build import BINDING, A, U, loop, prose, text
from clients import Api

from token_budget_anthropic import InputError, RequestError
from token_budget_anthropic.middleware import BudgetMiddleware

ODD = {
    "a new role": ([U("Go."), {"role": "narrator", "content": "SECRET"}], InputError),
    "a prefill": ([U("Go."), A("SECRET")], RequestError),
}


class Lenient(Api):
    def reply(self, request, content):
        usage = {"input_tokens": 12, "output_tokens": 3}
        return {"type": "message", "role": "assistant", "content": [text("Done.")], "usage": usage}


@pytest.mark.parametrize("limit", [None, 1000])
@pytest.mark.parametrize("name", ODD)
def test_it_goes_out_as_it_is_with_a_warning_and_is_billed(name, limit):
    api, events, messages = Lenient(), [], ODD[name][0]
    budgets = BudgetMiddleware(limit, on_event=events.append)
    create(api.client(budgets), model=BINDING, max_tokens=100, messages=messages)
    assert api.requests == [{"model": BINDING, "max_tokens": 100, "messages": messages}]
    assert ([event.code for event in events], "SECRET" in repr(events)) == (["not_fitted", "usage"], False)
    assert budgets.usage().input_tokens == 12


@pytest.mark.parametrize("name", ODD)
def test_it_is_an_error_if_it_could_pass_max_tokens(name):
    api, (messages, error) = Lenient(), ODD[name]
    with pytest.raises(error):
        history = [U("Task."), A(prose(5000)), *messages]
        create(api.client(BudgetMiddleware(1000)), model=BINDING, max_tokens=100, messages=history)
    assert api.requests == []


def test_with_no_limit_a_thread_passes():
    api = Lenient()
    client = api.client(BudgetMiddleware())
    client.beta.messages.tool_runner(
        model=BINDING, max_tokens=100, tools=[], messages=[U("Go.")]
    ).until_done()
    assert "thread" in api.requests[0]


def test_a_stated_limit_is_shared_only_within_one_url_and_credential():
    small, large, budgets = Api(3000), Api(), BudgetMiddleware()
    for task, api, more in [
        ("One.", small, {"base_url": "http://127.0.0.1:1"}),
        ("Two.", small, {"base_url": "http://127.0.0.1:1"}),
        ("Three.", large, {"base_url": "http://127.0.0.1:2"}),
        ("Four.", large, {"base_url": "http://127.0.0.1:1", "api_key": "ANOTHER"}),
    ]:
        create(api.client(budgets, **more), model=BINDING, max_tokens=100, messages=[U(task), *loop(40)])
    assert (len(small.refusals), [len(request["messages"]) for request in large.requests]) == (1, [81, 81])

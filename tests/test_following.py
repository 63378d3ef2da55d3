"""`budget.fit`: a budget that follows an app's own list."""

import asyncio
import copy
import json

import pytest
from anthropic.types import TextBlock
from build import BINDING, MANUAL, A, U, blocks_in, loop, prose, request, res, text, th, use
from server import Refused, Server

from token_budget_anthropic import (
    InputError,
    RequestError,
    TokenBudget,
    from_anthropic_error,
    from_anthropic_response,
    strategies,
)

MARK = {"type": "ephemeral"}


class App:
    def __init__(self, window=6000, **options):
        self.server, self.budget = Server(bytes_per_token=2.2), TokenBudget(window, **options)
        self.messages, self.system, self.sent = [U("Task.")], "Monday.", []

    def body(self):
        return request(*self.messages, model=BINDING, system=self.system, cache_control=MARK)

    def turn(self, respell=lambda blocks: blocks):
        self.sent.append(self.budget.fit(self.body()))
        id = f"t{len(self.sent)}"
        reply = self.server.reply(self.sent[-1], [th(), text("Next."), use(id)], 30)
        from_anthropic_response(reply, self.budget)
        self.messages += [A(*respell(reply["content"])), U(res(id, prose(300, id)))]

    def thinking(self):
        return [len(blocks_in(body["messages"], "thinking")) for body in self.sent]


def test_thinking_returns_after_a_cut_and_after_a_new_system_prompt():
    app = App()
    for n in range(60):
        app.system = "Tuesday." if n >= 25 else app.system
        app.turn()
    assert app.budget.stats().evicted_count
    assert (app.thinking()[25], app.thinking()[27] > 0, app.sent[-1]["system"]) == (0, True, "Tuesday.")
    assert sum(map(bool, app.thinking())) > 45
    assert max(total for total, _ in app.server.log) <= 6000


def test_an_edit_of_an_old_message_is_sent_and_stale_thinking_is_foreseen():
    app = App(50_000)
    for _ in range(5):
        app.turn()
    app.messages[4]["content"][0]["content"] = "Edited in place."
    app.turn()
    assert "Edited in place." in json.dumps(app.sent[-1])
    assert app.thinking()[-1] == 2


def test_a_moving_marker_and_a_regenerated_reply_keep_the_cuts():
    app = App()
    for _ in range(40):
        app.turn()
        before, marked = app.budget.fit(app.body()), copy.deepcopy(app.body())
        marked["messages"][-1]["content"][-1]["cache_control"] = MARK
        after = app.budget.fit(marked)["messages"]
        assert after == [*before["messages"][:-1], marked["messages"][-1]]
        from_anthropic_response({"content": [text("Not wanted.")]}, app.budget)
        assert app.budget.fit(app.body()) == before


def test_a_respelled_reply_is_still_that_reply():
    app = App()
    app.turn()
    app.budget.fit(app.body())
    from_anthropic_response(
        {"content": [th("s"), text("A"), text("B", citations=None), use("a")]}, app.budget
    )
    app.messages += [A(th("s"), TextBlock(type="text", text="AB"), use("a")), U(res("a"))]
    assert app.budget.fit(app.body())["messages"][-2] == A(th("s"), "AB", use("a"))
    app.system = "Tuesday."
    assert blocks_in(app.budget.fit(app.body())["messages"], "thinking") == []


def test_the_input_fits_the_budget_and_leaves_the_model_room():
    history = [U("Task."), *loop(40, 4000)]
    for window, reply, most in (
        (60_000, 128_000, 60_000),
        (None, 150_000, 50_000),
        (100_000, 120_000, 80_000),
    ):
        budget = TokenBudget(window)
        budget.fit(request(*history, model=MANUAL, max_tokens=reply))
        context = budget.get_context()
        assert context.tokens_used + context.tokens_remaining == most
    with pytest.raises(InputError, match="max_tokens"):
        TokenBudget().fit(request(*history, model=MANUAL, max_tokens=200_000))


def test_other_keys_pass_through_and_secrets_are_not_saved():
    servers = [{"type": "url", "url": "https://example.com", "authorization_token": "SECRET"}]
    body, budget = (
        request(U("Go."), mcp_servers=servers, metadata={"user_id": "SECRET"}, system=None),
        TokenBudget(),
    )
    assert budget.fit(body) == body
    assert "SECRET" not in json.dumps(budget.serialize())


@pytest.mark.parametrize(
    ("more", "error"),
    [
        ({"messages": [U("Other."), A({"type": "tool_use"})]}, InputError),
        ({"tools": [7]}, InputError),
        ({"thread": {"type": "continue"}}, RequestError),
    ],
)
def test_a_bad_request_changes_nothing(more, error):
    app = App()
    app.turn()
    before = app.budget.serialize()
    with pytest.raises(error):
        app.budget.fit({**app.body(), "system": "Other.", **more})
    assert app.budget.serialize() == before


def test_a_prefill_is_refused_where_the_model_refuses_it():
    with pytest.raises(RequestError, match="prefill"):
        TokenBudget().fit(request(U("Go."), A("It is")))
    assert TokenBudget().fit(request(U("Go."), A("It is "), model=MANUAL))["messages"][1] == A("It is")


def test_a_refusal_is_learned_from():
    app = App(50_000)
    app.server.window, app.messages = 5000, [U("Task."), *loop(40)]
    with pytest.raises(Refused) as caught:
        app.turn()
    assert from_anthropic_error(caught.value.body, app.budget)
    app.turn()
    assert len(app.server.log) == 1


def test_afit_waits_for_a_summariser():
    async def summary(_):
        await asyncio.sleep(0)
        return "The gist."

    budget = TokenBudget(4000, strategy=strategies.summarize(summary))
    fits = [budget.afit(request(U(task), *loop(40))) for task in ("One.", "Two.")]

    async def both():
        return await asyncio.gather(*fits, return_exceptions=True)

    first, second = asyncio.run(both())
    assert (first["messages"][0], "The gist." in json.dumps(first)) == (U("One."), True)
    assert "one list at a time" in str(second)


def test_a_null_in_the_list_is_refused_by_a_loaded_budget():
    budget = TokenBudget()
    budget.fit(request(U("Task.")))
    with pytest.raises(InputError, match=r"messages\[0\]"):
        TokenBudget.deserialize(budget.serialize()).fit(request(None))

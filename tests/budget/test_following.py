"""`budget.fit`: a budget that follows an app's own list."""

import asyncio
import copy
import json
from types import MappingProxyType

import pytest
from anthropic.types import TextBlock
from build import BINDING, MANUAL, A, U, blocks_in, citation, doc, loop, prose, request, res, text, th, use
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
    assert (app.thinking()[25], any(app.thinking()[26:29]), app.sent[-1]["system"]) == (0, True, "Tuesday.")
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


def clocked(messages, turn, where):
    """An app may put the time at the end of each request, and not keep it."""
    clock, last = text(f"It is turn {turn}."), messages[-1]["content"]
    if where == "message" or isinstance(last, str):
        return [*messages, U(clock)]
    return [*messages[:-1], U(*last, clock)]


@pytest.mark.parametrize("stores", [True, False])
@pytest.mark.parametrize("where", ["message", "block"])
def test_an_ending_that_the_app_does_not_keep_undoes_no_cut(where, stores):
    calls, messages, server = [], [U("Task.")], Server()
    budget = TokenBudget(6000, strategy=strategies.summarize(lambda told: calls.append(told) or "So far."))
    for turn in range(80):
        reply = server.reply(budget.fit(request(*clocked(messages, turn, where))), [use(f"t{turn}")])
        if stores:
            from_anthropic_response(reply, budget)
        messages += [A(*reply["content"]), U(res(f"t{turn}", prose(200, str(turn))))]
    assert 2 < len(calls) < 10


def test_replacing_a_last_message_that_caused_a_cut_undoes_that_cut():
    budget, messages = TokenBudget(4000), [U("Task."), *loop(10)]
    budget.fit(request(*messages[:-1], U(res("other"))))
    assert len(budget.fit(request(*messages))["messages"]) == len(messages)
    assert len(budget.fit(request(*messages, U(prose(2500))))["messages"]) < len(messages)
    assert budget.fit(request(*messages, U("Short.")))["messages"] == [*messages, U("Short.")]


@pytest.mark.parametrize("documents", [9, 12, 13])
def test_citations_that_were_written_for_a_cut_request_are_known_again(documents):
    budget, server, messages = TokenBudget(5000), Server(), []
    for n in range(documents):
        messages.append(U(doc(f"Paper {n}. {prose(600, str(n))}"), "Read."))
        body = budget.fit(request(*messages))
        newest = citation(len(blocks_in(body["messages"], "document")) - 1, f"Paper {n}.")
        messages.append(A(*server.reply(body, [text("So.", citations=[newest])])["content"]))
    body = TokenBudget(5000).fit(request(*messages, U("More.")))
    assert any(block.get("citations") for block in blocks_in(body["messages"], "text"))
    server.reply(body, [text("Accepted.")])


def test_the_app_may_go_on_from_any_of_several_replies():
    app = App()
    body = app.budget.fit(app.body())
    for words in ("One.", "Two."):
        from_anthropic_response(reply := app.server.reply(body, [th(), text(words)]), app.budget)
    app.messages += [A(*reply["content"]), U("Go on.")]
    assert app.budget.fit(app.body()) == app.body()


@pytest.mark.parametrize("nested", [False, True])
def test_markers_move_on_and_off_shortened_results(nested):
    budget, messages = TokenBudget(max_result_tokens=300), [U("Task.")]
    for n in range(4):
        messages += [A(use(f"t{n}")), U(res(f"t{n}", [text(prose(900)), text("End.")]))]
    for place in (2, 8, 4, 6):
        body = copy.deepcopy(request(*messages))
        result = body["messages"][place]["content"][0]
        (result["content"][-1] if nested else result)["cache_control"] = MARK
        sent = budget.fit(body)["messages"]
        assert [at for at, message in enumerate(sent) if "cache_control" in str(message)] == [place]
        assert str(sent).count("left out") == 4


def test_a_mapping_that_cannot_be_copied_is_read_each_time():
    budget, arguments = TokenBudget(), {"tags": ("a",)}
    body = request(U("Task."), A(use("a") | {"input": MappingProxyType(arguments)}), U(res("a")))
    for tag in "ab":
        arguments["tags"] = (tag,)
        assert blocks_in(budget.fit(body)["messages"], "tool_use")[0]["input"] == {"tags": [tag]}


def test_a_reply_that_comes_back_is_judged_as_a_loaded_budget_would():
    app = App(max_result_tokens=200)
    for _ in range(3):
        app.turn()
    app.budget.fit(app.body())
    app.budget.rewind("t1")
    app.budget.fit(app.body())
    assert TokenBudget.deserialize(app.budget.serialize()).fit(app.body()) == app.budget.fit(app.body())


def test_afit_sends_the_list_whatever_else_is_added_while_it_waits():
    async def summarise(_):
        budget.add_message("user", "From another task.")
        from_anthropic_response({"content": "A late reply."}, budget)
        return "So far."

    budget = TokenBudget(4000, strategy=strategies.summarize(summarise))
    body = request(U("Task."), *loop(25))
    sent = asyncio.run(budget.afit(body))["messages"]
    assert (sent[-1], "So far." in str(sent)) == (body["messages"][-1], True)

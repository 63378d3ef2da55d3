"""Requests that are cancelled, dropped or forgotten on their way, and scopes that end out of order."""

import asyncio
import gc
import json
from contextlib import suppress

import httpx2
import pytest
from agents import create
from build import NON_BINDING, A, U, loop, prose, text
from clients import Api, Chunks

from token_budget_anthropic import BudgetManager
from token_budget_anthropic.middleware import BudgetMiddleware

HELLO = {"model": NON_BINDING, "max_tokens": 100, "messages": [U("Hello.")]}


@pytest.mark.parametrize("stream", [False, True])
def test_a_task_that_is_cancelled_as_its_reply_arrives_is_billed_and_closes_it(stream):
    api, budgets, tasks, closed = Api(), BudgetMiddleware(), [], []
    answer = api.answer

    class Body(Chunks):
        async def aclose(self):
            closed.append(True)

    def answer_and_cancel(http):
        response = answer(http)
        asyncio.get_running_loop().call_soon(tasks[0].cancel)
        return httpx2.Response(200, headers=response.headers, stream=Body(response.stream.chunks))

    async def run():
        tasks.append(asyncio.create_task(create(api.client(budgets, is_async=True), **HELLO, stream=stream)))
        with suppress(asyncio.CancelledError):
            await tasks[0]

    api.answer = answer_and_cancel
    asyncio.run(run())
    assert (tasks[0].cancelled(), budgets.usage().requests, closed) == (True, 1, [True])


def test_a_stream_that_is_dropped_unread_is_billed():
    budgets = BudgetMiddleware()
    create(Api().client(budgets), **HELLO, stream=True)
    gc.collect()
    assert (budgets.usage().requests, budgets.usage().input_tokens > 0) == (1, True)


def test_a_generators_scope_that_ends_out_of_order_leaves_the_others_as_they_were():
    budgets = BudgetMiddleware()
    client = Api().client(budgets)

    def ada():
        with budgets.scope("ada"):
            yield

    next(suspended := ada())
    with budgets.scope("chat", account="bob"):
        suspended.close()
        create(client, **HELLO)
    create(client, **HELLO)
    assert [budgets.usage(name).requests for name in ("ada", "bob", None)] == [0, 1, 1]


def test_what_another_worker_forgets_during_a_summary_is_not_stored_again():
    api, store = Api(), {}
    api.script = lambda _: BudgetManager(store=store).forget("chat") or [text("Findings: SECRET.")]
    budgets = BudgetMiddleware(10_000, summarize=True, store=store)
    with budgets.scope("chat"):
        create(api.client(budgets), **HELLO | {"messages": [U("Go."), *loop(120)]})
    assert ("SECRET" in json.dumps(api.requests[-1]), [*store]) == (True, ["token-budget:account:chat"])


@pytest.mark.parametrize("differs", ["system", "tools", "account"])
def test_two_users_with_the_same_messages_and_canned_replies_keep_their_own_summaries(differs):
    api, budgets = Api(), BudgetMiddleware(10_000, summarize=True)
    for user in ("ada", "bob"):
        messages, api.requests = [], []
        options = {"system": user} if differs != "tools" else {}
        options["tools"] = [{"name": user if differs == "tools" else "x", "input_schema": {"type": "object"}}]
        names = (
            {"token-budget-conversation": "main", "token-budget-account": user}
            if differs == "account"
            else {}
        )
        for turn in range(24):
            lesson = text(prose(1500, turn))
            api.script = lambda r, a=lesson, u=user: [
                a if r["max_tokens"] == 100 else text(f"Findings: {u}!")
            ]
            messages.append(U("Next."))
            create(api.client(budgets), **HELLO | options | {"messages": messages}, extra_headers=names)
            messages.append(A(lesson))
    assert [f"{user}!" in json.dumps(api.requests) for user in ("ada", "bob")] == [False, True]


def test_a_pass_by_a_model_with_no_price_is_priced_by_the_requests():
    api, budgets = Api(), BudgetMiddleware()
    passes = [{"type": "advisor_message", "model": "unheard-of", "input_tokens": 100_000, "output_tokens": 0}]
    reply = api.reply
    api.reply = lambda *given: (body := reply(*given)) | {"usage": body["usage"] | {"iterations": passes}}
    create(api.client(budgets), **HELLO)
    assert budgets.usage().cost > 0.1

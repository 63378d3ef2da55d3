"""Errors whose words mislead, or say nothing. They must do no lasting harm to an app that worked."""

import json
from contextlib import suppress

import anthropic
import pytest
from agents import create
from apps import link
from build import MANUAL, NON_BINDING, A, U, loop, prose, res, text, th, use
from clients import Api
from server import Refused, faults

from token_budget_anthropic.middleware import BudgetMiddleware

LONG = [U("Task."), *loop(40)]


def ask(client, messages, model=NON_BINDING, **more):
    return create(client, **{"model": model, "max_tokens": 100, "messages": messages, **more})


def rejecting(error, when):
    def fault(request):
        if when(json.dumps(request)):
            raise error

    return fault


@pytest.mark.parametrize(
    "fault",
    [
        rejecting(
            Refused("metadata: string too long. Maximum length 512, got 6000"), lambda sent: "ada" in sent
        ),
        faults.in_turn(Refused("Too many tokens this minute: 6000 tokens requested, limit 4000 tokens")),
        faults.in_turn(Refused("KV cache is full: need 6000 tokens, only 4000 tokens are free", 500)),
    ],
    ids=["another field", "a rate limit", "a busy server"],
)
def test_figures_that_no_retry_has_proven_to_be_the_window_are_not_shared(fault):
    api = Api()
    api.faults.append(fault)
    client = api.client(BudgetMiddleware())
    with suppress(anthropic.BadRequestError):
        ask(client, LONG, metadata={"user_id": "ada"})
    ask(client, [U("Another task."), *LONG[1:]])
    assert len(api.requests[-1]["messages"]) == len(LONG)


def test_a_window_in_new_words_is_shared_once_proven_and_its_cut_stays():
    api, messages = Api(4000), LONG[:]
    api.overflow = "We got {size} tokens of input, which is over the {most} tokens that this context holds"
    client = api.client(BudgetMiddleware())
    for _ in range(7):
        messages += [A(*ask(client, messages).content), U("Go on.")]
    assert len({json.dumps(request["messages"][:3]).count("msg_") for request in api.requests[1:]}) == 1
    ask(client, [U("Another task."), *LONG[1:]])
    assert len(api.refusals) == 1


def test_a_stray_413_does_not_blind_a_loop_with_manual_thinking():
    api, messages = Api(), [U("Task.")]
    api.script = lambda _: [th(), use(f"t{len(api.log)}")]
    client = api.client(BudgetMiddleware())
    for turn in range(8):
        api.faults[:] = [faults.in_turn(Refused("Too large", 413))] * (turn == 1)
        thinking = {"type": "enabled", "budget_tokens": 1024}
        reply = ask(client, messages, MANUAL, thinking=thinking, max_tokens=2000)
        messages += [A(*reply.content), U(res(f"t{turn}", prose(400, turn)))]
    assert [request["messages"][-1]["content"][0]["content"] for request in api.requests[-6:]] == [
        prose(400, turn) for turn in range(1, 7)
    ]


@pytest.mark.parametrize(
    "error",
    [
        Refused("Cached content is too small. total_token_count=1700, min_total_token_count=4096"),
        Refused("TypeError: can only concatenate str to str", 500),
        Refused("Request denied by workspace policy", 403),
        Refused("No endpoints found that can handle the requested parameters", 404),
    ],
    ids=lambda error: str(error.status_code),
)
def test_markers_are_withdrawn_whatever_the_words_in_which_they_are_rejected(error):
    api, messages = Api(), [U("Task."), *loop(20)]
    api.faults.append(rejecting(error, lambda sent: "cache_control" in sent))
    client = api.client(BudgetMiddleware())
    for _ in range(12):
        try:
            reply = ask(client, messages)
        except anthropic.InternalServerError:  # which the SDK retries
            reply = ask(client, messages)
        messages += [A(*reply.content), U("Go on.")]
    assert (len(api.refusals) <= 5, len(api.requests[-1]["messages"])) == (True, len(messages) - 2)


def test_one_passing_500_costs_no_markers():
    api = Api()
    api.faults.append(faults.in_turn(Refused("Internal server error", 500)))
    client = api.client(BudgetMiddleware())
    with pytest.raises(anthropic.InternalServerError):
        ask(client, LONG)
    ask(client, LONG)
    assert ["cache_control" in json.dumps(request) for request in api.requests] == [True, True]


def test_another_server_gets_its_own_ids_back():
    api, id = Api(), "functions.read:0"

    def reply(request, content):
        if json.dumps(id) not in json.dumps(request):
            raise Refused("Unknown tool call id")
        return {"type": "message", "role": "assistant", "content": [text("Done.")], "usage": {}}

    api.reply, client = reply, api.client(BudgetMiddleware())
    for task in ("One.", "Two."):
        ask(client, [U(task), A(use(id)), U(res(id, "Read."))], "my-deployment")
    assert len(api.requests) == 3


def test_images_come_back_soon_if_the_error_says_that_it_will_pass():
    api, messages = Api(), [U("Look.", link("https://example.com/1.png"))]
    client = api.client(BudgetMiddleware())
    for turn in range(6):
        api.faults[:] = [faults.in_turn(Refused("vision backend not available", 500))] * (turn == 1)
        messages += [A(*ask(client, messages).content), U("Go on.")]
    assert ["1.png" in json.dumps(request) for request in api.requests[-2:]] == [False, True]

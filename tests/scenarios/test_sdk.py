"""The library through the real SDK, against the stand-in server on a loopback port."""

import asyncio

import anthropic
import pytest
from build import BINDING, U, budget_of, prose, sent, text, th, use

from token_budget_anthropic import (
    StreamError,
    from_anthropic_error,
    from_anthropic_response,
    from_anthropic_stream,
    to_anthropic_messages,
)


def options(budget):
    request = to_anthropic_messages(budget.get_context())
    return {"model": BINDING, "max_tokens": 4096, "cache_control": {"type": "ephemeral"}, **request}


def plain(budget, show):
    show(
        from_anthropic_response(anthropic.Anthropic().messages.create(**options(budget)), budget).content[1][
            "text"
        ]
    )


def raw_stream(budget, show):
    from_anthropic_stream(
        anthropic.Anthropic().messages.create(stream=True, **options(budget)), budget, on_text=show
    )


def helper_stream(budget, show):
    with anthropic.Anthropic().beta.messages.stream(**options(budget)) as stream:
        from_anthropic_stream(stream, budget, on_text=show)


def final_message(budget, show):
    with anthropic.Anthropic().messages.stream(**options(budget)) as stream:
        show("".join(stream.text_stream))
        from_anthropic_response(stream.get_final_message(), budget)


def async_stream(budget, show):
    async def shown(piece):
        show(piece)

    async def run():
        async with anthropic.AsyncAnthropic() as client, client.messages.stream(**options(budget)) as stream:
            await from_anthropic_stream(stream, budget, on_text=shown)

    asyncio.run(run())


@pytest.mark.parametrize("ask", [plain, raw_stream, helper_stream, final_message, async_stream])
def test_a_tool_loop(api, ask):
    api.script = lambda _: [th(), text("Let me check the weather."), use("toolu_1")]
    budget, shown = budget_of(U("What is the weather in Paris?"), system="You are a helpful assistant."), []
    ask(budget, shown.append)
    budget.add_message("tool", [{"type": "tool_result", "tool_use_id": "toolu_1", "result": "Sunny, 22°C"}])
    ask(budget, shown.append)
    assert "".join(shown) == "Let me check the weather." * 2
    assert api.requests[1]["messages"][1]["content"] == [th(next(iter(api.thoughts))), *api.script(None)[1:]]
    assert budget.model == BINDING


def test_an_error_event_carries_the_partial_reply(api):
    api.script = lambda _: [text("Let me check the weather."), use("toolu_1")]
    api.damage = lambda events: [
        *events[:-4],
        {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
    ]
    budget = budget_of(U("Go."))
    with pytest.raises(StreamError, match="Busy") as caught:
        raw_stream(budget, None)
    assert len(budget.get_messages()) == 1
    assert not from_anthropic_error(caught.value, budget)
    assert from_anthropic_response(caught.value.partial, budget).content == [
        text("Let me check the weather.")
    ]


def test_an_sdk_exception_teaches_the_true_window(api):
    api.window = 12_000
    budget = budget_of(*(U(prose(1000, n)) for n in range(1, 20)))
    with pytest.raises(anthropic.BadRequestError) as caught:
        anthropic.Anthropic().messages.create(**options(budget))
    assert from_anthropic_error(caught.value, budget)
    anthropic.Anthropic().messages.create(**options(budget))
    assert len(api.log) == 1 < len(sent(budget))

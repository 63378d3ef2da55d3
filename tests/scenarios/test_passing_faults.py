"""The same app with us and without us, against a server that fails in passing ways."""

import json
import random

import anthropic
import httpx2
import pytest
from apps import link
from build import BINDING, NON_BINDING, A, U, prose, res, text, th, use
from clients import Api, Chunks
from server import Refused, faults
from server.reading import THINKING, unmarked

from token_budget_anthropic.middleware import BudgetMiddleware

STORMY, CALM = 30, 14  # turns
ERRORS = [
    httpx2.ReadTimeout("timed out"),
    Refused("Request exceeds the maximum size", 413),
    Refused("prompt is too long", 429),
    Refused("Input is too long for requested model."),
    Refused("Internal server error", 500),
    Refused("Could not process image", 500),
    Refused("Overloaded", 529),
    Refused("The request timed out while trying to download the file."),
    Refused("Workspace is being migrated."),
    Refused("The router's image is being replaced."),
    Refused("messages.1.content.0: upstream hiccup"),
    Refused("Cache node lost.", 500),
    Refused("Prompt caching is down.", 503),
]
EVENT = b'event: error\ndata: {"type": "error", "error": {"type": "%s", "message": "%s"}}\n\n'
BREAKS = [b"", EVENT % (b"overloaded_error", b"Overloaded"), EVENT % (b"api_error", b"Context is full.")]


class Flaky(Api):
    """`breaks` end the next streams after their first event."""

    breaks = ()

    def answer(self, http):
        response = super().answer(http)
        if response.status_code != 200 or not self.breaks:
            return response
        return httpx2.Response(
            200, headers=response.headers, stream=self._broken(response, self.breaks.pop())
        )

    def _broken(self, response, ending):
        def chunks():
            yield next(iter(response.stream))
            if not ending:
                raise httpx2.ReadError("reset")
            yield ending

        return Chunks(chunks())


def run(seed, model, middleware):
    """Return which turns succeeded, the server, and the app's list."""
    rng, server, outcomes = random.Random(seed), Flaky(), []
    messages = [U("The task.", link("https://example.com/a.png"), link("https://example.com/b.png"))]
    for turn in range(STORMY + CALM):
        is_faulty = turn < STORMY and rng.random() < 0.4
        errors = rng.choices(ERRORS, k=rng.choice([0, 1, 1, 1, 2, 3])) if is_faulty else []
        server.faults, server.breaks = (
            [faults.in_turn(*errors)],
            [rng.choice(BREAKS)] * (is_faulty and not errors),
        )
        server.script = lambda _, turn=turn: [th(), text("Next."), use(f"t{turn}")]
        result = [
            text(prose(rng.randint(30, 300), turn)),
            *[link(f"https://example.com/{turn}.png")] * (turn % 9 == 0),
        ]
        content = ask(server.client(*middleware()), model, messages)
        outcomes.append(content is not None)
        if content:
            messages += [A(*content), U(res(f"t{turn}", result))]
    return outcomes, server, messages[:-2]


def ask(client, model, messages):
    """Try three times, as the SDK would, but without its pauses."""
    for _ in range(3):
        try:
            with client.messages.stream(model=model, max_tokens=100, messages=messages) as stream:
                return stream.get_final_message().to_dict()["content"]
        except anthropic.APIStatusError as error:
            if error.status_code in (400, 413):
                return None
        except (anthropic.APIConnectionError, httpx2.TransportError):
            continue
    return None


def without_thinking(messages):
    blocks = (block for message in unmarked(messages) for block in message["content"])
    return [block for block in json.loads(json.dumps([*blocks])) if block["type"] not in THINKING]


@pytest.mark.parametrize("model", [NON_BINDING, BINDING])
@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 16))])
def test_what_succeeds_without_us_succeeds_with_us_and_all_the_history_comes_back(seed, model):
    store = {}
    shared = BudgetMiddleware()
    alone, _, _ = run(seed, model, lambda: [])
    helped, server, messages = run(
        seed, model, lambda: [BudgetMiddleware(store=store) if seed % 2 else shared]
    )
    assert not all(alone)
    assert [
        turn for turn, (before, now) in enumerate(zip(alone, helped, strict=True)) if before and not now
    ] == []
    assert without_thinking(server.requests[-1]["messages"]) == without_thinking(messages)
    assert model == BINDING or unmarked(server.requests[-1]["messages"]) == messages
    assert "cache_control" in json.dumps(server.requests[-1])

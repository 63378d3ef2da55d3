"""200 turns in a 40,000-token window, judged by the stand-in server."""

import json
import random

import pytest
from build import BINDING, MANUAL, NON_BINDING, A, U, image, prose, res, text, th, use
from server import Server

from token_budget_anthropic import TokenBudget, fit_request, from_anthropic_response, to_anthropic_messages

WINDOW, RESERVE = 40_000, 2_000
SYSTEM, TASK, INSTRUCTION, END = (
    "You are a coding agent.",
    "Port the parser.",
    "Never touch vendor/.",
    "THE LAST LINE",
)
TOOLS = [{"name": "read", "description": prose(600), "input_schema": {"type": "object"}}]


class WithBudget:
    """Tells the budget nothing but the window: the model and the tools are learned."""

    def __init__(self):
        self.budget = TokenBudget(WINDOW, RESERVE)
        self.budget.add_message("system", SYSTEM)

    def add(self, message):
        self.budget.add_message(**message)

    def request(self, options):
        return {**options, **to_anthropic_messages(self.budget.get_context())}

    def reply(self, reply):
        from_anthropic_response(reply, self.budget)


class SavedEachTurn(WithBudget):
    def request(self, options):
        request = super().request(options)
        self.budget.commit()
        self.budget = TokenBudget.deserialize(json.loads(json.dumps(self.budget.serialize(), sort_keys=True)))
        return request


class WithOwnList:
    def __init__(self):
        self.messages = []

    def add(self, message):
        self.messages.append(message)

    def request(self, options):
        return fit_request({**options, "system": SYSTEM, "messages": self.messages}, WINDOW)

    def reply(self, reply):
        self.add(A(*reply["content"]))


def run(client, model, server, beside_results=False):
    rng = random.Random(7)
    thinking = {"type": "enabled", "budget_tokens": 1024} if model == MANUAL else {"type": "adaptive"}
    options = {"model": model, "max_tokens": RESERVE, "tools": TOOLS, "thinking": thinking}
    options["cache_control"] = {"type": "ephemeral"}
    client.add(U(TASK))
    for turn in range(200):
        request = client.request(options)
        seen = json.dumps(request)
        assert TASK in seen
        assert turn <= 20 or INSTRUCTION in seen
        assert turn != 121 or END in seen

        ids = [f"toolu_{turn}_{n}" for n in range(rng.choice([1, 1, 2, 3]))]
        thinks = model != MANUAL or turn in (0, 21 * (not beside_results))
        closing = turn == 20 and not beside_results
        calls = [] if closing else map(use, ids)
        client.reply(server.reply(request, [*[th()] * thinks, text(f"Step {turn}."), *calls]))
        results = [res(id, prose(rng.randint(50, 700), id)) for id in ids]
        if turn == 60:
            results[0]["content"] = [text("The page:"), image(1280, 800, padding=300_000)]
        if turn == 120:
            results[-1]["content"] = prose(10 * WINDOW) + END
        client.add(U(INSTRUCTION) if closing else U(*results, *[INSTRUCTION] * (turn == 20)))


@pytest.mark.parametrize("beside_results", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("model", [BINDING, NON_BINDING, MANUAL])
@pytest.mark.parametrize("client", [WithBudget, pytest.param(WithOwnList, marks=pytest.mark.slow)])
def test_is_never_refused_and_stays_cached(client, model, beside_results):
    server = Server(WINDOW, bytes_per_token=1.9 if model == BINDING else 2.0)
    run(client(), model, server, beside_results)
    total, cached = map(sum, zip(*server.log, strict=True))
    assert cached / total >= 0.88
    assert total / len(server.log) >= (0.6 if client is WithBudget else 0.55) * WINDOW


@pytest.mark.parametrize("bytes_per_token", [1.3, 4.5])
def test_a_budget_copes_with_a_count_far_from_its_estimate(bytes_per_token):
    server = Server(WINDOW, bytes_per_token)
    run(WithBudget(), BINDING, server)
    assert sum(total for total, _ in server.log) / len(server.log) >= 0.55 * WINDOW


@pytest.mark.slow
def test_saving_and_committing_each_turn_changes_nothing():
    plain, saved = Server(WINDOW), Server(WINDOW)
    run(WithBudget(), BINDING, plain)
    run(SavedEachTurn(), BINDING, saved)
    assert saved.log == plain.log

"""Seeded runs of every shape that a cut must deal with. The server accepts each request, whatever is cut."""

import json
import random

import pytest
from build import BINDING, MANUAL, NON_BINDING, A, U, doc, found, image, prose, res, search, text, th, use
from server import Server

from token_budget_anthropic import RECALL_TOOL, TokenBudget, fit_request, from_anthropic_response, strategies

WINDOW = 7000
TOOLS = [{"name": "read"}, {"name": "later", "defer_loading": True}, RECALL_TOOL]
STRATEGIES = [None, None, strategies.clear_tool_results(1, clear_inputs=True), strategies.drop_oldest()]


def result(rng, id):
    words = prose(rng.choice([20, 200, 200, 700, 2500, 9000]), id)
    passage = {"type": "search_result", "source": "s", "title": "t", "content": [text(words[:3000])]}
    reference = {"type": "tool_reference", "tool_name": "later"}
    contents = [
        words,
        words,
        [text(words), image()],
        [doc(words)],
        [passage] * rng.randint(1, 9),
        [reference],
    ]
    return res(id, rng.choice(contents))


def reply(rng, turn, thinks):
    mcp = [
        {"type": "mcp_tool_use", "id": f"mcptoolu_{turn}", "name": "n", "server_name": "s", "input": {}},
        {
            "type": "mcp_tool_result",
            "tool_use_id": f"mcptoolu_{turn}",
            "content": prose(rng.choice([50, 8000])),
        },
    ]
    served = rng.choice([[], [], [], mcp, [search(f"srvtoolu_{turn}"), found(f"srvtoolu_{turn}", 900)]])
    calls = [
        use(f"t{turn}_{n}", input={"path": f"f{rng.randrange(6)}.py"})
        for n in range(rng.choice([0, 1, 1, 2]))
    ]
    return [*[th()] * thinks, *served, text(prose(rng.choice([10, 300]), turn)), *calls]


def typed(rng, turn):
    return rng.choice(["Next.", "Next.", prose(rng.choice([30, 600]), f"ask {turn}")])


def run(seed):
    rng, server = random.Random(seed), Server(WINDOW, bytes_per_token=3)
    model = [BINDING, NON_BINDING, MANUAL][seed % 3]
    thinking = {"type": "enabled", "budget_tokens": 1024} if model == MANUAL else {"type": "adaptive"}
    options = {"model": model, "max_tokens": 1100, "tools": TOOLS, "thinking": thinking}
    budget = TokenBudget(
        WINDOW, 1100, strategy=rng.choice(STRATEGIES), max_result_tokens=rng.choice([None, 900])
    )
    messages, is_new_turn = [U("The task.")], True
    for turn in range(30):
        body = {**options, "messages": messages}
        body = budget.fit(body) if seed % 4 else fit_request(body, WINDOW)
        assert "The task." in json.dumps(body["messages"][0])
        answer = server.reply(body, reply(rng, turn, is_new_turn or model != MANUAL))
        if seed % 4:
            from_anthropic_response(answer, budget)
        results = [result(rng, block["id"]) for block in answer["content"] if block["type"] == "tool_use"]
        pasted = [U(doc(prose(9000)))] * (not results and rng.random() < 0.2)
        last = U(*results, *[typed(rng, turn)] * (rng.random() < 0.2)) if results else U(typed(rng, turn))
        messages, is_new_turn = [*messages, A(*answer["content"]), *pasted, last], not results
    return server


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 60))]
)
def test_no_cut_or_shortening_makes_a_valid_request_invalid(seed):
    assert len(run(seed).log) == 30

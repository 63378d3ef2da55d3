"""A context never changes, though later ones reuse what was worked out for it."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

from build import BINDING, A, U, budget_of, loop, prose, res, use

from token_budget_anthropic import to_anthropic_messages
from token_budget_anthropic.budget.budget import budget_of as around
from token_budget_anthropic.budget.budget import state_of


def contexts(count):
    """Return the contexts of a run with joined results, nested inputs, rewinds and cuts."""
    rng, budget, found = random.Random(1), budget_of(U("Task."), max_tokens=3000, cache=True), []
    for turn in range(count):
        ids = [f"c{turn}_{at}" for at in range(rng.randint(1, 3))]
        inputs = [{}, {"rows": [{"cells": [turn, [1]]}, {"cells": []}]}, {"deep": {"er": {"tags": ["a"]}}}]
        reply = budget.add_message(**A(*(use(id) | {"input": rng.choice(inputs)} for id in ids)))
        for id in ids:
            budget.add_message("tool", prose(60, id), tool_call_id=id)
            found.append(budget.get_context())
        if rng.random() < 0.2:
            budget.rewind(reply.id)
    return found


def test_contexts_become_requests_in_any_order():
    found = contexts(40)
    assert any(context.evicted for context in found)
    for context in [*found, *random.Random(2).choices(found, k=200)]:
        assert to_anthropic_messages(context) == to_anthropic_messages(context.messages)


def test_a_result_that_was_joined_to_another_can_go_alone():
    budget = budget_of(U("Task."), A(use("a")), U(res("a", status="running")), A(use("b")), U(res("b")))
    before = to_anthropic_messages(budget.get_context())
    late = budget.add_message("tool", "Done.", tool_call_id="a")
    assert len(to_anthropic_messages(budget.get_context())["messages"][-1]["content"]) == 2
    budget.remove_message(late.id)
    assert to_anthropic_messages(budget.get_context()) == before


def test_contexts_become_requests_in_any_thread():
    found, interval = contexts(20) * 20, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            requests = [*pool.map(to_anthropic_messages, found)]
    finally:
        sys.setswitchinterval(interval)
    assert requests == [to_anthropic_messages(context.messages) for context in found]


def test_two_copies_of_a_state_each_go_their_own_way():
    def start():
        budget = budget_of(U("Task."), *loop(5), model=BINDING)
        to_anthropic_messages(budget.get_context())
        return budget

    state = state_of(start())
    for words, fork in [(prose(size), around(state.copy())) for size in (50, 500)]:
        twin = start()
        for budget in (fork, twin):
            budget.add_message("assistant", words)
            budget.add_message("user", "Go on.")
        assert to_anthropic_messages(fork.get_context()) == to_anthropic_messages(twin.get_context())
        assert fork.serialize() == twin.serialize()

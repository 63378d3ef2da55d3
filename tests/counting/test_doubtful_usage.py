"""`usage` is checked against our own count before anything is sized by it."""

from itertools import pairwise

import pytest
from apps import Chat, OwnList, SdkApp
from build import NON_BINDING, U, budget_of, prose, res, text, use
from clients import Api

from token_budget_anthropic import from_anthropic_response

BUDGET = 20_000
CACHED = ("cache_read_input_tokens", "cache_creation_input_tokens")


def counted_twice(usage, turn):
    return usage | {"input_tokens": usage["input_tokens"] + sum(map(usage.get, CACHED))}


def reads_counted_twice(usage, turn):
    return usage | {"input_tokens": usage["input_tokens"] + usage["cache_read_input_tokens"]}


def left_out(usage, turn):
    uncached = usage["input_tokens"] + usage["cache_creation_input_tokens"]
    return {"input_tokens": uncached, "output_tokens": usage["output_tokens"]}


def falling(usage, turn):
    return usage if turn < 10 else {"input_tokens": 9000 - 20 * turn, "output_tokens": 30}


def summed_over_turns(usage, turn):
    return usage if turn < 10 else usage | {"input_tokens": 10_000 * turn}


def run(app, server, model=NON_BINDING, turns=55, size=lambda turn: 600):
    chat = app(model, BUDGET, server=server, cache=True)
    chat.add(U("The task."))
    for turn in range(turns):
        chat.ask(use(f"t{turn}"))
        chat.add(U(res(f"t{turn}", prose(size(turn), turn))))
    return [size for size, _ in server.log]


def holding(*arguments, **options):
    return Chat(*arguments, saved=False, **options)


def following(*arguments, **options):
    return OwnList(*arguments, saved=False, **options)


@pytest.mark.parametrize("app", [following, pytest.param(SdkApp, marks=pytest.mark.slow)])
@pytest.mark.parametrize("size", [lambda _: 600, lambda turn: 100 + 3500 * (turn % 7 == 2)])
@pytest.mark.parametrize("lie", [counted_twice, reads_counted_twice, left_out, falling, summed_over_turns])
def test_a_figure_that_cannot_be_true_is_not_believed(app, lie, size):
    class Lying(Api):
        def reply(self, *arguments):
            reply = super().reply(*arguments)
            return reply | {"usage": lie(reply["usage"], len(self.log))}

    sizes = run(app, Lying(), size=size)
    assert 0.7 * BUDGET < max(sizes[20:]) <= max(sizes) <= BUDGET


@pytest.mark.parametrize("model", ["smol", NON_BINDING])
@pytest.mark.parametrize("bytes_per_token", [1.2, 1.7, 4.5])
def test_another_tokenizers_ratio_is_learned(model, bytes_per_token):
    chat = Chat(model, BUDGET, saved=False, server=Api(bytes_per_token=bytes_per_token), tools=[])
    chat.add(U("The task."))
    expected = []
    for turn in range(60):
        expected.append(chat.budget.get_context().tokens_used)
        chat.ask(use(f"t{turn}"))
        chat.add(U(res(f"t{turn}", prose(900, turn))))
    sizes = [size for size, _ in chat.server.log]
    errors = sorted(abs(ours - true) for ours, true in zip(expected[3:], sizes[3:], strict=True))
    cuts = [at for at, (before, after) in enumerate(pairwise(sizes)) if after < before]
    assert errors[len(errors) // 2] < 0.03 * (sizes[4] - sizes[3]) and max(sizes) <= BUDGET
    assert cuts and all(later - earlier > 2 for earlier, later in pairwise(cuts))


def test_what_a_server_adds_for_good_is_believed_in_the_end():
    class Adding(Api):
        def reply(self, request, content):
            return super().reply(request | {"system": prose(6000)} if len(self.log) > 5 else request, content)

    assert max(run(following, Adding())) <= BUDGET


def test_cached_tools_that_the_budget_was_not_told_of_are_not_taken_for_a_double_count():
    budget = budget_of(U(prose(3000)))
    ours = budget.get_context().tokens_used
    usage = {"input_tokens": ours, "cache_read_input_tokens": 1500, "output_tokens": 4}
    from_anthropic_response({"content": [text("Yes.")], "usage": usage}, budget)
    assert budget.stats().tokens_used > ours + 1500


@pytest.mark.parametrize("app", [holding, following, pytest.param(SdkApp, marks=pytest.mark.slow)])
@pytest.mark.parametrize("task", [10, 3000])
@pytest.mark.parametrize("extra", [2500, 5000, 9000, 100_000])
def test_a_false_first_figure_does_no_lasting_harm(app, task, extra):
    class Lying(Api):
        def reply(self, *arguments):
            reply = super().reply(*arguments)
            reply["usage"]["input_tokens"] += extra * (len(self.log) == 1)
            return reply

    sizes = tool_loop(app, Lying(), task)
    assert 0.9 * max(tool_loop(app, Api(), task)[10:]) < max(sizes[10:]) <= max(sizes) <= 8000


@pytest.mark.parametrize("app", [holding, following, SdkApp])
def test_what_a_server_adds_from_the_start_is_believed_in_time(app):
    class Adding(Api):
        def reply(self, request, content):
            return super().reply(request | {"system": prose(4000)}, content)

    assert max(tool_loop(app, Adding(), task=10)) <= 8000


def tool_loop(app, server, task):
    chat = app(NON_BINDING, 8000, server=server, cache=True)
    chat.add(U(prose(task)))
    for turn in range(24):
        chat.ask(use(f"t{turn}"))
        chat.add(U(res(f"t{turn}", prose(500, turn))))
    return [size for size, _ in server.log]

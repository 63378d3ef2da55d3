"""Leaving out a log's shared history changes no count and no fault."""

import random
from functools import partial

import pytest
from build import BINDING, MANUAL, A, U, found, image, prose, request, res, search, text, th, use
from runs import MARKER
from test_other_shapes import CALLS, named

from token_budget_anthropic import lint_request, load_specs
from token_budget_anthropic.counting.request_tokens import token_breakdown
from token_budget_anthropic.formats.protocol import find_format
from token_budget_anthropic.logs.repeats import Converter, Linter, TokenCounter

PLAIN = [
    lambda n: [A(use(n)), U(res(n, prose(20, n)))],
    lambda n: [A(th(n), use(n), use(f"{n}b")), U(res(n), res(f"{n}b"))],
    lambda n: [A(th(n), text("Done.")), U(f"Next, {n}."), U("And more.")],
]
UNUSUAL = [
    lambda n: [A(use(n)), U(res(n, [image(99, 99)]))],
    lambda n: [A(search(f"srvtoolu_{n}"), found(f"srvtoolu_{n}")), U("Thanks.")],
    lambda n: [A(search(f"srvtoolu_{n}"), use(n)), U(res(n))],
    lambda n: [A("Yes."), U(text(n, cache_control=MARKER))],
    lambda n: [A("Yes."), U(text(n, cache_control=MARKER | {"ttl": "1h"}))],
    lambda n: [A(use(n)), U("No result.")],
    lambda n: [A({"type": "compaction", "content": "So far."}), U("Go on.")],
]


def requests(seed):
    """Two conversations take turns. Their prompts change, their ends are marked, and they are rewound."""
    rng, histories = random.Random(seed), [[U("One.")], [U("Two.")]]
    model = rng.choice([BINDING, MANUAL])
    for turn in range(50):
        history = rng.choices(histories, [5, 1])[0]
        if rng.random() < 0.03:
            del history[rng.randrange(1, len(history) + 1) :]
        if seed % 2 and len(history) > 40:  # a window slides, at times to the middle of a turn
            del history[1 : rng.choice([2, 3, 3, 3, 5])]
        history += rng.choice(UNUSUAL if rng.random() < 0.08 else PLAIN[: 1 + seed % 3])(f"t{turn}")
        yield request(
            *history, U(text("Now.", cache_control=MARKER)), model=model, system=prose(turn // 7 + 9)
        )


@pytest.mark.parametrize("seed", [*(pytest.param(n, marks=pytest.mark.slow) for n in range(5)), 5])
def test_counts_and_faults_are_those_of_the_whole_request(seed):
    counter, linter = TokenCounter(load_specs()), Linter(load_specs())
    with_known_texts = partial(token_breakdown, known_texts={})
    for body in requests(seed):
        assert counter.breakdown(body, with_known_texts) == token_breakdown(body)
        assert linter.faults(body, lint_request) == lint_request(body)


@pytest.mark.parametrize(
    ("model", "window"),
    [*(pytest.param(model, 999, marks=pytest.mark.slow) for model in (BINDING, MANUAL)), (BINDING, 70)],
)
def test_the_work_follows_what_is_new(model, window):
    counter, linter, history, seen = TokenCounter(load_specs()), Linter(load_specs()), [U("Go.")], []
    for turn in range(60):
        call = use(f"t{turn}") | {"caller": {"type": "direct"}}
        usual = [A(th(f"t{turn}"), call), U(res(f"t{turn}"))] if turn % 4 else PLAIN[2](f"t{turn}")
        history += UNUSUAL[1](turn) if turn == 30 else usual
        del history[1:-window]
        body = request(*history, model=model)
        counter.breakdown(body, lambda short: seen.append(len(short["messages"])) or {})
        linter.faults(body, lambda short: seen.append(len(short["messages"])) or [])
    assert max(seen[-40:]) < 25


@pytest.mark.parametrize("name", CALLS)
def test_a_request_is_converted_as_if_it_came_alone(name):
    format = find_format(name)
    converter, bodies = Converter(format), [named(body) for body, _, _ in CALLS[name](8)]
    for body in [*bodies, bodies[3], {**bodies[7], "messages": bodies[7]["messages"][2:]}, bodies[7]]:
        assert converter.convert(body) == format.read_request(body).body


def test_a_text_is_counted_once_for_each_generation_of_tokenizer():
    counted, known = [], {}

    def tokenizer(text):
        counted.append(text)
        return len(text)

    for model in ("claude-sonnet-4-5", "claude-sonnet-4-5", "claude-opus-5-6"):
        body = request(U("Hello."), model=model, system="Be brief.")
        token_breakdown(body, tokenizer=tokenizer, known_texts=known)
    assert counted.count("Be brief.") == 2

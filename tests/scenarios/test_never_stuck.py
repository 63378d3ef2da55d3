"""Seeded runs with random faults, judged by the stand-in server."""

import json
import random
from itertools import cycle

import pytest
import yaml
from apps import Chat, OwnList, link
from build import (
    BINDING,
    MANUAL,
    NON_BINDING,
    A,
    U,
    citation,
    doc,
    found,
    image,
    media,
    prose,
    request,
    res,
    search,
    text,
    th,
    use,
    web_citation,
)
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from server import Server, faults
from server.reading import unmarked

from token_budget_anthropic import (
    BudgetExceededError,
    TokenBudget,
    fit_request,
    from_anthropic_error,
    lint_request,
    repair_request,
)

MARK = {"type": "ephemeral"}
PNG = image()["source"]


def passage(words):
    return {"type": "search_result", "source": "wiki", "title": "Tides", "content": [text(words)]}


# What a tool may return, and what the model may write, that lint foresees.
BAD_RESULTS = [
    [passage("High at noon."), text("1 of 1")],
    [{"type": "image", "source": {**PNG, "media_type": "image/jpeg"}}],
    [{"type": "image", "source": {**PNG, "data": "not base64!"}}],
    [media("image", "image/svg+xml", b"<svg/>"), media("image", "image/png", b"")],
    [media("document", "application/pdf", b"<html>Not found</html>")],
    [text("a", cache_control=MARK), text("b", id="lc_1")],
    [passage(prose(500, n)) for n in range(40)],
]
BAD_REPLIES = [[th(), text(""), th(), text("So.")], [text(""), text("So.")]]


def unforeseen(rng, turn, server, sent):
    """Return the start of a reply and a result, one of which the server refuses, now or later."""
    url, id, picture = f"https://example.com/{turn}.png", f"srvtoolu_{turn}", image(turn + 1, 9)
    fault, reply, result = rng.choice(
        [
            (faults.unfetchable(url, rng.random() < 0.5), [], [text("See:"), link(url)]),
            (faults.corrupt(picture, rng.random() < 0.5), [], [picture]),
            (faults.undecryptable(id), [search(id), found(id), text("x", citations=[web_citation()])], "ok"),
            (faults.stray("text", f"f{turn}"), [], [text("x", **{f"f{turn}": 1})]),
            (faults.refuses(lambda b: b.get("content") == url, "{path}: Not welcome."), [], url),
            (faults.stale([*server.thoughts][-1:], "{path}: When thinking is disabled, no."), [], "ok"),
            (faults.byte_limit(max(len(json.dumps(sent)), 20_000) + rng.randint(0, 9000)), [], "ok"),
        ]
    )
    server.faults.append(fault)
    return reply, result


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 40))]
)
def test_a_run_with_random_faults_finishes(seed):
    rng = random.Random(seed)
    chat = [Chat, OwnList][seed % 2]([BINDING, NON_BINDING][seed // 2 % 2], 20_000, saved=False)
    chat.server.window = 20_000
    chat.add(U("The task."))
    bad_results = cycle(rng.sample(BAD_RESULTS, len(BAD_RESULTS)))
    for turn in range(100):
        reply, result, name, luck = (
            [th(), text("Next.")],
            prose(rng.randint(50, 500), turn),
            "read",
            rng.random(),
        )
        if turn % 10 == 5:
            result = next(bad_results)
        elif luck < 0.08:
            reply, name = rng.choice(BAD_REPLIES), rng.choice(["read", "x" * 284])
        chat.saved = turn % 25 == 0
        if luck > 0.92 and turn % 10 != 5:
            reply, result = unforeseen(rng, turn, chat.server, chat.request())
        chat.ask(*reply, use(f"t{turn}", name=name))
        assert chat.shows("The task.")
        chat.add(U(res(f"t{turn}", result)))
    assert 0 < len(chat.server.refusals) <= 5 * len(chat.server.faults)  # each guess is tested again


sizes = st.sampled_from([5, 200, 2500])
words = st.builds(prose, sizes)
contents = st.one_of(
    words,
    st.lists(st.builds(passage, words), min_size=1, max_size=12),
    st.lists(
        st.builds(text, words) | st.builds(doc, words) | st.just(image(800, 600)), min_size=1, max_size=4
    ),
    st.builds(lambda words: [text("a"), text(words, cache_control=MARK)], words),
    st.just([{"type": "tool_reference", "tool_name": "read"}] * 60),
)
steps = st.tuples(
    st.lists(st.sampled_from(["think", "space", "say", "search", "cite"]), max_size=5),
    st.lists(st.tuples(contents, st.booleans()), max_size=3),
    st.none() | words,
)


def conversation(steps, model, server):
    """Return a request that the server accepts, made of its own replies."""
    body = request(U(doc("The tide is high."), "The task."), model=model, tools=[{"name": "read"}])
    for turn, (parts, results, said) in enumerate(steps):
        blocks, so_far = [], json.dumps(body)
        documents = so_far.count('"type": "document"')
        citations = [citation(0, "tide") if documents == 1 else citation(documents - 1, "line 0")]
        citations += [web_citation()] * ("web_search_result" in so_far)
        for at, part in enumerate(parts):
            id = f"srvtoolu_{turn}_{at}"
            blocks += {
                "think": [th()],
                "space": [text(" ")],
                "say": [text(prose(200))],
                "search": [search(id), found(id, 3000)],
                "cite": [text("High.", citations=citations)],
            }[part]
        ids = [f"t{turn}_{at}" for at in range(len(results))]
        reply = server.reply(body, [*blocks, *(map(use, ids) if ids else [text("Done.")])], 20)
        answers = [
            res(id, content, is_error=failed and isinstance(content, str))
            for id, (content, failed) in zip(ids, results, strict=True)
        ]
        if json.dumps([body, answers]).count("cache_control") > 4:
            answers = unmarked(answers)
        heard = [said or "Go on."] if said or not ids else []
        body["messages"] += [A(*reply["content"]), U(*answers, *heard)]
    server.reply(body, [text("Done.")])
    return body


@settings(max_examples=100)
@given(
    st.lists(steps, max_size=6),
    st.sampled_from([BINDING, NON_BINDING, MANUAL]),
    st.sampled_from([1500, 6000]),
)
def test_no_mend_shortening_or_cut_spoils_an_accepted_request(steps, model, window):
    server = Server(10**7)
    body = conversation(steps, model, server)
    server.reply(repair_request(body), [text("Done.")])
    for fit in (lambda: fit_request(body, window), lambda: TokenBudget(window).fit(body)):
        try:
            fitted = fit()
        except BudgetExceededError:
            continue
        server.reply(fitted, [text("Done.")])
        assert lint_request(fitted) == []


ERRORS = [
    str(error["error"])
    for path in sorted(ROOT.glob("fixtures/refusals/*.yaml"))
    for group in yaml.safe_load(path.read_bytes())
    for error in group["errors"]
]
KEYS = [
    "content",
    "0",
    "1",
    "text",
    "tool_result",
    "tool_use",
    "image",
    "source",
    "data",
    "citations",
    "id",
    "input",
]
paths = st.builds(
    lambda message, block, keys: ".".join(["messages", str(message), "content", str(block), *keys]),
    st.integers(0, 6),
    st.integers(0, 3),
    st.lists(st.sampled_from(KEYS), max_size=4),
)
reasons = st.sampled_from(["Not welcome.", "Extra inputs are not permitted"]) | st.sampled_from(ERRORS)
errors = reasons | st.builds("{}: {}".format, paths, reasons)


@settings(max_examples=100)
@given(
    st.lists(steps, min_size=1, max_size=3),
    st.sampled_from([BINDING, NON_BINDING]),
    st.lists(errors, max_size=5),
)
def test_no_recovery_spoils_a_request_or_loses_the_task(steps, model, errors):
    server, budget = Server(10**7), TokenBudget()
    body = conversation(steps, model, server)
    before = budget.fit(body)
    for error in errors:
        differs = from_anthropic_error(error, budget)
        budget = TokenBudget.deserialize(json.loads(json.dumps(budget.serialize())))
        try:
            after = budget.fit(body)
        except BudgetExceededError:
            assert not differs
            return
        server.reply(after, [text("Done.")])
        assert "The task." in json.dumps(after)
        assert after != before or not differs
        before = after

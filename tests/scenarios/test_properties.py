"""Seeded property tests: any sequence of operations, and any damage to any input."""

import contextlib
import copy
import json

import pytest
import yaml
from build import (
    BINDING,
    MANUAL,
    NON_BINDING,
    A,
    S,
    U,
    blocks_in,
    citation,
    doc,
    found,
    image,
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
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from server import Server, check

import token_budget_anthropic as tba
from token_budget_anthropic import TokenBudget, TokenBudgetError, strategies
from token_budget_anthropic.harness.fixtures import find_fixtures

WINDOW = 4000
STRATEGIES = [
    None,
    strategies.drop_oldest(),
    strategies.sliding_window(2),
    strategies.priority(),
    strategies.clear_tool_results(1),
    strategies.summarize(lambda transcript: transcript[:200], 500),
    strategies.chain(strategies.clear_tool_results(0), strategies.drop_oldest()),
    lambda window: window.units[::-2],
]
sizes = st.sampled_from([10, 300, 900, 900, 9000])
places = st.integers(0, 50)


class Conversation(RuleBasedStateMachine):
    """After each step the context is valid and fits, and the server accepts each request that is sent."""

    @initialize(strategy=st.sampled_from(STRATEGIES), model=st.sampled_from([BINDING, NON_BINDING, MANUAL]))
    def start(self, strategy, model):
        self.strategy, self.model, self.server, self.calls = strategy, model, Server(bytes_per_token=2.4), []
        self.budget = TokenBudget(WINDOW, 100, model=model, strategy=strategy)
        self.budget.add_message("user", "The task.")

    def some(self, place):
        messages = self.budget.get_messages()
        return messages[place % len(messages)]

    def request(self):
        try:
            return {
                "model": self.model,
                "max_tokens": 100,
                **tba.to_anthropic_messages(self.budget.get_context()),
            }
        except (tba.BudgetExceededError, tba.RequestError):
            return None

    @rule(size=sizes, role=st.sampled_from(["user"] * 4 + ["system"]), priority=st.integers(0, 2))
    def add(self, size, role, priority):
        self.budget.add_message(role, prose(size % 1000 // (5 if role == "system" else 1)), priority=priority)

    @rule(
        calls=st.integers(0, 3),
        thinks=st.booleans(),
        searches=st.booleans(),
        size=sizes,
        answered=st.integers(0, 5),
    )
    def exchange(self, calls, thinks, searches, size, answered):
        body = self.request()
        if not body or body["messages"][-1]["role"] == "assistant":
            return
        ids = [f"t{len(self.server.log)}_{n}" for n in range(calls)]
        id = f"srvtoolu_{len(self.server.log)}"
        web = [search(id), found(id), text("Noon.", citations=[web_citation()])] if searches else []
        reply = self.server.reply(body, [*[th()] * thinks, *web, text("Well."), *map(use, ids)], 40)
        tba.from_anthropic_response(reply, self.budget)
        for id in ids[:answered]:
            self.budget.add_message("tool", prose(size), tool_call_id=id)

    @rule(place=places, size=sizes)
    def edit(self, place, size):
        self.budget.edit_message(self.some(place).id, prose(size % 1000))

    @precondition(lambda self: len(self.budget.get_messages()) > 1)
    @rule(place=places)
    def remove(self, place):
        self.budget.remove_message(self.some(place).id)

    @rule(place=places, pinned=st.booleans())
    def pin(self, place, pinned):
        self.budget.edit_message(self.some(place).id, pinned=pinned)

    @rule()
    def commit(self):
        before = self.request()
        self.budget.commit()
        assert before in (None, self.request())

    @rule()
    def save_and_load(self):
        before, state = self.request(), json.loads(json.dumps(self.budget.serialize(), sort_keys=True))
        self.budget = TokenBudget.deserialize(state, strategy=self.strategy)
        assert self.budget.serialize() == state
        assert self.request() == before

    @invariant()
    def valid_and_within_the_budget(self):
        if body := self.request():
            context = self.budget.get_context()
            assert context.tokens_used <= WINDOW - 100
            assert not any(message.pinned for message in context.evicted)
            if body["messages"][-1]["role"] == "user":
                check(body)
                assert tba.lint_request(body) == []


TestConversation = Conversation.TestCase
TestConversation.settings = settings(max_examples=120, stateful_step_count=40)

MARK = {"type": "ephemeral"}
BLOCKS = [
    *(text(words) for words in ("x", "", " ", "\ud83d", prose(400))),
    *(make(id) for make in (use, res) for id in ("a", "b", "a.b")),
    *(th(), th(""), search(), found(), image(), doc("c"), {"type": "new", "id": "a"}),
    text("x", cache_control=MARK),
    text("x", cache_control={**MARK, "ttl": "1h"}),
    text("x", citations=[citation(0), web_citation()]),
    res("a", prose(3000)),
    res("b", [image(), text("")], is_error=True),
    res("a", status="running"),
    {"type": "fallback", "from": {}, "to": {}},
    {"type": "compaction", "content": "x"},
    {"type": "compaction", "content": "x", "signature": "s"},
]
messages = st.builds(
    lambda make, blocks: make(*blocks),
    st.sampled_from([U, U, A, A, S]),
    st.lists(st.sampled_from(BLOCKS), max_size=4),
)


@settings(max_examples=400)
@given(st.lists(messages, max_size=14), st.sampled_from([BINDING, MANUAL, "anthropic.claude-opus-5"]))
def test_any_conversation_is_mended_and_fitted_or_refused(conversation, model):
    body = request(*conversation, model=model)
    with contextlib.suppress(tba.RequestError):
        repaired = tba.repair_request(body)
        assert tba.lint_request(repaired) == []
        assert (repaired == body) is (tba.lint_request(body) == [])
    with contextlib.suppress(tba.RequestError, tba.BudgetExceededError):
        fitted = tba.fit_request(body, 2500)
        assert tba.lint_request(fitted) == []
        assert tba.count_request_tokens(fitted) <= 2400
        assert len(blocks_in(fitted["messages"], "thinking")) <= len(blocks_in(conversation, "thinking"))


JUNK = [
    None,
    True,
    0,
    -1,
    2**70,
    1.5,
    "",
    "x",
    "text",
    "\ud83d",
    [],
    [None],
    [[]],
    [{}],
    {},
    {"type": "x"},
    {"type": []},
]


def paths(value, at=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*at, key)
        yield from paths(value[key], (*at, key))


@st.composite
def damaged(draw, sources):
    """One of the sources, with a value or two replaced, removed or doubled."""
    value = copy.deepcopy(draw(st.sampled_from(sources)))
    for _ in range(draw(st.integers(1, 2))):
        *parents, key = draw(st.sampled_from(list(paths(value)) or [(None,)]))
        holder = value
        for step in parents:
            holder = holder[step]
        how = draw(st.sampled_from(["replace", "replace", "remove", "double"]))
        if how == "replace" and key is not None:
            holder[key] = copy.deepcopy(draw(st.sampled_from(JUNK)))
        elif how == "double" and isinstance(holder, list) and holder:
            holder.insert(key, copy.deepcopy(holder[key]))
        elif key is not None:
            del holder[key]
    return value


def bodies(part):
    return [fixture.body for fixture in find_fixtures() if fixture.part == part]


def exercise(budget):
    for step in (budget.stats, budget.explain, budget.get_context, budget.recover, budget.commit):
        with contextlib.suppress(TokenBudgetError):
            step()
    assert all(message.tokens >= 0 and message.content is not None for message in budget.get_messages())
    assert (
        TokenBudget.deserialize(json.loads(json.dumps(budget.serialize()))).get_messages()
        == budget.get_messages()
    )


@settings(max_examples=500)
@given(damaged(bodies("request")))
def test_a_damaged_request_round_trips_or_is_refused(body):
    for function in (
        tba.lint_request,
        tba.repair_request,
        tba.count_request_tokens,
        lambda r: tba.fit_request(r, 1500),
    ):
        with contextlib.suppress(TokenBudgetError):
            function(body)
    try:
        imported = tba.from_anthropic_context(body)
    except tba.InputError as error:
        assert error.path
        return
    budget = TokenBudget(900)
    for message in imported:
        budget.add_message(**message)
    back = tba.to_anthropic_messages(budget.get_messages())
    assert (back["messages"], back.get("system")) == (body["messages"], body.get("system"))
    exercise(budget)


@pytest.mark.parametrize(
    ("store", "part"), [(tba.from_anthropic_response, "response"), (tba.from_anthropic_stream, "stream")]
)
def test_a_damaged_reply_is_stored_or_changes_nothing(store, part):
    @settings(max_examples=400)
    @given(damaged(bodies(part)))
    def run(body):
        budget = TokenBudget()
        budget.add_message("user", "Go.")
        budget.get_context()
        before = budget.serialize()
        try:
            store(body, budget)
        except TokenBudgetError:
            assert budget.serialize() == before
        exercise(budget)

    run()


@settings(max_examples=500)
@given(damaged([json.loads((ROOT / "tests/data/budget-format-1.json").read_bytes())]))
def test_damaged_state_loads_as_a_working_budget_or_is_refused(state):
    try:
        budget = TokenBudget.deserialize(state)
    except TokenBudgetError:
        return
    assert len(budget.get_messages()) == len(state["messages"])
    tba.from_anthropic_response({"content": [th(), text("x")], "usage": {"input_tokens": 900}}, budget)
    exercise(budget)


@pytest.mark.slow
@settings(max_examples=60)
@given(spec=damaged([yaml.safe_load(path.read_bytes()) for path in sorted(ROOT.glob("spec/blocks/*.yaml"))]))
def test_a_damaged_spec_works_or_is_refused(tmp_path_factory, spec):
    folder = tmp_path_factory.mktemp("spec")
    name = spec.get("type") if str(spec.get("type")).isidentifier() else "x"
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(spec))
    try:
        specs = tba.load_specs(folder)
    except tba.SpecError as error:
        assert str(folder) in str(error)
        return
    for body in REQUESTS:
        with contextlib.suppress(TokenBudgetError):
            assert tba.fit_request(body, 1500, specs=specs)["messages"]


REQUESTS = bodies("request")


SHORTCUTS = [
    ("engine.stateless._SURELY_FITS", 0),
    ("engine.stateless._NEWEST", 2),
    ("engine.limits._WORST_ESCAPE", 10**9),
    ("rules._first_new_exchange", lambda *_: 0),
    ("engine.draft.continues", lambda *_: False),
    ("formats.anthropic.copier.common_prefix_length", lambda *_: 0),
    ("budget.following.common_prefix_length", lambda *_: 0),
]
exchanges = st.one_of(
    st.builds(
        lambda size, more: [A(th(), use("a")), U(res("a", prose(size), **more))],
        sizes,
        st.sampled_from([{}, {"cache_control": MARK}]),
    ),
    st.builds(lambda size: [A(prose(size % 1000)), U("Go on.")], sizes),
    st.lists(messages, max_size=2),
)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(exchanges, min_size=8, max_size=20), st.sampled_from([BINDING, MANUAL]))
def test_no_shortcut_changes_any_output(exchanges, model):
    def outputs():
        budget, history, seen = TokenBudget(2500), [U("Task.")], []
        for exchange in exchanges:
            history += exchange
            for fit in (budget.fit, lambda body: tba.fit_request(body, 2500)):
                try:
                    seen.append(fit(request(*history, model=model)))
                except (tba.RequestError, tba.BudgetExceededError) as error:
                    seen.append(str(error))
        return seen

    expected = outputs()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SHORTCUTS:
            patch.setattr(f"token_budget_anthropic.{name}", value)
        assert outputs() == expected

"""Seeded state machines: budgets that must agree whatever is done to them. The server judges requests."""

import json

from build import BINDING, MANUAL, NON_BINDING, A, U, citation, doc, prose, res, text, th, use
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from server import Server

import token_budget_anthropic as tba
from token_budget_anthropic import TokenBudget, strategies

WINDOW, SYSTEM = 4000, "Be brief."
STRATEGIES = [
    None,
    None,
    strategies.drop_oldest(),
    strategies.chain(strategies.clear_tool_results(1), strategies.summarize(lambda t: t[:200], 2000)),
]
setups = {"strategy": st.sampled_from(STRATEGIES), "model": st.sampled_from([BINDING, NON_BINDING, MANUAL])}
sizes, places = st.sampled_from([10, 300, 600, 600]), st.integers(0, 50)


def reloaded(budget, strategy):
    state = json.loads(json.dumps(budget.serialize(), sort_keys=True))
    return TokenBudget.deserialize(state, strategy=strategy)


class Twins(RuleBasedStateMachine):
    def begin(self, strategy, model):
        self.strategy, self.model, self.server, self.serial = strategy, model, Server(bytes_per_token=2.4), 0

    def words(self, size):
        self.serial += 1
        return prose(size, f"n{self.serial}")

    def body(self, context):
        return {"model": self.model, "max_tokens": 100, **tba.to_anthropic_messages(context)}

    def reply(self, body, calls, thinks):
        ids = [f"t{len(self.server.log)}_{n}" for n in range(calls)]
        blocks = [block for m in body["messages"] if isinstance(m["content"], list) for block in m["content"]]
        quotes = [block["source"]["data"][:30] for block in blocks if block["type"] == "document"]
        cites = {"citations": [citation(len(quotes) - 1, quotes[-1])]} if quotes else {}
        return self.server.reply(
            body, [*[th()] * thinks, text(self.words(10), **cites), *map(use, ids)], 40
        ), ids


class LoadedAndLive(Twins):
    """One twin is saved and loaded at any point. Nothing else tells them apart."""

    @initialize(**setups)
    def start(self, strategy, model):
        self.begin(strategy, model)
        self.twins = [TokenBudget(WINDOW, 100, model=model, strategy=strategy) for _ in "ab"]
        self.both(lambda budget: budget.add_message("user", "The task."))
        self.waiting = None

    def both(self, step):
        results = list(map(step, self.twins))
        assert results[0] == results[1]
        return results[0]

    def some(self, place):
        messages = self.twins[0].get_messages()
        return messages[place % len(messages)]

    def context(self):
        """By the test's own reckoning, the task and the last message always fit beside one pinned unit."""
        messages = self.twins[0].get_messages()
        try:
            return self.both(TokenBudget.get_context)
        except tba.BudgetExceededError:
            assert sum(message.pinned for message in messages) > 1
        except tba.RequestError:
            assert not any(message.role != "system" for message in messages)
        return None

    @rule()
    def save_and_load(self):
        self.twins[1] = reloaded(self.twins[1], self.strategy)

    @rule(size=sizes, attach=st.booleans())
    def type(self, size, attach):
        words = self.words(size)
        self.both(lambda budget: budget.add_message("user", [doc(words), text("Read.")] if attach else words))

    @rule(
        calls=st.integers(0, 2),
        thinks=st.booleans(),
        size=st.sampled_from([300, 900, 9000]),
        late=st.booleans(),
    )
    def ask(self, calls, thinks, size, late):
        context = self.context()
        if context and context.messages[-1].role != "assistant":
            assert context.tokens_used <= WINDOW - 100
            self.waiting = context, *self.reply(self.body(context), calls, thinks), size
            if not late:
                self.store()

    @precondition(lambda self: self.waiting)
    @rule()
    def store(self):
        (context, reply, ids, size), self.waiting = self.waiting, None
        self.both(lambda budget: tba.from_anthropic_response(reply, budget, context=context))
        for id in ids:
            words = self.words(size)
            self.both(lambda budget, id=id, words=words: budget.add_message("tool", words, tool_call_id=id))

    @rule(place=places, size=sizes)
    def edit(self, place, size):
        id, words = self.some(place).id, self.words(size)
        self.both(lambda budget: budget.edit_message(id, words))

    @rule(place=places, pinned=st.booleans())
    def pin(self, place, pinned):
        message = self.some(place)
        if message.tokens < 1000 and isinstance(message.content, str):
            self.both(lambda budget: budget.edit_message(message.id, pinned=pinned))

    @rule(place=places, how=st.sampled_from(["remove_message", "rewind"]))
    def remove(self, place, how):
        if (message := self.some(place)) != self.some(0):
            self.both(lambda budget: getattr(budget, how)(message.id))

    @rule(what=st.sampled_from(["commit", "stats", "explain", "recover"]))
    def call(self, what):
        self.both(lambda budget: getattr(budget, what)())

    @invariant()
    def alike(self):
        self.both(TokenBudget.serialize)


class FollowingAndHolding(Twins):
    """One budget is given the app's whole list each time, the other each change by itself."""

    @initialize(**setups)
    def start(self, strategy, model):
        self.begin(strategy, model)
        self.following = TokenBudget(WINDOW, strategy=strategy)
        self.holding = TokenBudget(WINDOW, model=model, tools=[], strategy=strategy)
        self.system, self.messages, self.ids = SYSTEM, [], []
        self.holding.add_message("system", SYSTEM, id="system")
        self.append(U("The task."))

    def append(self, message):
        self.messages.append(message)
        (imported,) = tba.from_anthropic_context({"messages": [message]})
        self.ids.append(self.holding.add_message(**imported).id)

    @rule(size=sizes, attach=st.booleans())
    def type(self, size, attach):
        self.append(U(doc(self.words(size)), "Read.") if attach else U(self.words(size)))

    @precondition(lambda self: self.messages[-1]["role"] == "user")
    @rule(calls=st.integers(0, 2), thinks=st.booleans(), size=st.sampled_from([300, 900, 9000]))
    def ask(self, calls, thinks, size):
        body = {"model": self.model, "max_tokens": 100, "system": self.system, "messages": self.messages}
        body = self.following.fit(body)
        assert body == self.body(self.holding.get_context())
        reply, ids = self.reply(body, calls, thinks)
        tba.from_anthropic_response(reply, self.following)
        self.ids.append(tba.from_anthropic_response(reply, self.holding).id)
        self.messages.append(A(*reply["content"]))
        if ids:
            self.append(U(*(res(id, self.words(size)) for id in ids)))

    @rule(place=places)
    def go_back(self, place):
        if at := place % len(self.messages):
            self.holding.rewind(self.ids[at])
            del self.messages[at:], self.ids[at:]

    @rule()
    def new_day(self):
        self.system = self.words(10)
        self.holding.edit_message("system", self.system)

    @rule()
    def restart(self):
        self.following = reloaded(self.following, self.strategy)


TestLoadedAndLive, TestFollowingAndHolding = LoadedAndLive.TestCase, FollowingAndHolding.TestCase
TestLoadedAndLive.settings = TestFollowingAndHolding.settings = settings(
    max_examples=60, stateful_step_count=50
)

"""What real apps do to their lists between turns. None of it may undo a cut, or mix two conversations."""

import json
from contextlib import nullcontext
from itertools import combinations

import pytest
from build import BINDING, A, U, prose, text, th
from clients import Api

from token_budget_anthropic import CostExceededError, strategies
from token_budget_anthropic.middleware import BudgetMiddleware

TURNS = 60
HABITS = ["clock", "pair", "prefill", "trim", "title", "bare title"]
MIXES = [mix for size in (1, 2, 3) for mix in combinations(HABITS, size)]
COMMON = [*MIXES[:6], ("clock", "trim", "title"), ("clock", "pair", "prefill")]


class Chat:
    """One user's chat. With `workers`, that many middlewares share a store and take turns."""

    def __init__(self, habits, workers=0, scoped=False, name="ADA", like=None, **options):
        self.habits, self.scoped, self.name, self.messages, self.summaries = habits, scoped, name, [], 0
        self.model = "claude-sonnet-4-5" if "prefill" in habits else BINDING
        if like:
            self.api, self.middlewares = like.api, like.middlewares
        else:
            self.api = Api()
            self.api.script = lambda _: [*[th()] * (self.model == BINDING), text(self.tag()), text(prose(60))]
            options |= {"store": {} if workers else None, "strategy": strategies.summarize(self.summarise)}
            self.middlewares = [BudgetMiddleware(6000, **options) for _ in range(workers or 1)]
        self.clients = [self.api.client(middleware) for middleware in self.middlewares]
        self.sent = []

    def tag(self):
        return f"Number {len(self.api.requests)}."

    def summarise(self, transcript):
        self.summaries += 1
        return "So far: " + " ".join(name for name in ("ADA", "BOB") if name in transcript)

    def ask(self, messages, **more):
        worker = len(self.sent) % len(self.clients)
        with self.middlewares[worker].scope(self.name) if self.scoped else nullcontext():
            create = self.clients[worker].messages.create
            reply = create(model=self.model, max_tokens=500, messages=messages, **more)
        self.sent.append(self.api.requests[-1])
        return [block.to_dict() for block in reply.content]

    def turn(self):
        habits = self.habits
        question = U(f"{self.name}: {prose(150, self.tag())}" if self.messages else "Hello.")
        before = [U(f"Retrieved. {self.tag()}"), A("Understood.")] * ("pair" in habits)
        after = [U(f"The clock. {self.tag()}")] * ("clock" in habits) + [A("So:")] * ("prefill" in habits)
        reply = self.ask([*self.messages, *before, question, *after], system="Be brief.")
        reply = [text("So:")] * ("prefill" in habits) + (reply[:-1] if "trim" in habits else reply)
        self.messages += [question, A(*reply)]
        if "title" in habits:
            self.ask([*self.messages, U("Give this a title.")], system="Be brief.")
        if "bare title" in habits:
            self.ask([*self.messages, U("Give this a title.")])


def cache_share(habits, workers, scoped):
    """Run two users who start alike, check that nothing goes wrong, and return the share that was cached."""
    ada = Chat(habits, workers, scoped)
    bob = Chat(habits, scoped=scoped, name="BOB", like=ada)
    for turn in range(TURNS):
        ada.turn()
        if turn % 10 == 0:
            bob.turn()
    assert ada.api.refusals == []
    assert ("BOB" in json.dumps(ada.sent), "ADA" in json.dumps(bob.sent)) == (False, False)
    assert 0 < ada.summaries < 15
    total, read = map(sum, zip(*ada.api.log, strict=True))
    return read / total


@pytest.mark.parametrize("habits", COMMON, ids="+".join)
def test_cuts_stay_and_the_cache_is_read(habits):
    assert cache_share(habits, workers=2, scoped=False) > 0.75


@pytest.mark.slow
@pytest.mark.parametrize("scoped", [False, True], ids=["unnamed", "named"])
@pytest.mark.parametrize("workers", [0, 2], ids=["no store", "two workers"])
def test_all_41_mixes(workers, scoped):
    shares = {"+".join(habits): cache_share(habits, workers, scoped) for habits in MIXES}
    low = {name: share for name, share in shares.items() if share <= 0.75}
    assert (len(shares), len(low) <= 3) == (41, True), low


@pytest.mark.parametrize("habits", COMMON, ids="+".join)
def test_the_cap_on_cost_holds(habits):
    chat = Chat(habits, workers=2, scoped=True, max_cost=0.05)
    with pytest.raises(CostExceededError):
        for _ in range(TURNS):
            chat.turn()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("prompts", [({}, {"system": "Be brief."}), ({"system": "Be brief."}, {})])
def test_a_system_prompt_that_comes_or_goes_is_foreseen(prompts, workers):
    chat = Chat([], workers)
    for turn in range(8):
        chat.messages.append(U(chat.tag()))
        chat.messages.append(A(*chat.ask(chat.messages, **prompts[turn > 3])))
    assert chat.api.refusals == []

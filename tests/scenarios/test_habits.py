"""What real apps do to their lists between turns. None of it may lose the conversation, or undo its cuts."""

import pytest
from build import BINDING, A, U, prose, text, th
from clients import Api

from token_budget_anthropic import CostExceededError, strategies
from token_budget_anthropic.middleware import BudgetMiddleware

TURNS = 60


class Chat:
    def __init__(self, habits, workers, **options):
        self.api, self.habits, self.messages, self.summaries = Api(), habits, [], 0
        self.store = {} if workers else None
        self.model = "claude-sonnet-4-5" if "prefill" in habits else BINDING
        self.api.script = lambda _: [*[th()] * (self.model == BINDING), text(self.tag()), text(prose(60))]
        options |= {"store": self.store, "strategy": strategies.summarize(self.summarise)}
        self.clients = [self.api.client(BudgetMiddleware(6000, **options)) for _ in range(workers or 1)]

    def tag(self):
        return f"Number {len(self.api.requests)}."

    def summarise(self, _):
        self.summaries += 1
        return "So far."

    def ask(self, messages, **more):
        client = self.clients[len(self.api.requests) % len(self.clients)]
        reply = client.messages.create(model=self.model, max_tokens=500, messages=messages, **more)
        return [block.to_dict() for block in reply.content]

    def turn(self):
        habits, question = self.habits, U(prose(150, self.tag()))
        before = [U(f"Retrieved. {self.tag()}"), A("Understood.")] * ("pair" in habits)
        after = [U(f"The clock. {self.tag()}")] * ("clock" in habits) + [A("So:")] * ("prefill" in habits)
        reply = self.ask([*self.messages, *before, question, *after], system="Be brief.")
        reply = [text("So:")] * ("prefill" in habits) + (reply[:-1] if "trim" in habits else reply)
        self.messages += [question, A(*reply)]
        if "title" in habits:
            self.ask([*self.messages, U("Give this a title.")], system="Be brief.")
        if "bare title" in habits:
            self.ask([*self.messages, U("Give this a title.")])


HABITS = [
    "clock",
    "pair",
    "prefill",
    "trim",
    "title",
    "bare title",
    "clock+trim",
    "clock+prefill",
    "clock+title",
]
each_habit = pytest.mark.parametrize("habits", [name.split("+") for name in HABITS], ids=HABITS)
each_setup = pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow), 2])


@each_habit
@each_setup
def test_cuts_stay_and_the_cache_is_read(habits, workers):
    chat, conversations = Chat(habits, workers), 1 + ("bare title" in habits)
    for _ in range(TURNS):
        chat.turn()
    total, read = map(sum, zip(*chat.api.log, strict=True))
    assert 0 < chat.summaries < 15
    assert read / total > 0.75
    assert len(chat.api.refusals) <= 3  # until the conversation is known again, thinking is taken to be sound
    assert len(chat.store or ()) <= 6 * conversations


@each_habit
@each_setup
def test_the_cap_on_cost_holds(habits, workers):
    chat = Chat(habits, workers, max_cost=0.05)
    with pytest.raises(CostExceededError):
        for _ in range(TURNS):
            chat.turn()


def test_a_longer_opening_is_not_charged_for_a_shorter_one():
    chat = Chat([], 0, max_cost=0.01)
    example = [U("An example."), A("Its answer.")]
    chat.ask([*example, U(prose(4000))])
    assert chat.ask([*example, U("Another example."), A("Its answer."), U("Hello.")])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("prompts", [({}, {"system": "Be brief."}), ({"system": "Be brief."}, {})])
def test_a_system_prompt_that_comes_or_goes_is_foreseen(prompts, workers):
    chat = Chat([], workers)
    for turn in range(8):
        chat.messages.append(U(chat.tag()))
        chat.messages.append(A(*chat.ask(chat.messages, **prompts[turn > 3])))
    assert chat.api.refusals == []

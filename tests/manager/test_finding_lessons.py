"""What an error has taught is found again, whatever the app does to its list, and by no other chat."""

import json
from contextlib import nullcontext

import anthropic
import pytest
from apps import link
from build import NON_BINDING, A, U, prose, res, text, use
from clients import Api, StreamedErrors
from server import faults

from token_budget_anthropic.middleware import BudgetMiddleware

URL = "https://example.com/a.png"
HABITS = {
    "plain": lambda messages, turn: messages,
    "clock first": lambda messages, turn: [U(f"It is {turn}."), *messages],
    "window": lambda messages, turn: messages[:2] + messages[2:][-9:],
    "clock at both ends": lambda messages, turn: [U(f"It is {turn}."), *messages, U(f"Still {turn}.")],
    "retrieval": lambda messages, turn: [*messages[:-1], U(f"Found {turn}."), A("Noted."), messages[-1]],
}
each_habit = pytest.mark.parametrize("habit", HABITS)
named_or_not = pytest.mark.parametrize("name", [None, "ada"])


class Chat:
    """Each request has a new worker, so all that it knows is in the store. A failed message is dropped."""

    def __init__(self, api, store, name=None, habit="plain", opening=(), **request):
        self.api, self.store, self.name, self.habit = api, store, name, HABITS[habit]
        self.messages, self.opening, self.request, self.turns = [], opening, request, 0

    def say(self, *content):
        """Return whether the model answered."""
        self.turns += 1
        question = U(*content, *(() if self.messages else self.opening))
        budgets = BudgetMiddleware(store=self.store)
        messages = self.habit([*self.messages, question], self.turns)
        request = {"model": NON_BINDING, "max_tokens": 100, "messages": messages, **self.request}
        try:
            with (
                budgets.scope(self.name) if self.name else nullcontext(),
                self.api.client(budgets).messages.stream(**request) as stream,
            ):
                reply = stream.get_final_message().to_dict()["content"]
        except anthropic.APIStatusError:
            return False
        self.messages += [question, A(*reply)]
        return True

    def talk(self, turns, size=20):
        """Return how many turns failed."""
        return sum(not self.say(prose(size, self.turns)) for _ in range(turns))


def chat_with_dead_link(name=None, habit="plain"):
    chat = Chat(Api(), {}, name, habit, opening=[link(URL)])
    chat.talk(1)
    chat.api.faults.append(faults.unfetchable(URL, named=False))
    return chat


@named_or_not
@pytest.mark.parametrize("habit", ["plain", "clock first", "retrieval"])
def test_an_overflow_in_a_stream_is_learned_from_though_the_app_drops_the_message(habit, name):
    chat = Chat(StreamedErrors(), {}, name, habit)
    chat.api.faults.append(faults.byte_limit(12_000, "Prompt exceeds max length", 400))
    assert 0 < chat.talk(30, size=250) <= 4


@named_or_not
@pytest.mark.parametrize("system", [100, 6000], ids=["later", "in the first request"])
def test_markers_that_a_stream_rejects_are_withdrawn_though_the_app_drops_the_message(system, name):
    chat = Chat(StreamedErrors(), {}, name, system=prose(system))
    chat.api.faults.append(faults.no_markers("cache_control is not supported"))
    assert chat.talk(10, size=900) == 1


@named_or_not
@each_habit
def test_a_dead_link_is_tested_ever_more_seldom(habit, name):
    chat = chat_with_dead_link(name, habit)
    assert chat.talk(25) == 0
    assert len(chat.api.requests) - chat.turns == 3


@pytest.mark.slow
@named_or_not
@each_habit
@pytest.mark.parametrize("fault", [faults.unfetchable(URL, named=False), faults.byte_limit(6000)])
def test_a_lasting_fault_costs_at_most_8_rejections_in_100_turns(fault, habit, name):
    chat = chat_with_dead_link(name, habit)
    chat.api.faults = [fault]
    assert chat.talk(100, size=600) == 0
    assert 0 < len(chat.api.requests) - chat.turns <= 8


@named_or_not
@each_habit
def test_a_link_that_works_again_comes_back_for_good(habit, name):
    chat = chat_with_dead_link(name, habit)
    chat.talk(1)
    chat.api.faults.clear()
    chat.talk(12)
    assert all(URL in json.dumps(request) for request in chat.api.requests[-7:])
    assert not any("refused_blocks" in entry for entry in chat.store.values())


def test_a_tool_loop_is_known_by_its_call_ids_though_the_app_rewrites_all_else():
    chat = chat_with_dead_link()
    client, ids = chat.api.client(BudgetMiddleware()), [f"toolu_{turn:024}" for turn in range(12)]
    for turn, id in enumerate(ids):
        chat.api.script = lambda _, id=id: [use(id)]
        loop = [m for old in ids[:turn] for m in (A(use(old)), U(res(old, f"As of {turn}.")))]
        messages = [U(f"It is {turn}.", link(URL)), A("Seen."), U(f"Go, at {turn}."), *loop]
        client.messages.create(model=NON_BINDING, max_tokens=100, messages=messages)
    assert len(chat.api.requests) == 1 + len(ids) + 2


@pytest.mark.parametrize("names", [(None, None), ("ada", "bob")])
@pytest.mark.parametrize("habit", ["plain", "clock first", "window"])
def test_a_guess_stays_in_its_conversation_though_another_starts_alike(habit, names):
    ada = chat_with_dead_link(names[0], habit)
    ada.talk(1)
    ada.api.faults.clear()
    bob = Chat(ada.api, ada.store, names[1], habit, opening=[link(URL)])
    bob.talk(1)
    for words in ("Bob asks.", "Bob asks again."):
        bob.say(words)
        assert URL in json.dumps(ada.api.requests[-1])
    ada.talk(1)
    assert URL not in json.dumps(ada.api.requests[-1])


def test_a_subagent_under_the_same_name_cannot_disprove_a_guess_about_a_block_that_it_lacks():
    chat = chat_with_dead_link("ada")
    subagent = Chat(chat.api, chat.store, "ada")
    for turn in range(12):
        chat.talk(1)
        subagent.say(text(f"Step {turn}."))
    assert len(chat.api.requests) - chat.turns - subagent.turns == 2


def test_a_store_grows_by_at_most_500_bytes_a_reply_while_a_guess_lasts():
    chat, sizes = chat_with_dead_link(), []
    for _ in range(2):
        chat.talk(15)
        sizes.append(sum(len(key) + len(entry) for key, entry in chat.store.items()))
    assert (sizes[1] - sizes[0]) / 15 <= 400  # a database adds its own overhead

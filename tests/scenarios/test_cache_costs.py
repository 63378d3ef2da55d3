"""Whatever its habits, an app's input costs at most 5% more with us than without. Most cost far less."""

import json
import random
from functools import cache as memoized

import build
import pytest
from build import A, U, res, text, use
from clients import Api

from token_budget_anthropic import TokenBudget, from_anthropic_response
from token_budget_anthropic.budget import marking
from token_budget_anthropic.middleware import BudgetMiddleware

prose = memoized(build.prose)
MODEL = "claude-sonnet-4-6"
MARK = {"type": "ephemeral"}
TOOLS = [{"name": name, "description": prose(400, name), "input_schema": {}} for name in ("read", *"bcde")]
MANUAL = prose(2000, "the manual")


def chat(turn, size=150):
    """The messages of a chat's request. Each reply is what `Run`'s server answered."""
    turns = ([U(prose(size, f"question {n}")), A(f"Answer {n}. {prose(60)}")] for n in range(turn + 1))
    return [message for pair in turns for message in pair][:-1]


def agent(turn, task="Port the parser.", size=300):
    steps = ([A(use(f"t{n}")), U(res(f"t{n}", prose(size, f"{task} {n}")))] for n in range(turn))
    return [U(task), *(message for step in steps for message in step)]


def clock(turn):
    return f"It is 09:{turn:02}."


def window(messages, size, first=0):
    return messages[:first] + messages[max(first, len(messages) - size) :]


def job(turn):
    return agent(turn % 2, f"Job {turn // 2}. " + prose(300), size=3000)


def short_runs_then(large, steps):
    """Return a habit: a small agent run of this many requests, and then `large(turn)`, again and again."""

    def habit(turn):
        run, step = divmod(turn, steps + 1)
        return {"messages": agent(step + 1, f"Run {run}.", 400) if step < steps else large(turn)}

    return habit


def run_with_a_large_last_result(turn):
    messages = agent(turn % 5 + 1, f"Run {turn // 5}.", 400)
    if turn % 5 == 4:
        messages[-1] = U(res("t4", prose(20_000, f"report {turn}")))
    return {"messages": messages}


def documents_of_two_sizes(turn):
    """A small document gets four questions, and then a large one gets two."""
    document = prose(1200 if turn % 6 < 4 else 25_000, f"text {turn // 6} {turn % 6 < 4}")
    return {"system": document, "messages": [U(f"Question {turn}.")]}


# Each gives a turn's request, and the most that its input may cost, as a share of the cost without us.
HABITS = {
    "a chat": (lambda n: {"system": MANUAL, "messages": chat(n)}, 0.25),
    "an agent": (lambda n: {"tools": TOOLS, "messages": agent(n)}, 0.25),
    "a clock in the system prompt": (lambda n: {"system": clock(n) + MANUAL, "messages": agent(n)}, 1.01),
    "a clock before a long history": (lambda n: {"system": clock(n), "messages": agent(40 + n)}, 1.03),
    "a clock behind tools": (lambda n: {"tools": TOOLS, "system": clock(n), "messages": chat(n)}, 0.8),
    "a clock in a block of its own": (
        lambda n: {"system": [text(MANUAL), text(clock(n))], "messages": chat(n, 20)},
        0.6,
    ),
    "a clock, and the app's marker at the end": (
        lambda n: {"system": [text(MANUAL), text(clock(n))], "messages": chat(n, 20), "cache_control": MARK},
        0.6,
    ),
    "a date that changes": (lambda n: {"system": clock(n // 10) + MANUAL, "messages": agent(n)}, 0.4),
    "two system prompts in turn": (lambda n: {"system": clock(n % 2) + MANUAL, "messages": chat(n)}, 0.45),
    "a clock in the first message": (lambda n: {"messages": [U(clock(n)), *agent(20 + n)[1:]]}, 1.05),
    "a clock at the start of a chat": (
        lambda n: {"system": MANUAL, "messages": [U(clock(n)), *chat(n)]},
        0.8,
    ),
    "a clock at the end": (lambda n: {"system": MANUAL, "messages": [*chat(n), U(clock(n))]}, 0.3),
    "retrieved text in the last message": (
        lambda n: {"messages": [*chat(n, 20)[:-1], U(prose(5000, f"found for {n}"))]},
        1.0,
    ),
    "a sliding window": (lambda n: {"messages": window(chat(n, 600), 9)}, 1.0),
    "a window on a long history": (lambda n: {"messages": [U("Go."), *agent(40 + n)[-20:]]}, 1.05),
    "a window with no task": (lambda n: {"messages": [U(f"From {n}."), *agent(40 + n)[-20:]]}, 1.05),
    "a window that keeps the first messages": (lambda n: {"messages": window(agent(n, size=900), 4, 5)}, 1.0),
    "a window behind the app's marker": (
        lambda n: {
            "system": [text(MANUAL, cache_control=MARK)],
            "messages": window(agent(n, size=900), 8, 1),
        },
        1.05,
    ),
    "shuffled tools": (lambda n: {"tools": random.Random(n).sample(TOOLS, 5), "messages": agent(n)}, 0.25),
    "other tools each turn": (lambda n: {"tools": [*TOOLS, {"name": f"t{n}"}], "messages": agent(n)}, 1.01),
    "an option that changes": (
        lambda n: {"messages": agent(30 + n), "output_config": {"task_budget": {"remaining": 9000 - n}}},
        1.05,
    ),
    "lone requests": (lambda n: {"messages": [U(prose(3000, f"text {n}"))]}, 1.0),
    "lone requests with one system prompt": (
        lambda n: {"system": MANUAL, "messages": [U(prose(200, n + 1))]},
        0.35,
    ),
    "lone requests with one document": (lambda n: {"messages": [U(MANUAL, f"Question {n}.")]}, 0.25),
    "lone requests with the same examples": (
        lambda n: {"messages": [*chat(8)[:-1], U(f"Question {n}.")]},
        0.25,
    ),
    "lone requests that are sent twice": (lambda n: {"messages": [U(prose(3000, f"text {n // 2}"))]}, 1.05),
    "two questions on each document": (
        lambda n: {"system": prose(3000, f"text {n // 2}"), "messages": [U(f"Question {n}.")]},
        1.05,
    ),
    "jobs of one tool call": (lambda n: {"messages": job(n)}, 1.05),
    "short runs, each followed by a large transcript": (
        short_runs_then(lambda n: agent(5, f"Judge {n}.", 3000), steps=3),
        1.05,
    ),
    "a rare, very large transcript": (short_runs_then(lambda n: agent(1, f"Judge {n}.", 60_000), 8), 1.05),
    "runs that end with a large result": (run_with_a_large_last_result, 1.05),
    "small documents that pay and large ones that do not": (documents_of_two_sizes, 1.05),
    "regenerating": (lambda n: {"system": MANUAL, "messages": chat(n // 2)}, 0.25),
}
LONG_PAUSES = {
    "a chat": lambda n: {"system": MANUAL, "messages": chat(n)},
    "a short chat behind a long prompt": lambda n: {"system": MANUAL * 5, "messages": chat(n, 1)},
    "the app's own marker": lambda n: {
        "system": [text(MANUAL * 5, cache_control={**MARK, "ttl": "1h"})],
        "messages": chat(n + 10),
    },
    "lone requests": lambda n: {"system": [text(MANUAL), text(MANUAL)], "messages": [U(f"Text {n}.")]},
}


class Run:
    """Sends requests by one way, and adds up what the stand-in server bills for their input."""

    def __init__(self, way, cache=True):
        self.api, self.way, self.cache, self.usages, self.events = Api(), way, cache, [], []
        self.store, self.budget = {}, TokenBudget(cache=cache)
        self.middleware = BudgetMiddleware(cache=cache, on_event=self.events.append)
        self.client = self.api.client(lambda request, call_next: self.worker().handle(request, call_next))

    def worker(self):
        return (
            BudgetMiddleware(cache=self.cache, store=self.store) if self.way == "workers" else self.middleware
        )

    def send(self, request, following=None):
        """The server answers with the reply that the `following` request holds, if it holds one."""
        request = {"model": MODEL, "max_tokens": 100, **request}
        replies = [m["content"] for m in (following or request)["messages"] if m["role"] == "assistant"]
        reply = replies[-1] if replies and following else "Done."
        content = [text(reply)] if isinstance(reply, str) else reply
        self.api.script = lambda _: content
        if self.way == "alone":
            answer = self.api.reply(request, content)
        elif self.way == "fit":
            answer = self.api.reply(self.budget.fit(request), content)
            from_anthropic_response(answer, self.budget)
        else:
            answer = self.client.beta.messages.create(**request).to_dict()
        self.usages.append(answer["usage"])

    def cost(self, habit, turns=30, pause=lambda _: 1):
        """The last write counts as plain input, since nothing could have read it yet."""
        for turn in range(turns):
            self.api.now += pause(turn)
            self.send(habit(turn), habit(turn + 1))
        written = [usage["cache_creation"] for usage in self.usages[:-1]]
        surcharge = sum(
            0.25 * w["ephemeral_5m_input_tokens"] + w["ephemeral_1h_input_tokens"] for w in written
        )
        return surcharge + sum(total - 0.9 * read for total, read in self.api.log)


def ratio(habit, way, cache=True, **how):
    return Run(way, cache).cost(habit, **how) / Run("alone").cost(habit, **how)


@pytest.mark.parametrize("way", ["fit", "workers", pytest.param("one worker", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", HABITS)
def test_no_habit_costs_more(name, way):
    habit, most = HABITS[name]
    assert ratio(habit, way) <= most


@pytest.mark.slow
@pytest.mark.parametrize("turns", [37, 45, 100])
@pytest.mark.parametrize("name", HABITS)
def test_nor_does_it_over_more_turns(name, turns):
    assert ratio(HABITS[name][0], "fit", turns=turns) <= 1.05


@pytest.mark.parametrize("way", ["fit", "workers"])
@pytest.mark.parametrize("name", LONG_PAUSES)
def test_we_stop_paying_for_writes_that_expire_unread(name, way):
    assert ratio(LONG_PAUSES[name], way, turns=37, pause=lambda _: 600) <= 1.05


def test_markers_come_back_soon_after_the_pauses_end(monkeypatch):
    run = Run("workers")
    monkeypatch.setattr(marking, "time", lambda: run.api.now)
    run.cost(LONG_PAUSES["a chat"], turns=20, pause=lambda turn: 600 if turn < 15 else 1)
    assert not any(usage["cache_creation_input_tokens"] for usage in run.usages[6:15])
    total, read = run.api.log[-1]
    assert read > 0.9 * total


def test_a_few_pauses_do_not_stop_the_markers():
    assert ratio(LONG_PAUSES["a chat"], "fit", pause=lambda turn: 600 if turn % 5 in (2, 3) else 1) < 0.7


@pytest.mark.parametrize("way", ["fit", "workers"])
def test_markers_of_an_hour_outlast_the_pauses(way):
    assert ratio(LONG_PAUSES["a chat"], way, "1h", pause=lambda _: 600) < 0.3


@pytest.mark.parametrize("way", ["fit", "workers"])
def test_markers_of_an_hour_do_not_lengthen_the_apps_own_writes(way):
    def habit(turn):
        return {"system": clock(turn // 2) + MANUAL, "messages": agent(turn), "cache_control": MARK}

    assert ratio(habit, way, "1h") <= 1.0


@pytest.mark.parametrize("way", ["fit", "workers"])
def test_markers_of_an_hour_stop_for_jobs_too_short_to_repay_them(way):
    def habit(turn):
        return {"messages": agent(turn % 3, f"Job {turn // 3}. " + prose(300), size=3000)}

    assert ratio(habit, way, "1h") <= 1.05


def test_a_long_conversation_is_cached_even_after_writes_that_were_lost():
    run = Run("workers")
    run.cost(HABITS["short runs, each followed by a large transcript"][0], turns=8)
    run.cost(lambda n: {"system": MANUAL * 10, "messages": chat(n)}, turns=12)
    total, read = run.api.log[-1]
    assert read > 0.9 * total


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("a clock in the system prompt", "the system prompt changed"),
        ("other tools each turn", "the tools changed"),
        ("a clock in a block of its own", "(system[1]) changed"),
    ],
)
def test_the_warning_names_what_changes(name, named):
    run = Run("one worker")
    run.cost(HABITS[name][0], turns=30)
    (warning,) = [event for event in run.events if event.code == "cache_miss"]
    assert named in warning.message


def test_claude_codes_billing_line_is_no_change():
    run = Run("one worker")
    for turn in range(4):
        system = [text(f"x-anthropic-billing-header: cch={turn};"), text(MANUAL)]
        run.send({"system": system, "messages": chat(turn)})
    assert "cache_control" in json.dumps(run.api.requests[-1]["messages"][-1])


def test_a_prompt_that_repeats_under_other_names_is_marked_and_forget_erases_its_hash():
    api, store = Api(), {}
    for name in ("ada", "bob", "cy"):
        budgets = BudgetMiddleware(store=store)
        with budgets.scope(name):
            api.client(budgets).messages.create(model=MODEL, max_tokens=9, system=MANUAL, messages=[U(name)])
    assert [read > 0 for _, read in api.log] == [False, False, True]
    for name in ("ada", "bob", "cy"):
        budgets.forget(name, account=name)
    assert store == {}


@pytest.mark.parametrize("way", ["fit", "workers"])
def test_a_request_that_warms_the_cache_is_read_by_the_first_real_one(way):
    run = Run(way)
    run.send({"system": MANUAL, "tools": TOOLS, "messages": [U("Warm up.")], "max_tokens": 0})
    run.send({"system": MANUAL, "tools": TOOLS, "messages": [U("A question.")]})
    assert run.usages[1]["cache_read_input_tokens"] == run.usages[0]["cache_creation_input_tokens"] > 3000


def test_every_worker_keeps_the_first_order_of_the_tools_and_the_apps_marker_stays_last():
    run = Run("workers")
    for turn in range(4):
        *tools, last = random.Random(turn).sample(TOOLS, 5)
        run.send({"tools": [*tools, {**last, "cache_control": MARK}], "messages": agent(turn)})
    assert [request["tools"] for request in run.api.requests[1:]] == [run.api.requests[0]["tools"]] * 3
    assert [tool["name"] for tool in run.api.requests[0]["tools"]] == [
        tool["name"] for tool in random.Random(0).sample(TOOLS, 5)
    ]

"""Times every public function and command at three sizes, and a budget over a very long run.

Usage: python benchmarks/scaling.py [RECORDINGS]
"""

import json
import subprocess
import sys
import time
import tracemalloc
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import recorded
import workloads

import token_budget_anthropic as tba

SIZES = (10, 1_000, 10_000)
CHANGES = {
    "pin": lambda budget, id: budget.edit_message(id, pinned=True),
    "edit": lambda budget, id: budget.edit_message(id, "Edited."),
    "remove": lambda budget, id: budget.remove_message(id),
}


def timed(job):
    return 1000 * min(repeat(job, number=1, repeat=3))


def command(*arguments):
    def run():
        line = [sys.executable, "-m", "token_budget_anthropic", *arguments]
        done = subprocess.run(line, capture_output=True, check=False)
        assert not done.returncode or b"[too-long]" in done.stdout, done.stderr  # lint's one fault at 10,000

    return run


def budget_of(messages, window=180_000):
    budget = tba.TokenBudget(window, model=workloads.MODEL)
    for message in messages:
        budget.add_message(**message)
    return budget


def each_message(messages, change):
    """The budgets are made and cut beforehand, so that only the changes are timed."""
    budgets = [budget_of(messages) for _ in range(3)]
    for budget in budgets:
        budget.get_context()

    def job():
        budget = budgets.pop()
        for message in budget.get_messages()[2:]:
            change(budget, message.id)

    return job


def jobs(size, file):
    request = workloads.request(size)
    request["model"] = "claude-opus-5"
    file.write_text(json.dumps(request))
    messages = tba.from_anthropic_context(request)
    budget = budget_of(messages)
    budget.get_context()
    state, last = budget.serialize(), budget.get_messages()[-1]
    return {
        "from_anthropic_context": lambda: tba.from_anthropic_context(request),
        "to_anthropic_messages": lambda: tba.to_anthropic_messages(messages),
        "count_request_tokens": lambda: tba.count_request_tokens(request),
        "lint_request": lambda: tba.lint_request(request),
        "repair_request": lambda: tba.repair_request(request),
        "fit_request": lambda: tba.fit_request(request, 180_000),
        "add_message, each message": lambda: budget_of(messages),
        "the same, then get_context": lambda: budget_of(messages).get_context(),
        "edit_message, get_context": lambda: (
            budget.edit_message(last.id, last.content),
            budget.get_context(),
        ),
        **{f"{name} each message": each_message(messages, change) for name, change in CHANGES.items()},
        "stats, explain, recover": lambda: (budget.stats(), budget.explain(), budget.recover()),
        "serialize": budget.serialize,
        "deserialize": lambda: tba.TokenBudget.deserialize(state),
        **{f"token-budget {name}": command(name, file) for name in ("check", "count", "lint", "fit")},
    }


def long_run(turns, commit):
    """Yield after each turn of a tool loop that repeats, so that the window always holds the like."""
    budget = budget_of(tba.from_anthropic_context(workloads.request(0)), 40_000)
    work = [pair for pair in workloads.exchanges(500) if isinstance(pair[1]["content"], list)]
    for reply, answer in islice(cycle(work), turns):
        usage = {"input_tokens": budget.get_context().tokens_used}
        tba.to_anthropic_messages(budget.get_context())
        tba.from_anthropic_response({**reply, "usage": usage}, budget)
        budget.add_message(**answer)
        if commit:
            budget.commit()
        yield


def main(folder=None):
    with TemporaryDirectory() as scratch:
        columns = [
            {name: timed(job) for name, job in jobs(size, Path(scratch, "r.json")).items()} for size in SIZES
        ]
    print(f"{'ms, by messages':30}", *(f"{size:>9,}" for size in SIZES))
    for name in columns[0]:
        print(f"{name:30}", *(f"{column[name]:9.2f}" for column in columns))
    for name in ("check", "demo", "matrix"):
        print(f"token-budget {name}: {timed(command(name)):.0f} ms")
    if folder:
        ours, reading = timed(command("check", folder)), timed(lambda: recorded.exchanges(Path(folder)))
        print(f"token-budget check on the recordings: {ours:.0f} ms, {ours / reading:.1f} times reading them")

    clock = [time.perf_counter() for _ in long_run(10_500, commit=False)]
    for turn in (1_000, 10_000):
        print(f"a turn, around turn {turn:,}: {clock[turn + 499] - clock[turn - 501]:.2f} ms")
    tracemalloc.start()
    for commit, turns in ((True, 10_000), (False, 10_000)):
        held = [
            tracemalloc.get_traced_memory()[0] for at, _ in enumerate(long_run(turns, commit)) if at % 50 == 0
        ]
        fifth = len(held) // 5
        peaks = ", ".join(f"{max(held[at : at + fifth]) / 1e6:.1f}" for at in range(0, len(held), fifth))
        print(f"MB held beyond the texts in each fifth of {turns:,} turns, commit={commit}: {peaks}")


if __name__ == "__main__":
    main(*sys.argv[1:])

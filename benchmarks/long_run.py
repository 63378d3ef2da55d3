"""Times late turns and recall, and sizes the record. Usage: python benchmarks/long_run.py"""

import time
from itertools import islice

import workloads

import token_budget_anthropic as tba

WINDOW, TURNS, SAMPLE = 40_000, 5_000, 250
HISTORY = 50_000_000  # characters
NEEDLE = "FAILED tests/test_tides.py::test_neap"


def turns(typing):
    """With `typing`, the user types every 25 turns, and all of it is kept."""
    budget = tba.TokenBudget(WINDOW, model=workloads.MODEL)
    budget.add_message("user", "Find out why the build fails, and fix it.")
    times, largest = [], 0
    script = (pair for pair in workloads.exchanges(2 * TURNS) if typing or type(pair[1]["content"]) is list)
    print("With a user who types" if typing else "A tool loop")
    for turn, pair in enumerate(islice(script, TURNS), 1):
        started = time.process_time()
        for message in pair:
            budget.add_message(**message)
        tba.to_anthropic_messages(context := budget.get_context())
        times.append(time.process_time() - started)
        largest = max(largest, sum(m.tokens for m in context.messages if m.id.endswith("+gap")))
        if turn in (TURNS // 10, TURNS):
            cost = 1000 * sum(times[-SAMPLE:]) / SAMPLE
            print(f"turn {turn:,}: {cost:.2f} ms a turn; the record has taken at most {largest:,} tokens")


def recalls():
    budget, source, size = tba.TokenBudget(), workloads.source(), 10_000
    for n in range(HISTORY // size):
        start = n * 7919 % (len(source) - size)
        budget.add_message("assistant", [{"type": "tool_use", "id": f"t{n}", "name": "read", "input": {}}])
        budget.add_message(
            "tool", source[start : start + size] + f"\n{NEEDLE}" * (n == 7), tool_call_id=f"t{n}"
        )
    for arguments in (
        {"id": "t7"},
        {"query": NEEDLE},
        {"query": "neap failed"},
        {"query": "if self is not none return"},
    ):
        started = time.process_time()
        budget.recall(**arguments)
        print(f"recall({arguments}) over {HISTORY // 10**6} MB: {time.process_time() - started:.2f} s")


if __name__ == "__main__":
    turns(typing=False)
    turns(typing=True)
    recalls()

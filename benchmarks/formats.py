"""Times OpenAI's format and Converse's. Usage: python benchmarks/formats.py [MESSAGES ...]

A round trip is set beside LangChain's, and a loop beside the same loop in Anthropic's format. Needs the
`peers` extra. Each figure is the least CPU time of several runs, taken in turn.
"""

import sys
import time
import warnings

import workloads

import token_budget_anthropic as tba
from token_budget_anthropic.formats import converse, openai
from token_budget_anthropic.formats.protocol import find_format
from token_budget_anthropic.harness.peers import installed_format_peers
from token_budget_anthropic.manager.exchange import Answer

FUNCTIONS = {"openai": openai, "converse": converse}
TOOLS = [{"name": "read", "description": "Read a file.", "input_schema": {"type": "object"}}]
WINDOW = 100_000
REPLIES = {
    "anthropic": {"role": "assistant", "content": [{"type": "text", "text": "Done."}]},
    "openai": {"choices": [{"message": {"content": "Done."}}]},
    "converse": {"output": {"message": {"content": [{"text": "Done."}]}}},
}


def in_format(name, request):
    """Return a request of Anthropic's as an app would have it in another format."""
    format = find_format(name)
    return format.read_request({"messages": []}).write({**request, "tools": TOOLS})


def best(*jobs, seconds=2):
    least, end = [float("inf")] * len(jobs), time.process_time() + seconds
    while time.process_time() < end:
        for at, job in enumerate(jobs):
            start = time.process_time()
            job()
            least[at] = min(least[at], time.process_time() - start)
    return least


def round_trips(sizes):
    print("| Round trip | Messages | Ours, ms | Peer, ms | Ratio |\n|---|---|---|---|---|")
    for peer in installed_format_peers():
        if peer.name.startswith("langchain"):
            for size in sizes:
                ours, theirs = round_trip(peer, in_format(peer.format, workloads.request(size)))
                figures = f"{ours * 1e3:.3f} | {theirs * 1e3:.3f} | {ours / theirs:.2f}"
                print(f"| {peer.name} | {size:,} | {figures} |")


def round_trip(peer, request):
    functions = FUNCTIONS[peer.format]
    return best(
        lambda: functions.to_messages(functions.from_context(request)), lambda: peer.round_trip(request)
    )


def fit_with_budget(name):
    budget = tba.TokenBudget(WINDOW, cache=True)
    return lambda request: budget.fit(request, format=name)


def fit_with_manager(name):
    """This is the path of the middleware, the proxy and `attach`, with no client."""
    manager = tba.BudgetManager(WINDOW)
    return lambda request: manager._begin(request, name).run(lambda step: Answer(200, REPLIES[name]))


def loop(fitter, name, size):
    """Return a job that fits a list at each turn, as it grows to this many messages."""
    request = in_format(name, workloads.request(size))
    messages = request["messages"]
    ends = [at for at, message in enumerate(messages) if message["role"] == "assistant"]

    def job():
        fit = fitter(name)
        for end in ends:
            fit({**request, "messages": messages[:end]})

    return job


def loops(sizes):
    print(f"\n| A loop, ms a turn | Messages | {' | '.join(REPLIES)} |\n|---|---|---|---|---|")
    for title, fitter in (("`budget.fit`", fit_with_budget), ("The manager", fit_with_manager)):
        for size in sizes:
            times = best(*(loop(fitter, name, size) for name in REPLIES))
            print(f"| {title} | {size:,} | {' | '.join(f'{each * 2e3 / size:.2f}' for each in times)} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", tba.formats.LossWarning)
    chosen = [int(size) for size in sys.argv[1:]] or [10, 100, 600]
    round_trips(chosen)
    loops(chosen)

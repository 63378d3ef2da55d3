"""Times us beside the peers in one run. Usage: python benchmarks/speed.py [RECORDINGS] [--scale N]

Needs the `peers` and `test` extras. Each figure is the best of several runs, taken in turn.
"""

import argparse
import compileall
import gc
import subprocess
import sys
import timeit
from pathlib import Path

import httpx2
import recorded
import workloads
from anthropic.lib.streaming._beta_messages import accumulate_event

import token_budget_anthropic as tba
from token_budget_anthropic.harness.peers import LangChain

WINDOW = 180_000
OUR_START = """
from token_budget_anthropic import TokenBudget, to_anthropic_messages
budget = TokenBudget(200_000, 4096)
budget.add_message("system", "You are a helpful assistant.", pinned=True)
budget.add_message("user", "What is the weather in Paris?")
to_anthropic_messages(budget.get_context())
"""
PEER_START = """
from langchain_core.messages import HumanMessage, SystemMessage, trim_messages
from langchain_core.messages.utils import count_tokens_approximately
messages = [SystemMessage("You are a helpful assistant."), HumanMessage("What is the weather in Paris?")]
trim_messages(messages, max_tokens=195_904, token_counter=count_tokens_approximately)
"""


def agent_loop(peer, turns, marked=False, own_list=False):
    """`marked` puts a cache marker on every result. With `own_list`, the budget follows the app's list."""
    first, script = workloads.request(0), list(workloads.exchanges(turns))
    for _, answer in script if marked else ():
        for block in answer["content"] if isinstance(answer["content"], list) else ():
            block["cache_control"] = {"type": "ephemeral"}
    sizes = []  # a real reply brings its usage, so the first run notes some for the others

    def store(budget, turn, reply):
        if turn == len(sizes):
            sizes.append((budget.get_context().tokens_used, budget.estimate_before_add(reply)))
        usage = {"input_tokens": sizes[turn][0], "output_tokens": sizes[turn][1]}
        tba.from_anthropic_response({**reply, "usage": usage}, budget)

    def holding():
        budget = tba.TokenBudget(WINDOW, model=workloads.MODEL)
        for message in tba.from_anthropic_context(first):
            budget.add_message(**message)
        for turn, (reply, answer) in enumerate(script):
            tba.to_anthropic_messages(budget.get_context())
            store(budget, turn, reply)
            budget.add_message(**answer)

    def following():
        budget, messages = tba.TokenBudget(WINDOW), first["messages"][:]
        for turn, (reply, answer) in enumerate(script):
            budget.fit({**first, "messages": messages})
            store(budget, turn, reply)
            messages += [reply, answer]

    def theirs():
        history = peer.build([{"role": "system", "content": first["system"]}, *first["messages"]])
        for pair in script:
            if peer.tokens(history) > WINDOW:
                history = peer.trim(history[:2], history[2:], int(0.6 * WINDOW))
            peer.request(history)
            history += peer.build(pair)

    return following if own_list else holding, theirs


def fit(peer, messages):
    request = workloads.request(messages)
    return lambda: tba.fit_request(request, WINDOW), lambda: peer.fit(request, WINDOW - 4096, [])


def round_trip(peer, messages):
    request = workloads.request(messages)
    return lambda: tba.to_anthropic_messages(tba.from_anthropic_context(request)), lambda: peer.round_trip(
        request
    )


def streams(folder):
    recordings = [recorded.events(exchange) for exchange in recorded.exchanges(folder) if exchange["sse"]]
    headers = httpx2.Headers()

    def ours():
        for events in recordings:
            tba.from_anthropic_stream(events, tba.TokenBudget())

    def theirs():
        for events in recordings:
            message, buffers = None, {}
            for event in events:
                if event["type"] != "ping":
                    message = accumulate_event(
                        event=event, current_snapshot=message, json_bufs=buffers, request_headers=headers
                    )

    return ours, theirs


def start():
    compileall.compile_dir(Path(tba.__file__).parent, quiet=1)  # as pip has done for the peer
    return [
        lambda code=code: subprocess.run([sys.executable, "-c", code], check=True)
        for code in (OUR_START, PEER_START)
    ]


def best(jobs):
    """Return each job's shortest time in milliseconds. They take turns, three runs at a time."""
    times = [[] for _ in jobs]
    while len(times[0]) < 6 or (sum(map(sum, times)) < 4 and len(times[0]) < 60):
        for job, taken in zip(jobs, times, strict=True):
            gc.collect()  # so that neither pays for the other's garbage
            taken += timeit.repeat(job, setup=gc.enable, number=1, repeat=3)
    return [1000 * min(taken) for taken in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="?", type=Path, help="a folder of recorded exchanges")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the turns and the messages")
    args = parser.parse_args()
    peer = LangChain()
    turns, short, *lengths = (int(size * args.scale) for size in (600, 2_000, 100, 1_000, 10_000))
    jobs = {
        f"Agent loop, {turns:,} turns": agent_loop(peer, turns),
        "The same, every result marked": agent_loop(peer, turns, marked=True),
        "The same, through budget.fit": agent_loop(peer, turns, own_list=True),
        **{f"fit_request, {length:,} messages": fit(peer, length) for length in lengths},
        f"Round trip, {short:,} messages": round_trip(peer, short),
        **({"Recorded streams": streams(args.recordings)} if args.recordings else {}),
        "New process to first request": start(),
    }
    print(f"{'job':32} {'ours, ms':>10} {'peer, ms':>10} {'ratio':>7}")
    for name, pair in jobs.items():
        ours, theirs = best(pair)
        print(f"{name:32} {ours:10.1f} {theirs:10.1f} {theirs / ours:6.1f}x")


if __name__ == "__main__":
    main()

"""A log with any one value replaced gets a result or a message, never a traceback."""

import json
import random

import pytest
from build import th
from runs import run
from test_files import EXCHANGES, REPLY, REQUEST, SESSION

JUNK = [None, True, -1, 10**400, 1.5, float("nan"), "", "x\ud800", [], [None], [[]], {}, {"type": []}]
COMMANDS = [["explain"], ["replay", "--window", 2500], ["lint"], ["count"]]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def logs():
    clock = run(lambda _: lambda turn, _: {"system": f"{turn}" + "rules " * 400}, turns=3, size=20)
    yield clock.log
    yield [entry["response"] for entry in clock.log]
    yield run(turns=3, thinking=[th()], size=400).log
    yield SESSION
    yield [json.loads(EXCHANGES["har"]), json.loads(EXCHANGES["Bedrock's log"])]
    yield [{"messages": REQUEST["messages"], "replies": [{"index": 1, "usage": REPLY["usage"], "time": 1}]}]
    yield [*REQUEST["messages"], REPLY]


@pytest.mark.parametrize("rounds", [1, pytest.param(40, marks=pytest.mark.slow)])
def test_a_damaged_log_gives_no_traceback(cli, rounds):
    rng = random.Random(rounds)
    for text in map(json.dumps, logs()):
        for _ in range(rounds):
            records = json.loads(text)
            holder, key = rng.choice([*places(records)])
            holder[key] = rng.choice(JUNK)
            for command in COMMANDS:
                result = cli(*command, input="\n".join(map(json.dumps, records)))
                assert result.stderr.startswith("error: ") if result.exit_code == 2 else result.stdout

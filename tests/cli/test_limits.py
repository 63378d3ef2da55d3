"""Input past a limit is refused, in a process whose memory and processor time are capped."""

import subprocess
import sys

import pytest
from build import A, U, budget_of, res, sent, use

from token_budget_anthropic import TokenBudget

resource = pytest.importorskip("resource")

PROGRAM = """
import token_budget_anthropic as tba
{}
call = {{"type": "tool_use", "id": "a", "name": "read", "input": {{"x": value}}}}
result = {{"type": "tool_result", "tool_use_id": "a", "content": [{{"type": "x", "x": value}}]}}
for role, block in (("assistant", call), ("user", result)):
    request = {{"messages": [{{"role": role, "content": [block]}}]}}
    for attempt in (
        lambda: tba.TokenBudget().add_message(role, [block]),
        lambda: tba.from_anthropic_context(request),
        lambda: tba.fit_request(request),
    ):
        try:
            attempt()
        except tba.InputError as error:
            print(len(str(error)) < 500, error.problem)
"""


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.mark.parametrize(
    ("setup", "problem"),
    [
        ("value = []; value += [value, value]", "contains itself"),
        (
            "value = [{'type': 'tool_result', 'tool_use_id': 'a'}]; value[0]['content'] = value",
            "contains itself",
        ),
        ("value = []\nfor _ in range(100_000): value = [value]", "200 levels"),
        ("value = [0] * 1000\nfor _ in range(9): value = [value] * 1000", "2,000,000"),
    ],
    ids=["cycle", "cycle of blocks", "deep", "shared parts"],
)
def test_a_value_past_a_limit_is_refused(setup, problem):
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(setup)], preexec_fn=capped, capture_output=True, text=True
    )
    assert [line.startswith("True") and problem in line for line in run.stdout.splitlines()] == [True] * 6, (
        run.stderr
    )


def test_a_value_just_inside_the_limit_works_everywhere():
    value = "x"
    for _ in range(180):
        value = {"a": value}
    messages = [U("Go."), A(use("a", input=value)), U(res("a"))]
    assert sent(TokenBudget.deserialize(budget_of(*messages).serialize())) == messages

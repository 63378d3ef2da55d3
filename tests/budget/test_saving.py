import copy
import json

import jsonschema
import pytest
from build import U, blocks_in, budget_of, sent, text, th
from conftest import ROOT

from token_budget_anthropic import (
    InputError,
    TokenBudget,
    from_anthropic_response,
    load_specs,
    strategies,
    to_anthropic_messages,
)


def format_1():
    """The file stands for what users have stored. It must never be regenerated."""
    return json.loads((ROOT / "tests/data/budget-format-1.json").read_bytes())


def test_a_budget_saved_in_format_1_builds_the_request_that_its_release_built():
    expected = json.loads((ROOT / "tests/data/budget-format-1-request.json").read_bytes())
    budget = TokenBudget.deserialize(format_1())
    for each in (budget, TokenBudget.deserialize(budget.serialize())):
        assert to_anthropic_messages(each.get_context()) == expected


def test_what_is_saved_matches_the_published_schema():
    schema = json.loads((ROOT / "spec/schemas/budget.json").read_bytes())
    jsonschema.validate(TokenBudget.deserialize(format_1()).serialize(), schema)


def test_a_budget_saved_in_format_1_opens_whole():
    budget = TokenBudget.deserialize(format_1())
    messages = budget.get_messages()
    assert (len(messages), budget.max_tokens, budget.reserve, budget.model) == (
        15,
        2600,
        100,
        "claude-opus-5-6",
    )
    assert (messages[1].name, messages[1].priority, messages[1].metadata) == ("harbour", 2, {"ticket": 7})
    assert messages[-2].content[0]["result"] == {"metres": 4.2}
    assert [message.id for message in budget.recover()] == [
        "t0",
        "msg_4",
        "t1",
        "msg_6",
        "t2",
        "t3",
        "msg_12",
    ]
    from_anthropic_response({"content": [th("s6"), text("Done.")]}, budget)
    request = sent(budget)
    assert [block["signature"] for block in blocks_in(request, "thinking")] == ["s4", "s5", "s6"]
    assert request[-4]["content"][1]["citations"][0]["document_index"] == 0
    assert request[-1] == U("Meanwhile.")


@pytest.mark.parametrize(
    ("name", "value"), [("strategy", strategies.priority()), ("tokenizer", len), ("specs", load_specs())]
)
def test_what_is_not_saved_must_be_given_again(name, value):
    state = budget_of(U("Hi."), **{name: value}).serialize()
    with pytest.raises(InputError, match=f"pass {name}= again"):
        TokenBudget.deserialize(state)
    assert TokenBudget.deserialize(state, **{name: value}).serialize() == state


def test_options_override_what_was_saved():
    assert TokenBudget.deserialize(TokenBudget(1000).serialize(), max_tokens=2000).max_tokens == 2000


@pytest.mark.parametrize(
    ("damage", "path"),
    [
        (json.dumps, "state"),
        (lambda state: {**state, "format": 4}, "state.format"),
        (lambda state: {**state, "messages": state["messages"] * 2}, "state.messages"),
        (
            lambda state: {**state, "messages": [{**state["messages"][0], "content": [{}]}]},
            "state.messages[0].content[0].type",
        ),
        (lambda state: {**state, "lessons": {**state["lessons"], "misses": -1}}, "state.lessons.misses"),
        (lambda _: {**format_1(), "live": []}, "state.changes"),
        (lambda _: {**format_1(), "messages": []}, "state.live[0]"),
    ],
)
def test_damage_is_named(damage, path):
    with pytest.raises(InputError) as caught:
        TokenBudget.deserialize(damage(budget_of(U("Hi.")).serialize()))
    assert caught.value.path == path


def test_a_deep_copy_goes_its_own_way():
    budget = budget_of(U("Hi."), tokenizer=len)
    fork, context = copy.deepcopy((budget, budget.get_context()))
    fork.add_message("assistant", "Hello.")
    assert budget.get_messages() == copy.deepcopy(context.messages) == fork.get_messages()[:1]


@pytest.mark.parametrize("kind", ["holding", "following"])
def test_a_budget_saved_in_format_2_opens_whole_and_builds_the_same_request(kind):
    """The file stands for what users have stored. It must never be regenerated."""
    saved = json.loads((ROOT / "tests/data/budget-format-2.json").read_bytes())[kind]
    budget = TokenBudget.deserialize(saved["state"])
    again = budget.serialize()
    assert all(again[key] == saved["state"][key] for key in ("messages", "sizes", "spent"))
    assert len(again["cuts"]) == len(saved["state"]["cuts"]) and budget.recover()
    request = budget.fit(saved["list"]) if saved["list"] else to_anthropic_messages(budget.get_context())
    assert request == saved["request"]

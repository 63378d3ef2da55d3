import json
from collections import OrderedDict
from enum import StrEnum

import pydantic
import pytest
from anthropic import NOT_GIVEN, omit
from anthropic.types import Message, TextBlock, ToolUseBlock
from build import A, S, U, budget_of, image, request, res, sent, text, th, use

from token_budget_anthropic import (
    InputError,
    TokenBudget,
    fit_request,
    from_anthropic_context,
    from_anthropic_response,
    repair_request,
    to_anthropic_messages,
)


def wire(role, content, **more):
    """Return what one message is sent as, which must be the same whether or not it was stored."""
    message = {"role": role, "content": content, **more}
    stored = TokenBudget().add_message(**message)
    assert (
        to_anthropic_messages([stored])
        == to_anthropic_messages([message])
        == to_anthropic_messages([stored.to_dict()])
    )
    return to_anthropic_messages([message])["messages"][0]["content"]


def test_calls_and_results_are_respelled_and_linked():
    call, result = from_anthropic_context(request(A(use("a"), use("b")), U(res("b"), res("a"))))
    assert call["id"] == "a"
    assert call["content"][1] == {
        "type": "tool_call",
        "id": "b",
        "name": "read",
        "arguments": {"path": "a.py"},
    }
    assert (result["role"], result["tool_call_id"]) == ("tool", "b")
    assert result["content"][0] == {"type": "tool_result", "tool_use_id": "b", "result": "ok"}


def test_a_call_id_that_is_taken_is_not_the_message_id():
    budget = TokenBudget()
    ids = [from_anthropic_response({"content": [use("a")]}, budget).id for _ in range(2)]
    assert ids[0] == "a" != ids[1]


@pytest.mark.parametrize(
    "result", [{"temp": "22°C"}, [1, 2], [], None, 7, False, [{"type": "file"}], [{"type": "text"}]]
)
def test_a_result_that_is_neither_text_nor_blocks_is_sent_as_json(result):
    block = {"type": "tool_result", "tool_use_id": "a", "result": result}
    assert json.loads(wire("tool", [block])[0]["content"]) == result
    assert TokenBudget().add_message("tool", [block]).content == [block]


def test_a_users_unknown_block_becomes_text_but_an_assistants_stays():
    odd = {"type": "made_up_clip", "id": 7}
    assert wire("user", [odd]) == [text(json.dumps(odd))]
    assert wire("tool", [res("a", [text("x"), odd])]) == [res("a", [text("x"), text(json.dumps(odd))])]
    assert wire("assistant", [odd]) == [odd]


@pytest.mark.parametrize(
    "messages",
    [
        [A({"type": "tool_call", "id": "new"})],
        [A(use("a", arguments="new")), U({"type": "tool_result", "tool_use_id": "a", "result": "new"})],
        [U(res("a", []), res("b", None), res("c"))],
        [U("x"), {"role": "system", "output_config": {"effort": "low"}}, {**U("y"), "new": [1]}],
        [U(res("a")), S("Between."), U(res("b")), U(res("c"), "typed"), A()],
    ],
)
def test_an_odd_request_comes_back_equal(messages):
    budget = TokenBudget.deserialize(json.loads(json.dumps(budget_of(*messages).serialize())))
    assert to_anthropic_messages(budget.get_messages()) == {"messages": messages}
    assert to_anthropic_messages(from_anthropic_context({"messages": messages})) == {"messages": messages}


def test_a_tool_message_may_be_just_its_content():
    assert wire("tool", "Sunny", tool_call_id="a") == [res("a", "Sunny")]
    assert wire("tool", [text("Map:"), image()], tool_call_id="a") == [res("a", [text("Map:"), image()])]


def test_adjacent_tool_messages_are_one_turn_however_often_the_context_is_read():
    budget = budget_of(U("Go."), A(use("a"), use("b")))
    for id in "ab":
        budget.add_message("tool", "ok", tool_call_id=id)
        last = sent(budget)
    assert last[2:] == [U(res("a"), res("b"))]


def test_system_messages_are_joined():
    texts = [{"role": "system", "content": "One."}, U("Hi."), {"role": "system", "content": "Two."}]
    assert to_anthropic_messages(texts) == {"system": "One.\n\nTwo.", "messages": [U("Hi.")]}
    marked = text("Three.", cache_control={"type": "ephemeral"})
    assert to_anthropic_messages([*texts, S(marked)])["system"] == [text("One."), text("Two."), marked]
    assert from_anthropic_context({"system": "One.", "messages": []}) == [{**texts[0], "pinned": True}]


def test_sdk_objects_and_other_mappings_are_understood():
    class Kind(StrEnum):
        TEXT = "text"

    class Own(pydantic.BaseModel):
        type: str = "text"
        text: str

    call = ToolUseBlock(type="tool_use", id="a", name="read", input={"path": "a.py"}, caller=None)
    blocks = (
        TextBlock(type="text", text="x"),
        OrderedDict(text("y")),
        {"type": Kind.TEXT, "text": "z"},
        Own(text="w"),
    )
    assert wire("assistant", [*blocks, call]) == [*map(text, "xyzw"), use("a")]
    reply = Message.construct(type="message", role="assistant", id="msg_1", content=[use("a")])
    assert fit_request(request(U("Go."), reply, U(res("a"))))["messages"][1] == A(use("a"))


def test_the_sdks_markers_for_absent_arguments_are_left_out():
    assert fit_request(request(U("Go."), system=NOT_GIVEN, tools=omit)) == request(U("Go."))


def scribble(value):
    if isinstance(value, dict | list):
        for item in list(value.values() if isinstance(value, dict) else value):
            scribble(item)
        value.clear()


def test_nothing_is_shared_with_the_caller():
    def conversation():
        return [
            U(text("Go.")),
            A(th(), use("a")),
            U(res("a", [text("ok")])),
            {**S("Now."), "new": {"a": [1]}},
        ]

    imported, tools, metadata = (
        from_anthropic_context({"messages": conversation()}),
        [{"name": "read"}],
        {"a": [1]},
    )
    budget = TokenBudget(tools=tools)
    budget.add_message("system", [text("Be brief.")], metadata=metadata)
    stored = [budget.add_message(**message) for message in imported]
    context = budget.get_context()
    before = json.dumps(budget.serialize())
    handed = [[m.content, m.metadata, m.to_dict()] for m in stored + context.messages]
    scribble([imported, tools, metadata, handed, budget.tools, budget.serialize(), context.messages])
    scribble([to_anthropic_messages(context), to_anthropic_messages(stored), budget.get_messages()])
    with pytest.raises(AttributeError):
        stored[0].pinned = True
    assert json.dumps(budget.serialize()) == before
    assert to_anthropic_messages(context) == {"system": [text("Be brief.")], "messages": conversation()}


@pytest.mark.parametrize("function", [from_anthropic_context, repair_request, fit_request])
def test_a_request_is_copied(function):
    given = request(
        U(text("Go.")), A(use("a")), U(res("a", [text("ok")])), tools=[{"name": "read"}], metadata={"a": "b"}
    )
    before = json.dumps(given)
    scribble(function(given))
    assert json.dumps(given) == before


@pytest.mark.parametrize(
    ("message", "path"),
    [
        ({"role": "robot", "content": "x"}, "role"),
        ({"role": "user", "content": None}, "content"),
        ({"role": "user", "content": text("x")}, "content"),
        ({"role": "user", "content": [text("x"), "y"]}, "content[1]"),
        (U({"text": "x"}), "content[0].type"),
        (U(text(7)), "content[0].text"),
        (A({"type": "tool_call", "id": "a", "name": "read"}), "content[0].arguments"),
        (A(use("a", input={"when": {1.5j}})), "content[0].input.when"),
        (A(use("a", input={"x": float("nan")})), "content[0].input.x"),
        (U(res("a", result="both")), "content[0]"),
        ({"role": "tool", "content": "x"}, "tool_call_id"),
        (S(image()), "content[0].type"),
        ({**U("x"), "id": "first"}, "id"),
        ({**U("x"), "pinned": "yes"}, "pinned"),
        ({**U("x"), "priority": None}, "priority"),
        ({**U("x"), "metadata": {"at": object()}}, "metadata.at"),
    ],
)
def test_bad_input_names_its_path_and_changes_nothing(message, path):
    budget = TokenBudget()
    budget.add_message("user", "Hi.", id="first")
    before = budget.serialize()
    with pytest.raises(InputError) as caught:
        budget.add_message(**message)
    assert caught.value.path == path
    assert str(caught.value).startswith(path)
    assert budget.serialize() == before


def test_a_key_that_would_be_lost_is_refused():
    with pytest.raises(InputError, match=r"messages\[1\].tool_calls"):
        to_anthropic_messages([U("x"), {**A("y"), "tool_calls": []}])

"""What a cut leaves of a request in OpenAI's format must suit the servers that took the whole."""

import json
import re
from itertools import pairwise

import pytest
from build import A, U, prose

import token_budget_anthropic as tba
from token_budget_anthropic.formats import openai

CLAUDE = "anthropic/claude-sonnet-4.5"


def roles(messages):
    return "".join(message["role"][0] for message in messages)


def alternates(messages):
    return all(one != other for one, other in pairwise(roles(messages)))


def chat(turns):
    pairs = [(U(f"Question {n}. {prose(300, n)}"), A(prose(100, n))) for n in range(turns)]
    return [message for pair in pairs for message in pair][:-1]


def as_cached(messages):
    """Return what a prompt cache compares: a marker is no change, nor is a string that became a part."""
    contents = (message["content"] for message in messages)
    return [[each] if type(each) is str else [part["text"] for part in each] for each in contents]


@pytest.mark.parametrize("model", ["gemma-3-27b-it", CLAUDE])
def test_a_chat_alternates_after_cuts_and_its_prefix_changes_only_at_them(model):
    budget, history, last = tba.TokenBudget(4000, cache=True), chat(30), []
    changes, cuts = set(), set()
    budget.on("eviction", lambda _: cuts.add(end))
    for end in range(1, len(history) + 1, 2):
        sent = budget.fit({"model": model, "messages": history[:end]}, format="openai")["messages"]
        assert alternates(sent) and as_cached(sent)[-1][-1].endswith(history[end - 1]["content"])
        assert model == CLAUDE or type(sent[0]["content"]) is str
        if as_cached(sent[: len(last)]) != as_cached(last):
            changes.add(end)
        last = sent
    assert changes == cuts and len(cuts) > 1


@pytest.mark.parametrize("dropped", ["user", "assistant"])
def test_so_does_a_context_whatever_was_left_out(dropped):
    budget, history = tba.TokenBudget(model="gpt-5"), [*chat(3), U("And one more thing.")]
    stored = [budget.add_message(**message) for message in openai.from_context({"messages": history})]
    budget.remove_message(stored[2 if dropped == "user" else 1].id)
    assert roles(openai.to_messages(budget.get_context())["messages"]) == "uauu"


def test_the_app_s_own_neighbours_stay_apart_through_a_cut():
    history = [{"role": "system", "content": "Be brief."}, *chat(30), U("And?"), U("And?")]
    sent = tba.fit_request({"model": "gemma-3", "messages": history}, 4000, format="openai")["messages"]
    assert sent[-3:] == history[-3:] and alternates(sent[:-2]) and len(sent) < 30


def test_a_merged_message_says_who_wrote_each_piece():
    history = [U("Go.") | {"name": "ada"}, A(""), U("Stop.") | {"name": "bob"}]
    (sent,) = tba.repair_request({"model": CLAUDE, "messages": history}, format="openai")["messages"]
    assert sent == U({"type": "text", "text": "ada: Go."}, {"type": "text", "text": "bob: Stop."})


def test_a_cut_puts_no_user_message_right_after_a_result():
    history = [U("Go.")]
    for n in range(25):
        call = {"type": "function", "id": f"c{n}", "function": {"name": "f", "arguments": "{}"}}
        history.append(A("") | {"reasoning_content": prose(500, n), "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": f"c{n}", "content": prose(500, n)})
    sent = tba.fit_request({"model": "magistral-medium", "messages": history}, 6000, format="openai")
    assert "tau" in roles(sent["messages"]) and "tu" not in roles(sent["messages"])


def old_exchange(n, arguments, result):
    call = {"name": f"f{n % 2}", "arguments": json.dumps({"n": n, "x": prose(arguments, n)})}
    answer = {"role": "function", "name": call["name"], "content": f"Output {n}. {prose(result, n)}"}
    return [{"role": "assistant", "content": None, "function_call": call}, answer]


@pytest.mark.parametrize(("arguments", "result"), [(500, 2), (2, 500), (2, 9000)])
def test_old_function_calls_are_cut_with_their_results(arguments, result):
    budget, history = tba.TokenBudget(4000), [U("Go.")]
    for n in range(20):
        history += old_exchange(n, arguments, result)
        sent = budget.fit({"model": "gpt-4o", "messages": history}, format="openai")["messages"]
        assert roles(sent).count("f") == roles(sent).count("af") == roles(sent).count("a") > 0
        for call, answer in pairwise(sent):
            if answer["role"] == "function":
                assert call in history and answer["name"] == call["function_call"]["name"]
                assert answer.keys() == {"role", "name", "content"} and type(answer["content"]) is str
        assert sent[-1]["content"].startswith(f"Output {n}.")
    assert re.search(r"msg_\d+ called f", str(sent)) and not re.search(r"msg_\d+ user", str(sent))


def test_function_messages_that_do_not_name_their_call_go_as_they_came():
    call, answer = old_exchange(0, 2, 2)
    request = {"model": "gpt-4o", "messages": [U("Go."), answer, call, answer | {"name": "g"}, answer]}
    assert tba.fit_request(request, 4000, format="openai") == request


def test_a_picture_keeps_its_detail_when_its_message_is_changed():
    picture = {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}}
    request = {"model": "gpt-4o", "messages": [U("\ud800", picture)]}
    assert tba.fit_request(request, 500, format="openai")["messages"][0]["content"][1] == picture

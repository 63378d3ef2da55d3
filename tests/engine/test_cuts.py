"""Cuts of conversations with less usual shapes, through both entry points."""

import json

import pytest
from build import (
    BINDING,
    MANUAL,
    NON_BINDING,
    A,
    S,
    U,
    blocks_in,
    budget_of,
    doc,
    found,
    image,
    loop,
    prose,
    request,
    res,
    search,
    sent,
    text,
    th,
    use,
)

from token_budget_anthropic import TokenBudget, fit_request, from_anthropic_response, strategies

COMPACTION = {"type": "compaction", "content": "So far: tides."}


def test_results_that_only_code_reads_cost_nothing_and_stay_whole(fit):
    code = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
    caller = {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}
    output = {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": {}}
    history = [
        U("Task."),
        *loop(3),
        A(code, use("a", caller=caller)),
        U(res("a", prose(50_000))),
        A(output, "x"),
        U("More."),
    ]
    assert fit(*history, window=3000, judge=None) == history


def test_hidden_system_text_costs_nothing(fit):
    reminder = {**S(prose(300)), "clear_at": "next_user_message"}
    history = [message for n in range(30) for message in (U(f"Question {n}?"), reminder, A("Yes."))] + [
        U("Last?")
    ]
    assert fit(*history, window=3000, model="claude-opus-5") == history


def test_overlapping_calls_do_not_chain_the_whole_conversation_together(fit):
    history = [U("Task.")]
    for n in range(40):
        answer = [found(f"srvtoolu_{n - 1}", 1500)] if n else []
        history += [A(*answer, search(f"srvtoolu_{n}"), use(f"t{n}")), U(res(f"t{n}"))]
    history += [A(found("srvtoolu_39"), "Done."), U("More.")]
    assert fit(*history, window=6000)[-6:] == history[-6:]


@pytest.mark.parametrize(
    "part",
    [doc, lambda words: {"type": "search_result", "source": "s", "title": "t", "content": [text(words)]}],
)
def test_a_huge_document_in_a_result_keeps_its_head_and_tail(fit, part):
    last = fit(U("Task."), A(use("a")), U(res("a", [part(f"HEAD {prose(30_000)} TAIL")])), window=5000)[-1]
    assert all(word in json.dumps(last) for word in ("HEAD", "left out", "TAIL"))


def test_what_the_user_attached_stays_with_what_they_typed(fit):
    attached = [doc("The spec."), image(), text("Follow this.")]
    opening = [U(doc("Background.")), U("Task.")]
    messages = fit(
        *opening, A(use("a")), U(res("a"), *attached), *loop(40), A("Done."), U("More."), window=5000
    )
    assert messages[:2] == opening
    assert attached in [message["content"][-3:] for message in messages]


def test_both_messages_of_the_first_task_outlast_plain_chat(fit):
    chat = [message for n in range(1, 40) for message in (A(prose(200, n)), U(f"Question {n}?"))]
    assert fit(U("Background."), U("Task."), *chat, window=3000)[:2] == [U("Background."), U("Task.")]


def test_an_oversized_call_goes_once_the_user_has_typed_again(fit):
    messages = fit(
        U("Task."), A(use("a", input={"text": prose(9000)})), U(res("a")), U("Go on."), window=3000
    )
    assert (messages[0], messages[-1], blocks_in(messages, "tool_use")) == (U("Task."), U("Go on."), [])


def test_a_blank_user_turn_keeps_its_stand_in_once_it_is_answered(fit):
    history = [U("Task."), A("Shall I?"), U("")]
    assert fit(*history, A(th(), use("a")), U(res("a")))[:3] == fit(*history)


def test_a_mend_inside_a_reply_makes_its_later_thinking_stale(fit):
    messages = fit(U("Task."), A(th("1"), search(), th("2"), use("a")), U(res("a"), "Stop."), model=BINDING)
    assert messages[1] == A(use("a"))


def test_thinking_stays_out_when_compaction_follows_a_cut():
    history = [U("Task."), *loop(40), A(COMPACTION, th(), use("a")), U(res("a"))]
    assert blocks_in(fit_request(request(*history, model=BINDING), 4000)["messages"], "thinking") == []


def test_a_summary_goes_where_the_model_still_reads():
    summarize = strategies.summarize(lambda _: "Gist.")
    messages = sent(
        budget_of(U("Task."), A(COMPACTION, "x"), U("Go."), *loop(40), max_tokens=4000, strategy=summarize)
    )
    assert "Gist." in json.dumps(messages[messages.index(A(COMPACTION, "x")) + 1])


@pytest.mark.parametrize("model", [NON_BINDING, MANUAL])
def test_reminders_beside_results_do_not_make_cuts_frequent(model):
    history, before, cuts = [U("Task."), A(th(), use("first")), U(res("first"))], [], 0
    for n in range(120):
        history += [A(use(f"t{n}")), U(res(f"t{n}", prose(400)), *["Reminder."] * (n % 2))]
        messages = fit_request(request(*history, model=model), 15_000)["messages"]
        cuts, before = cuts + (messages[: len(before)] != before), messages
    assert 3 < cuts < 16


def test_a_note_that_is_committed_dropped_and_written_again_can_be_saved():
    budget = budget_of(U("Task."), *loop(30), max_tokens=4000)
    budget.get_context()
    budget.commit()
    for more in (
        [A(prose(1500)), U("Next."), *loop(15, start=30)],
        [A(prose(1200)), U("Again."), A(prose(1200)), U("More.")],
    ):
        for message in more:
            budget.add_message(**message)
        context = budget.get_context()
    assert context.messages[1].id == "msg_1+gap"
    assert TokenBudget.deserialize(budget.serialize()).get_context() == context


@pytest.mark.parametrize("saved", [False, True])
def test_usage_counts_after_an_edit_made_while_the_reply_was_on_its_way(saved):
    budget = budget_of(U("Task."), model=NON_BINDING)
    budget.get_context()
    budget.edit_message("msg_1", prose(1000))
    budget = TokenBudget.deserialize(budget.serialize()) if saved else budget
    from_anthropic_response({"content": [text("Yes.")], "usage": {"input_tokens": 20_000}}, budget)
    assert budget.stats().tokens_used == pytest.approx(20_950, abs=50)

"""Faults that people hit with other trimmers. Those about cuts and mends run through both entry points."""

import json

import pydantic
import pytest
from anthropic.types import Message
from build import (
    BINDING,
    MANUAL,
    NON_BINDING,
    A,
    U,
    blocks_in,
    budget_of,
    citation,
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
    web_citation,
)
from server import Refused, Server

from token_budget_anthropic import (
    BudgetExceededError,
    InputError,
    TokenBudget,
    count_request_tokens,
    fit_request,
    from_anthropic_error,
    from_anthropic_response,
    strategies,
    to_anthropic_messages,
)

MARK = {"type": "ephemeral"}


@pytest.mark.parametrize("window", range(600, 3000, 300))
def test_a_call_and_its_result_stay_or_go_together(fit, window):
    messages = fit(U("Task."), *loop(12), A("Done."), U("More."), window=window)
    calls = [block["id"] for block in blocks_in(messages, "tool_use")]
    assert blocks_in(messages, "tool_result") == [res(id, prose(200, id)) for id in calls]  # and no stand-in
    assert "Result of tool call" not in json.dumps(messages)


def test_a_request_with_room_is_unchanged(fit):
    assert fit(U("Task."), *loop(1)) == [U("Task."), *loop(1)]


def test_a_long_loop_keeps_its_task_and_is_cut_between_exchanges(fit):
    history = loop(200)
    task, note, *kept = fit(U("Task."), *history, window=5000)
    assert task == U("Task.")
    assert "removed" in json.dumps(note)
    assert len(kept) > 10
    assert kept == history[-len(kept) :]


@pytest.mark.parametrize("beside_the_result", [False, True])
def test_an_instruction_typed_mid_loop_stays(fit, beside_the_result):
    middle = [
        A(use("x")),
        *([U(res("x"), "Never touch X.")] if beside_the_result else [U(res("x")), U("Never touch X.")]),
    ]
    messages = fit(
        U("Task."),
        *loop(20),
        *middle,
        *loop(90, start=20),
        A("Done."),
        U("Go on."),
        *loop(90, start=110),
        window=5000,
    )
    assert "Never touch X." in json.dumps(messages)


def test_an_unanswered_call_gets_an_error_result(fit):
    messages = fit(U("Go."), A(use("a"), use("b")), U(res("a")), U("stop"))
    kept, added = messages[2]["content"]
    assert (kept, messages[3]) == (res("a"), U("stop"))
    assert (added["tool_use_id"], added["is_error"]) == ("b", True)
    assert "interrupted" in added["content"]


def test_results_come_first(fit):
    assert fit(U("Go."), A(use("a")), U(text("Also:"), res("a")))[2] == U(res("a"), "Also:")
    assert fit(U("Go."), A(use("a")), U("Also:"), U(res("a")))[2:] == [U(res("a"), "Also:")]


def test_a_repeated_id_is_renamed_with_its_result(fit):
    _, calls, results = fit(U("Go."), A(use("a"), use("a")), U(res("a", "first"), res("a", "second")))
    ids = [call["id"] for call in calls["content"]]
    assert results == U(res(ids[0], "first"), res(ids[1], "second"))
    assert ids[0] == "a" != ids[1]


def test_the_exchange_that_opens_a_manual_thinking_loop_stays(fit):
    opener = [A(th(), use("a")), U(res("a"))]
    messages = fit(
        U("Old."), *loop(30), A("Done."), U("Task."), *opener, *loop(60, start=30), window=4000, model=MANUAL
    )
    replies = [
        message for message in messages[messages.index(U("Task.")) :] if message["role"] == "assistant"
    ]
    assert replies[0] == opener[0]
    assert len(replies) < 30


@pytest.mark.parametrize("model", [BINDING, NON_BINDING, MANUAL])
@pytest.mark.parametrize(
    "reply", [A(th("1"), "Then:", th("2"), use("a")), A(th("1"), search(), found(), th("2"), use("a"))]
)
def test_the_latest_reply_goes_back_verbatim(fit, model, reply):
    assert fit(U("Go."), reply, U(res("a")), model=model)[1] == reply


def test_thinking_that_a_cut_made_stale_is_left_out(fit):
    history = [U("Task."), *loop(30), A(th(), use("a")), U(res("a"))]
    assert fit(*history, window=3000, model=BINDING)[-2] == A(use("a"))
    assert fit(*history, window=3000, model=NON_BINDING)[-2] == history[-2]


def test_stale_thinking_is_left_out_for_good():
    budget = budget_of(U("Task."), *loop(30), A(th(), use("a")), U(res("a")), max_tokens=3000, model=BINDING)
    budget.get_context()
    budget.max_tokens, budget.model = 100_000, NON_BINDING
    assert blocks_in(sent(TokenBudget.deserialize(budget.serialize())), "thinking") == []


def test_after_a_cut_the_request_only_grows_at_its_end():
    budget = budget_of(U("Task."), *loop(30), max_tokens=5000)
    before = sent(budget)
    for message in loop(1, start=30):
        budget.add_message(**message)
    assert sent(budget) == before + loop(1, start=30)


def test_older_cache_markers_go_first():
    marked = [make(text(f"Turn {n}.", cache_control=MARK)) for n, make in enumerate([U, A, U])]
    system, tools = [text("Be brief.", cache_control=MARK)], [{"name": "read", "cache_control": MARK}]
    fitted = fit_request(request(*marked, system=system, tools=tools))
    assert fitted == request(U(text("Turn 0.")), *marked[1:], system=system, tools=tools)
    # A budget leaves room for the top-level marker, which it cannot see.
    assert sent(budget_of(*marked, system=system, tools=tools)) == [
        U(text("Turn 0.")),
        A(text("Turn 1.")),
        marked[2],
    ]


def test_an_image_is_priced_by_its_pixels_nested_or_not():
    picture = image(280, 280, padding=1_500_000)
    nested = [
        count_request_tokens(request(U("Go."), A(use("a")), U(res("a", content))))
        for content in ([picture], [])
    ]
    assert 100 <= nested[0] - nested[1] <= 115  # 100 patches, and the framing of media in a result
    assert 100 <= count_request_tokens(request(U(picture))) <= 115


def test_usage_wins_over_the_estimate():
    budget = budget_of(U("Task."), *loop(60, size=2000), max_tokens=190_000, model=NON_BINDING)
    assert 120_000 < budget.get_context().tokens_used < 130_000
    from_anthropic_response({"content": [text("Done.")], "usage": {"input_tokens": 200_000}}, budget)
    assert 200_000 <= budget.stats().tokens_used < 200_010
    budget.add_message("user", "Go on.")
    assert budget.get_context().evicted


@pytest.mark.parametrize(
    "iterations", [None, [{"type": "message", "input_tokens": n} for n in (270_000, 63_000)]]
)
def test_usage_summed_over_server_passes_is_not_the_contexts_size(iterations):
    budget = budget_of(U(prose(58_000)), model=NON_BINDING)
    budget.get_context()
    usage = {"input_tokens": 333_000, "output_tokens": 900, "iterations": iterations}
    from_anthropic_response({"content": [search(), found(size=9000), text("Noon.")], "usage": usage}, budget)
    assert budget.stats().tokens_used == pytest.approx(63_000, rel=0.001 if iterations else 0.1)


@pytest.mark.parametrize("history", [1, 30])
@pytest.mark.parametrize("wrap", [str, lambda words: [text(words[:9]), text(words[9:])]])
def test_a_huge_result_is_shortened_and_other_history_stays(fit, history, wrap):
    before = [U("Task."), *loop(history), A(use("big"))]
    *kept, last = fit(*before, U(res("big", wrap(f"HEAD {prose(100_000)} TAIL"))), window=11_000)
    assert kept == before
    assert all(part in json.dumps(last) for part in ("HEAD", "left out", "TAIL"))


def test_pinned_messages_that_do_not_fit_are_named_with_the_numbers():
    budget = TokenBudget(max_tokens=1000)
    for id in ("rules", "style"):
        budget.add_message("user", prose(800), id=id, pinned=True)
    with pytest.raises(
        BudgetExceededError, match=r"need 1\d\d\d tokens.* 1000 are available.*rules, style"
    ) as caught:
        budget.get_context()
    assert caught.value.needed > caught.value.available == 1000


def test_history_too_long_for_the_summariser_is_given_in_pieces():
    pieces = []
    summarize = strategies.summarize(lambda piece: pieces.append(piece) or f"Summary {len(pieces)}.", 1000)
    messages = sent(
        budget_of(
            U("Task."),
            *loop(20),
            *loop(1, 4000, 20),
            *loop(20, start=21),
            max_tokens=8000,
            strategy=summarize,
        )
    )
    assert len(pieces) > 5
    assert all(count_request_tokens({"messages": [U(piece)]}) <= 1000 for piece in pieces)
    assert "Summary 1." in pieces[1]
    assert f"Summary {len(pieces)}." in json.dumps(messages[1])


def test_a_summariser_that_raises_leaves_history_untouched():
    budget = budget_of(U("Task."), *loop(40), max_tokens=4000, strategy=strategies.summarize(lambda _: 1 / 0))
    before = budget.serialize()
    with pytest.raises(ZeroDivisionError):
        budget.get_context()
    assert budget.serialize() == before


@pytest.mark.parametrize("broken", ["\ud83d", b"\xff".decode(errors="surrogateescape")])
def test_lone_surrogates_are_replaced(fit, broken):
    messages = fit(U(f"한{broken}"), A(use("a", input={broken: [broken]})), U(res("a", [text(f"x{broken}")])))
    assert messages == [
        U("한\ufffd"),
        A(use("a", input={"\ufffd": ["\ufffd"]})),
        U(res("a", [text("x\ufffd")])),
    ]


def test_empty_replies_are_left_out_but_signed_thinking_with_no_text_stays(fit):
    thought = th(thinking="")
    messages = fit(U("1"), A(text("")), U("2"), A(), U("3"), A(thought, text(""), "a", " ", "b"), U("4"))
    assert messages == [U("1"), U("2"), U("3"), A(thought, "a", " ", "b"), U("4")]


def test_client_only_fields_are_not_sent(fit):
    dumped = [text("x", parsed_output={"a": 1}), use("a", caller=None, citations=None)]
    assert fit(U("Go."), A(*dumped), U(res("a")))[1] == A("x", use("a"))


def test_a_citation_goes_with_its_search_result_and_the_text_stays(fit):
    cited = text("At noon.", citations=[web_citation()])
    history = [U("Tides?"), A(search(), found(size=20_000)), A(cited), U("Sure?")]
    assert fit(*history) == history
    task, note, *kept = fit(*history, window=2000)
    assert [task, *kept] == [U("Tides?"), A(text("At noon.")), U("Sure?")]
    assert "called web_search | query=tides" in json.dumps(note)


def test_citations_follow_their_documents(fit):
    cited = [
        text("Old.", citations=[citation(0, "line 3 of old")]),
        text("New.", citations=[citation(1, "new")]),
    ]
    reads = [
        A(use("a")),
        U(res("a", [doc(prose(900, "old"))])),
        *loop(8),
        A(use("b")),
        U(res("b", [doc("new")])),
    ]
    answer = fit(U("Task."), *reads, A(*cited), U("Sure?"), window=3500)[-2]
    assert answer == A("Old.", text("New.", citations=[citation(0, "new")]))


def test_compaction_is_kept_verbatim_and_counting_starts_from_it(fit):
    summary = [A({"type": "compaction", "content": "So far: tides."}, "Noted."), U("Go on.")]
    history = [U("Task."), *loop(50), *summary]
    assert fit(*history, window=2000) == history
    assert summary[0] in fit(*history, *loop(50, start=50), window=2000)


def test_a_call_cut_by_max_tokens_is_not_stored():
    reply = {"content": [text("Two reads."), use("a"), use("b", input={})], "stop_reason": "max_tokens"}
    assert to_anthropic_messages([from_anthropic_response(reply, TokenBudget())])["messages"] == [
        A("Two reads.", use("a"))
    ]


@pytest.mark.parametrize("last", [use("a"), th("")])
def test_a_stopped_stream_keeps_its_text(last):
    budget, usage = budget_of(U("Go.")), {"input_tokens": 10, "output_tokens": 9000}
    snapshot = Message.construct(content=[text("So far."), last], stop_reason=None, usage=usage)
    assert from_anthropic_response(snapshot, budget).content == [text("So far.")]
    assert budget.stats().tokens_used < 30


def test_finished_work_keeps_its_closing_answer(fit):
    messages = fit(
        U("Refund 1041."), *loop(30), A("Done."), U("And my address?"), *loop(30, start=30), window=4000
    )
    assert "Done." in json.dumps(messages[1 : messages.index(U("And my address?"))])


def test_in_plain_chat_the_oldest_answers_go_and_a_note_marks_the_gap(fit):
    chat = [message for n in range(1, 60) for message in (U(f"Question {n}?"), A(prose(150, n)))]
    messages = fit(U("Refund 1041."), A(prose(150)), *chat, U("And my address?"), window=4000)
    assert messages[0] == U("Refund 1041.")
    assert "removed" in json.dumps(messages[1])
    assert all(question in messages for question in chat[::2])
    assert messages[-5:-1] == chat[-4:]


@pytest.mark.parametrize("surprise", ["size", "tools"])
def test_a_refusal_is_learned_from_and_the_retry_is_accepted(surprise):
    server, options = Server(20_000, 2.0), {"model": BINDING, "max_tokens": 1}
    budget = budget_of(U("Task."), *loop(60), max_tokens=20_000)

    def ask():
        return server.reply({**options, **to_anthropic_messages(budget.get_context())}, [th(), text("Done.")])

    from_anthropic_response(ask(), budget)
    budget.add_message("user", "Go on.")
    if surprise == "size":
        server.bytes_per_token = 1.2
    else:
        options["tools"] = [{"name": "new"}]
    with pytest.raises(Refused, match="too long" if surprise == "size" else "signature") as caught:
        ask()
    assert from_anthropic_error(caught.value.body, budget)
    budget = TokenBudget.deserialize(json.loads(json.dumps(budget.serialize())))
    assert ask()["stop_reason"] == "end_turn"


def test_a_pydantic_object_among_dicts_is_accepted_or_refused_clearly():
    class Own(pydantic.BaseModel):
        role: str = "user"
        content: object

    assert fit_request(request(U("Go."), A("Yes."), Own(content="More.")))["messages"][2] == U("More.")
    with pytest.raises(InputError, match=r"messages\[0\].content"):
        fit_request(request(Own(content=7)))

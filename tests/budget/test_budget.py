"""What a budget knows, and how it is changed."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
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
    image,
    loop,
    prose,
    request,
    res,
    sent,
    text,
    th,
    use,
)

from token_budget_anthropic import (
    BudgetExceededError,
    InputError,
    RequestError,
    TokenBudget,
    fit_request,
    from_anthropic_error,
    from_anthropic_response,
    lint_request,
    to_anthropic_messages,
)


def reloaded(budget):
    return TokenBudget.deserialize(json.loads(json.dumps(budget.serialize(), sort_keys=True)))


def ids(messages):
    return [message.id for message in messages]


def listening(budget):
    events = []
    for kind in ("warning", "eviction", "overflow"):
        budget.on(kind, events.append)
    return events


def test_stats_has_no_side_effects_and_get_context_repeats_itself():
    budget = budget_of(U("Task."), *loop(30), max_tokens=4000, reserve=500)
    events, before = listening(budget), budget.serialize()
    assert budget.stats().tokens_remaining < 0
    assert (events, budget.serialize()) == ([], before)
    context = budget.get_context()
    assert context.tokens_used == budget.stats().tokens_used == 3500 - context.tokens_remaining
    assert context.strategy_applied == "default"
    assert budget.get_context() == reloaded(budget).get_context() == context
    assert [(event.kind, event.ids) for event in events] == [("eviction", tuple(ids(context.evicted)))]


def test_nothing_is_destroyed_before_commit():
    history = [U("Task."), *loop(30), A(use("big")), U(res("big", prose(9000)))]
    budget = budget_of(*history, max_tokens=4000)
    context = budget.get_context()
    assert to_anthropic_messages(budget.get_messages())["messages"] == history
    assert ids(budget.recover()) == [*ids(context.evicted), context.messages[-1].id] == ids(budget.explain())
    assert budget.recover(context.messages[-1].id).content[0]["result"] == prose(9000)
    assert {change.action for change in budget.explain()} == {"evicted", "shortened"}
    budget.commit()
    assert budget.recover() == budget.get_context().evicted == []
    assert budget.get_messages() == budget.get_context().messages == context.messages


def test_pinning_an_evicted_message_brings_its_unit_back():
    budget = budget_of(U("Task."), *loop(30), max_tokens=4000)
    assert "t0" in ids(budget.get_context().evicted)
    budget.edit_message("t0", pinned=True)
    assert sent(budget)[1:3] == loop(1)


def test_edit_remove_and_clear():
    budget = budget_of(U("One."), A("Two."), U("Three."))
    one, two, _ = budget.get_messages()
    edited = budget.edit_message(one.id, "Uno.", priority=2, metadata={"a": 1})
    assert (edited.content, edited.priority, edited.metadata, one.content) == ("Uno.", 2, {"a": 1}, "One.")
    budget.remove_message(two.id)
    assert sent(budget) == [U("Uno."), U("Three.")]
    for wrong in (lambda: budget.remove_message(two.id), lambda: budget.edit_message(one.id, id2="x")):
        with pytest.raises(InputError):
            wrong()
    budget.clear()
    assert (budget.get_messages(), budget.stats().tokens_used) == ([], 0)
    with pytest.raises(RequestError, match="at least one message"):
        budget.get_context()


@pytest.mark.parametrize("between", [lambda budget: budget, reloaded])
def test_a_reply_goes_ahead_of_what_was_added_while_it_was_on_its_way(between):
    budget = budget_of(U("One."), model=BINDING)
    budget.get_context()
    budget.add_message("user", "Meanwhile.")
    budget = between(budget)
    from_anthropic_response({"content": [th(), text("Two.")], "usage": {"input_tokens": 5000}}, budget)
    assert sent(budget) == [U("One."), A(th(), "Two."), U("Meanwhile.")]
    assert 5000 < budget.stats().tokens_used < 5050


def thinking_budget(model=BINDING):
    budget = budget_of(U("One."), system="Be brief.", tools=[{"name": "read"}])
    for signature in "12":
        budget.get_context()
        from_anthropic_response({"content": [th(signature), text("Yes.")], "model": model}, budget)
        budget.add_message("user", "More.", id=f"after{signature}")
    return reloaded(budget)


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (lambda budget: budget.edit_message("after2", "Other."), "12"),
        (lambda budget: budget.edit_message("after1", "Other."), "1"),
        (
            lambda budget: budget.edit_message(
                "after1", [text("More.", cache_control={"type": "ephemeral"})]
            ),
            "12",
        ),
        (lambda budget: budget.edit_message("after1", pinned=True), "12"),
        (lambda budget: budget.edit_message("msg_5", [th("2", "Edited."), text("Yes.")]), "1"),
        (lambda budget: budget.edit_message("msg_5", [th("2"), text("No.")]), "12"),
        (lambda budget: budget.remove_message("after1"), "1"),
        (lambda budget: budget.add_message("system", "Be kind."), ""),
        (lambda budget: setattr(budget, "tools", [{"name": "write"}]), ""),
        (
            lambda budget: setattr(budget, "tools", [{"name": "read"}, {"name": "x", "defer_loading": True}]),
            "12",
        ),
    ],
)
def test_thinking_is_stale_from_the_first_change_on(change, kept):
    budget = thinking_budget()
    change(budget)
    assert "".join(block["signature"] for block in blocks_in(sent(budget), "thinking")) == kept


def test_undoing_an_edit_does_not_bring_omitted_thinking_back():
    budget = thinking_budget()
    for words in ("Other.", "More."):
        budget.edit_message("after1", words)
        assert blocks_in(sent(budget), "thinking") == [th("1")]


def test_a_change_under_one_model_is_remembered_for_the_next():
    budget = thinking_budget(NON_BINDING)
    budget.edit_message("after1", "Other.")
    assert len(blocks_in(sent(budget), "thinking")) == 2
    budget.model = BINDING
    assert blocks_in(sent(budget), "thinking") == [th("1")]


def test_a_citation_is_read_against_the_context_that_it_answered():
    reads = [A(use("a")), U(res("a", [doc(prose(900))])), *loop(9), A(use("b")), U(res("b", [doc("new")]))]
    budget = budget_of(U("Task."), *reads, max_tokens=4000, model=NON_BINDING)
    assert "a" in ids(budget.get_context().evicted)
    budget = reloaded(budget)
    from_anthropic_response({"content": [text("New.", citations=[citation(0, "new")])]}, budget)
    budget.max_tokens = 50_000
    budget.edit_message("a", pinned=True)
    assert sent(budget)[-1] == A(text("New.", citations=[citation(1, "new")]))


def test_a_signed_summary_replaces_what_was_sent():
    budget, signed = (
        budget_of(U("Task."), *loop(3), system="Be brief."),
        {"type": "compaction", "content": "x", "signature": "s"},
    )
    budget.get_context()
    from_anthropic_response({"content": [signed], "stop_reason": "compaction"}, budget)
    budget.add_message("user", "Go on.")
    assert to_anthropic_messages(budget.get_context()) == {
        "system": "Be brief.",
        "messages": [A(signed), U("Go on.")],
    }
    assert len(budget.recover()) == 7


def test_a_running_call_stays_for_its_later_result():
    budget = budget_of(
        U("Task."), A(use("slow")), U(res("slow", status="running")), *loop(40), max_tokens=4000
    )
    budget.get_context()
    budget.add_message("tool", [res("slow", "Finished.")])
    assert sent(budget)[-1]["content"][-1] == res("slow", "Finished.")


@pytest.mark.parametrize(
    ("picture", "count"), [(image(), 130), (image(2400, 30), 30), (image(padding=3_000_000), 9)]
)
def test_limits_on_media_and_bytes_are_kept(picture, count):
    history = [U("Task."), *(m for n in range(count) for m in (A(use(f"t{n}")), U(res(f"t{n}", [picture]))))]
    assert [fault.rule for fault in lint_request(request(*history, model=MANUAL))] == ["limit"]
    for messages in (
        sent(budget_of(*history, model=MANUAL)),
        fit_request(request(*history, model=MANUAL))["messages"],
    ):
        assert lint_request(request(*messages, model=MANUAL)) == []
        assert (messages[0], messages[-4:]) == (history[0], history[-4:])


def test_a_large_pdf_behind_a_url_costs_one_refusal():
    pdf = {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}
    budget = budget_of(U("Task."), *loop(5), A(use("a")), U(res("a", [text("Here:"), pdf])), model=MANUAL)
    before = sent(budget)
    assert from_anthropic_error(
        {"error": {"message": "prompt is too long: 450000 tokens > 200000 maximum"}}, budget
    )
    after = sent(reloaded(budget))
    assert after[:-1] == before[:-1]
    assert "example.com" not in json.dumps(after)


@pytest.mark.parametrize(
    ("error", "worth_it"),
    [
        ({"type": "error", "error": {"type": "request_too_large", "message": "Too big"}}, True),
        ({"message": "Input is too long for requested model."}, True),
        (RuntimeError("input length and `max_tokens` exceed context limit: 9000 + 195000 > 200000"), True),
        ({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}, False),
        ("Invalid `signature` in `thinking` block", False),
        (None, False),
    ],
)
def test_an_error_says_whether_a_retry_is_worth_it(error, worth_it):
    budget = budget_of(U("Task."), *loop(30), model=MANUAL)
    before = sent(budget)
    assert from_anthropic_error(error, budget) is worth_it is (sent(budget) != before)


def test_warnings_and_overflow_are_each_given_once():
    budget = budget_of(U(prose(4500)), max_tokens=5300, model=NON_BINDING)
    events = listening(budget)
    for _ in range(6):
        usage = {"input_tokens": budget.get_context().tokens_used, "output_tokens": 5}
        from_anthropic_response({"content": [text("Yes.")], "usage": usage}, budget)
        budget.add_message("user", "More.")
    budget.max_tokens = 1000
    for _ in range(2):
        with pytest.raises(BudgetExceededError):
            budget.get_context()
    assert [event.code for event in events] == ["nearly_full", "cache_miss", "overflow"]


def test_settings_are_checked_and_the_window_follows_the_model():
    budget = TokenBudget(reserve=150_000)
    assert budget.max_tokens == 200_000
    budget.model = BINDING
    assert budget.max_tokens == 1_000_000
    for name, value in [
        ("max_tokens", 100_000),
        ("max_tokens", 1.5),
        ("reserve", -1),
        ("model", 5),
        ("tools", ["x"]),
    ]:
        with pytest.raises(InputError):
            setattr(budget, name, value)
    assert (budget.max_tokens, budget.reserve, budget.model, budget.tools) == (
        1_000_000,
        150_000,
        BINDING,
        None,
    )


def test_threads_share_functions_requests_and_contexts():
    history = [U("Task."), *loop(60)]
    body, context = request(*history), budget_of(*history, max_tokens=6000).get_context()

    def work(_):
        return (
            fit_request(body, 6000),
            sent(budget_of(*history, max_tokens=6000)),
            to_anthropic_messages(context),
        )

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(24))) == [work(None)] * 24

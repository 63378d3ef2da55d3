"""Rewinds, replies to earlier contexts, and other things that a budget's state must get right."""

import copy
import json
import pickle
import shutil

import pypdf
import pytest
import yaml
from build import (
    BINDING,
    NON_BINDING,
    A,
    S,
    U,
    blocks_in,
    budget_of,
    doc,
    loop,
    pdf,
    prose,
    request,
    res,
    sent,
    text,
    th,
    use,
)
from conftest import ROOT
from server import Server, check

from token_budget_anthropic import (
    BudgetExceededError,
    InputError,
    TokenBudget,
    count_request_tokens,
    fit_request,
    from_anthropic_error,
    from_anthropic_response,
    lint_request,
    load_specs,
    strategies,
    to_anthropic_messages,
)
from token_budget_anthropic.budget.budget import state_of


def reloaded(budget, **options):
    return TokenBudget.deserialize(json.loads(json.dumps(budget.serialize(), sort_keys=True)), **options)


def chat(turns, **options):
    budget = TokenBudget(4000, model=NON_BINDING, **options)
    for n in range(turns):
        budget.add_message("user", f"Question {n}? {prose(100, n)}", id=f"q{n}")
        budget.get_context()
        from_anthropic_response({"content": [text(f"Answer {n}. {prose(150, n)}")]}, budget)
    return budget


def by_rewind(budget, ids):
    budget.rewind(ids[0])


def oldest_first(budget, ids):
    for id in ids:
        budget.remove_message(id)


def newest_first(budget, ids):
    oldest_first(budget, ids[::-1])


@pytest.mark.parametrize("strategy", [None, strategies.summarize(lambda transcript: transcript[-3000:])])
@pytest.mark.parametrize("remove", [by_rewind, oldest_first, newest_first])
def test_going_back_undoes_the_later_cuts(remove, strategy):
    budget = chat(40, strategy=strategy)
    assert "q5" in [message.id for message in budget.get_context().evicted]
    ids = [message.id for message in budget.get_messages()]
    remove(budget, ids[ids.index("q5") + 1 :])
    budget.edit_message("q5", "Edited.")
    assert sent(budget) == [*to_anthropic_messages(chat(5).get_messages())["messages"], U("Edited.")]
    assert "Answer 6" not in json.dumps(budget.serialize())


def test_regenerating_the_last_reply_keeps_the_request():
    budget = chat(40)
    for n in range(20):
        budget.add_message("user", prose(200, n))
        before = sent(budget)
        budget.rewind(from_anthropic_response({"content": [text(prose(900))]}, budget).id)
        assert sent(budget) == before
        budget.add_message("assistant", "Short.")


@pytest.mark.parametrize("change", ["remove", "edit", "commit and rewind"])
def test_no_summary_outlives_what_it_tells_of(change):
    budget = chat(
        3, strategy=strategies.summarize(lambda transcript: "SECRET" * ("SECRET" in transcript) + ".")
    )
    budget.edit_message("q1", pinned=True)
    budget.edit_message("q2", "SECRET " + prose(600))
    for message in [U("Go."), *loop(30)]:
        budget.add_message(**message)
    assert "\\nSECRET." in json.dumps(sent(budget))
    if change == "remove":
        budget.remove_message("q2")
    elif change == "edit":
        budget.edit_message("q2", "Public.")
    else:
        budget.commit()
        budget.rewind("q1")
        budget.add_message("user", "Again.")
    assert "SECRET" not in json.dumps([budget.serialize(), sent(budget)])


def test_a_loaded_budget_learns_what_the_live_one_does():
    live = budget_of(
        U("Task."), A("Yes."), U(doc(prose(9000))), *loop(20), max_tokens=20_000, model=NON_BINDING
    )
    used = live.get_context().tokens_used
    twins = live, reloaded(live)
    for budget in twins:
        budget.remove_message("msg_3")
        from_anthropic_response({"content": [text("Done.")], "usage": {"input_tokens": used}}, budget)
        budget.add_message("user", "More.")
    assert twins[0].get_context() == twins[1].get_context()
    assert live.stats().tokens_used < 7000


def test_a_reply_to_an_earlier_context_is_stored_in_its_place():
    server, budget = Server(), budget_of(U("One."), model=BINDING)
    first = budget.get_context()
    budget.add_message("user", "Meanwhile.")
    budget.get_context()
    reply = server.reply(
        request(*to_anthropic_messages(first)["messages"], model=BINDING), [th(), text("Two.")]
    )
    from_anthropic_response(reply, budget, context=first)
    assert sent(reloaded(budget)) == [U("One."), A(*reply["content"]), U("Meanwhile.")]
    assert server.reply(request(*sent(budget), model=BINDING), [text("Three.")])
    with pytest.raises(InputError, match="context"):
        from_anthropic_error("", budget, context=[])


def test_a_running_call_stays():
    history = [U("Task."), A(use("slow")), U(res("slow", status="running")), *loop(20, 400)]
    tools = [{"name": "read"}, {"type": "wait_20261101", "name": "wait"}]
    by_list = fit_request(request(*history, tools=tools), 5000)["messages"]
    for messages in (by_list, sent(budget_of(*history, max_tokens=5000, tools=tools))):
        assert res("slow", status="running") in blocks_in(messages)
        assert len(messages) < len(history)


def own_specs(folder, **files):
    for name, source in files.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(source, sort_keys=False))
    return load_specs(folder)


def test_a_token_may_be_far_less_than_a_byte(tmp_path):
    audio = {
        "type": "audio",
        "summary": "x",
        "roles": ["user"],
        "fields": {},
        "frame": {"old": 500, "new": 500},
    }
    specs = own_specs(tmp_path, audio=audio)
    clips = request(*[m for n in range(50) for m in (U({"type": "audio"}), A("Yes."))], U("Go."))
    assert count_request_tokens(fit_request(clips, 20_000, specs=specs), specs=specs) < 20_000


def test_what_a_cut_joins_is_checked():
    history = [
        U("Task."),
        A(use("a")),
        U(res("a", status="running")),
        A(prose(3000)),
        U(res("a", "Finished.")),
    ]
    budget = budget_of(*history[:4], max_tokens=5000)
    budget.get_context()
    budget.add_message(**history[4])
    budget.max_tokens = 1000
    assert [result["tool_use_id"] for result in blocks_in(sent(budget), "tool_result")].count("a") == 1
    assert "Finished." in json.dumps(sent(budget))


@pytest.mark.parametrize("through", ["fit_request", "budget"])
def test_our_own_notes_are_known_again(through):
    messages, budget = [U("Task.")], TokenBudget(3000)
    for n in range(150):
        body = request(*messages, *loop(1, start=n))
        messages = (budget.fit(body) if through == "budget" else fit_request(body, 3000))["messages"]
    assert [message["role"] for message in messages[:4]] == ["user", "user", "assistant", "user"]
    assert len(blocks_in(messages, "tool_use")) > 2


def test_a_summariser_is_not_called_when_nothing_could_fit():
    calls = []
    strategy = strategies.summarize(lambda transcript: calls.append(transcript) or "x")
    tools = [{"name": "read", "description": prose(4000)}]
    with pytest.raises(BudgetExceededError):
        budget_of(U("Task."), *loop(40), max_tokens=4000, tools=tools, strategy=strategy).get_context()
    assert calls == []


def test_a_users_own_roles_are_protected_by_their_traits(tmp_path):
    roles = yaml.safe_load((ROOT / "spec/roles.yaml").read_bytes())
    roles["roles"] |= {"developer": {"sent_as": "system", "top_level": True}, "human": {"sent_as": "user"}}
    budget = TokenBudget(4000, specs=own_specs(tmp_path, roles=roles))
    budget.add_message("developer", "Be brief.")
    budget.add_message("human", "Task.")
    for message in [*loop(40), A("Done."), U("More.")]:
        budget.add_message(**message)
    body = to_anthropic_messages(budget.get_context())
    assert budget.get_context().evicted
    assert (body["system"], body["messages"][0]) == ("Be brief.", U("Task."))


def test_an_inline_system_message_keeps_its_place():
    budget = budget_of(U("Task."), model=BINDING)
    budget.add_message("system", "From now on, be brief.", inline=True)
    assert to_anthropic_messages(reloaded(budget).get_context()) == {
        "messages": [U("Task."), S("From now on, be brief.")]
    }


@pytest.mark.parametrize(
    "strategy", [None, strategies.chain(strategies.clear_tool_results(), strategies.summarize(str.upper))]
)
def test_a_budget_can_be_pickled(strategy):
    budget = budget_of(U("Task."), *loop(30), max_tokens=4000, strategy=strategy, specs=load_specs())
    assert pickle.loads(pickle.dumps(budget)).get_context() == budget.get_context()


def test_messages_and_blocks_are_frozen_and_their_caches_can_go():
    budget = budget_of(U("Task."), *loop(30), max_tokens=4000, model=BINDING)
    twin = copy.deepcopy(budget)
    budget.stats()
    for message in state_of(budget).history.messages.values():
        for value, field in ((message, "order"), (message.blocks[0], "data"), (message, "anything")):
            with pytest.raises(AttributeError, match="never changes"):
                setattr(value, field, None)
            vars(value).clear()
    assert budget.get_context() == twin.get_context()


def test_loading_does_not_parse_pdfs_again(monkeypatch):
    budget = budget_of(U(pdf(3, "words"), "Read."), A(use("a")), U(res("a", [pdf(2)])))
    state = budget.serialize()
    monkeypatch.delattr(pypdf, "PdfReader")
    assert TokenBudget.deserialize(state).get_context() == budget.get_context()
    assert budget.stats().tokens_used > 5 * 1500


def test_a_third_tokenizer_generation_takes_no_python(tmp_path):
    models = yaml.safe_load((ROOT / "spec/models.yaml").read_bytes())
    models["tokenizers"]["third"] = {"source": "made up", "like": "new", "text_scale": 2}
    models["models"].append({"ids": ["opus-7"], "source": "made up", "tokenizer": "third"})
    specs, history = own_specs(tmp_path, models=models), [U("Task."), *loop(1, 5000)]
    sizes = [
        count_request_tokens(request(*history, model=id), specs=specs) for id in (BINDING, "claude-opus-7")
    ]
    assert sizes[1] == pytest.approx(2 * sizes[0], rel=0.01)


def test_version_1_specs_still_load(tmp_path):
    shutil.copy(ROOT / "tests/data/models-format-1.yaml", tmp_path / "models.yaml")
    body = request(U("Task."), *loop(3), model="my-deployment")
    assert count_request_tokens(body, specs=load_specs(tmp_path)) == count_request_tokens(body)
    assert lint_request(body, specs=load_specs(tmp_path)) == []
    check(body)


@pytest.mark.parametrize(
    "change",
    [lambda budget: budget.edit_message("msg_1", "Task."), lambda budget: budget.remove_message("msg_1")],
)
def test_no_summary_tells_of_a_message_that_stayed_and_was_then_changed(change):
    strategy = strategies.summarize(lambda transcript: "SECRET" * ("SECRET" in transcript) + ".")
    budget = budget_of(U("Task. SECRET"), A("Yes."), U("Go."), *loop(30), max_tokens=4000, strategy=strategy)
    assert json.dumps(sent(budget)).count("SECRET") == 2
    change(budget)
    assert "SECRET" not in json.dumps([budget.serialize(), sent(budget)])


def test_what_a_signed_summary_stood_for_comes_back_when_it_goes():
    budget = budget_of(U("Task."), *loop(2))
    summary = from_anthropic_response(
        {"content": [{"type": "compaction", "content": "x", "signature": "s"}]}, budget
    )
    budget.add_message("user", "Next.")
    budget = reloaded(budget)
    budget.remove_message(summary.id)
    assert sent(budget) == [U("Task."), *loop(2), U("Next.")]


def test_each_rule_that_a_message_breaks_is_told():
    budget, events = budget_of(U(text(""), text("a\ud800"))), []
    budget.on("mend", events.append)
    budget.get_context()
    assert [event.code for event in events] == ["empty", "surrogate"]


@pytest.mark.parametrize(("back", "stays"), [(1, True), (7, False)])
def test_a_committed_summary_goes_with_the_turns_that_its_summariser_read(back, stays):
    budget = TokenBudget(4000, strategy=strategies.summarize_cached(lambda _: "So far."))
    while not (budget.add_message("user", prose(150)) and budget.get_context().evicted):
        budget.add_message("assistant", "Noted.")
    budget.commit()
    budget.rewind(budget.get_messages()[-back].id)
    budget.add_message("user", "Something else.")
    assert ("So far." in str(sent(budget))) is stays


@pytest.mark.parametrize(("id", "summarised"), [("system", True), ("task", False)])
def test_a_context_comes_though_the_budget_is_edited_during_every_summary(id, summarised):
    def summarise(_):
        calls.append(budget.edit_message(id, f"It is {len(calls)} o'clock."))
        assert len(calls) < 20
        return "So far."

    budget, calls = TokenBudget(4000, strategy=strategies.summarize(summarise, 20_000)), []
    budget.add_message("system", "Be brief.", id="system")
    budget.add_message("user", "Task.", id="task")
    for message in loop(25):
        budget.add_message(**message)
    body = str(to_anthropic_messages(budget.get_context()))
    assert (f"It is {len(calls) - 1} o'clock." in body, "So far." in body) == (True, summarised)

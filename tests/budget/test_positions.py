"""Errors and events name a message of the app's own list by its position there."""

import pytest
from build import BINDING, A, U, budget_of, media, prose, request, res, text

from token_budget_anthropic import BudgetExceededError, RequestError, TokenBudget

with_and_without_system = pytest.mark.parametrize("options", [{}, {"system": "Be brief."}])


@with_and_without_system
def test_a_fault_has_its_path_in_the_request(options):
    attached = U(text("Look."), media("image", "image/png", b"no image"))
    with pytest.raises(RequestError) as caught:
        TokenBudget().fit(request(U("Hi."), A("Hello."), attached, **options))
    assert [fault.path for fault in caught.value.faults] == ["messages[2].content[1]"]


def test_a_fault_in_another_format_has_its_path_in_that_request():
    messages = [{"role": "system", "content": "Be brief."}, U("Hi."), A("Well,")]
    with pytest.raises(RequestError) as caught:
        TokenBudget().fit({"model": BINDING, "messages": messages}, format="openai")
    assert [(fault.rule, fault.path) for fault in caught.value.faults] == [("prefill", "messages[2]")]


@with_and_without_system
def test_a_repair_is_reported_at_its_position_with_the_messages_id(options):
    budget, events = TokenBudget(), []
    budget.on("mend", events.append)
    budget.fit(request(U("Hi."), A("Hello."), U(res("gone")), **options))
    assert [event.message.split()[0] for event in events] == ["messages[2].content[0]"]
    assert events[0].ids == (budget.get_messages()[-1].id,)


def test_what_does_not_fit_is_named_by_position_and_keeps_its_ids():
    with pytest.raises(BudgetExceededError, match=r"one of: system, messages\[0\]$") as caught:
        TokenBudget(1000).fit(request(U("Hi."), system=prose(3000)))
    assert caught.value.ids == ["msg_1", "msg_2"]


def test_a_budget_that_holds_its_own_messages_names_them_by_id():
    with pytest.raises(BudgetExceededError, match=r"one of: msg_1, msg_2$"):
        budget_of(U("Hi."), system=prose(3000), max_tokens=1000).get_context()

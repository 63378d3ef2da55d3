from importlib.util import find_spec

import pytest
from build import (
    BINDING,
    MANUAL,
    NON_BINDING,
    A,
    U,
    budget_of,
    image,
    loop,
    media,
    pdf,
    prose,
    request,
    res,
    text,
    th,
    use,
)

from token_budget_anthropic import (
    InputError,
    TokenBudget,
    TokenBudgetError,
    count_anthropic_overhead,
    count_request_tokens,
    from_anthropic_response,
    load_specs,
)

MODELS = load_specs().models
TOOL = {"name": "read", "description": "Read a file.", "input_schema": {"type": "object"}}


def cost(*blocks, model=NON_BINDING):
    return count_request_tokens(request(U("x", *blocks), model=model)) - count_request_tokens(
        request(U("x"), model=model)
    )


@pytest.mark.parametrize(
    ("id", "name", "platform"),
    [
        ("claude-haiku-4-5-20251001", "haiku-4-5", "direct"),
        ("global.anthropic.claude-haiku-4-5-20251001-v1:0", "haiku-4-5", "bedrock"),
        ("anthropic.claude-opus-4-6-v1", "opus-4-6", "bedrock"),
        ("claude-haiku-4-5@20251001", "haiku-4-5", "vertex"),
        ("claude-3-5-sonnet-v2@20241022", "3-5-sonnet", "vertex"),
        ("claude-sonnet-4-20250514", "sonnet-4", "direct"),
        ("claude-3-7-sonnet-latest", "3-7-sonnet", "direct"),
        ("claude-opus-9", "opus-9", "direct"),
        ("anthropic/claude-haiku-4.5:nitro", "haiku-4-5", "direct"),
        ("claude-4-sonnet", "sonnet-4", "direct"),
        ("claude-4.5-haiku-prod", "haiku-4-5", "direct"),
        ("anthropic.claude-3-haiku-20240307-v1:0:48k", "3-haiku", "bedrock"),
        ("claude-2.1", "2-1", "direct"),
        ("arn:aws:bedrock:us-east-1:1:application-inference-profile/abc", "", "bedrock"),
        ("claude-production", "", "direct"),
        ("claude-opus-3-9", "", "direct"),
        ("glm-5", "", "direct"),
    ],
)
def test_model_ids_resolve(id, name, platform):
    assert (MODELS.find(id).name, MODELS.find(id).platform.name) == (name, platform)


def test_an_unknown_model_gets_the_newest_facts():
    assert MODELS.find("claude-opus-9")[2:] == MODELS.find(BINDING)[2:]


@pytest.mark.parametrize(("model", "tokens"), [(NON_BINDING, 1560), (BINDING, 2691)])
def test_an_image_costs_what_the_documentation_says(model, tokens):
    assert cost(image(1920, 1080), model=model) == cost(image(1080, 1920), model=model) == tokens + 3


def test_a_pdf_costs_its_pages_and_their_text():
    assert cost(pdf(40)) == 40 * cost(pdf(1)) == 40 * 1573
    assert cost(pdf(40, "some words " * 100)) - cost(pdf(40)) == pytest.approx(40 * 200, rel=0.2)


def test_media_that_cannot_be_read_gets_a_safe_figure(capsys):
    for data in (b"", b"%PDF-1.7 broken", b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff\xe0" + bytes(99)):
        assert cost(media("image", "image/png", data)) == 1568 + 3
        assert cost(media("document", "application/pdf", data)) == 15_000
    assert cost({"type": "document", "source": {"type": "file", "file_id": "file_1"}}) == 15_000
    assert capsys.readouterr().err == ""


def test_the_tool_prompt_depends_on_the_model_and_the_choice():
    def size(**more):
        return count_request_tokens(request(U("x"), **more))

    assert size(tools=[TOOL], tool_choice={"type": "any"}) - size(tools=[TOOL]) == 589 - 497
    assert size(tools=[{"type": "bash_20250124", "name": "bash"}]) - size() == 497 + 244
    overhead = count_anthropic_overhead(U("x"), [TOOL], model=NON_BINDING) - count_anthropic_overhead(
        U("x"), model=NON_BINDING
    )
    assert overhead == size(tools=[TOOL]) - size()


def test_a_deferred_tool_costs_only_once_it_is_loaded():
    tools = [{**TOOL, "description": prose(1000), "defer_loading": True}]
    sizes = [
        count_request_tokens(request(U("x"), A(use("a")), U(res("a", content)), tools=tools))
        for content in ([], [{"type": "tool_reference", "tool_name": "read"}])
    ]
    assert sizes[0] < 700
    assert sizes[1] - sizes[0] > 900


@pytest.mark.parametrize(("model", "later"), [(NON_BINDING, 3000), (MANUAL, 0)])
def test_thinking_costs_what_it_took_for_as_long_as_the_model_keeps_it(model, later):
    budget = budget_of(U("Go."), model=model)
    usage = {"input_tokens": 10, "output_tokens": 3050, "output_tokens_details": {"thinking_tokens": 3000}}
    from_anthropic_response({"content": [th(thinking=""), use("a")], "usage": usage}, budget)
    budget.add_message(**U(res("a")))
    assert 3050 < budget.stats().tokens_used < 3150
    budget.add_message("assistant", "Done.")
    budget.add_message("user", "More.")
    assert later < budget.stats().tokens_used < later + 150


def test_every_count_uses_one_model():
    body = request(
        U("Task."),
        *loop(3),
        A(use("a"), use("b")),
        U(res("a"), res("b", [image()])),
        system="Be brief.",
        tools=[TOOL],
    )
    budget = budget_of(*body["messages"], system=body["system"], model=NON_BINDING, tools=[TOOL])
    used = budget.stats().tokens_used
    assert used == count_request_tokens(body) == budget.get_context().tokens_used
    estimate = budget.estimate_before_add("assistant", prose(300))
    assert estimate == budget.estimate_before_add(A(prose(300))) == budget.add_message(**A(prose(300))).tokens
    budget.add_message("user", "More.")
    assert budget.stats().tokens_used == used + estimate + budget.get_messages()[-1].tokens


def test_tools_that_only_the_sdk_was_given_are_learned_and_survive_eviction():
    budget = budget_of(U("Task."), max_tokens=20_000, model=NON_BINDING)
    usage = {"input_tokens": 9, "cache_read_input_tokens": 5000, "cache_creation_input_tokens": 3000}
    from_anthropic_response({"content": [text("Yes.")], "usage": usage}, budget)
    for message in [U("Go."), *loop(80)]:
        budget.add_message(**message)
    context = TokenBudget.deserialize(budget.serialize()).get_context()
    assert context.evicted
    assert context.tokens_used - sum(message.tokens for message in context.messages) == pytest.approx(
        8000, abs=20
    )
    budget.tools = [TOOL]
    assert budget.stats().tokens_used - sum(message.tokens for message in budget.get_messages()) < 600


def test_a_change_of_model_prices_the_conversation_again():
    budget = budget_of(U("The harbour office publishes its tables every morning. " * 50), model=NON_BINDING)
    old = budget.stats().tokens_used
    from_anthropic_response({"content": [text("Yes.")], "usage": {"input_tokens": old}}, budget)
    budget.model = BINDING
    assert budget.stats().tokens_used > 1.2 * old


def test_a_tokenizer_may_be_any_callable():
    assert TokenBudget(tokenizer=len).add_message("user", "x" * 100).tokens == 102
    with pytest.raises(InputError, match="must return a number"):
        budget_of(U("x"), tokenizer=str.split).get_context()


def test_the_exact_tokenizer_works_or_says_what_it_needs():
    if find_spec("ctok"):
        assert count_request_tokens(request(U("hello, world")), tokenizer="exact") == 10
    else:
        with pytest.raises(TokenBudgetError, match="`exact` extra"):
            TokenBudget(tokenizer="exact")

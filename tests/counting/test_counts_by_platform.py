"""What the API leaves out of a prompt or adds to it, and how Bedrock's Converse differs for PDFs."""

from io import BytesIO

import pypdf
import pytest
from build import U, media, request, text

from token_budget_anthropic import TokenBudget, count_request_tokens

PAGES, PAGE = 10, 1573


def pdf():
    writer, file = pypdf.PdfWriter(), BytesIO()
    for _ in range(PAGES):
        writer.add_blank_page(612, 792)
    writer.write(file)
    return file.getvalue()


def converse_request(model, *, cited=False, in_result=False):
    document = {"format": "pdf", "name": "Report", "source": {"bytes": pdf()}}
    part = {"document": document | ({"citations": {"enabled": True}} if cited else {})}
    messages = [{"role": "user", "content": [{"text": "Read it."}, *([] if in_result else [part])]}]
    if in_result:
        messages += [
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "read", "input": {}}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [part]}}]},
        ]
    return {"modelId": f"us.anthropic.claude-{model}", "messages": messages}


@pytest.mark.parametrize(
    ("model", "options", "page"),
    [
        ("3-7-sonnet-20250219-v1:0", {}, 0),
        ("3-7-sonnet-20250219-v1:0", {"cited": True}, PAGE),
        ("sonnet-4-5-20250929-v1:0", {}, PAGE),
        ("sonnet-4-5-20250929-v1:0", {"in_result": True}, 0),
        ("sonnet-4-6", {"in_result": True}, PAGE),
        ("sonnet-5", {"cited": True}, 4830),
    ],
)
def test_a_pdf_in_converse_costs_what_bedrock_shows_the_model(model, options, page):
    tokens = count_request_tokens(converse_request(model, **options), format="converse")
    assert 0 < tokens - PAGES * page < 800


def test_a_pdf_is_counted_again_when_the_model_changes():
    budget = TokenBudget(100_000)
    budget.fit(converse_request("3-7-sonnet-20250219-v1:0"), format="converse")
    assert budget.get_context().tokens_used < 800
    budget.fit(converse_request("sonnet-4-5-20250929-v1:0"), format="converse")
    assert budget.get_context().tokens_used > PAGES * PAGE


@pytest.mark.parametrize("empty", [{}, {"description": ""}])
def test_an_empty_description_is_left_out_of_the_prompt(empty):
    def count(fields):
        return count_request_tokens(request(U("Hi"), tools=[{"name": "f", "input_schema": {}, **fields}]))

    assert count({"description": "Go"}) - count(empty) >= 4


def test_each_citation_that_is_sent_back_costs_tokens():
    def count(citations):
        reply = {"role": "assistant", "content": [{"type": "text", "text": "Yes.", "citations": citations}]}
        return count_request_tokens(request(U("Is it?"), reply, U("Why?")))

    cited = {"type": "char_location", "cited_text": "It is.", "document_index": 0}
    assert count([cited, cited]) - count([]) >= 60


def test_an_image_in_a_result_costs_more_than_one_beside_it():
    def count(inside, beside):
        result = {"type": "tool_result", "tool_use_id": "a", "content": [text("Here."), *inside]}
        return count_request_tokens(request({"role": "user", "content": [result, *beside]}))

    image = media("image", "image/png", b"unreadable")
    assert count([image], []) - count([], [image]) == 11

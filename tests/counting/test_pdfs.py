"""A PDF is priced by its pages, whatever else is wrong with it."""

import logging
from io import BytesIO

import pypdf
import pytest
from build import MANUAL, U, media, prose, request
from pypdf.generic import NameObject, NumberObject, StreamObject

from token_budget_anthropic import count_request_tokens, lint_request

PAGES, PAGE = 100, 1573


def written(change):
    writer, file = pypdf.PdfWriter(), BytesIO()
    for _ in range(PAGES):
        writer.add_blank_page(612, 792)
    change(writer)
    writer.write(file)
    return file.getvalue()


def spoil_pages(writer):
    for page in writer.pages[:10]:
        stream = StreamObject()
        stream.set_data(b"BT (never closed")
        stream[NameObject("/Filter")] = NameObject("/Unheard")
        page.replace_contents(stream)
        page[NameObject("/Resources")] = NumberObject(7)


def asking(data, **options):
    return request(U(media("document", "application/pdf", data)), **options)


@pytest.mark.parametrize(
    "change",
    [
        spoil_pages,
        lambda writer: writer.encrypt("", "owner", algorithm="AES-256"),
        lambda writer: writer.encrypt("", "owner", algorithm="RC4-128"),
    ],
)
def test_a_pdf_that_is_spoilt_or_has_an_owner_password_costs_its_pages(change):
    assert count_request_tokens(asking(written(change))) == pytest.approx(PAGES * PAGE, rel=0.01)


def test_warnings_stay_out_of_the_log_but_the_apps_own_do_not(caplog):
    damaged = written(spoil_pages).replace(b"startxref\n", b"startxref\n1")
    with caplog.at_level(logging.DEBUG):
        assert count_request_tokens(asking(damaged)) > PAGES * PAGE
        assert not caplog.records
        pypdf.PdfReader(BytesIO(damaged))
        assert caplog.records


def test_lint_counts_pages_and_extracts_no_text(monkeypatch):
    extracted = []
    monkeypatch.setattr(pypdf.PageObject, "extract_text", lambda page: extracted.append(page) or "")
    body = asking(written(spoil_pages), model=MANUAL)
    body["messages"].append(U(prose(120_000)))
    assert [fault.rule for fault in lint_request(body)] == ["too-long"]
    assert not extracted

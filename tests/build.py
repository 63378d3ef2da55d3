"""Short names for authored messages and blocks."""

import base64
import struct
import zlib
from io import BytesIO

import pypdf
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from token_budget_anthropic import TokenBudget, from_anthropic_context, to_anthropic_messages

BINDING, NON_BINDING, MANUAL = "claude-opus-5-6", "claude-opus-4-6", "claude-haiku-4-5"


def U(*content):
    return _message("user", content)


def A(*content):
    return _message("assistant", content)


def S(*content):
    return _message("system", content)


def _message(role, content):
    if len(content) == 1 and isinstance(content[0], str):
        return {"role": role, "content": content[0]}
    return {"role": role, "content": [text(part) if isinstance(part, str) else part for part in content]}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def use(id, **more):
    return {"type": "tool_use", "id": id, "name": "read", "input": {"path": "a.py"}, **more}


def res(id, content="ok", **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


def th(signature="sig", thinking="Let me look."):
    return {"type": "thinking", "thinking": thinking, "signature": signature}


def search(id="srvtoolu_1"):
    return {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": "tides"}}


def found(id="srvtoolu_1", size=40):
    page = {"type": "web_search_result", "url": "https://example.com", "title": "Tides"}
    return {
        "type": "web_search_tool_result",
        "tool_use_id": id,
        "content": [{**page, "encrypted_content": "x" * size}],
    }


def web_citation():
    kind = "web_search_result_location"
    return {
        "type": kind,
        "url": "https://example.com",
        "title": "Tides",
        "encrypted_index": "e",
        "cited_text": "c",
    }


def doc(words, **more):
    source = {"type": "text", "media_type": "text/plain", "data": words}
    return {"type": "document", "source": source, "citations": {"enabled": True}, **more}


def citation(index, quote="c", **more):
    span = {"start_char_index": 0, "end_char_index": len(quote), "document_title": None}
    return {"type": "char_location", "cited_text": quote, "document_index": index, **span, **more}


def image(width=100, height=100, padding=0):
    """A PNG header, which is all that gives a size, and as many more bytes as are asked for."""
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    return media("image", "image/png", data + bytes(padding))


def media(type, media_type, data):
    return {
        "type": type,
        "source": {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()},
    }


def prose(tokens, tag=""):
    """About this many tokens of varied text."""
    lines = (
        f"line {n} of {tag or 'the file'} sets value_{n * 7 % 101} to {n * n % 997}"
        for n in range(tokens // 17 + 1)
    )
    return "\n".join(lines)


def loop(count, size=200, start=0):
    return [
        m
        for n in range(start, start + count)
        for m in (A(use(f"t{n}")), U(res(f"t{n}", prose(size, f"t{n}"))))
    ]


def request(*messages, model=NON_BINDING, **more):
    return {"model": model, "max_tokens": 100, "messages": list(messages), **more}


def budget_of(*messages, system=None, **options):
    budget = TokenBudget(**options)
    for message in from_anthropic_context({"system": system, "messages": list(messages)}):
        budget.add_message(**message)
    return budget


def sent(budget):
    return to_anthropic_messages(budget.get_context())["messages"]


def blocks_in(messages, type=None):
    listed = [
        block for message in messages if isinstance(message["content"], list) for block in message["content"]
    ]
    return [block for block in listed if type in (None, block["type"])]


def pdf(pages, words=""):
    writer, file = pypdf.PdfWriter(), BytesIO()
    font = DictionaryObject(
        {NameObject("/Subtype"): NameObject("/Type1"), NameObject("/BaseFont"): NameObject("/Helvetica")}
    )
    for _ in range(pages):
        page, stream = writer.add_blank_page(612, 792), StreamObject()
        stream.set_data(f"BT /F1 9 Tf ({words}) Tj ET".encode())
        page[NameObject("/Resources")] = DictionaryObject(
            {NameObject("/Font"): DictionaryObject({NameObject("/F1"): font})}
        )
        page.replace_contents(stream)
    writer.write(file)
    return media("document", "application/pdf", file.getvalue())

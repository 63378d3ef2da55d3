"""Lint and repair, rule by rule."""

import pytest
from build import (
    BINDING,
    MANUAL,
    A,
    S,
    U,
    blocks_in,
    budget_of,
    citation,
    doc,
    found,
    image,
    media,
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
from server import check

from token_budget_anthropic import (
    InputError,
    RequestError,
    count_request_tokens,
    fit_request,
    lint_request,
    load_specs,
    repair_request,
)

GO, SYSTEM_MODEL = U("Go."), "claude-opus-5"
SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
SIGNED = {"type": "compaction", "content": "So far.", "signature": "sig"}
CODE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
BY_CODE = use("a", caller={"type": "code_execution_20260120", "tool_id": "srvtoolu_1"})
READ, WAIT, WEB = (
    {"name": "read"},
    {"type": "wait_20261101", "name": "wait"},
    {"type": "web_search_20250305", "name": "web_search"},
)
ASYNC = [GO, A(use("a")), U(res("a", status="running")), A("Waiting."), U(res("a", "Finished."))]
PASSAGE = {"type": "search_result", "source": "wiki", "title": "Tides", "content": [text("At noon.")]}
LOAD = {"type": "tool_reference", "tool_name": "read"}
IMAGE_URL = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
SVG, PNG = media("image", "image/svg+xml", b"<svg/>"), image()["source"]["data"]


def returned(*content, **more):
    return [GO, A(use("a")), U(res("a", list(content), **more))]


def picture(**source):
    return {"type": "image", "source": image()["source"] | source}


# The rule, the path of its fault, the request, and the messages after repair (None if they are not checked).
MENDABLE = [
    ("pair", "messages[1].content[0]", request(GO, A(use("a"))), None),
    ("orphan", "messages[0].content[0]", request(U(res("a"))), [U(text("[Result of tool call a]\nok"))]),
    (
        "orphan",
        "messages[4].content[0]",
        request(GO, A(use("a")), U(res("a")), A("Done."), U(res("a"))),
        None,
    ),
    ("orphan", "messages[1].content[0]", request(GO, A(found(), "x"), GO), [GO, A(text("x")), GO]),
    (
        "single",
        "messages[2].content[1]",
        request(GO, A(use("a")), U(res("a"), res("a"))),
        [GO, A(use("a")), U(res("a"))],
    ),
    ("unique", "messages[2].content[0]", request(GO, A(use("a")), A(use("a")), U(res("a"), res("a"))), None),
    ("id", "messages[1].content[0]", request(GO, A(use("a.b"), use("a:b")), U(res("a:b"), res("a.b"))), None),
    ("id", "messages[1].content[0]", request(GO, A(search("1"), found("1"), "x"), GO), None),
    (
        "server",
        "messages[1].content[1]",
        request(GO, A("x", search()), GO, tools=[WEB]),
        [GO, A(text("x")), GO],
    ),
    (
        "server",
        "messages[1].content[0]",
        request(GO, A(CODE, BY_CODE), U(res("a"), "Stop.")),
        [GO, A(use("a")), U(res("a"), "Stop.")],
    ),
    ("server", "messages[1].content[0]", request(GO, A(search(), use("a")), U(res("a")), tools=[READ]), None),
    (
        "code",
        "messages[2].content[0]",
        request(GO, A(CODE, BY_CODE), U(res("a", [image()])), container="c"),
        None,
    ),
    (
        "ref",
        "messages[2].content[0]",
        request(GO, A(use("a")), U(res("a", [{"type": "tool_reference", "tool_name": "x"}]))),
        None,
    ),
    ("first", "messages[0]", request(A("Hi."), GO, model="us.anthropic.claude-opus-4-6-v1"), None),
    ("empty", "messages[1]", request(GO, A(" \n"), GO), [GO, GO]),
    ("empty", "messages[2]", request(GO, A("x"), U("")), None),
    ("empty", "system[0]", request(GO, system=[text(""), text("x")]), [GO]),
    ("empty", "messages[2].content[0]", request(GO, A(use("a")), U(res("a", [text("")]))), None),
    ("is-error", "messages[2].content[0]", request(GO, A(use("a")), U(res("a", "", is_error=True))), None),
    (
        "is-error",
        "messages[2].content[0]",
        request(GO, A(use("a")), U(res("a", [text("x"), image()], is_error=True))),
        [GO, A(use("a")), U(res("a", [text("x")], is_error=True), image())],
    ),
    (
        "is-error",
        "messages[2].content[0]",
        request(GO, A(use("a")), U(res("a", is_error=True, status="completed"))),
        [GO, A(use("a")), U(res("a", status="failed"))],
    ),
    ("trail", "messages[1]", request(GO, A("It is "), model=MANUAL), [GO, A("It is")]),
    ("think-edit", "messages[1].content[0]", request(GO, A(th(""), "x"), GO), [GO, A(text("x")), GO]),
    ("think-last", "messages[1].content[1]", request(GO, A("x", th()), GO), [GO, A(text("x")), GO]),
    ("cite", "messages[1].content[0]", request(U(doc("c")), A(text("x", citations=[citation(1)])), GO), None),
    (
        "cite",
        "messages[1].content[0]",
        request(GO, A(text("x", citations=[web_citation()])), GO),
        [GO, A(text("x")), GO],
    ),
    (
        "cite",
        "messages[0].content[1]",
        request(U(doc("c"), text("x", citations=[citation(0)]))),
        [U(doc("c"), "x")],
    ),
    (
        "cache-4",
        "messages[0].content[0]",
        request(U(*[text("x", cache_control=SHORT)] * 4), cache_control=SHORT),
        None,
    ),
    (
        "cache-4",
        "messages[1].content[0]",
        request(GO, A({**th(), "cache_control": SHORT}, "x"), GO),
        [GO, A(th(), "x"), GO],
    ),
    (
        "cache-ttl",
        "messages[0].content[1]",
        request(U(text("x", cache_control=SHORT), text("y", cache_control=LONG))),
        None,
    ),
    (
        "cache-ttl",
        "cache_control",
        request(GO, tools=[{**READ, "cache_control": SHORT}], cache_control=LONG),
        [GO],
    ),
    (
        "cache-ttl",
        "messages[0].content[0]",
        request(U(text("x", cache_control=LONG)), cache_control=SHORT),
        [U(text("x"))],
    ),
    ("compact", "messages[1].content[0]", request(U("Old."), A(SIGNED), GO), [A(SIGNED), GO]),
    (
        "fallback",
        "messages[1].content[0]",
        request(GO, A(th("1"), "x", use("a"), search(), FALLBACK, th("2"), "y"), GO, model=BINDING),
        [GO, A("x", FALLBACK, th("2"), "y"), GO],
    ),
    ("surrogate", "tools", request(GO, tools=[{**READ, "description": "\ud83d"}]), [GO]),
    (
        "extra",
        "messages[1].content[0]",
        request(GO, A(use("a", caller=None)), U(res("a"))),
        [GO, A(use("a")), U(res("a"))],
    ),
    (
        "role",
        "messages[1].content[1]",
        request(GO, A("x", doc("c")), GO),
        [GO, A(text("x")), U(doc("c")), GO],
    ),
    ("system", "messages[0]", request(S("x"), GO, model=SYSTEM_MODEL), [GO, S("x")]),
    (
        "system",
        "messages[2]",
        request(GO, A(use("a")), S("x"), U(res("a")), model=SYSTEM_MODEL),
        [GO, A(use("a")), U(res("a")), S("x")],
    ),
    ("system", "messages[2]", request(GO, A("y"), S("x"), model=SYSTEM_MODEL), None),
    ("system", "messages[1]", request(GO, S("x")), [GO, U(text("x"))]),
    ("image", "messages[2].content[0]", request(GO, A(use("a")), U(res("a", [image(9000, 10)]))), None),
    (
        "mixed",
        "messages[2].content[0]",
        request(GO, A(use("a"), use("b")), U(res("a", [PASSAGE, text("1 of 1")]), res("b"))),
        [GO, A(use("a"), use("b")), U(res("a", [PASSAGE]), res("b"), "1 of 1")],
    ),
    (
        "mixed",
        "messages[2].content[0]",
        request(*returned(text("Loaded."), PASSAGE, LOAD), tools=[READ]),
        [GO, A(use("a")), U(res("a", [LOAD]), "Loaded.", PASSAGE)],
    ),
    (
        "cache-place",
        "messages[2].content[0]",
        request(*returned(text("x", cache_control=SHORT), cache_control=SHORT)),
        returned(text("x"), cache_control=SHORT),
    ),
    (
        "cache-place",
        "messages[2].content[0]",
        request(*returned(text("x", cache_control=LONG), text("y"))),
        returned(text("x"), text("y"), cache_control=LONG),
    ),
    (
        "cache-place",
        "tools[0]",
        request(GO, tools=[{**READ, "defer_loading": True, "cache_control": SHORT}]),
        [GO],
    ),
    (
        "name",
        "messages[1].content[0]",
        request(GO, A(use("a", name="x" * 284)), U(res("a"))),
        [GO, A(use("a", name="x" * 200)), U(res("a"))],
    ),
    ("name", "messages[1].content[0]", request(GO, A(use("a", name="")), U(res("a"))), None),
    ("name", "tools[1]", request(GO, tools=[READ, READ]), [GO]),
    (
        "cite",
        "messages[1].content[0]",
        request(GO, A(text("x", citations=[web_citation()]), search(), found()), GO),
        [GO, A("x", search(), found()), GO],
    ),
    ("blank-system", "system[1]", request(GO, system=[text("x"), text(" \n")]), [GO]),
    ("blank-system", "system", request(GO, system=" "), [GO]),
    ("extra", "messages[2].content[0]", request(*returned(text("x", id="lc_1"))), returned(text("x"))),
    (
        "empty",
        "messages[1].content[1]",
        request(GO, A(th("1"), "", th("2"), th("3"), "x"), GO),
        [GO, A(th("1"), " ", th("2"), th("3"), "x"), GO],
    ),
    (
        "server",
        "messages[1].content[1]",
        request(GO, A(th("1"), search(), th("2"), "x"), GO),
        [GO, A(th("1"), " ", th("2"), "x"), GO],
    ),
    *(
        ("media", "messages[0].content[0]", request(U(block)), [U(image())])
        for block in (
            picture(media_type="image/jpeg"),
            picture(data=f"data:image/png;base64,{PNG}"),
            picture(data=f"{PNG[:20]}\n{PNG[20:]}\n"),
            {"type": "image", "source": {"type": "url", "url": f"data:image/png;base64,{PNG}"}},
            {**picture(media_type="application/pdf"), "type": "document", "title": "Scan"},
        )
    ),
    (
        "media",
        "messages[0].content[0]",
        request(U({**media("document", "text/csv", b"a,b"), "citations": {"enabled": True}})),
        [U(doc("a,b"))],
    ),
    *(
        ("media", "messages[2].content[0]", request(*returned(block)), None)
        for block in (
            SVG,
            picture(data=""),
            picture(data="not base64!"),
            media("document", "application/pdf", b"<html>Not found</html>"),
        )
    ),
    ("is-error", "messages[2].content[0]", request(*returned(SVG, image(9000, 1), is_error=True)), None),
    ("media", "messages[0].content[0]", request(U(SVG), A("No."), GO), None),
    ("image", "messages[0].content[0]", request(U(image(10, 8001)), GO), None),
]

UNMENDABLE = [
    ("empty", "messages", request()),
    ("prefill", "messages[1]", request(GO, A("It is"))),
    ("async", "messages[2].content[0]", request(*ASYNC, tools=[READ])),
    ("async", "messages[2].content[0]", request(*ASYNC, tools=[WAIT])),
    ("code", "container", request(GO, A(CODE, BY_CODE), U(res("a")))),
    ("image", "messages[0].content[0]", request(U(image(10, 8001)))),
    (
        "image",
        "messages[0].content[0]",
        request(U(image(padding=4_000_000)), model="claude-opus-5-5@default"),
    ),
    ("limit", "messages", request(U(*[image()] * 101), model=MANUAL)),
    ("limit", "messages", request(U(*[image()] * 20, image(2001, 10)))),
    ("limit", "messages", request(U(*[image(padding=3_000_000)] * 6), model="anthropic.claude-opus-5-5")),
    ("name", "tools[1]", request(GO, tools=[READ, {**READ, "description": "Another."}])),
    ("media", "messages[0].content[1]", request(U("See:", SVG))),
]

VALID = [
    request(GO, A(th("1"), "It is ", use("a"), th("2")), model=BINDING, resumption="token"),
    request(GO, A("It is "), model=BINDING, fallback_credit_token="token"),
    request(*returned(text("x"), text("y", cache_control=SHORT))),
    request(*returned(PASSAGE, PASSAGE)),
    request(U(text("x", unheard_of=1))),
    request(A("Hi."), GO),
    request(GO, A("It is"), model=MANUAL),
    request(GO, A()),
    request(GO, A(search(), found(), "Paused here."), tools=[WEB]),
    request(GO, A("Searching.", search()), tools=[WEB]),
    request(GO, A(search(), use("a")), U(res("a")), A(found(), "x"), GO, tools=[WEB, READ]),
    request(*ASYNC, tools=[READ, WAIT]),
    request(GO, A(use("a")), U(res("a")), A(use("a")), U(res("a", "")), system=""),
    request(GO, A(search(), {"type": "new_tool_result", "tool_use_id": "srvtoolu_1"}), GO),
    request(GO, A({"type": "new_tool_use", "id": "a"}), U(res("a"))),
    request(GO, {**S(), "output_config": {"effort": "low"}}, GO, S("x"), S("y"), model=SYSTEM_MODEL),
    request(GO, thread={"type": "create"}, system=None, tools=None),
    {"messages": [GO, A(use("a")), U(res("a", [{"type": "tool_reference", "tool_name": "x"}])), A("It is")]},
]


def named(cases):
    return [pytest.param(*case, id=f"{case[0]}-{at}") for at, case in enumerate(cases)]


@pytest.mark.parametrize(("rule", "path", "body", "mended"), named(MENDABLE))
def test_a_fault_is_found_and_mended(rule, path, body, mended):
    assert (rule, path) == lint_request(body)[0][:2]
    repaired = repair_request(body)
    assert lint_request(repaired) == []
    check(repaired)
    assert repair_request(repaired) == fit_request(body) == repaired
    assert mended in (None, repaired["messages"])


@pytest.mark.parametrize(("rule", "path", "body"), named(UNMENDABLE))
def test_a_fault_that_cannot_be_mended_raises(rule, path, body):
    assert [fault[:2] for fault in lint_request(body)] == [(rule, path)]
    with pytest.raises(RequestError, match=rule):
        repair_request(body)


@pytest.mark.parametrize("body", VALID)
def test_what_the_api_accepts_is_left_alone(body):
    assert lint_request(body) == []
    assert repair_request(body) == fit_request(body) == body


def test_every_rule_has_a_case():
    assert {case[0] for case in MENDABLE + UNMENDABLE} | {"shape", "thread", "too-long", "refused"} == set(
        load_specs().rules
    )


def test_lint_reports_a_wrong_shape():
    assert [fault[:2] for fault in lint_request(request(GO, A({"type": "tool_use"})))] == [
        ("shape", "messages[1].content[0].id")
    ]


@pytest.mark.parametrize("function", [lint_request, repair_request, fit_request])
def test_a_request_that_continues_a_thread_is_refused(function):
    with pytest.raises(RequestError, match="thread=False"):
        function(request(U(res("a")), thread={"type": "continue", "previous_message_id": "msg_1"}))


def test_a_mend_makes_later_thinking_stale_unless_the_server_is_to_decide():
    messages = [GO, A(th("1"), use("a")), GO, A(th("2"), "x"), GO]
    assert blocks_in(repair_request(request(*messages, model=BINDING))["messages"], "thinking") == [th("1")]
    lenient = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    repaired = repair_request(request(*messages, model=BINDING, thinking=lenient))
    assert blocks_in(repaired["messages"], "thinking") == [th("1"), th("2")]


@pytest.mark.parametrize("final", [A("It is "), A(use("a"), use("a")), A("x", th()), A(search())])
def test_a_budget_leaves_a_final_assistant_turn_alone(final):
    assert sent(budget_of(GO, final, model=BINDING, tools=[])) == [GO, final]


def test_sonnet_5_gets_a_system_message_as_the_users():
    assert repair_request(request(GO, S("x"), model="claude-sonnet-5"))["messages"] == [GO, U(text("x"))]


def test_lint_reports_a_request_that_is_clearly_over_its_window():
    near, over = (request(U(prose(tokens)), model=MANUAL) for tokens in (190_000, 300_000))
    assert count_request_tokens(near) > 150_000
    assert lint_request(near) == []
    assert [fault[:2] for fault in lint_request(over)] == [("too-long", "messages")]
    assert lint_request({**over, "model": "our-deployment"}) == []
    assert lint_request({**over, "context_management": {"edits": [{"type": "compact_20260112"}]}}) == []
    assert repair_request(over) == over


def test_a_guess_at_the_size_of_a_file_is_no_fault():
    file = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
    assert lint_request(request(U(*[file] * 30), model=MANUAL)) == []


@pytest.mark.parametrize(
    ("message", "path"),
    [
        ({"role": "assistant", "content": None, "tool_calls": [{"id": "a"}]}, "messages[1].tool_calls"),
        ({"role": "assistant", "content": "", "tool_calls": [{"id": "a"}]}, "messages[1].tool_calls"),
        ({"role": "tool", "content": "ok", "tool_call_id": "a"}, "messages[1].role"),
        (U("See:", IMAGE_URL), "messages[1].content[1].type"),
    ],
)
def test_a_message_in_openais_shape_is_named(message, path):
    body = request(GO, message)
    assert [fault[:2] for fault in lint_request(body)] == [("shape", path)]
    for function in (count_request_tokens, fit_request, lambda body: budget_of(*body["messages"])):
        with pytest.raises(InputError, match="OpenAI"):
            function(body)


def test_a_budget_takes_no_block_in_openais_shape():
    with pytest.raises(InputError, match=r"content\[1\].type: `image_url` belongs to OpenAI"):
        budget_of().add_message(**U("See:", IMAGE_URL))

"""A refusal that could not be foreseen costs a retry, not the conversation."""

import json

import anthropic
import pytest
from apps import Chat, OwnList, link
from build import (
    BINDING,
    A,
    S,
    U,
    found,
    image,
    loop,
    prose,
    request,
    res,
    search,
    text,
    th,
    use,
    web_citation,
)
from server import Refused, Server, faults

from token_budget_anthropic import TokenBudget, from_anthropic_error
from token_budget_anthropic.middleware import BudgetMiddleware

DEAD, ALIVE = "https://example.com/dead.png", "https://example.com/alive.png"
NEW_WORDING = "{path}: This block is not welcome here."
ADVICE = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "advisor", "input": {}},
    {"type": "advisor_tool_result", "tool_use_id": "srvtoolu_1", "content": {"encrypted_content": "sealed"}},
]


@pytest.fixture(params=[Chat, OwnList])
def app(request):
    return request.param


@pytest.fixture
def chat(app):
    return app()


def call(chat, id, content):
    """Let the model call a tool, and give the result."""
    refusals = chat.ask(use(id))
    chat.add(U(res(id, content)))
    return refusals


def stored(chat):
    return json.dumps([message.content for message in chat.budget.get_messages()])


def holds(words):
    return lambda block: words in json.dumps(block)


@pytest.mark.parametrize("named", [True, False])
def test_a_dead_link_in_a_result_gives_way_alone(chat, named):
    chat.server.faults.append(faults.unfetchable(DEAD, named))
    chat.add(U("Look.", link(ALIVE)))
    call(chat, "a", [text("The page:"), link(DEAD)])
    assert chat.ask() == 1
    assert chat.shows(ALIVE) and chat.shows("The page:") and chat.shows("left out")
    assert DEAD in stored(chat)
    assert "[media]" in str(chat.budget.explain())
    chat.add(U("Go on."))
    assert chat.ask() == 0


def test_a_path_counts_the_messages_as_they_were_sent():
    chat = Chat()
    chat.server.faults.append(faults.unfetchable(DEAD))
    chat.budget.add_message("system", "Be brief.")
    chat.add(U("Look."), A(""), A("", use("a"), use("b"), use("c")))
    chat.budget.add_message("tool", [link(ALIVE)], tool_call_id="a")
    chat.budget.add_message("user", "Hurry.")
    chat.budget.add_message("tool", [text(""), link(DEAD), link(ALIVE + "2")], tool_call_id="c")
    assert chat.ask() == 1
    assert chat.shows(ALIVE + '"') and chat.shows(ALIVE + "2") and chat.shows("Hurry.")


def test_a_path_that_does_not_lead_to_the_kind_named_is_only_a_hint(chat):
    """The API counts the images in a result as if they stood beside it."""
    picture = image(7, 7)
    wording = "messages.2.content.1.image.source.base64.data: Could not process image"
    chat.server.faults.append(faults.refuses(lambda block: block == picture, wording))
    chat.add(U("Look.", image()))
    call(chat, "a", [text("Here:"), picture])
    chat.add(U("And hurry."))
    assert chat.ask() == 1
    assert chat.shows("And hurry.") and chat.shows(image()["source"]["data"])


def test_an_old_link_is_suspected_second_and_the_new_one_returns(chat):
    chat.add(U("Look.", link(DEAD)))
    call(chat, "a", [link(ALIVE)])
    chat.server.faults.append(faults.unfetchable(DEAD, named=False))
    assert chat.ask() == 2
    assert chat.shows(ALIVE) and chat.shows("Look.")


def test_an_old_and_a_new_link_may_both_be_dead(chat):
    chat.add(U("Look.", link(DEAD), image()))
    call(chat, "a", [link(DEAD)])
    chat.server.faults.append(faults.unfetchable(DEAD, named=False))
    assert chat.ask() <= 3
    assert chat.shows(image()["source"]["data"])


def test_a_deleted_file_is_known_by_its_id(chat):
    files = [{"type": "document", "source": {"type": "file", "file_id": id}} for id in ("file_1", "file_12")]
    chat.add(U(*files, "Compare them."))
    chat.ask()
    chat.server.faults.append(faults.deleted("file_1"))
    chat.add(U("Again."))
    assert chat.ask() == 1
    assert chat.shows("file_12")


@pytest.mark.parametrize("named", [True, False])
def test_what_the_user_has_just_attached_never_gives_way(chat, named):
    chat.server.faults.append(faults.unfetchable(DEAD, named))
    chat.add(U("Look.", link(ALIVE)))
    chat.ask()
    chat.add(U(link(DEAD)), U("And this?"))
    before = chat.request()
    with pytest.raises(Refused):
        chat.ask()
    assert chat.request() == before

    chat.add(U("Never mind the picture."))
    assert chat.ask() == 1
    assert chat.shows(ALIVE)


@pytest.mark.parametrize(
    "path",
    [
        "messages.0",
        "messages.0.content.0.text.text",
        "messages.9.content.0",
        "system.0",
        "tools.0.custom.name",
    ],
)
def test_the_users_text_the_system_prompt_and_the_tools_never_give_way(chat, path):
    chat.add(U("The task."), A("Yes."), U("Go."))
    before = chat.request()
    assert not from_anthropic_error({"error": {"message": f"{path}: Not welcome."}}, chat.budget)
    assert chat.request() == before


@pytest.mark.parametrize(
    "wording",
    [
        "{path}: Invalid `encrypted_content` in `search_result` block",
        "messages.1.content.0: Invalid `encrypted_content` in `search_result` block",
        "Failed to decrypt web search result content",
        NEW_WORDING,
    ],
)
def test_a_server_result_gives_way_with_its_call_and_citations(chat, wording):
    chat.add(U("Tides?"))
    chat.ask(text("Searching."), search(), found(), text("At noon.", citations=[web_citation()]), use("a"))
    chat.add(U(res("a")))
    chat.server.faults.append(faults.undecryptable("srvtoolu_1", wording))
    assert chat.ask() == 1
    assert chat.shows("At noon.") and chat.shows("tides") and not chat.shows("srvtoolu_1")


def test_advice_gives_way_and_the_thinking_around_it_stays_apart(chat):
    chat.add(U("Plan."))
    chat.ask(th(), *ADVICE, th(), text("So."))
    chat.add(U("Go."))
    chat.server.faults.append(
        faults.undecryptable("srvtoolu_1", "Advisor tool result content could not be processed.")
    )
    assert chat.ask() == 1


def test_many_results_that_expire_together_take_few_retries(chat):
    for n in range(15):
        chat.add(U("Tides?"))
        chat.ask(search(f"srvtoolu_{n}"), found(f"srvtoolu_{n}"), text("Noon."))
    chat.server.faults += [faults.undecryptable(f"srvtoolu_{n}") for n in range(15)]
    chat.add(U("Sure?"))
    assert chat.ask() <= 4


@pytest.mark.parametrize("bad", ["In a result.", "In a reply.", "in_a_call.py"])
def test_any_block_gives_way_to_a_wording_that_is_new(chat, bad):
    chat.add(U("Go."))
    chat.ask(text("In a reply."), use("a", input={"path": "in_a_call.py"}), use("b"))
    chat.add(U(res("a", "Read."), res("b", "In a result.")))
    chat.server.faults.append(
        faults.refuses(lambda b: holds(bad)(b) and "[" not in b.get("text", ""), NEW_WORDING)
    )
    assert chat.ask() == 1
    assert all(chat.shows(words) for words in {"Read.", "In a result.", "In a reply."} - {bad})


def test_a_field_that_a_new_wording_speaks_of_gives_way_alone(chat):
    chat.add(U("Tides?"))
    chat.ask(search(), found(), text("At noon.", citations=[web_citation()]))
    chat.add(U("Sure?"))
    chat.server.faults.append(
        faults.refuses(lambda block: "citations" in block, "{path}: Citation is stale.")
    )
    assert chat.ask() == 1
    assert chat.shows("At noon.")


def test_a_kind_may_be_named_in_words_that_are_new(chat):
    chat.add(U("Look.", link(ALIVE)))
    call(chat, "a", [image()])
    chat.server.faults.append(
        faults.refuses(lambda block: block == image(), "The image could not be decoded.")
    )
    assert chat.ask() == 1
    assert chat.shows(ALIVE)


def test_a_summary_that_is_refused_is_sent_as_text(chat):
    chat.add(U("Go."))
    chat.ask({"type": "compaction", "content": "So far: tides.", "signature": "sig"}, text("Noted."))
    chat.add(U("On."))
    chat.server.faults.append(faults.refuses(holds('"sig"'), "No.", code="compaction_signature_invalid"))
    assert chat.ask() == 1
    assert chat.shows("So far: tides.")


def test_a_platform_that_fetches_no_links_refuses_one(chat):
    chat.server.faults.append(faults.refuses(holds('"url"'), "URL sources are not supported"))
    assert grow(chat, 4, [link(ALIVE)]) == 1


def test_a_stray_field_is_refused_once(chat):
    chat.add(U(text("Go.", shade="blue")))
    refusals = sum(call(chat, f"t{n}", [text("Read.", shade="red")]) for n in range(5))
    assert (refusals, chat.ask()) == (1, 0)
    assert chat.shows("Go.") and chat.shows("Read.")
    assert "shade" in stored(chat)


@pytest.mark.parametrize(
    ("block", "path"),
    [
        (
            text("x", cache_control={"type": "ephemeral", "scope": "odd"}),
            "text.cache_control.ephemeral.scope",
        ),
        ({**link(ALIVE), "source": {"type": "url", "url": ALIVE, "odd": 1}}, "image.source.url.odd"),
    ],
)
def test_a_stray_field_may_lie_deep(chat, block, path):
    chat.server.faults.append(
        faults.refuses(holds('"odd"'), f"{{path}}.{path}: Extra inputs are not permitted")
    )
    chat.add(U("Look.", block))
    assert chat.ask() == 1
    assert not chat.shows("left out")


def test_a_stray_field_on_a_message_gives_way():
    chat = OwnList()
    chat.add({**U("Go."), "time": 1}, {**A("Yes."), "time": 2}, {**U("On."), "time": 3})
    assert chat.ask() <= 1
    assert chat.sent["messages"] == [U("Go."), A("Yes."), U("On.")]


def test_white_space_goes_where_a_platform_refuses_it(chat):
    chat.add(U("Go."))
    chat.ask(th(), text(" "), th(), text("a"), text("\n"), text("b"))
    blank = "messages: text content blocks must contain non-whitespace text"
    chat.server.faults.append(faults.refuses(lambda block: block.get("text", "x").isspace(), blank))
    chat.add(U("On."))
    assert chat.ask() == 1


def thinking_chat(app, turns):
    chat = app()
    chat.add(U("Go."))
    for n in range(turns):
        chat.ask(th(), use(f"t{n}"))
        chat.add(U(res(f"t{n}")))
    return chat, list(chat.server.thoughts)


@pytest.mark.parametrize(
    "wording",
    [
        "If an assistant message contains any thinking blocks, the first block must be `thinking`.",
        "{path}: When thinking is disabled, an `assistant` message cannot contain `thinking`.",
        "{path}: Invalid `signature` in `thinking` block",
        NEW_WORDING,
    ],
)
def test_thinking_goes_whatever_the_wording(app, wording):
    chat, signatures = thinking_chat(app, 4)
    chat.server.faults.append(faults.stale(signatures, wording))
    assert chat.ask() == 1


def test_the_newest_thinking_is_suspected_first(app):
    chat, signatures = thinking_chat(app, 3)
    chat.server.faults.append(faults.stale(signatures[-1:], "Invalid `signature` in `thinking` block"))
    assert chat.ask() == 1
    assert chat.shows(signatures[0]) and chat.shows(signatures[1])


def test_thinking_after_what_gave_way_goes_with_it(app):
    chat = app(BINDING)
    chat.add(U("Look.", link(DEAD)))
    chat.ask(th(), text("A cat."))
    chat.server.faults.append(faults.unfetchable(DEAD))
    chat.add(U("Sure?"))
    assert chat.ask(th(), text("Yes.")) == 1
    chat.add(U("Really?"))
    assert chat.ask() == 0
    assert chat.shows(list(chat.server.thoughts)[1])


def grow(chat, turns, content=None):
    chat.add(U("The task."))
    return sum(call(chat, f"t{n}", content or prose(600, n)) for n in range(turns))


@pytest.mark.parametrize(
    "wording",
    [
        "This model's maximum context length is {most} tokens.",
        "prompt token count of {size} exceeds the limit of {most}",
        "Input is too long for requested model.",
    ],
)
def test_a_window_is_learned(app, wording):
    chat = app(saved=False)
    chat.server.window, chat.server.overflow = 12_000, wording
    assert grow(chat, 80) == (1 if "{most}" in wording else 4)  # a guess is tested again
    assert max(size for size, _ in chat.server.log[40:]) > 8000


def test_a_window_far_below_the_request_is_found_without_a_size(chat):
    chat.server.window, chat.server.overflow = 20_000, "Input is too long for requested model."
    chat.add(U("The task."), *loop(40, 3000))
    assert chat.ask() <= 5


@pytest.mark.parametrize(
    ("fault", "refusals"),
    [
        (faults.byte_limit(30_000, body="<html>Blocked</html>"), 4),
        (faults.byte_limit(30_000, "too many total text bytes: {size} > {most}", 400), 1),
    ],
)
def test_a_limit_in_bytes_is_learned(app, fault, refusals):
    chat = app(saved=False)
    chat.server.faults.append(fault)
    assert grow(chat, 80) == refusals


@pytest.mark.parametrize(
    ("fault", "refusals"), [(faults.image_limit(6), 1), (faults.image_limit(6, "Too much media"), 3)]
)
def test_a_limit_on_images_is_learned(chat, fault, refusals):
    chat.server.faults.append(fault)
    assert grow(chat, 25, [image()]) == refusals


def test_a_limit_on_one_image_is_learned(chat):
    wording = "{path}.image.source.base64: image exceeds 5 MB maximum: 2700 bytes > 2000 bytes"
    too_large = faults.refuses(lambda b: b["type"] == "image" and len(b["source"]["data"]) > 2000, wording)
    chat.server.faults.append(too_large)
    assert grow(chat, 4, [image(padding=2000), image()]) == 1
    assert chat.shows(image()["source"]["data"] + '"')


@pytest.mark.parametrize("error", [Refused("No.", 413), Refused("Input is too long for requested model.")])
def test_a_limit_that_nothing_could_meet_is_not_kept(chat, error):
    chat.add(U("Hello."))
    before = chat.request()
    assert not from_anthropic_error(error, chat.budget)
    assert chat.request() == before


def test_what_a_platform_lacks_is_learned():
    def fault(request):
        roles = [message["role"] for message in request["messages"]]
        if "system" in roles:
            raise Refused("role 'system' is not supported on this model")
        if roles[0] != "user":
            raise Refused('messages: first message must use the "user" role')

    chat = OwnList(BINDING)
    chat.server.faults.append(fault)
    chat.add(A("Hello."), U("Go."), S("Be brief."))
    assert chat.ask() == 2
    assert chat.shows("Be brief.")


def test_retries_end_though_each_refusal_names_something_new():
    chat = Chat()
    chat.add(U("Go."), *loop(30))
    chat.server.faults.append(faults.refuses(lambda b: "line 1" in str(b.get("content")), NEW_WORDING))
    with pytest.raises(Refused):
        chat.ask()
    assert len(chat.server.refusals) == 11
    with pytest.raises(Refused):
        chat.ask()
    assert chat.ask() == 10


@pytest.mark.parametrize("stream", [False, True])
def test_the_sdks_error_is_read_through_the_middleware(api, stream):
    api.faults.append(faults.unfetchable(DEAD))
    client = anthropic.Anthropic(middleware=[BudgetMiddleware()])
    messages = [U("Look."), A(use("a")), U(res("a", [link(DEAD)]))]
    for _ in range(3):
        reply = client.messages.create(model=BINDING, max_tokens=100, messages=messages, stream=stream)
        assert [*reply]
        messages += [A(text("Done.")), U("Go on.")]
    assert len(api.refusals) == 1


def test_retries_are_bounded_and_wrong_guesses_are_undone(chat):
    chat.add(U("Look.", link(ALIVE)))
    call(chat, "a", [link(ALIVE)])
    before = chat.request()
    chat.server.faults.append(faults.refuses(holds("Look."), "Could not process image"))
    with pytest.raises(Refused):
        chat.ask()
    assert len(chat.server.refusals) <= 4
    assert chat.request() == before


def test_an_event_tells_what_gave_way():
    chat, events = Chat(saved=False), []
    chat.budget.on("eviction", events.append)
    chat.server.faults.append(faults.unfetchable(DEAD))
    chat.add(U("Look."))
    call(chat, "a", [link(DEAD)])
    chat.ask()
    assert len(events) == 1 and chat.budget.get_messages()[2].id in str(events[0])


def test_each_request_has_its_own_retries_though_no_reply_is_stored():
    budget, server, messages = TokenBudget(), Server(), [U("Look.")]
    for n in range(12):
        server.faults.append(faults.unfetchable(f"{DEAD}{n}", named=False))
        messages += [A(use(f"t{n}")), U(res(f"t{n}", [link(f"{DEAD}{n}")]))]
        while len(server.log) == n:
            try:
                server.reply(budget.fit(request(*messages)), [text("Done.")])
            except Refused as refusal:
                assert from_anthropic_error(refusal, budget)
    assert len(server.refusals) > 12

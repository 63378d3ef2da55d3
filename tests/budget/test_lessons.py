"""What an error seems to teach must prove itself, and what it took away comes back."""

import json
from functools import partial

import anthropic
import pytest
from apps import Chat, OwnList, SdkApp, link
from build import BINDING, MANUAL, A, U, image, loop, prose, res, text, th, use
from clients import Api, StreamedErrors
from server import Refused, faults

from token_budget_anthropic import TokenBudget, from_anthropic_error

LINKS = [f"https://example.com/{n}.png" for n in range(5)]
APPS = {
    "holding": partial(Chat, cache=True),
    "following": partial(OwnList, cache=True, saved=False),
    **{workers: partial(SdkApp, workers=workers) for workers in ("one", "stored", "fresh")},
}


LONG_RUNS = [APPS["following"], pytest.param(APPS["fresh"], marks=pytest.mark.slow)]


@pytest.fixture(
    params=[
        "holding",
        "fresh",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("following", "one", "stored")),
    ]
)
def app(request):
    return APPS[request.param]


def work(chat, turns, size=100, thinking=()):
    """Go on with a tool loop. Return how many refusals that took."""
    refusals = 0
    for _ in range(turns):
        id = f"t{len(chat.server.log)}"
        refusals += chat.ask(*thinking, use(id))
        chat.add(U(res(id, prose(size, f"<{id}>"))))
    return refusals


def working(app, *opening, turns=12, **options):
    chat = app(**options)
    chat.add(U("The task.", *opening))
    work(chat, turns)
    return chat


def is_whole(chat):
    results = (f"line 5 of <t{n}>" for n in range(len(chat.server.log) - 1))
    return all(map(chat.shows, results)) and not chat.shows("left out")


def warnings(chat):
    return [event.message for event in chat.events if event.code == "left_out"]


@pytest.mark.parametrize(
    "error",
    [
        Refused("The request timed out while trying to download the file."),
        Refused("Could not process image", 500),
    ],
)
def test_images_come_back_after_a_passing_fault(app, error):
    chat = working(app, *map(link, LINKS), turns=3)
    chat.server.faults.append(faults.in_turn(error))
    assert work(chat, 1) == 1 and not chat.shows(LINKS[0])
    assert "image that the API rejected [media]" in warnings(chat)[0]
    assert work(chat, 4) == 0 and all(map(chat.shows, LINKS))


def test_a_guess_that_no_retry_proved_is_undone(app):
    chat = working(app, *map(link, LINKS), turns=3)
    chat.server.faults.append(faults.in_turn(Refused("Bad image of the router."), Refused("Overloaded", 529)))
    with pytest.raises(Refused, match="Overloaded"):
        chat.ask()
    assert work(chat, 1) == 0 and all(map(chat.shows, LINKS))


@pytest.mark.parametrize("error", [Refused("No.", 413), Refused("Prompt is too long")])
def test_the_whole_history_comes_back_after_a_stray_overflow(app, error):
    chat = working(app, turns=20)
    chat.server.faults.append(faults.in_turn(error))
    assert work(chat, 1) == 1 and not is_whole(chat)
    assert "guessed from an error" in warnings(chat)[0]
    assert work(chat, 4) == 0 and is_whole(chat)


def test_a_commit_waits_until_a_guessed_limit_has_been_tested():
    chat = working(Chat, turns=20)
    chat.server.faults.append(faults.in_turn(Refused("No.", 413)))
    for _ in range(5):
        work(chat, 1)
        chat.budget.commit()
    assert is_whole(chat)


def test_a_guessed_limit_blocks_no_request_that_the_server_would_take(app):
    chat = working(app)
    chat.server.faults.append(faults.in_turn(Refused("Prompt is too long")))
    chat.ask()
    chat.add(U(prose(9000, "the paste")))
    assert chat.ask() == 0 and chat.shows("line 500 of the paste")


def test_a_rate_limit_teaches_no_size(app):
    chat = working(app)
    chat.server.faults.append(faults.in_turn(Refused("prompt is too long: 900 tokens > 800 maximum", 429)))
    with pytest.raises(Refused):
        chat.ask()
    assert work(chat, 1) == 0 and is_whole(chat)


@pytest.mark.parametrize("app", LONG_RUNS)
@pytest.mark.parametrize("dead", [LINKS[:1], LINKS[3:4], LINKS])
def test_a_link_that_stays_dead_costs_few_refusals_and_the_others_return(app, dead):
    chat = working(app, *map(link, LINKS), turns=2)
    chat.server.faults += [faults.unfetchable(url, named=False) for url in dead]
    assert work(chat, 100, size=5) <= 8
    assert [url for url in LINKS if not chat.shows(url)] == dead


@pytest.mark.parametrize("app", LONG_RUNS)
@pytest.mark.parametrize("wording", ["Prompt exceeds max length", "Error 1261."])
def test_a_guessed_limit_that_is_real_costs_few_refusals(app, wording):
    chat = working(app, turns=2)
    chat.server.window, chat.server.overflow = 3000, wording
    assert work(chat, 110) <= 8


def test_an_error_that_cannot_be_read_gets_one_smaller_try():
    chat = working(SdkApp, cache=False)
    chat.server.faults.append(faults.in_turn(Refused("First."), Refused("Second.")))
    with pytest.raises(Refused, match="First"):
        chat.ask()
    refused, smaller = chat.server.requests[-2:]
    assert len(json.dumps(smaller)) < len(json.dumps(refused))
    assert work(chat, 1) == 0 and is_whole(chat)


def test_a_request_that_is_not_the_largest_gets_no_smaller_try():
    chat = working(Chat)
    chat.budget.rewind("t8")
    chat.request()
    assert not from_anthropic_error(Refused("Error 1261."), chat.budget)


def test_the_smaller_try_is_smaller_each_time_that_the_app_asks(app):
    chat = app()
    chat.server.window, chat.server.overflow = 5000, "Error 1261."
    chat.add(U("The task."), *loop(100))
    for _ in range(4):
        try:
            chat.ask()
            break
        except Refused:
            continue
    assert chat.server.log


LLAMA = "request ({size} tokens) exceeds the available context size ({most} tokens), try increasing it"


def test_a_stated_window_is_not_tested_again_and_leaves_room_for_the_reply(app):
    chat = working(app, turns=1)
    chat.server.window, chat.server.overflow, chat.options["max_tokens"] = 2048, LLAMA, 100
    assert work(chat, 1, size=900) + work(chat, 12) <= 1
    before = len(chat.server.log)
    assert work(chat, 30) == 0 and len(chat.server.refusals) == 1
    assert max(size for size, _ in chat.server.log[before:]) <= 2048 - 100
    assert "the server has stated" in warnings(chat)[0]


@pytest.mark.parametrize("workers", ["one", "stored", "fresh"])
def test_a_stated_window_costs_one_refusal_for_the_whole_server(workers):
    chat = SdkApp("smol", workers=workers, server=Api(2048, bytes_per_token=1.5))
    chat.server.overflow = LLAMA
    for n in range(4):
        chat.messages = [U(f"Task {n}."), *loop(15, 100, start=100 * n)]
        chat.ask()
    assert len(chat.server.refusals) == 1


def test_the_room_for_the_reply_blocks_no_request_that_the_server_would_take():
    chat = OwnList()
    chat.server.window, chat.server.overflow, chat.options["max_tokens"] = 2048, LLAMA, 4096
    chat.add(U("The task."), *loop(15))
    assert chat.ask() == 1
    chat.add(U(prose(1100, "the paste")))
    assert chat.ask() == 0 and chat.shows("line 60 of the paste")


def test_figures_that_cannot_be_this_requests_are_not_taken_for_a_limit():
    chat = working(Chat, turns=20)
    chat.server.faults.append(faults.in_turn(Refused("Input overflow in shard 900000, node 600")))
    assert work(chat, 5) == 1 and is_whole(chat)


def test_an_empty_reply_to_a_full_window_makes_the_next_request_smaller(app):
    class Silent(Api):
        def reply(self, request, content):
            reply = super().reply(request, content)
            full = {"content": [], "stop_reason": "model_context_window_exceeded"}
            return reply | full if self.log[-1][0] > 2000 else reply

    chat = app(server=Silent())
    chat.add(U("The task."), *loop(15))
    chat.ask()
    chat.add(U("Are you there?"))
    chat.ask()
    assert chat.server.log[1][0] < 0.8 * chat.server.log[0][0]


@pytest.mark.parametrize("workers", ["one", "fresh"])
def test_an_overflow_as_a_streams_first_event_makes_the_next_request_smaller(workers):
    chat = working(SdkApp, workers=workers, server=StreamedErrors())
    chat.server.window, chat.server.overflow = chat.server.log[-1][0], "Prompt exceeds max length"
    with pytest.raises(anthropic.APIStatusError):
        list(chat.client.messages.create(**chat.options, messages=chat.messages, stream=True))
    assert chat.ask() == 0


def test_thinking_comes_back_where_it_is_not_bound(app):
    chat = working(app, turns=0)
    work(chat, 3, thinking=[th()])
    chat.server.faults.append(
        faults.in_turn(Refused("messages.1.content.0: Invalid `signature` in `thinking`"))
    )
    assert work(chat, 1) == 1 and not any(map(chat.shows, chat.server.thoughts)) and warnings(chat)
    assert work(chat, 4) == 0 and all(map(chat.shows, chat.server.thoughts))


def test_an_overflow_in_a_stream_makes_the_next_request_smaller():
    chat = working(Chat)
    before = len(json.dumps(chat.request()))
    event = {"type": "error", "error": {"type": "invalid_request_error", "message": "Context is full."}}
    assert from_anthropic_error(event, chat.budget)
    assert len(json.dumps(chat.request())) < before


@pytest.mark.parametrize(
    ("wording", "status"),
    [
        ("image input is not supported - hint: provide the mmproj", 500),
        ("messages.1.content.0: unknown variant `image`, expected `text`", 400),
        ("messages.1.content.0: this model cannot look at an image", 400),
    ],
)
def test_an_old_image_goes_while_the_model_takes_none(app, wording, status):
    chat = working(app, image(), turns=2)
    blind = faults.refuses(lambda block: block["type"] == "image", wording, status)
    chat.server.faults.append(lambda request: request["model"] == "smol" and blind(request))
    use_model(chat, "smol")
    assert work(chat, 3) <= 2 and not chat.shows("iVBOR")
    assert chat.shows('"id": "t0"') and warnings(chat)
    use_model(chat, MANUAL)
    assert work(chat, 1) == 0 and chat.shows("iVBOR")


def use_model(chat, model):
    chat.options["model"] = model
    if type(chat) is Chat:
        chat.budget.model = model


@pytest.mark.parametrize(
    "fault",
    [
        faults.no_markers("Your request did not allow prompt caching.", 403),
        faults.no_markers("messages.2.content.0.tool_result.cache_control: Extra inputs are not permitted"),
        faults.no_markers("Unknown field: cache_control", 422, where=lambda request: request["messages"][1:]),
    ],
)
def test_markers_that_are_refused_are_withdrawn_and_stay_so(app, fault):
    chat = app()
    chat.server.faults.append(fault)
    chat.add(U("The task."))
    assert work(chat, 15) == 1 and is_whole(chat) and not warnings(chat)


def test_markers_are_suspected_first_when_an_error_cannot_be_read(app):
    chat = working(app, turns=0)
    chat.server.faults.append(faults.no_markers("Malformed request."))
    assert work(chat, 20) == 3 and is_whole(chat) and not warnings(chat)
    chat.server.faults.clear()
    work(chat, 15)
    assert chat.shows("cache_control")


def test_withdrawing_markers_never_lifts_the_users_limit(app):
    chat = working(app, turns=25, window=2500)
    chat.server.faults.append(faults.no_markers("Malformed request."))
    work(chat, 10)
    assert max(size for size, _ in chat.server.log) <= 2500


class Unsigned(Api):
    """It signs no thinking, and demands that of each call back."""

    wording = "The `content[].thinking` in the thinking mode must be passed back to the API."

    def reply(self, request, content):
        replies = [message["content"] for message in request["messages"] if message["role"] == "assistant"]
        if any(blocks[0]["type"] != "thinking" for blocks in replies):
            self.refusals.append(Refused(self.wording))
            raise self.refusals[-1]
        messages = [
            {**m, "content": m["content"][1:]} if m["role"] == "assistant" else m for m in request["messages"]
        ]
        reply = super().reply({**request, "messages": messages}, content)
        return reply | {"content": [th(""), *reply["content"]]}


@pytest.mark.parametrize("model", ["deep-thought", BINDING])
@pytest.mark.parametrize("wording", [Unsigned.wording, "Expected `thinking` or `redacted_thinking`", "Bad."])
def test_unsigned_thinking_goes_back_to_a_server_that_demands_it(app, model, wording):
    chat = app(model, 2500, server=Unsigned())
    chat.server.wording = wording
    chat.add(U("The task."))
    assert work(chat, 30) == 1 and not is_whole(chat)


def test_thinking_that_was_written_meanwhile_goes_when_content_comes_back(app):
    chat = app(BINDING)
    chat.add(U("The task.", link(LINKS[0])))
    work(chat, 2, thinking=[th()])
    chat.server.faults.append(faults.in_turn(Refused("Unable to download the file.")))
    assert work(chat, 7, thinking=[th()]) == 1
    assert chat.shows(LINKS[0]) and chat.shows(list(chat.server.thoughts)[-2])


def test_a_test_that_fails_costs_no_thinking_and_no_cache_miss(app):
    chat = app(BINDING)
    chat.add(U("The task.", link(LINKS[0])))
    work(chat, 1)
    chat.server.faults.append(faults.unfetchable(LINKS[0]))
    assert work(chat, 5, size=600, thinking=[th()]) == 2
    assert all(map(chat.shows, list(chat.server.thoughts)[:-1]))
    assert chat.server.log[-1][1] == chat.server.log[-2][0]


def test_with_manual_thinking_content_comes_back_when_the_tool_loop_ends():
    chat = OwnList(BINDING)
    chat.options["thinking"] = {"type": "enabled", "budget_tokens": 50}
    chat.add(U("Look.", link(LINKS[0])), A("A cat."), U("The task."))
    chat.server.faults.append(faults.in_turn(Refused("Unable to download the file.")))
    assert work(chat, 8, thinking=[th()]) == 1 and not chat.shows(LINKS[0])
    chat.ask(th(), text("Done."))
    chat.add(U("Thanks."))
    assert chat.ask() == 0 and chat.shows(LINKS[0])


def as_format_2(budget, **facts):
    saved = json.loads(json.dumps(budget.serialize()))
    lessons = {"retries": 1, "retried": 4, "remedy": "guess_limit: 413", "repeats": 1, "excused": -2}
    lessons |= {"facts": facts, "full": False, "misses": 0, "last_prompt": 900}
    cuts = [{key: cut[key] for key in ("versions", "reason", "after", "strategy")} for cut in saved["cuts"]]
    return saved | {"format": 2, "lessons": lessons, "cuts": cuts}


def test_a_limit_that_format_2_kept_for_good_is_tested_again():
    chat = working(Chat, turns=20)
    chat.server.faults.append(faults.in_turn(Refused("Prompt is too long")))
    work(chat, 1)
    before = chat.request()
    chat.budget = TokenBudget.deserialize(as_format_2(chat.budget, window=2700))
    assert chat.request() == before and not is_whole(chat)
    assert work(chat, 5) == 0 and is_whole(chat)


def test_a_block_that_format_2_replaced_for_good_is_sent_again():
    chat = working(Chat, link(LINKS[0]), turns=2)
    saved = as_format_2(chat.budget)
    first = saved["messages"][0] | {"content": [0, text("[left out]")]}
    reason = "the API refused a block of this kind [media]"
    saved["cuts"] = [{"versions": {first["id"]: first}, "reason": reason, "after": -2.0, "strategy": None}]
    chat.budget = TokenBudget.deserialize(saved)
    assert work(chat, 1) == 0 and not chat.shows(LINKS[0])
    assert work(chat, 4) == 0 and chat.shows(LINKS[0])

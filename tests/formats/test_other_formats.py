"""OpenAI's format and Converse's, through the public functions. The fixtures hold the mappings themselves."""

import asyncio
import copy
import gc
import json
import random
import warnings
from unittest.mock import ANY

import pytest
from botocore.exceptions import ClientError
from conftest import ROOT
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import token_budget_anthropic as tba
from token_budget_anthropic.formats import LossWarning, converse, openai
from token_budget_anthropic.formats.native.source import Source
from token_budget_anthropic.formats.protocol import find_format, guess_format
from token_budget_anthropic.harness.formats.fixtures import find_format_fixtures
from token_budget_anthropic.harness.formats.outcomes import conversation_in, with_bytes
from token_budget_anthropic.manager.exchange import Answer

FUNCTIONS = {"openai": openai, "converse": converse}
CLAUDE = {"openai": "anthropic/claude-sonnet-4.6", "converse": "us.anthropic.claude-sonnet-4-6"}
OTHER = {"openai": "gpt-5", "converse": "us.amazon.nova-pro-v1:0"}
both = pytest.mark.parametrize("format", FUNCTIONS)


def words(seed, count):
    rng = random.Random(seed)
    return " ".join(rng.choice(["alpha", "beta", "gamma", "delta", str(seed)]) for _ in range(count))


def agent_run(format, turns, model=None):
    """Return a request whose items are spelled as no converter would write them."""
    if format == "openai":
        messages = [{"content": "Be brief.", "role": "developer"}, {"content": "Fix it.", "role": "user"}]
        for turn in range(turns):
            function = {"arguments": f'{{"n":{turn}}}', "name": "read"}
            calls = [{"id": f"c{turn}{x}", "type": "function", "function": function} for x in "ab"]
            thinking = {"type": "reasoning.text", "text": "Hm.", "signature": f"s{turn}", "index": 0}
            reply = {
                "role": "assistant",
                "reasoning": "Hm.",
                "reasoning_details": [thinking],
                "refusal": None,
            }
            messages += [reply | {"tool_calls": calls}]
            messages += [
                {"role": "tool", "tool_call_id": c["id"], "content": words(turn, 200)} for c in calls
            ]
        tools = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
        return {"model": model or CLAUDE[format], "seed": 7, "tools": tools, "messages": messages}
    messages = [{"content": [{"text": "Fix it."}], "role": "user"}]
    for turn in range(turns):
        calls = [{"toolUse": {"toolUseId": f"c{turn}{x}", "name": "read", "input": {}}} for x in "ab"]
        held = [{"json": {"text": words(turn, 200)}}]
        results = [{"toolResult": {"toolUseId": f"c{turn}{x}", "content": held}} for x in "ab"]
        thinking = {"reasoningContent": {"redactedContent": b"sealed%d" % turn}}
        messages += [
            {"role": "assistant", "content": [thinking, *calls]},
            {"role": "user", "content": results},
        ]
    tools = {"tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": {"type": "object"}}}}]}
    return {"modelId": model or CLAUDE[format], "system": [], "toolConfig": tools, "messages": messages}


def has_marker(request):
    return "cache_control" in repr(request) or "cachePoint" in repr(request)


@both
def test_a_request_that_fits_comes_back_byte_for_byte_as_a_copy(format):
    request = agent_run(format, 3)
    for fitted in (tba.fit_request(request, format=format), tba.TokenBudget().fit(request, format=format)):
        assert repr(fitted) == repr(request)
        assert not {*map(id, fitted["messages"])} & {*map(id, request["messages"])}


@both
@pytest.mark.parametrize("models", [CLAUDE, OTHER])
def test_a_cut_is_valid_and_fits_and_the_newest_items_are_untouched(format, models):
    request = agent_run(format, 40, models[format])
    before = copy.deepcopy(request)
    fitted = tba.fit_request(request, 6_000, format=format)
    assert tba.count_request_tokens(fitted, format=format) <= 6_000
    assert tba.lint_request(fitted, format=format) == []
    assert repr(fitted["messages"][-2:]) == repr(request["messages"][-2:])
    assert request == before


@both
def test_a_growing_list_is_fitted_as_if_it_were_read_afresh(format):
    """The app also edits an early message in place, which the earlier conversion must not hide."""
    request, budget = agent_run(format, 20), tba.TokenBudget(6_000, cache=True)
    reader, known, messages = find_format(format), (), request["messages"]
    for end in (at for at, message in enumerate(messages) if message["role"] == "assistant"):
        messages[format == "openai"]["content"] = "Go on." if format == "openai" else [{"text": "Go on."}]
        if end > 20:
            messages[format == "openai"]["content"] = "Stop." if format == "openai" else [{"text": "Stop."}]
        asked = {**request, "messages": messages[:end]}
        converted = reader.read_request(asked, lambda _, known=known: known)
        assert converted.body == reader.read_request(asked).body
        assert all(
            a is b for a, b in zip(converted.write(converted.body)["messages"], messages, strict=False)
        )
        known, fitted = converted.known, budget.fit(asked, format=format)
        assert tba.lint_request(fitted, format=format) == []
    assert has_marker(fitted) and "Stop." in repr(fitted["messages"][:2])


@both
def test_another_family_gets_no_marker_and_no_cut_for_an_assumed_window(format):
    request = agent_run(format, 2, OTHER[format])
    text = "word " * 1_200_000
    request["messages"].append(
        {"role": "assistant", "content": text if format == "openai" else [{"text": text}]}
    )
    assert tba.TokenBudget(cache=True).fit(request, format=format) == request


def test_a_changed_message_keeps_its_author_and_the_bytes_of_its_arguments():
    request = agent_run("openai", 1)
    request["messages"] += [{"role": "user", "name": name, "content": "Yes."} for name in ("ada", "bob")]
    converted = find_format("openai").read_request(request)
    _, reply, results, _, bob = copy.deepcopy(converted.body["messages"])
    reply["content"].pop(0)
    bob["content"] = "No."
    sent = converted.write({**converted.body, "messages": [reply, results, bob]})["messages"]
    assert sent[1] == {
        "role": "assistant",
        "refusal": None,
        "tool_calls": request["messages"][2]["tool_calls"],
    }
    assert sent[-1] == {"role": "user", "name": "bob", "content": "No."}


def test_changed_options_are_written_in_the_spelling_that_the_request_used():
    options = {"max_tokens": 9, "stream": True, "stream_options": {"include_usage": True}, "stop": "END"}
    converted = find_format("openai").read_request(agent_run("openai", 0) | options)
    body = {key: value for key, value in converted.body.items() if not key.startswith("st")}
    sent = converted.write(body | {"max_tokens": 500, "tool_choice": {"type": "none"}})
    assert sent == agent_run("openai", 0) | {"max_tokens": 500, "tool_choice": "none"}


def reply_in(format, item):
    if format == "openai":
        return {"choices": [{"message": item, "finish_reason": "stop"}]}
    return {"output": {"message": item}, "stopReason": "end_turn"}


def said(format, role, text):
    return {"role": role, "content": text if format == "openai" else [{"text": text}]}


@both
def test_a_request_for_a_summary_is_valid_and_has_no_option_of_the_app_s_reply(format):
    request, steps = agent_run(format, 40), []
    if format == "openai":
        options = {"stream": True, "stream_options": {"include_usage": True}, "n": 2, "stop": "END"}
        options |= {"response_format": {"type": "json_object"}, "tool_choice": "required"}
        expected = request | {"max_completion_tokens": ANY}
    else:
        options = {"toolConfig": request["toolConfig"] | {"toolChoice": {"any": {}}}}
        options |= {"inferenceConfig": {"stopSequences": ["END"]}}
        expected = request | {"inferenceConfig": {"maxTokens": ANY}}

    def send(step):
        steps.append(step)
        return Answer(200, reply_in(format, said(format, "assistant", "It was a typo.")))

    tba.BudgetManager(10_000, summarize=True)._begin(request | options, format).run(send)
    summary, *_, own = steps
    assert summary.is_summary and tba.lint_request(summary.body, format=format) == []
    assert summary.body == expected | {
        key: ANY for key in ("messages", "tools", "toolConfig") if key in request
    }
    assert "toolChoice" not in repr(summary.body)
    assert "It was a typo." in repr(own.body) and own.body.keys() >= options.keys()


NO_ID = {"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "f"}}]}
USED = {"prompt_tokens": 1000, "completion_tokens": 500}


@pytest.mark.parametrize("choices", [[], [{"message": NO_ID}]])
def test_a_reply_that_cannot_be_read_is_billed_by_its_usage(choices):
    manager, reply = tba.BudgetManager(), Answer(200, {"choices": choices, "usage": USED})
    with manager.scope("chat"):
        manager._begin(agent_run("openai", 0), "openai").run(lambda step: reply)
    assert (manager.usage("chat").input_tokens, manager.usage("chat").output_tokens) == (1000, 500)


def test_a_stream_that_cannot_be_read_keeps_its_usage():
    chunk = {"choices": [{"delta": NO_ID, "finish_reason": "tool_calls"}], "usage": USED}
    reply, _ = find_format("openai").read_stream([chunk])
    assert reply["usage"] == {"input_tokens": 1000, "output_tokens": 500}


@both
def test_forget_erases_what_was_converted(format):
    def held():
        gc.collect()
        return sum(type(each) is Source and "secret" in repr(each.items) for each in gc.get_objects())

    manager = tba.BudgetManager()
    with manager.scope("chat"):
        request = agent_run(format, 0) | {"messages": [said(format, "user", "A secret.")]}
        reply = Answer(200, reply_in(format, said(format, "assistant", "Safe.")))
        manager._begin(request, format).run(lambda step: reply)
    assert held() == 1
    manager.forget("chat")
    assert held() == 0


@both
def test_fit_goes_on_after_a_reply_that_only_its_own_format_can_hold(format):
    reply = said(format, "assistant", "Hi.")
    if format == "openai":
        reply["reasoning_details"] = [
            {"type": "reasoning.encrypted", "data": "x", "format": "openai-responses-v1"}
        ]
    else:
        reply["content"].append({"hologram": 7})
    budget, request = tba.TokenBudget(), agent_run(format, 0, OTHER[format])
    budget.fit(request, format=format)
    FUNCTIONS[format].from_response(reply_in(format, reply), budget)
    request["messages"] += [reply, said(format, "user", "Go on.")]
    assert budget.fit(request, format=format) == request


def test_converse_is_cut_to_five_documents():
    messages = []
    for n in range(8):
        document = {"document": {"format": "txt", "name": f"Part {n}", "source": {"bytes": b"Text %d" % n}}}
        messages += [{"role": "user", "content": [{"text": "Read."}, document]}]
        messages += [{"role": "assistant", "content": [{"text": "Done."}]}]
    fitted = tba.fit_request({"modelId": CLAUDE["converse"], "messages": messages[:-1]}, format="converse")
    assert tba.lint_request(fitted, format="converse") == []
    assert "b'Text 7'" in repr(fitted)


def request_in(format):
    if format != "anthropic":
        return agent_run(format, 1)
    tools = [{"name": "read", "input_schema": {"type": "object"}}]
    return {"tools": tools, **tba.to_anthropic_messages(openai.from_context(agent_run("openai", 1)))}


@pytest.mark.parametrize("asked", ["anthropic", "openai", "converse"])
@pytest.mark.parametrize("real", ["anthropic", "openai", "converse"])
def test_a_request_in_the_wrong_format_names_the_right_one(real, asked):
    request = request_in(real)
    assert guess_format(request) == real
    if real == asked:
        return
    from_context = FUNCTIONS[asked].from_context if asked in FUNCTIONS else tba.from_anthropic_context
    for function in (tba.fit_request, tba.repair_request, tba.count_request_tokens, tba.TokenBudget().fit):
        with pytest.raises(tba.InputError, match=f'format="{real}"'):
            function(request, format=asked)
    with pytest.raises(tba.InputError, match=f'format="{real}"'):
        from_context(request)
    assert f'format="{real}"' in tba.lint_request(request, format=asked)[0].problem


SYSTEM, HELLO = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello."}


@pytest.mark.parametrize(
    ("body", "asked", "real"),
    [
        ({"model": "gpt-5", "messages": [SYSTEM, HELLO]}, "anthropic", "openai"),
        ({"model": CLAUDE["openai"], "messages": [SYSTEM, HELLO]}, "anthropic", "openai"),
        ({"messages": [HELLO]}, "converse", "openai"),
        (
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi."}]}]},
            "converse",
            "anthropic",
        ),
        ({"messages": [{"role": "user", "content": [{"text": "Hi."}]}]}, "openai", "converse"),
    ],
)
def test_so_does_a_request_of_plain_text(body, asked, real):
    with pytest.raises(tba.InputError, match=f'format="{real}"'):
        tba.fit_request(body, format=asked)


def test_an_error_names_the_place_in_the_app_s_own_list():
    request = agent_run("openai", 2)
    request["messages"].append({"role": "user", "content": [{"type": "text", "text": 7}]})
    for function in (openai.from_context, lambda request: tba.fit_request(request, format="openai")):
        with pytest.raises(tba.InputError, match=r"^messages\[8\]\.content\[0\]"):
            function(request)


def damaged(value, rng):
    """Return a copy in which a few values are gone, emptied, of another type or joined by an unknown one."""
    if rng.random() < 0.04:
        return rng.choice([None, "", [], {}, 0, "text", True, [None], [{}]])
    if type(value) is list:
        return [damaged(item, rng) for item in value for _ in range(rng.choice([1] * 20 + [0, 2]))]
    if type(value) is not dict:
        return value
    extra = {rng.choice(["extra", "cache_control", "name"]): rng.choice([None, {"type": "ephemeral"}])}
    kept = {key: damaged(item, rng) for key, item in value.items() if rng.random() > 0.03}
    return kept | extra if rng.random() < 0.04 else kept


@both
@pytest.mark.parametrize("rounds", [8, pytest.param(150, marks=pytest.mark.slow)])
def test_any_input_round_trips_exactly_or_gets_one_of_our_errors(format, rounds):
    rng, functions = random.Random(rounds), FUNCTIONS[format]
    fixtures = [f for f in find_format_fixtures([ROOT / "fixtures"]) if f.format == format]
    cases = [(f.part, next(f.inputs())) for f in fixtures if f.part != "anthropic"] * rounds
    accepted = 0
    for part, given in cases:
        given = damaged(with_bytes(given) if format == "converse" else given, rng)
        try:
            if part != "request":
                getattr(functions, f"from_{part}")(given, budget := tba.TokenBudget())
                functions.to_messages(budget.get_messages())
                continue
            stored = functions.from_context(given)
        except tba.TokenBudgetError:
            continue
        accepted += 1
        assert functions.to_messages(json.loads(json.dumps(stored))) == conversation_in(given)
        try:
            tba.lint_request(given, format=format)
            tba.TokenBudget(cache=True).fit(given, format=format)
        except tba.TokenBudgetError:
            continue
    assert accepted > len(cases) / 10


def test_a_declared_loss_warns_and_any_other_raises_from_a_context_too():
    budget = tba.TokenBudget()
    audio = {"type": "input_audio", "input_audio": {"format": "mp3", "data": "AAAA"}}
    named, spoken = {"role": "user", "name": "ada", "content": "Hi."}, {"role": "user", "content": [audio]}
    budget.add_message(**openai.from_context({"messages": [named]})[0])
    for write in (tba.to_anthropic_messages, converse.to_messages):
        with pytest.warns(LossWarning, match="message.name"):
            write(budget.get_context())
    budget.add_message(**openai.from_context({"messages": [spoken]})[0])
    for write in (tba.to_anthropic_messages, converse.to_messages):
        with warnings.catch_warnings(action="ignore"), pytest.raises(tba.InputError, match="input_audio"):
            write(budget.get_context())
    assert openai.to_messages(budget.get_context()) == {"messages": [named, spoken]}


def test_the_openai_client_s_objects_are_read_and_may_stand_in_the_list():
    reply = agent_run("openai", 1)["messages"][2] | {"content": None}
    head = {"id": "r", "created": 0, "model": CLAUDE["openai"]}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": reply}
    completion = ChatCompletion(**head, object="chat.completion", choices=[choice])
    stored = openai.from_response(completion, tba.TokenBudget())
    assert [block["type"] for block in stored.content] == ["thinking", "tool_call", "tool_call"]
    request = agent_run("openai", 1)
    request["messages"][2] = completion.choices[0].message
    assert tba.TokenBudget().fit(request, format="openai") == request

    async def chunks():
        for delta, reason in (({"content": "Hel"}, None), ({"content": "lo."}, "stop")):
            choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
            yield ChatCompletionChunk(**head, object="chat.completion.chunk", choices=choices)

    assert asyncio.run(openai.from_stream(chunks(), tba.TokenBudget())).content[0]["text"] == "Hello."


STARTS = {
    "openai": {"choices": [{"delta": {"content": "Hel"}}]},
    "converse": {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Hel"}}},
}
FAILURES = {
    "openai": {"error": {"code": 502, "message": "Overloaded"}},
    "converse": {"throttlingException": {"message": "Overloaded"}},
}


@both
@pytest.mark.parametrize("fails", [False, True])
def test_a_broken_stream_stores_nothing_and_gives_what_arrived(format, fails):
    budget = tba.TokenBudget()
    with pytest.raises(tba.StreamError, match="Overloaded" if fails else "ended before") as caught:
        FUNCTIONS[format].from_stream([STARTS[format], *[FAILURES[format]] * fails], budget)
    assert caught.value.partial["content"] == [{"type": "text", "text": "Hel"}]
    assert budget.get_messages() == []


def test_a_stream_of_groqs_gives_its_usage_under_a_key_of_its_own():
    usage = {"prompt_tokens": 12, "completion_tokens": 26}
    last = {"choices": [{"delta": {}, "finish_reason": "stop"}], "x_groq": {"usage": usage}}
    reply = openai.from_stream([STARTS["openai"], last], tba.TokenBudget())
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (12, 26)


def test_bytes_that_a_log_holds_as_base64_are_decoded_piece_by_piece():
    deltas = ({"reasoningContent": {"redactedContent": piece}} for piece in ("Ulg=", "WlI="))
    events = [{"contentBlockDelta": {"contentBlockIndex": 0, "delta": delta}} for delta in deltas]
    reply = converse.from_stream([*events, {"messageStop": {"stopReason": "end_turn"}}], tba.TokenBudget())
    assert reply.content == [{"type": "redacted_thinking", "data": "RXZR"}]


@pytest.mark.parametrize("spell", [int, float, str])
def test_cached_tokens_are_not_billed_twice_however_an_export_spells_them(spell):
    usage = {"prompt_tokens": spell(100), "prompt_tokens_details": {"cached_tokens": spell(90)}}
    reply = openai.from_response(
        {"choices": [{"message": {"content": "Hi."}}], "usage": usage}, tba.TokenBudget()
    )
    assert (reply.usage.input_tokens, reply.usage.cache_read_input_tokens) == (10, 90)


def client_error(message):
    response = {"Error": {"Code": "ValidationException", "Message": message}}
    return ClientError(response | {"ResponseMetadata": {"HTTPStatusCode": 400}}, "Converse")


RAW = json.dumps({"type": "error", "error": {"message": "prompt is too long: 9000 tokens > 6000 maximum"}})
LLAMA = "request (9000 tokens) exceeds the available context size (6000 tokens), try increasing it"
OVERFLOWS = [
    ("openai", {"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": RAW}}}),
    ("openai", {"error": {"code": 400, "message": LLAMA, "type": "exceed_context_size_error"}}),
    ("openai", {"error": {"code": "context_length_exceeded", "message": "Too much."}}),
    (
        "converse",
        client_error(
            "The model returned the following errors: prompt is too long: 9000 tokens > 6000 maximum"
        ),
    ),
    ("converse", client_error("Input is too long for requested model.")),
]


@pytest.mark.parametrize(("format", "error"), OVERFLOWS)
def test_an_overflow_makes_the_next_request_smaller(format, error):
    budget, request = tba.TokenBudget(), agent_run(format, 15)
    assert budget.fit(request, format=format) == request
    assert FUNCTIONS[format].from_error(error, budget)
    smaller = tba.count_request_tokens(budget.fit(request, format=format), format=format)
    assert (
        smaller <= 6000
        if "6000" in str(error)
        else smaller < tba.count_request_tokens(request, format=format)
    )


def test_a_path_in_claude_s_error_counts_merged_turns():
    sent = {"messages": [{"role": role, "content": "."} for role in ("user", "user", "assistant", "user")]}
    for given, meant in (("0.content.1", "1.content.0"), ("2.content.0", "3.content.0")):
        error = find_format("converse").read_error(400, {"message": f"messages.{given}.image: bad"}, sent)
        assert error["error"]["message"] == f"messages.{meant}.image: bad"

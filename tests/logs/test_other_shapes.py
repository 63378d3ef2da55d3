"""Logs in OpenAI's and Converse's shapes, in each kind of file. Every sample here is authored."""

import json
import struct

import pytest
import yaml
from build import prose
from reports import causes, explain, lines, replay
from test_files import encoded

MODEL, START = "claude-sonnet-4-6", 1798891200
URLS = {
    "openai": "https://gateway.example/v1/chat/completions",
    "converse": f"https://bedrock.example/model/{MODEL}/converse",
}


def openai_calls(turns=4):
    """An agent with a clock in its system prompt, so that all is written and nothing read."""
    messages = [{"role": "user", "content": "Go."}]
    for turn in range(turns):
        rules = {
            "type": "text",
            "text": f"It is 12:0{turn}. {prose(2000)}",
            "cache_control": {"type": "ephemeral"},
        }
        call = {"id": f"t{turn}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        said, tokens = {"role": "assistant", "content": None, "tool_calls": [call]}, 2000 + 600 * turn
        usage = {"prompt_tokens": tokens, "completion_tokens": 7}
        usage["prompt_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 2000}
        reply = {
            "id": f"c{turn}",
            "choices": [{"message": said, "finish_reason": "tool_calls"}],
            "usage": usage,
        }
        delta = said | {"tool_calls": [call | {"index": 0}]}
        chunks = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls"}]},
            {"choices": [], "usage": usage},
        ]
        stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        yield (
            {"model": MODEL, "messages": [{"role": "system", "content": [rules]}, *messages]},
            reply,
            stream.encode(),
        )
        messages = [
            *messages,
            said,
            {"role": "tool", "tool_call_id": call["id"], "content": prose(580, turn)},
        ]


def frame(event):
    ((kind, payload),) = event.items()
    header, body = (
        b"\x0b:event-type\x07" + struct.pack(">H", len(kind)) + kind.encode(),
        json.dumps(payload).encode(),
    )
    return struct.pack(">III", 16 + len(header) + len(body), len(header), 0) + header + body + b"\xff" * 4


def converse_calls(turns=4):
    messages = [{"role": "user", "content": [{"text": "Go."}]}]
    tools = {"tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": {"type": "object"}}}}]}
    for turn in range(turns):
        system = [{"text": f"It is 12:0{turn}. {prose(2000)}"}, {"cachePoint": {"type": "default"}}]
        call = {"toolUseId": f"t{turn}", "name": "read"}
        said = {"role": "assistant", "content": [{"toolUse": call | {"input": {}}}]}
        usage = {"inputTokens": 600 * turn, "outputTokens": 7, "cacheWriteInputTokens": 2000}
        events = [
            {"messageStart": {"role": "assistant"}},
            {"contentBlockStart": {"contentBlockIndex": 0, "start": {"toolUse": call}}},
            {"contentBlockStop": {"contentBlockIndex": 0}},
            {"messageStop": {"stopReason": "tool_use"}},
            {"metadata": {"usage": usage}},
        ]
        reply = {"output": {"message": said}, "stopReason": "tool_use", "usage": usage}
        yield (
            {"system": system, "toolConfig": tools, "messages": messages},
            reply,
            b"".join(map(frame, events)),
        )
        result = {"toolUseId": f"t{turn}", "content": [{"text": prose(580, turn)}]}
        messages = [*messages, said, {"role": "user", "content": [{"toolResult": result}]}]


CALLS = {"openai": openai_calls, "converse": converse_calls}


def named(request):
    return request if "model" in request else {"modelId": MODEL, **request}


def har(format, streamed):
    entries = [
        {
            "request": {"url": URLS[format], "postData": {"text": json.dumps(request)}},
            "response": {
                "status": 200,
                "content": {
                    "text": encoded(stream if streamed else json.dumps(reply).encode()),
                    "encoding": "base64",
                },
            },
        }
        for request, reply, stream in CALLS[format]()
    ]
    return json.dumps({"log": {"entries": entries}})


def cassette(format):
    entries = [
        {
            "request": {"uri": URLS[format], "body": json.dumps(request)},
            "response": {"body": {"string": stream}},
        }
        for request, _, stream in CALLS[format]()
    ]
    return yaml.safe_dump({"interactions": entries})


def bedrock_entry(request, reply):
    bodies = {"input": {"inputBodyJson": request}, "output": {"outputBodyJson": reply}}
    return {"schemaType": "ModelInvocationLog", "operation": "Converse", "modelId": MODEL, **bodies}


FILES = {
    "exchanges": lambda format: lines(*({"request": named(q), "response": a} for q, a, _ in CALLS[format]())),
    "the manager's": lambda format: lines(
        *({"format": format, "request": named(q), "response": a} for q, a, _ in CALLS[format]())
    ),
    "bodies": lambda format: lines(*(body for q, a, _ in CALLS[format]() for body in (named(q), a))),
    "har": lambda format: har(format, False),
    "har, streamed": lambda format: har(format, True),
    "cassette": cassette,
    "the platform's": lambda format: lines(
        *(
            bedrock_entry(q, a) if format == "converse" else {**q, "response": a, "call_type": "completion"}
            for q, a, _ in CALLS[format]()
        )
    ),
}


@pytest.mark.parametrize("format", CALLS)
@pytest.mark.parametrize("kind", FILES)
def test_each_shape_is_read_in_each_kind_of_file(format, kind):
    report = explain(FILES[kind](format))
    assert (causes(report), report["causes"][0]["requests"]) == (["system-changed"], [2, 3, 4])
    assert report["usage"]["cost"] == pytest.approx((8000 * 3.75 + 3600 * 3 + 28 * 15) / 1e6)
    assert (report["records"]["read"], report["unread"], len(report["conversations"])) == (4, 0, 1)


@pytest.mark.parametrize("format", CALLS)
def test_a_turn_is_replayed_and_printed_in_its_own_format(cli, format):
    log = lines(*({"request": named(q), "response": a} for q, a, _ in CALLS[format](9)))
    assert replay(log, 5000)["windows"][0]["cuts"] > 0
    sent = json.loads(cli("replay", "--window", 5000, "--turn", 9, input=log).stdout)
    logged = json.loads(log.splitlines()[-1])["request"]
    assert (sent.keys(), sent["messages"][-2]["role"]) == (logged.keys(), "assistant")
    assert "tool_use" not in json.dumps(sent)
    assert len(sent["messages"]) < len(logged["messages"])


def test_bedrocks_log_without_bodies_gives_its_counts_and_its_errors():
    head = {"schemaType": "ModelInvocationLog", "operation": "Converse", "modelId": MODEL}
    counted = head | {
        "input": {"inputTokenCount": 10, "cacheReadInputTokenCount": 90},
        "output": {"outputTokenCount": 5},
    }
    report = explain([counted, head | {"errorCode": "ValidationException"}])
    assert (report["usage"]["total_input_tokens"], report["usage"]["output_tokens"]) == (100, 5)
    assert "ValidationException" in report["unexplained"][0]["summary"]


def test_litellms_log_of_a_failure_is_a_refusal():
    request, _, _ = next(openai_calls())
    failure = {"response": {}, "status": "failure", "error_information": {"error_code": "400"}}
    report = explain([request | failure | {"error_str": "prompt is too long: 9 tokens > 8 maximum"}])
    assert causes(report) == ["too-long"]

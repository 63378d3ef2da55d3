"""OpenAI's chat completions in front of the stand-in, as a gateway to Claude speaks them.

Gateways differ in where they put thinking: OpenRouter in `reasoning_details`, LiteLLM in `thinking_blocks`.
"""

import json
import re

from .reading import Refused, listed, require

DEFAULT_MAX_TOKENS = 4096
FINISH_REASONS = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def to_messages_request(request):
    """Judge a request by the format's rules, and return what a gateway would send on to Claude."""
    _check(request)
    messages = request["messages"]
    prompt = [message for message in messages if message["role"] in ("system", "developer")]
    translated = {
        "model": request["model"].removeprefix("anthropic/"),
        "max_tokens": request.get("max_completion_tokens") or request.get("max_tokens") or DEFAULT_MAX_TOKENS,
        "system": [block for message in prompt for block in _blocks(message["content"])],
        "tools": [*map(_tool, request.get("tools", ()))],
        "messages": [_message(message) for message in messages if message not in prompt],
        **{key: request[key] for key in ("thinking", "cache_control") if key in request},
    }
    if choice := request.get("tool_choice"):
        is_named = isinstance(choice, dict)
        translated["tool_choice"] = (
            {"type": "tool", **choice["function"]} if is_named else {"type": CHOICES[choice]}
        )
    return translated


def _check(request):
    require(request["messages"], "Invalid 'messages': empty array.")
    require(request.get("tools") != [], "Invalid 'tools': empty array.")
    require(
        request.get("stream") or not request.get("stream_options"),
        "The 'stream_options' parameter is only allowed when 'stream' is enabled.",
    )
    for key in request.keys() & {"system", "stop_sequences", "token_budget_format"}:
        raise Refused(f"Unrecognized request argument supplied: {key}")
    unanswered = set()
    for message in [*request["messages"], {"role": "user"}]:
        if message["role"] == "tool":
            require(
                message["tool_call_id"] in unanswered,
                "messages with role 'tool' must be a response to a preceding message with 'tool_calls'.",
            )
            unanswered.remove(message["tool_call_id"])
            continue
        require(
            not unanswered,
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each id.",
        )
        require(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array.")
        unanswered = {call["id"] for call in message.get("tool_calls") or ()}


def _marker(holder):
    return {"cache_control": holder["cache_control"]} if holder.get("cache_control") else {}


def _tool(tool):
    function = tool["function"]
    described = {"name": function["name"], "description": function.get("description", "")}
    return described | {"input_schema": function.get("parameters", {})} | _marker(tool)


def _message(message):
    content = _blocks(message.get("content") or None)
    if message["role"] == "tool":
        require(all(block["type"] == "text" for block in content), "A tool message may hold only text.")
        markers = [block.pop("cache_control") for block in content if "cache_control" in block]
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        return {"role": "user", "content": [result | ({"cache_control": markers[-1]} if markers else {})]}
    calls = [
        {"type": "tool_use", "id": call["id"], "name": call["function"]["name"]}
        | {"input": json.loads(call["function"]["arguments"] or "{}")}
        | _marker(call)
        for call in message.get("tool_calls") or ()
    ]
    return {"role": message["role"], "content": [*_thinking(message), *content, *calls]}


def _thinking(message):
    blocks = [
        {"type": "thinking", "thinking": detail["text"], "signature": detail["signature"]}
        for detail in message.get("reasoning_details") or ()
    ]
    return blocks or message.get("thinking_blocks") or []


def _blocks(content):
    return [_block(part) | _marker(part) for part in listed(content)]


def _block(part):
    match part:
        case {"type": "text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": url}}:
            media_type, data = url.removeprefix("data:").split(";base64,")
            return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
    raise Refused(f"Invalid value: {part.get('type')!r}. Supported values are: 'text' and 'image_url'.")


def reply_of(reply, gateway):
    def of_type(kind):
        return [block for block in reply["content"] if block["type"] == kind]

    message = {"role": "assistant", "content": "".join(block["text"] for block in of_type("text")) or None}
    if thoughts := of_type("thinking"):
        message |= _reasoning(thoughts, gateway)
    if calls := of_type("tool_use"):
        message["tool_calls"] = [*map(_call, calls)]
    usage = reply["usage"]
    read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
    prompt, output = usage["input_tokens"] + read + written, usage["output_tokens"]
    written_key = "cache_write_tokens" if gateway == "openrouter" else "cache_creation_tokens"
    return {
        "id": reply["id"],
        "object": "chat.completion",
        "created": 0,
        "model": reply["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": FINISH_REASONS[reply["stop_reason"]]}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
            "prompt_tokens_details": {"cached_tokens": read, written_key: written},
            "completion_tokens_details": {
                "reasoning_tokens": usage["output_tokens_details"]["thinking_tokens"]
            },
        },
    }


def _call(block):
    function = {"name": block["name"], "arguments": json.dumps(block["input"])}
    return {"id": block["id"], "type": "function", "function": function}


def _reasoning(thoughts, gateway):
    words = "".join(block["thinking"] for block in thoughts)
    if gateway == "litellm":
        return {"reasoning_content": words, "thinking_blocks": thoughts}
    kind = {"type": "reasoning.text", "format": "anthropic-claude-v1"}
    details = [
        {**kind, "text": block["thinking"], "signature": block["signature"], "index": index}
        for index, block in enumerate(thoughts)
    ]
    return {"reasoning": words, "reasoning_details": details}


def error_of(refusal):
    return {"error": {"message": str(refusal), "type": "invalid_request_error", "param": None, "code": None}}


def events_of(reply, with_usage):
    """Return the chunks that stream a reply. Its usage comes only if it was asked for."""
    [choice] = reply["choices"]
    start = {key: reply[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    steps = [(delta, None) for delta in _deltas(choice["message"])] + [({}, choice["finish_reason"])]
    chunks = [
        start | {"choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in steps
    ]
    return chunks + [start | {"choices": [], "usage": reply["usage"]}] * with_usage


def _deltas(message):
    yield {"role": "assistant", "content": ""}
    for detail in message.get("reasoning_details", ()):
        unsigned = {key: value for key, value in detail.items() if key != "signature"}
        yield {"reasoning": detail["text"], "reasoning_details": [unsigned]}
        yield {"reasoning_details": [detail | {"text": ""}]}
    for block in message.get("thinking_blocks", ()):
        yield {"reasoning_content": block["thinking"], "thinking_blocks": [block | {"signature": ""}]}
        yield {"thinking_blocks": [block | {"thinking": ""}]}
    for piece in re.findall(r"(?s).{1,16}", message["content"] or ""):
        yield {"content": piece}
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for piece in re.findall(r".{1,16}", call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}

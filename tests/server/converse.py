"""Bedrock's Converse in front of the stand-in: its own rules, and its shapes on the wire."""

import base64
import json
import re
import struct
import zlib
from itertools import pairwise

from .reading import Refused, require

DEFAULT_MAX_TOKENS = 4096


def to_messages_request(request, model):
    """Judge a request by Converse's rules, and return what Bedrock would send on to Claude."""
    _check(request)
    config = request.get("toolConfig", {})
    translated = {
        "model": model,
        "max_tokens": request.get("inferenceConfig", {}).get("maxTokens", DEFAULT_MAX_TOKENS),
        "system": _blocks(request.get("system", [])),
        "tools": _blocks(config.get("tools", [])),
        "messages": [{"role": m["role"], "content": _blocks(m["content"])} for m in request["messages"]],
        **request.get("additionalModelRequestFields", {}),
    }
    for kind, choice in config.get("toolChoice", {}).items():
        translated["tool_choice"] = {"type": kind, **choice}
    return translated


def _check(request):
    messages = request["messages"]
    require(messages and messages[0]["role"] == "user", "A conversation must start with a user message.")
    require(
        all(one["role"] != other["role"] for one, other in pairwise(messages)),
        "A conversation must alternate between user and assistant roles.",
    )
    calls = set()
    for at, message in enumerate(messages):
        parts = message["content"]
        require(parts, f"The content field in the Message object at messages.{at} is empty.")
        require(
            all(part.get("text", "x").strip() for part in parts),
            f"The text field in the ContentBlock object at messages.{at}.content is blank.",
        )
        results = {part["toolResult"]["toolUseId"] for part in parts if "toolResult" in part}
        require(results == calls, f"Expected toolResult blocks at messages.{at}.content")
        calls = {part["toolUse"]["toolUseId"] for part in parts if "toolUse" in part}
        require(
            not calls or "toolConfig" in request,
            "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
        )


def _blocks(parts, takes_cache_point=True):
    blocks, previous = [], None
    for part in parts:
        [(kind, value)] = part.items()
        if kind == "cachePoint":
            is_placed = takes_cache_point and previous not in (None, "cachePoint", "document", "video")
            require(is_placed, "There is nothing available to cache.")
            require(previous != "reasoningContent", "Cache point cannot be inserted after reasoning block.")
            blocks[-1]["cache_control"] = {**value, "type": "ephemeral"}
        else:
            blocks.append(_block(kind, value))
        previous = kind
    return blocks


def _block(kind, value):
    match kind, value:
        case "text", _:
            return {"type": "text", "text": value}
        case "json", _:
            return {"type": "text", "text": json.dumps(value)}
        case "image", {"format": format, "source": {"bytes": data}}:
            source = {"type": "base64", "media_type": f"image/{format}", "data": data}
            return {"type": "image", "source": source}
        case "toolUse", {"toolUseId": id, "name": name, "input": arguments}:
            return {"type": "tool_use", "id": id, "name": name, "input": arguments}
        case "toolResult", {"toolUseId": id, "content": parts}:
            result = {"type": "tool_result", "tool_use_id": id, "content": _blocks(parts, False)}
            return result | ({"is_error": True} if value.get("status") == "error" else {})
        case "reasoningContent", {"reasoningText": {"text": text, "signature": signature}}:
            return {"type": "thinking", "thinking": text, "signature": signature}
        case "reasoningContent", {"redactedContent": data}:
            return {"type": "redacted_thinking", "data": base64.b64decode(data).decode()}
        case "toolSpec", {"name": name, "inputSchema": {"json": schema}}:
            return {"name": name, "description": value.get("description", ""), "input_schema": schema}
    raise Refused(f"This model doesn't support this {kind} content block.")


def reply_of(reply):
    usage = reply["usage"]
    counts = {
        "inputTokens": usage["input_tokens"],
        "outputTokens": usage["output_tokens"],
        "cacheReadInputTokens": usage["cache_read_input_tokens"],
        "cacheWriteInputTokens": usage["cache_creation_input_tokens"],
    }
    return {
        "output": {"message": {"role": "assistant", "content": [*map(_part, reply["content"])]}},
        "stopReason": reply["stop_reason"],
        "usage": counts | {"totalTokens": sum(counts.values())},
        "metrics": {"latencyMs": 1},
    }


def _part(block):
    match block["type"]:
        case "tool_use":
            return {"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}
        case "thinking":
            thought = {"text": block["thinking"], "signature": block["signature"]}
            return {"reasoningContent": {"reasoningText": thought}}
        case "redacted_thinking":
            return {
                "reasoningContent": {"redactedContent": base64.b64encode(block["data"].encode()).decode()}
            }
    return {"text": block["text"]}


def error_of(refusal):
    return {"message": f"The model returned the following errors: {refusal}"}


def events_of(reply):
    """Return the events that stream a Converse reply. Only a call has an event for its start."""
    events = [{"messageStart": {"role": "assistant"}}]
    for index, part in enumerate(reply["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        if call := part.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            events.append({"contentBlockStart": {**place, "start": start}})
        events += [{"contentBlockDelta": {**place, "delta": delta}} for delta in _deltas(part)]
        events.append({"contentBlockStop": place})
    events.append({"messageStop": {"stopReason": reply["stopReason"]}})
    return [*events, {"metadata": {"usage": reply["usage"], "metrics": reply["metrics"]}}]


def _deltas(part):
    match part:
        case {"text": text}:
            return [{"text": piece} for piece in re.findall(r"(?s).{1,16}", text)]
        case {"toolUse": {"input": arguments}}:
            pieces = ["", *re.findall(r".{1,16}", json.dumps(arguments))]
            return [{"toolUse": {"input": piece}} for piece in pieces]
        case {"reasoningContent": {"reasoningText": thought}}:
            return [{"reasoningContent": {key: thought[key]}} for key in ("text", "signature")]
    return [part]


def frame(event):
    """Return an event in AWS's binary framing."""
    [(name, body)] = event.items()
    kind = "exception" if name.endswith("Exception") else "event"
    pairs = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in pairs.items()
    )
    payload = json.dumps(body).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))

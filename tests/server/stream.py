"""A reply as a stream."""

import json
import re


def events_of(reply):
    """Return the events that stream a reply."""
    start = {**reply, "content": [], "stop_reason": None, "usage": {**reply["usage"], "output_tokens": 1}}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, block in enumerate(reply["content"]):
        opening, deltas = block, []
        if block["type"] == "text":
            opening = {"type": "text", "text": ""}
            deltas = [
                {"type": "text_delta", "text": piece} for piece in re.findall(r"(?s).{1,8}", block["text"])
            ]
        elif block["type"] == "thinking":
            opening = {**block, "thinking": "", "signature": ""}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
        elif "input" in block:
            opening, pieces = {**block, "input": {}}, re.findall(r".{1,8}", json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    stop |= {"stop_details": reply["stop_details"]} if "stop_details" in reply else {}
    return [
        *events,
        {"type": "message_delta", "delta": stop, "usage": reply["usage"]},
        {"type": "message_stop"},
    ]

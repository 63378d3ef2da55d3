"""A stand-in for the API, written from its documented rules. It shares no code with the library.

It counts tokens in a way of its own, so the library's estimate is always somewhat wrong.
"""

import base64
import hashlib
import json
import math
import re
import struct

BINDS = ("claude-opus-5-6",)
FORGETS_THINKING = ("claude-haiku-4-5",)
THINKING = ("thinking", "redacted_thinking")


class Refused(Exception):
    def __init__(self, message):
        super().__init__(message)
        self.body = {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def require(holds, message):
    if not holds:
        raise Refused(message)


def listed(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def turns_of(request):
    """Messages of one role, side by side, are one turn."""
    turns = []
    for message in request["messages"]:
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], []))
        turns[-1][1].extend(listed(message["content"]))
    return turns


def unmarked(value):
    if isinstance(value, dict):
        return {key: unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [unmarked(item) for item in value] if isinstance(value, list) else value


def check(request):
    """Raise unless the request's structure is valid."""
    try:
        body = json.dumps(request, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Refused("not valid JSON: no low surrogate in string") from None
    require(len(body) <= 32_000_000, "request_too_large")
    require(
        body.count(b'"cache_control": {') <= 4, "A maximum of 4 blocks with cache_control may be provided"
    )
    require(request["messages"], "at least one message is required")
    for message in request["messages"]:
        blocks = listed(message["content"])
        require(any(block.get("text", "x").strip() for block in blocks), "must have non-empty content")
        require(all(block.get("text") != "" for block in blocks), "text content blocks must be non-empty")
        require(
            blocks[-1]["type"] not in THINKING, "The final block in an assistant message cannot be thinking"
        )
    turns = turns_of(request)
    require(turns[-1][0] != "assistant", "does not support assistant message prefill")
    _check_pairs([turn for turn in turns if turn[0] != "system"])
    _check_citations([block for _, blocks in turns for block in blocks])


def _check_pairs(turns):
    calls, searches = [], set()
    for role, blocks in turns:
        if role == "assistant":
            require(not calls, "tool_use ids were found without tool_result blocks immediately after")
            calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
            require(len(set(calls)) == len(calls), "tool_use ids must be unique")
            require(all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) for id in calls), "String should match pattern")
            for block in blocks:
                if block["type"] == "server_tool_use":
                    searches.add(block["id"])
                elif block["type"] == "web_search_tool_result":
                    require(block["tool_use_id"] in searches, "unexpected tool_use_id")
                    searches.remove(block["tool_use_id"])
        else:
            results = [block for block in blocks if block["type"] == "tool_result"]
            require(
                sorted(calls) == sorted(r["tool_use_id"] for r in results), "tool_use and tool_result differ"
            )
            require(blocks[: len(results)] == results, "tool_result blocks must come first")
            require(not searches or blocks == results, "server_tool_use was found without its result")
            calls = []


def _check_citations(blocks):
    documents, pages = [], set()
    for outer in blocks:
        nested = outer["content"] if isinstance(outer.get("content"), list) else []
        for block in [*nested, outer]:
            documents += [block] if block["type"] == "document" else []
            pages |= {block["url"]} if block["type"] == "web_search_result" else set()
        for citation in (outer.get("citations") or ()) if outer["type"] == "text" else ():
            if "url" in citation:
                require(citation["url"] in pages, "Could not find search result for citation index")
            else:
                require(citation["document_index"] < len(documents), "Invalid document index")
                cited = documents[citation["document_index"]]["source"]["data"]
                require(citation["cited_text"] in cited, "the citation points at another document")


class Server:
    def __init__(self, window=200_000, bytes_per_token=2.6):
        self.window = window
        self.bytes_per_token = bytes_per_token
        self.thoughts = {}  # by signature: the digest of its prefix, the signature before it, its tokens
        self.previous = []
        self.log = []  # for each request: its tokens, and how many repeated the one before

    def size(self, block):
        if block.get("type") == "image":
            width, height = struct.unpack(">II", base64.b64decode(block["source"]["data"][:32])[16:24])
            return min(math.ceil(width / 28) * math.ceil(height / 28), 4784)
        if block.get("type") in THINKING:
            return self.thoughts[block["signature"]][2]
        if isinstance(block.get("content"), list):
            return 10 + sum(map(self.size, block["content"]))
        words = block.get("text") or block.get("content") or json.dumps(unmarked(block))
        return 4 + math.ceil(len(words.encode()) / self.bytes_per_token)

    def reply(self, request, content, thinking_tokens=150):
        """Judge the request, and answer with the content, its thinking signed."""
        check(request)
        turns = turns_of(request)
        fresh = [
            at
            for at, (role, blocks) in enumerate(turns)
            if role == "user" and blocks[0]["type"] != "tool_result"
        ]
        current = max(fresh, default=0)
        if request.get("thinking", {}).get("type") == "enabled" and current + 1 < len(turns):
            require(turns[current + 1][1][0]["type"] in THINKING, "Expected `thinking`, but found `tool_use`")

        prompt = [*request.get("tools", ()), *listed(request.get("system"))]
        prefix, last = hashlib.sha256(json.dumps(unmarked(prompt), sort_keys=True).encode()), None
        for at, (role, blocks) in enumerate(turns):
            for block in blocks:
                if block["type"] in THINKING:
                    self._check_thought(request, block, prefix.hexdigest(), last)
                    last = block["signature"]
                    if request["model"] in FORGETS_THINKING and at < current:
                        continue
                else:
                    prefix.update(json.dumps([role, unmarked(block)], sort_keys=True).encode())
                prompt.append(block)
        sizes = list(map(self.size, prompt))
        total = sum(sizes)
        require(total <= self.window, f"prompt is too long: {total} tokens > {self.window} maximum")
        room = f"{total} + {request['max_tokens']} > {self.window}"
        require(
            total + request["max_tokens"] <= self.window,
            f"input length and `max_tokens` exceed context limit: {room}",
        )

        prompt = unmarked(prompt)
        same = next(
            (n for n, pair in enumerate(zip(prompt, self.previous, strict=False)) if pair[0] != pair[1]), None
        )
        cached = sum(sizes[: len(self.previous) if same is None else same])
        self.previous = prompt
        self.log.append((total, cached))
        content = [dict(block) for block in content]
        for block in content:
            if block["type"] in THINKING:
                block["signature"] = f"{len(self.thoughts):0>8}" + "s" * (380 + 3 * thinking_tokens)
                self.thoughts[block["signature"]] = (prefix.hexdigest(), last, thinking_tokens)
                last = block["signature"]
            else:
                prefix.update(json.dumps(["assistant", block], sort_keys=True).encode())
        read = cached if request.get("cache_control") else 0
        thought = thinking_tokens * sum(block["type"] in THINKING for block in content)
        usage = {"input_tokens": total - read, "cache_read_input_tokens": read}
        usage |= {
            "output_tokens": sum(map(self.size, content)),
            "output_tokens_details": {"thinking_tokens": thought},
        }
        stop = "tool_use" if content[-1]["type"] == "tool_use" else "end_turn"
        head = {
            "id": f"msg_{len(self.log)}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
        }
        return {**head, "content": content, "stop_reason": stop, "stop_sequence": None, "usage": usage}

    def _check_thought(self, request, block, prefix, last):
        require(block["signature"] in self.thoughts, "Invalid `signature` in `thinking` block")
        signed, before, _ = self.thoughts[block["signature"]]
        if request["model"] in BINDS:
            problem = (
                "Invalid `signature` in `thinking` block. The block is bound to a different conversation"
            )
            require(signed == prefix and last in (None, before), problem)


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
    return [
        *events,
        {"type": "message_delta", "delta": stop, "usage": reply["usage"]},
        {"type": "message_stop"},
    ]

"""A stand-in for the Messages API that enforces its documented rules. It shares no code with the library.

It counts tokens in a way of its own, so the library's estimate is always somewhat wrong.
"""

import json
import math
import re
import struct
from typing import NamedTuple

from .blocks import decoded
from .cache import Prefix, PromptCache
from .reading import THINKING, Refused, inside, listed, require, turns_of, unmarked
from .rules import check
from .stream import events_of

__all__ = ["Refused", "Server", "check", "events_of"]

BINDS = ("claude-opus-5-6",)
FORGETS_THINKING = ("claude-haiku-4-5",)


class Thought(NamedTuple):
    prefix: int  # a hash of all but the thinking before it
    previous: str | None  # the signature of the thinking before it
    adjoins: bool  # whether that stood right before it
    tokens: int


class Server:
    def __init__(self, window=200_000, bytes_per_token=2.6):
        self.window = window
        self.bytes_per_token = bytes_per_token
        self.now = 0  # the cache's clock, in seconds; tests move it
        self.faults = []  # see faults.py
        self.overflow = None  # another wording for a full window, with {size} and {most}
        self.cache = PromptCache()
        self.thoughts = {}  # by signature
        self.log = []  # for each accepted request: its tokens, and how many were read from the cache
        self.refusals = []

    def reply(self, request, content, thinking_tokens=150):
        """Judge the request, and answer with the content, its thinking signed."""
        try:
            check(request)
            for fault in self.faults:
                fault(request)
            prefixes, signed, previous = self._read(request)
            total = prefixes[-1].tokens
            self._check_room(total, request["max_tokens"])
        except Refused as refusal:
            self.refusals.append(refusal)
            raise
        read, short, long = self.cache.send(prefixes, request["model"], self.now)
        self.log.append((total, read))
        content = self._sign(content, signed, previous, thinking_tokens)
        thought = thinking_tokens * sum(block["type"] in THINKING for block in content)
        return {
            "id": f"msg_{len(self.log)}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": content,
            "stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": total - read - short - long,
                "cache_creation_input_tokens": short + long,
                "cache_read_input_tokens": read,
                "cache_creation": {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long},
                "output_tokens": sum(map(self.size, content)),
                "output_tokens_details": {"thinking_tokens": thought},
                "service_tier": "standard",
            },
        }

    def size(self, block):
        kind, source = block.get("type"), block.get("source")
        if kind in THINKING:
            return self.thoughts[_signature(block)].tokens
        if kind in ("image", "document") and source["type"] not in ("text", "content"):
            data = decoded(source.get("data", ""))
            if data.startswith(b"\x89PNG"):
                width, height = struct.unpack(">II", data[16:24])
                return min(math.ceil(width / 28) * math.ceil(height / 28), 4784)
            return 1600 * max(len(re.findall(rb"/Type\s*/Page\b", data)), 1)
        if isinstance(block.get("content"), list):
            return 10 + sum(map(self.size, block["content"]))
        words = block.get("text") or block.get("content")
        words = words if isinstance(words, str) else json.dumps(unmarked(block))
        return 4 + math.ceil(len(words.encode()) / self.bytes_per_token)

    def _read(self, request):
        """Check the thinking. Return the prefixes, what new thinking is bound to, and the last signature."""
        tools = [tool for tool in request.get("tools") or () if not tool.get("defer_loading")]
        prompt = [
            ("tools", dict(enumerate(tools))),
            ("prompt", dict(enumerate(listed(request.get("system") or None)))),
        ]
        turns = prompt + turns_of(request)
        current = _current_turn(request, turns)
        settings = [request.get(name) for name in ("tool_choice", "thinking", "output_config")]
        prefixes, key, tokens, signed, previous = [], hash(request["model"]), 0, 0, None
        for at, (role, blocks) in enumerate(turns):
            if at == len(prompt):
                key = hash((key, _spelled(settings)))
            adjoins = False
            for path, block in blocks.items():
                kind, spelled = block.get("type"), _spelled(block)
                if kind in THINKING:
                    self._check_thought(request, path, block, Thought(signed, previous, adjoins, 0))
                    previous = _signature(block)
                else:
                    signed = hash((signed, role, spelled))
                adjoins = kind in THINKING
                if not (kind in THINKING and request["model"] in FORGETS_THINKING and at < current):
                    key, tokens = hash((key, role, spelled)), tokens + self.size(block)
                    markers = (each.get("cache_control") for each in (block, *inside(block)))
                    prefixes.append(Prefix(key, tokens, kind, next(filter(None, markers), None)))
        prefixes[-1] = prefixes[-1]._replace(marker=prefixes[-1].marker or request.get("cache_control"))
        return prefixes, signed, previous

    def _check_thought(self, request, path, block, now):
        invalid = f"{path}: Invalid `signature` in `thinking` block"
        require(_signature(block) in self.thoughts, invalid)
        then = self.thoughts[_signature(block)]
        require(
            then.adjoins or not now.adjoins,
            f"{path}: `thinking` or `redacted_thinking` blocks in the latest assistant message "
            "cannot be modified. These blocks must remain as they were in the original response.",
        )
        if request["model"] in BINDS:
            unchanged = now.prefix == then.prefix and now.previous in (None, then.previous)
            require(unchanged, f"{invalid}. The block is bound to a different conversation")

    def _check_room(self, size, reserve):
        wording = self.overflow or "prompt is too long: {size} tokens > {most} maximum"
        require(size <= self.window, wording.format(size=size, most=self.window))
        room = f"input length and `max_tokens` exceed context limit: {size} + {reserve} > {self.window}"
        require(self.overflow or size + reserve <= self.window, room)

    def _sign(self, content, signed, previous, tokens):
        content, adjoins = [dict(block) for block in content], False
        for block in content:
            if block["type"] in THINKING:
                signature = f"{len(self.thoughts):0>8}" + "s" * (380 + 3 * tokens)
                block["signature" if block["type"] == "thinking" else "data"] = signature
                self.thoughts[signature] = Thought(signed, previous, adjoins, tokens)
                previous = signature
            else:
                signed = hash((signed, "assistant", _spelled(block)))
            adjoins = block["type"] in THINKING
        return content


def _current_turn(request, turns):
    """Return where the user last spoke. With manual thinking, the reply to that must open with thinking."""
    openings = [next(iter(blocks.values()), {}).get("type") for _, blocks in turns]
    fresh = [at for at, (role, _) in enumerate(turns) if role == "user" and openings[at] != "tool_result"]
    current = max(fresh, default=1)
    if (request.get("thinking") or {}).get("type") == "enabled" and current + 1 < len(turns):
        path, found = next(iter(turns[current + 1][1])), openings[current + 1]
        require(
            found in THINKING,
            f"{path}.type: Expected `thinking` or `redacted_thinking`, but found `{found}`. When `thinking` "
            "is enabled, a final `assistant` message must start with a thinking block.",
        )
    return current


def _signature(block):
    return block.get("signature") or block.get("data")


def _spelled(value):
    """Return what identifies a block. Cache markers and the order of keys are no part of that."""
    spelled = json.dumps(value, sort_keys=True)
    return json.dumps(unmarked(value), sort_keys=True) if '"cache_control"' in spelled else spelled

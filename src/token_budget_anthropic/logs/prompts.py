"""Requests as the cache sees them: a row of parts, each a tool, a system block or a message's block.

A log repeats its messages in every request. So each is taken apart once, requests keep only small
descriptions of their parts, and the text goes to a temporary file until an excerpt or a count needs it.
"""

import marshal
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, chain, compress
from operator import is_not
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

from ..core.values import Json, dig, digest
from ..specs import Specs
from .calls import Call

FIVE_MINUTES, HOUR = 300, 3600
DROPPED = 0  # the key that stands for thinking which the model is no longer shown
UNLOGGED = "unlogged"  # the type of the part that stands for a transcript's system prompt and tools

_IN_MEMORY = 2**24  # bytes of text that are held before the file is opened
_SETTINGS = ("speed", "tool_choice", "thinking", "output_config")
_RUN = 32  # so many messages are looked up at once
_BY_VALUE = 2  # this version of marshal writes equal values as equal bytes
_MEDIA = ("image", "document")


class Part(NamedTuple):
    key: int  # the same for the same content, whatever its marker or the order of its keys
    owner: str  # "tools", "system", or a message's role
    type: str  # the block's
    life: int = 0  # of its cache marker, in seconds; 0 if it has none
    order: int = 0  # a hash of the order of the keys in its arguments or schema, which the model sees
    media: str = ""  # "image" or "document", if it is one or holds one
    listed: bool = False  # False for a string that stands for a text block
    call: int = 0  # of a result: the key of the call that it answers

    @property
    def is_thinking(self) -> bool:
        return self.type.endswith("thinking")

    @property
    def is_call(self) -> bool:
        return self.type.endswith("tool_use")

    @property
    def is_result(self) -> bool:
        return self.type.endswith("tool_result")

    @property
    def starts_turn(self) -> bool:
        """Whether the user speaks in it, as opposed to a tool."""
        return self.owner == "user" and not self.is_result


Item = tuple[Part, ...]  # the parts of one tool, system block or message


class _Run(NamedTuple):
    """Neighbouring items, with what a prompt needs of them."""

    items: list[Item]
    parts: list[Part]
    keys: list[int]
    markers: list[tuple[int, int]]  # each one's position among the parts, and its life


class Prompt(NamedTuple):
    model: str
    settings: Json  # the other keys that the cache depends on
    items: list[Item]
    tools: int  # how many of the items are tools
    system: int  # and how many are system blocks
    parts: list[Part]
    keys: list[int]
    head: int  # how many of the parts come before the messages
    markers: dict[int, int]  # the life of each marker, by its part's position

    @property
    def history(self) -> list[Part]:
        return self.parts[self.head :]

    @property
    def messages(self) -> list[Item]:
        return self.items[self.tools + self.system :]

    @property
    def is_partial(self) -> bool:
        """Whether the log lacks what came before its messages."""
        return bool(self.head) and self.parts[self.head - 1].type == UNLOGGED

    def extends(self, earlier: "Prompt") -> bool:
        """Return whether its messages start with those of an earlier request."""
        keys = earlier.keys[earlier.head :]
        return self.keys[self.head : self.head + len(keys)] == keys

    def turn_start(self) -> int:
        """Return the position of the last part in which the user speaks."""
        return next((at for at in reversed(range(len(self.parts))) if self.parts[at].starts_turn), 0)

    def path(self, at: int) -> tuple[str | int, ...]:
        """Return the path of the part at this position, such as ("messages", 3, "content", 0)."""
        item, end = next(pair for pair in enumerate(accumulate(map(len, self.items))) if pair[1] > at)
        part, start = self.parts[at], end - len(self.items[item])
        if item < self.tools:
            return ("tools", item)
        if item < self.tools + self.system:
            return ("system", item - self.tools)[: 1 + part.listed]
        return ("messages", item - self.tools - self.system, "content", at - start)[: 3 + part.listed]


@contextmanager
def open_prompts(specs: Specs) -> Iterator["Prompts"]:
    with SpooledTemporaryFile(_IN_MEMORY) as store:
        yield Prompts(specs, store)


class Prompts:
    """Reads requests, and knows the content of every part that it has read. Keys count up from 1."""

    def __init__(self, specs: Specs, store: IO[bytes]) -> None:
        self.specs = specs
        self.parts = [Part(DROPPED, "assistant", "thinking")]  # by key, as each was first seen
        self._store = store
        self._places = [(0, 0)]  # by key: its start and length in the store
        self._keys: dict[tuple[str, str], int] = {}  # by owner and digest
        self._calls: dict[str, int] = {}  # the key of the latest call with each id
        self._thinking: set[int] = set()
        self._items: dict[int, Item] = {}  # by the hash of their spelling, as are the next
        self._runs: dict[int, _Run] = {}
        self._latest: dict[int, tuple[list[Any], _Run]] = {}  # by its position: the last run of messages

    def read(self, request: Json, transcript: str = "") -> Prompt:
        """Split a request into its parts.

        For a `transcript`, one part stands for the system prompt and tools that it lacks.
        """
        unlogged = [{"type": UNLOGGED, "of": transcript}] if transcript else []
        tools = self._run("tools", _listed(request.get("tools")))
        system = self._run("system", _listed(request.get("system")) + unlogged)
        items: list[Item] = []
        parts: list[Part] = []
        keys: list[int] = []
        markers: dict[int, int] = {}
        for run in (tools, system, *self._runs_of(_listed(request.get("messages")))):
            for at, life in run.markers:
                markers[len(parts) + at] = life
            items += run.items
            parts += run.parts
            keys += run.keys
        if parts and (life := _life(request)):
            markers.setdefault(len(parts) - 1, life)
        settings = {key: request[key] for key in _SETTINGS if request.get(key) is not None}
        model, head = str(request.get("model") or ""), len(tools.parts) + len(system.parts)
        return Prompt(model, settings, items, len(tools.items), len(system.items), parts, keys, head, markers)

    def reply(self, call: Call) -> Item:
        """Return the parts of a call's reply, as the next request would hold them."""
        return self._item("messages", {"role": "assistant", "content": dig(call.reply, ("content",)) or []})

    def content(self, key: int) -> Any:
        """Return the block or tool with this key, without its cache marker."""
        start, size = self._places[key]
        self._store.seek(start)
        return marshal.loads(self._store.read(size))

    def shown(self, prompt: Prompt) -> list[int]:
        """Return the keys as the model sees them. Some models drop all thinking but the current turn's."""
        if not self._thinking or self.specs.models.find(prompt.model).keeps_thinking:
            return prompt.keys
        keys = prompt.keys[:]
        for at in compress(range(prompt.turn_start()), map(self._thinking.__contains__, prompt.keys)):
            keys[at] = DROPPED
        return keys

    def _runs_of(self, messages: list[Any]) -> Iterator[_Run]:
        """Yield the messages in runs of a fixed length, so that a run that was seen before takes one lookup.

        A transcript's requests hold the very same objects, which need not be spelled out again.
        """
        for at in range(0, len(messages), _RUN):
            given, latest = messages[at : at + _RUN], self._latest.get(at)
            if not latest or len(given) != len(latest[0]) or any(map(is_not, given, latest[0])):
                latest = self._latest[at] = given, self._run("messages", given)
            yield latest[1]

    def _run(self, section: str, given: list[Any]) -> _Run:
        """Look up a run of items by its spelling, and if it is new, each item in it."""
        spelling = hash((section, marshal.dumps(given, _BY_VALUE)))
        if spelling not in self._runs:
            items = [self._item(section, item) for item in given]
            parts = list(chain.from_iterable(items))
            markers = [(at, part.life) for at, part in enumerate(parts) if part.life]
            self._runs[spelling] = _Run(items, parts, [part.key for part in parts], markers)
        return self._runs[spelling]

    def _item(self, section: str, given: Any) -> Item:
        """Return the parts of a tool, a system block or a message, taking each apart only once."""
        spelling = hash((section, marshal.dumps(given, _BY_VALUE)))
        if spelling not in self._items:
            self._items[spelling] = self._take_apart(section, given)
        return self._items[spelling]

    def _take_apart(self, section: str, item: Any) -> Item:
        """Return an item's parts. A deferred tool has none, since the model is not shown it."""
        if section != "messages":
            return () if dig(item, ("defer_loading",)) else (self._part(section, item),)
        role, content = str(dig(item, ("role",))), dig(item, ("content",))
        return tuple(self._part(role, block) for block in (content if type(content) is list else [content]))

    def _part(self, owner: str, given: Any) -> Part:
        """Describe a block or a tool. If its content is new, give it the next key and store the content."""
        block = given if type(given) is dict else {"type": "text", "text": given}
        inner = block["content"] if type(block.get("content")) is list else []
        bare = _unmarked(block) | ({"content": list(map(_unmarked, inner))} if inner else {})
        types = [dig(each, ("type",)) for each in (block, *inner)]
        part = Part(
            self._keys.setdefault((owner, digest(bare)), len(self.parts)),
            owner,
            str(block.get("type")),
            max(map(_life, [block, *inner])),
            hash(marshal.dumps(block.get("input") or block.get("input_schema"), _BY_VALUE)),
            next((kind for kind in _MEDIA if kind in types), ""),
            block is given,
            self._calls.get(str(block.get("tool_use_id")), 0),
        )
        if part.key == len(self.parts):
            self.parts.append(part)
            self._places.append((self._store.seek(0, 2), self._store.write(marshal.dumps(bare))))
        if part.is_call:
            self._calls[str(block.get("id"))] = part.key
        elif part.is_thinking:
            self._thinking.add(part.key)
        return part


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value] if value else []


def _life(block: Any) -> int:
    """Return the seconds that a block's cache marker lasts, or 0 if it has none."""
    marker = dig(block, ("cache_control",))
    return 0 if not marker else HOUR if dig(marker, ("ttl",)) == "1h" else FIVE_MINUTES


def _unmarked(block: Any) -> Any:
    """Return a block without its cache marker, and without fields that are null."""
    if type(block) is not dict:
        return block
    return {key: value for key, value in block.items() if key != "cache_control" and value is not None}

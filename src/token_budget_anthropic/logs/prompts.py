"""Requests as the cache sees them: a row of parts, each a tool, a system block or a message's block.

A log repeats its messages in every request. So each is taken apart once, requests keep only small
records of their parts, and the text goes to a temporary file until an excerpt or a count needs it.
"""

import marshal
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain, compress, count
from operator import attrgetter, ne
from typing import IO, Any, NamedTuple

from .. import count_request_tokens
from ..core.errors import TokenBudgetError
from ..core.values import Json, dig, digest
from ..model.notes import GAP_START
from ..specs import Specs
from .calls import Call

FIVE_MINUTES, HOUR = 300, 3600
IN_MEMORY = 2**20  # bytes of text that are held before the file is opened

_SETTINGS = ("speed", "tool_choice", "thinking", "output_config")
_RUN = 32
_BY_VALUE = 2  # this version of marshal writes equal values as equal bytes
_PROBE: Json = {"tools": [{"name": "a", "input_schema": {}}], "messages": [{"role": "user", "content": "a"}]}


class Part(NamedTuple):
    key: int  # the same for the same content, whatever its marker or the order of its keys
    owner: str  # "tools", "system", or "messages" with the role, such as "messages user"
    type: str  # the block's, or "note" for what a budget wrote in a gap
    life: int  # of its cache marker, in seconds; 0 if it has none
    order: int  # the order of the keys in its arguments or schema, which the model sees
    length: int  # in bytes
    has_image: bool
    listed: bool  # False for a string that stands for a text block


class Prompt(NamedTuple):
    model: str
    settings: Json  # the other keys that the cache depends on
    items: list[tuple[Part, ...]]  # the parts of each tool, system block and message
    tools: int  # how many of the items are tools
    system: int
    parts: list[Part]
    keys: list[int]
    head: int  # how many of the parts come before the messages
    markers: dict[int, int]  # the life of each marker, by its part's position

    @property
    def history(self) -> list[Part]:
        return self.parts[self.head :]

    def extends(self, earlier: "Prompt") -> bool:
        """Return whether its messages start with those of an earlier request."""
        keys = earlier.keys[earlier.head :]
        return self.keys[self.head : self.head + len(keys)] == keys

    def path(self, at: int) -> tuple[str | int, ...]:
        item, end = next(pair for pair in enumerate(accumulate(map(len, self.items))) if pair[1] > at)
        part, start = self.parts[at], end - len(self.items[item])
        if item < self.tools:
            return ("tools", item)
        if item < self.tools + self.system:
            return ("system", item - self.tools)[: 1 + part.listed]
        return ("messages", item - self.tools - self.system, "content", at - start)[: 3 + part.listed]


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


class Prompts:
    """Reads requests, and knows the content and the size of every part that it has read."""

    def __init__(self, specs: Specs, store: IO[bytes]) -> None:
        self.specs = specs
        self._store = store
        self._runs: dict[int, list[tuple[Part, ...]]] = {}
        self._places: dict[int, tuple[int, int]] = {}  # in the store, by a part's key
        self._tokens: dict[str, dict[int, int]] = defaultdict(dict)  # by model and a part's key
        self._probes: dict[str, int] = {}  # by model

    def read(self, request: Json) -> Prompt:
        tools, system, messages = (self._section(name, request) for name in ("tools", "system", "messages"))
        items = tools + system + messages
        parts = list(chain.from_iterable(items))
        markers = {at: parts[at].life for at in compress(count(), map(attrgetter("life"), parts))}
        if parts and (life := _life(request)):
            markers.setdefault(len(parts) - 1, life)
        settings = {key: request[key] for key in _SETTINGS if request.get(key) is not None}
        keys, head = list(map(attrgetter("key"), parts)), sum(map(len, tools + system))
        model = str(request.get("model") or "")
        return Prompt(model, settings, items, len(tools), len(system), parts, keys, head, markers)

    def reply(self, call: Call) -> Prompt:
        message = {"role": "assistant", "content": dig(call.reply, ("content",)) or []}
        return self.read({"model": call.model, "messages": [message]})

    def content(self, part: Part) -> Any:
        start, size = self._places[part.key]
        self._store.seek(start)
        return marshal.loads(self._store.read(size))

    def sizes(self, parts: list[Part], model: str) -> list[int]:
        """Return an estimate of each part's tokens."""
        known = self._tokens[model]
        for part in parts:
            if part.key not in known:
                known[part.key] = self._count(part, model)
        return [known[part.key] for part in parts]

    def _section(self, name: str, request: Json) -> list[tuple[Part, ...]]:
        given = request.get(name)
        items = given if type(given) is list else [given] if given else []
        runs = (self._run(name, items[at : at + _RUN]) for at in range(0, len(items), _RUN))
        return list(chain.from_iterable(runs))

    def _run(self, section: str, items: list[Any]) -> list[tuple[Part, ...]]:
        """Look up a run of items by its spelling, and if it is new, each item in it."""
        key = hash((section, marshal.dumps(items, _BY_VALUE)))
        if key not in self._runs:
            if len(items) == 1:
                self._runs[key] = [self._take_apart(section, items[0])]
            else:
                self._runs[key] = [self._run(section, [item])[0] for item in items]
        return self._runs[key]

    def _take_apart(self, section: str, item: Any) -> tuple[Part, ...]:
        if section != "messages":
            return () if dig(item, ("defer_loading",)) else (self._part(section, item),)
        owner, content = f"messages {dig(item, ('role',))}", dig(item, ("content",))
        return tuple(self._part(owner, block) for block in (content if type(content) is list else [content]))

    def _part(self, owner: str, given: Any) -> Part:
        block = given if type(given) is dict else {"type": "text", "text": given}
        inner = block["content"] if type(block.get("content")) is list else []
        bare = _unmarked(block) | ({"content": list(map(_unmarked, inner))} if inner else {})
        key = hash((owner, digest(bare)))
        if key not in self._places:
            start = self._store.seek(0, 2)
            self._places[key] = (start, self._store.write(marshal.dumps(bare)))
        return Part(
            key,
            owner,
            "note" if str(block.get("text")).startswith(GAP_START) else str(block.get("type")),
            max(map(_life, [block, *inner])),
            hash(marshal.dumps(block.get("input") or block.get("input_schema"), _BY_VALUE)),
            self._places[key][1],
            any(dig(each, ("type",)) == "image" for each in [block, *inner]),
            block is given,
        )

    def _count(self, part: Part, model: str) -> int:
        """Return what the part adds to a small request."""
        block, (section, _, role) = self.content(part), part.owner.partition(" ")
        added = {"role": role, "content": [block]} if role else block
        request = {**_PROBE, "model": model or None}
        if model not in self._probes:
            self._probes[model] = count_request_tokens(request, specs=self.specs)
        try:
            request[section] = [*_PROBE.get(section, ()), added]
            return max(count_request_tokens(request, specs=self.specs) - self._probes[model], 0)
        except TokenBudgetError:  # the API refuses such a block too
            return 0


def _life(block: Any) -> int:
    marker = dig(block, ("cache_control",))
    return 0 if not marker else HOUR if dig(marker, ("ttl",)) == "1h" else FIVE_MINUTES


def _unmarked(block: Any) -> Any:
    if type(block) is not dict:
        return block
    return {key: value for key, value in block.items() if key != "cache_control" and value is not None}

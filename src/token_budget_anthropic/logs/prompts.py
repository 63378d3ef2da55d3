"""Requests as the cache sees them: a sequence of parts, each a tool, a system block or a message's block.

A log repeats its messages in every request. So each is taken apart once, requests keep only small
descriptions of their parts, and the text goes to a temporary file until an excerpt or a count needs it.
"""

import marshal
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, chain, compress
from operator import is_not
from os import SEEK_END
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

from ..core.values import Json, dig, digest
from ..model.notes import kind_of_note
from ..specs import Specs
from .calls import Call

FIVE_MINUTES, HOUR = 300, 3600
DROPPED = 0  # the key that stands for thinking which the model is no longer shown
UNLOGGED = "unlogged"  # the type of the part that stands for a transcript's system prompt and tools

_IN_MEMORY = 2**24  # bytes of text that are held before the file is opened
_SETTINGS = ("speed", "tool_choice", "thinking", "output_config")
_BATCH_SIZE = 32  # so many messages are looked up at once
_BY_VALUE = 2  # this version of marshal writes equal values as equal bytes
_MEDIA = ("image", "document")
_NOTE_NAMES = {"gap": "record", "summary": "summary"}


class PromptPart(NamedTuple):
    """One tool definition, system block or content block of a request, without its text."""

    key: int  # the same for the same content, whatever its marker or the order of its keys
    owner: str  # "tools", "system", or a message's role
    type: str  # the block's
    ttl: int = 0  # of its cache marker, in seconds; 0 if it has none
    field_order: int = 0  # a hash of the order of the keys in its arguments or schema, which the model sees
    media: str = ""  # "image" or "document", if it is one or holds one
    is_in_list: bool = False  # False for a string that stands for a text block
    call_key: int = 0  # of a result: the key of the call that it answers
    note: str = ""  # of text that this library wrote: "record", "summary" or "request for a summary"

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


Item = tuple[PromptPart, ...]  # the parts of one tool, system block or message


class _Batch(NamedTuple):
    """Neighbouring items, with what a prompt needs of them."""

    items: list[Item]
    parts: list[PromptPart]
    keys: list[int]
    markers: list[tuple[int, int]]  # each one's position among the parts, and its ttl


class Prompt(NamedTuple):
    model: str
    settings: Json  # the other keys that the cache depends on
    items: list[Item]
    tool_count: int  # how many of the items are tools
    system_count: int  # and how many are system blocks
    parts: list[PromptPart]
    keys: list[int]
    messages_start: int  # the position of the first part after the tools and the system prompt
    markers: dict[int, int]  # the ttl of each marker, by its part's position

    @property
    def history(self) -> list[PromptPart]:
        return self.parts[self.messages_start :]

    @property
    def messages(self) -> list[Item]:
        return self.items[self.tool_count + self.system_count :]

    @property
    def is_partial(self) -> bool:
        """Whether the log lacks what came before its messages."""
        return bool(self.messages_start) and self.parts[self.messages_start - 1].type == UNLOGGED

    def extends(self, earlier: "Prompt") -> bool:
        """Return whether its messages start with those of an earlier request."""
        keys = earlier.keys[earlier.messages_start :]
        return self.keys[self.messages_start : self.messages_start + len(keys)] == keys

    def turn_start(self) -> int:
        """Return the position of the last part in which the user speaks."""
        return next((at for at in reversed(range(len(self.parts))) if self.parts[at].starts_turn), 0)

    def path(self, at: int) -> tuple[str | int, ...]:
        """Return the path of the part at this position, such as ("messages", 3, "content", 0)."""
        item_ends = accumulate(map(len, self.items))
        item, end = next((item, end) for item, end in enumerate(item_ends) if end > at)
        if item < self.tool_count:
            return ("tools", item)
        is_in_list = self.parts[at].is_in_list
        if item < self.tool_count + self.system_count:
            return ("system", item - self.tool_count) if is_in_list else ("system",)
        content = ("messages", item - self.tool_count - self.system_count, "content")
        start = end - len(self.items[item])
        return (*content, at - start) if is_in_list else content


@contextmanager
def open_prompts(specs: Specs) -> Iterator["Prompts"]:
    with SpooledTemporaryFile(_IN_MEMORY) as store:
        yield Prompts(specs, store)


class Prompts:
    """Reads requests, and knows the content of every part that it has read. Keys count up from 1."""

    def __init__(self, specs: Specs, store: IO[bytes]) -> None:
        self.specs = specs
        self.parts = [PromptPart(DROPPED, "assistant", "thinking")]  # by key, as each was first seen
        self._store = store
        self._spans = [(0, 0)]  # by key: its start and length in the store
        self._keys: dict[tuple[str, str], int] = {}  # by owner and digest
        self._calls: dict[str, int] = {}  # the key of the latest call with each id
        self._thinking: set[int] = set()
        self._items: dict[int, Item] = {}  # by the hash of their serialized form, as are the next
        self._batches: dict[int, _Batch] = {}
        self._latest: dict[int, tuple[list[Any], _Batch]] = {}  # by its position: the last batch of messages

    def read(self, request: Json, transcript: str = "") -> Prompt:
        """Split a request into its parts.

        For a `transcript`, one part stands for the system prompt and tools that it lacks.
        """
        unlogged = [{"type": UNLOGGED, "of": transcript}] if transcript else []
        tools = self._read_batch("tools", _as_list(request.get("tools")))
        system = self._read_batch("system", _as_list(request.get("system")) + unlogged)
        items: list[Item] = []
        parts: list[PromptPart] = []
        keys: list[int] = []
        markers: dict[int, int] = {}
        for batch in (tools, system, *self._message_batches(_as_list(request.get("messages")))):
            for at, ttl in batch.markers:
                markers[len(parts) + at] = ttl
            items += batch.items
            parts += batch.parts
            keys += batch.keys
        if parts and (ttl := _marker_ttl(request)):
            markers.setdefault(len(parts) - 1, ttl)
        return Prompt(
            model=str(request.get("model") or ""),
            settings={key: request[key] for key in _SETTINGS if request.get(key) is not None},
            items=items,
            tool_count=len(tools.items),
            system_count=len(system.items),
            parts=parts,
            keys=keys,
            messages_start=len(tools.parts) + len(system.parts),
            markers=markers,
        )

    def reply(self, call: Call) -> Item:
        """Return the parts of a call's reply, as the next request would hold them."""
        return self._read_item(
            "messages", {"role": "assistant", "content": dig(call.reply, ("content",)) or []}
        )

    def label_summary_request(self, prompt: Prompt) -> None:
        """Note that the prompt's last part is this library's request for a summary, and not the user's."""
        for key in prompt.keys[-1:]:
            if self.parts[key].starts_turn:
                self.parts[key] = self.parts[key]._replace(note="request for a summary")

    def content(self, key: int) -> Any:
        """Return the block or tool with this key, without its cache marker."""
        start, size = self._spans[key]
        self._store.seek(start)
        return marshal.loads(self._store.read(size))

    def visible_keys(self, prompt: Prompt) -> list[int]:
        """Return the keys as the model sees them. Some models drop all thinking but the current turn's."""
        if not self._thinking or self.specs.models.find(prompt.model).keeps_thinking:
            return prompt.keys
        keys = prompt.keys[:]
        for at in compress(range(prompt.turn_start()), map(self._thinking.__contains__, prompt.keys)):
            keys[at] = DROPPED
        return keys

    def _message_batches(self, messages: list[Any]) -> Iterator[_Batch]:
        """Yield the messages in batches of a fixed length, so that a repeated batch takes one lookup.

        A transcript's requests hold the very same objects, which need not be serialized again.
        """
        for at in range(0, len(messages), _BATCH_SIZE):
            given = messages[at : at + _BATCH_SIZE]
            previous, batch = self._latest.get(at, ([], None))
            if not batch or len(given) < len(previous) or any(map(is_not, given, previous)):
                batch = self._read_batch("messages", given)
            elif added := given[len(previous) :]:
                batch = _batch_of(batch.items + [self._read_item("messages", each) for each in added])
            self._latest[at] = given, batch
            yield batch

    def _read_batch(self, section: str, given: list[Any]) -> _Batch:
        """Return the parts of these tools, system blocks or messages, reusing any that were read before."""
        fingerprint = hash((section, marshal.dumps(given, _BY_VALUE)))
        if fingerprint not in self._batches:
            self._batches[fingerprint] = _batch_of([self._read_item(section, item) for item in given])
        return self._batches[fingerprint]

    def _read_item(self, section: str, given: Any) -> Item:
        """Return the parts of a tool, a system block or a message, taking each apart only once."""
        fingerprint = hash((section, marshal.dumps(given, _BY_VALUE)))
        if fingerprint not in self._items:
            self._items[fingerprint] = self._take_apart(section, given)
        return self._items[fingerprint]

    def _take_apart(self, section: str, item: Any) -> Item:
        """Return an item's parts. A deferred tool has none, since the model is not shown it."""
        if section != "messages":
            return () if dig(item, ("defer_loading",)) else (self._read_part(section, item),)
        role, content = str(dig(item, ("role",))), dig(item, ("content",))
        return tuple(
            self._read_part(role, block) for block in (content if type(content) is list else [content])
        )

    def _read_part(self, owner: str, given: Any) -> PromptPart:
        """Return the `PromptPart` for a block or a tool definition, and store its content if that is new."""
        block = given if type(given) is dict else {"type": "text", "text": given}
        nested = block["content"] if type(block.get("content")) is list else []  # as in a tool result
        content = _without_marker(block)
        if nested:
            content["content"] = list(map(_without_marker, nested))
        types = [dig(each, ("type",)) for each in (block, *nested)]
        next_key = len(self.parts)
        part = PromptPart(
            key=self._keys.setdefault((owner, digest(content)), next_key),
            owner=owner,
            type=str(block.get("type")),
            ttl=max(map(_marker_ttl, [block, *nested])),
            field_order=hash(marshal.dumps(block.get("input") or block.get("input_schema"), _BY_VALUE)),
            media=next((kind for kind in _MEDIA if kind in types), ""),
            is_in_list=block is given,
            call_key=self._calls.get(str(block.get("tool_use_id")), 0),
            note=_note_name(block) if owner == "user" else "",
        )
        if part.key == next_key:
            self.parts.append(part)
            start = self._store.seek(0, SEEK_END)
            size = self._store.write(marshal.dumps(content))
            self._spans.append((start, size))
        if part.is_call:
            self._calls[str(block.get("id"))] = part.key
        elif part.is_thinking:
            self._thinking.add(part.key)
        return part


def _batch_of(items: list[Item]) -> _Batch:
    parts = list(chain.from_iterable(items))
    markers = [(at, part.ttl) for at, part in enumerate(parts) if part.ttl]
    return _Batch(items, parts, [part.key for part in parts], markers)


def _as_list(value: Any) -> list[Any]:
    return value if type(value) is list else [value] if value else []


def _note_name(block: Json) -> str:
    """Return "record" or "summary" if a cut wrote this block, and otherwise an empty string."""
    text = block.get("text")
    kind = kind_of_note(text) if type(text) is str else None
    return _NOTE_NAMES[kind] if kind else ""


def _marker_ttl(block: Any) -> int:
    """Return the seconds that a block's cache marker lasts, or 0 if it has none."""
    marker = dig(block, ("cache_control",))
    return 0 if not marker else HOUR if dig(marker, ("ttl",)) == "1h" else FIVE_MINUTES


def _without_marker(block: Any) -> Any:
    """Return a block without its cache marker, and without fields that are null."""
    if type(block) is not dict:
        return block
    return {key: value for key, value in block.items() if key != "cache_control" and value is not None}

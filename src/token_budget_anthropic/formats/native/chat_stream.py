"""Joins the chunks of a chat completion."""

from itertools import groupby
from typing import TYPE_CHECKING, Any

from ...core.errors import InputError
from ...core.values import Json, dig, expect, omit, plain
from .stream import NativeAccumulator

if TYPE_CHECKING:
    from .format import NativeFormat

# The fields that a later chunk repeats, and does not extend.
_REPEATED_FIELDS = ("role", "type", "id", "format", "name", "channel")


class ChatAccumulator(NativeAccumulator):
    """Only the first choice is read."""

    def __init__(self, format: "NativeFormat") -> None:
        super().__init__(format)
        self._reply: Json = {}
        self._message: Json | None = None
        self._content: list[Any] = []  # pieces of text, and whole parts
        self._finish: Any = None

    @property
    def has_ended(self) -> bool:
        """Whether a finish reason has arrived, or the usage, which is all that some gateways end with."""
        return self._message is not None and (self._finish is not None or "usage" in self._reply)

    def native_reply(self) -> Json | None:
        """Return the chunks so far as one chat completion, or None if no choice has arrived."""
        if self._message is None:
            return None
        message = {**_joined(self._message), "content": self._joined_content()}
        if message.get("tool_calls"):
            message["tool_calls"] = [omit(call, "index") for call in message["tool_calls"]]
        return {**self._reply, "choices": [{"message": message, "finish_reason": self._finish}]}

    def _joined_content(self) -> Any:
        """Return the content as one string, or as parts if the server sent any, as Mistral's does."""
        if all(type(piece) is str for piece in self._content):
            return "".join(self._content)
        parts: list[Any] = []
        for is_text, run in groupby(self._content, lambda piece: type(piece) is str):
            pieces = [*run]
            parts += [self.format.specs.text("".join(pieces))] if is_text else plain(pieces)
        return parts

    def take(self, event: Json) -> str | None:
        """Add one chunk to the reply, and return any text in it. Raise if it reports an error."""
        if event.get("error"):
            code = dig(event, ("error", "code"))
            raise self.rejected(code if type(code) is int else None, event)
        if "choices" not in event and "usage" not in event:
            if "type" in event and "chunk" not in event:
                return None  # the SDK's `stream()` repeats chunks as other events
            return self.take(expect(event.get("chunk"), dict, "choices"))
        self._reply |= {key: event[key] for key in ("id", "model") if event.get(key)}
        if usage := event.get("usage") or dig(event, ("x_groq", "usage")):
            self._reply["usage"] = usage
        for choice in expect(event.get("choices") or [], list, "choices"):
            if not expect(choice, dict, "choices").get("index"):
                delta = expect(choice.get("delta") or {}, dict, "choices", 0, "delta")
                expect(delta.get("tool_calls") or [], list, "choices", 0, "delta", "tool_calls")
                self._message = self._message or {}
                if content := delta.get("content"):
                    self._content += content if type(content) is list else [content]
                _extend(self._message, omit(delta, "content"))
                self._finish = choice.get("finish_reason") or self._finish
                return content if type(content) is str else None
        return None


class _Pieces(list[str]):
    """A string that is still arriving."""


def _extend(whole: Json, delta: Json) -> None:
    """Merge a delta into the message so far, in place.

    Strings are collected as `_Pieces`, objects are merged, and lists grow. Any other field, and any in
    `_REPEATED_FIELDS`, keeps its first value.
    """
    for key, value in delta.items():
        old = whole.get(key)
        if type(value) is str and key not in _REPEATED_FIELDS:
            if type(old) is not _Pieces:
                if old and not value:
                    continue
                old = whole[key] = _Pieces()
            old.append(value)
        elif value and type(value) is dict:
            whole[key] = old = old if type(old) is dict else {}
            _extend(old, value)
        elif type(value) is list:
            whole[key] = old = old if type(old) is list else []
            for piece in value:
                _add_to_list(old, piece, key)
        elif not old and value is not None:
            whole[key] = plain(value)


def _add_to_list(entries: list[Any], piece: Any, key: str) -> None:
    """Merge a piece into the call or thinking that it continues, or else append it to `entries`."""
    if key == "tool_calls" and type(piece) is not dict:
        raise InputError("must hold objects", key)
    if key == "tool_calls":
        entry = _call_continued_by(piece, entries)
    elif key in ("reasoning_details", "thinking_blocks") and type(piece) is dict:
        entry = _thinking_continued_by(piece, entries[-1] if entries else None)
        if entry and piece.get("signature"):  # LiteLLM repeats the whole text beside the signature
            so_far = _joined(entry)
            piece = {name: value for name, value in piece.items() if value != so_far.get(name)}
    else:
        entries.append(plain(piece))
        return
    if entry is None:
        entries.append(entry := {})
    _extend(entry, piece)


def _call_continued_by(piece: Json, calls: list[Json]) -> Json | None:
    """Return the call that a piece belongs to, or None if it starts a new one.

    Calls are matched by `index`. Some servers give none, or one for all, so a new id starts a call.
    """
    call = next((call for call in reversed(calls) if piece.get("index") in (None, call.get("index"))), None)
    return None if call and piece.get("id") and call.get("id") not in (None, "", piece["id"]) else call


def _thinking_continued_by(piece: Json, last: Any) -> Json | None:
    """Return `last` if a piece continues it. Signed or encrypted thinking is already complete."""
    if type(last) is not dict or "data" in last or _joined(last.get("signature")):
        return None
    return last if all(piece.get(key) in (None, last.get(key)) for key in ("type", "index")) else None


def _joined(value: Any) -> Any:
    """Return a copy in which each `_Pieces` has become one string."""
    if type(value) is dict:
        return {key: _joined(item) for key, item in value.items()}
    if type(value) is _Pieces:
        return "".join(value)
    return list(map(_joined, value)) if type(value) is list else value

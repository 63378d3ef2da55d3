"""Joins the events of `converse_stream`, by the `deltas` of the format's block specs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ...core.errors import InputError
from ...core.values import Json, dig, expect
from ...specs.blocks import path
from .codecs import as_bytes, parse_json
from .options import merged, nested, without
from .parts import Conversion
from .stream import NativeAccumulator

if TYPE_CHECKING:
    from .format import NativeFormat

_STATUSES = {"validationException": 400, "throttlingException": 429, "serviceUnavailableException": 503}


class ConverseAccumulator(NativeAccumulator):
    def __init__(self, format: "NativeFormat") -> None:
        super().__init__(format)
        blocks = format.table["blocks"].values()
        self._deltas: Json = {at: step for block in blocks for at, step in block.get("deltas", {}).items()}
        self._reply: Json | None = None
        self._starts: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[Any]]] = {}  # by a block's index, then by the delta's path

    @property
    def has_ended(self) -> bool:
        return bool(self._reply and self._reply["stopReason"])

    def take(self, event: Json) -> str | None:
        """Add one event to the reply, and return any text to show. Raise if it is an exception."""
        shown = None
        for kind, body in event.items():
            if str(kind).endswith("Exception"):
                raise self.rejected(_STATUSES.get(kind, 500), body)
            reply = self._reply = self._reply or {"stopReason": None}
            if kind == "contentBlockDelta":
                pieces = self._pieces.setdefault(_index(body, kind), {})
                for at, piece in self._fields(expect(body.get("delta"), dict, kind, "delta")):
                    pieces.setdefault(at, []).append(piece)
                    shown = piece if self._deltas.get(at, {}).get("shown") else shown
            elif kind == "contentBlockStart":
                index = _index(body, kind)
                self._starts[index] = expect(body.get("start") or {}, dict, kind, "start")
            elif kind in ("messageStop", "metadata"):
                reply.update(expect(body, dict, kind))
        return shown

    def _fields(self, delta: Json, start: str = "") -> Iterator[tuple[str, Any]]:
        """Yield a delta's dotted paths with their values, stopping at any path that the specs name."""
        for key, value in delta.items():
            if type(value) is dict and f"{start}{key}" not in self._deltas:
                yield from self._fields(value, f"{start}{key}.")
            else:
                yield f"{start}{key}", value

    def native_reply(self) -> Json | None:
        if self._reply is None:
            return None
        parts = map(self._part, sorted(self._starts.keys() | self._pieces.keys()))
        content = [part for part in parts if any(part.values())]  # some models open with an empty text
        return {**self._reply, "output": {"message": {"role": "assistant", "content": content}}}

    def _part(self, index: int) -> Json:
        """Build the content part at `index` from its start event and its deltas.

        A call with no input gets `{}`. If a delta's spec has `text_into`, as a citation's does, the part's
        text moves to that path.
        """
        part, text_into = self._starts.get(index, {}), None
        for at, pieces in self._pieces.get(index, {}).items():
            step = self._deltas.get(at, {"op": "append"})
            part = merged(part, nested(path(step.get("into", at)), self._joined(pieces, step["op"])))
            text_into = step.get("text_into", text_into)
        for at, step in self._deltas.items():
            if step["op"] == "parse" and path(at)[0] in part and dig(part, path(at)) is None:
                part = merged(part, nested(path(at), {}))
        if text_into:
            prose = self.format.specs.prose.prose
            part = merged(without(part, (prose,)), nested(path(text_into), [{prose: part.get(prose, "")}]))
        return part

    def _joined(self, pieces: list[Any], op: str) -> Any:
        """Combine one field's pieces by the spec's `op`: list them, concatenate them, or parse as JSON."""
        kinds = set(map(type, pieces))
        if op == "push":
            return pieces
        if op == "append_bytes" or kinds == {bytes}:
            return b"".join(as_bytes(piece, Conversion(self.format.tables)) for piece in pieces)
        if kinds == {list}:
            return [entry for piece in pieces for entry in piece]
        if kinds != {str}:
            return pieces[-1]
        text = "".join(pieces)
        try:
            return parse_json(text or "{}") if op == "parse" else text
        except (ValueError, RecursionError):
            return text


def _index(body: Any, kind: str) -> int:
    """Return the `contentBlockIndex` in the body of an event of this kind."""
    index = dig(body, ("contentBlockIndex",))
    if type(index) is not int:
        raise InputError("is missing", kind, "contentBlockIndex")
    return index

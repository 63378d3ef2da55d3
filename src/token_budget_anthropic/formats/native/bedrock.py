"""Bedrock's Converse: messages are lists of parts as in Anthropic's API, and so is the system prompt."""

from collections.abc import Sequence
from typing import Any

from ...core.errors import InputError
from ...core.values import Json, dig, expect, omit
from .bedrock_stream import ConverseAccumulator
from .format import NativeFormat
from .forms import MARKER
from .parts import Conversion


class ConverseFormat(NativeFormat):
    def split(self, request: Json) -> tuple[Sequence[Any], Sequence[Any]]:
        """Return `system`, as one item with the role `system`, and the messages."""
        system = request.get("system")
        return [] if system is None else [{"role": "system", "content": system}], request["messages"]

    def join(self, system: list[Json], items: list[Json]) -> Json:
        prompt = [part for item in system for part in item["content"]]
        return {"system": prompt, "messages": items} if system else {"messages": items}

    def system_path(self, at: int) -> tuple[str | int, ...]:
        return ("system",)

    def read_item(self, item: Json, conversion: Conversion) -> Json:
        role = self.role_of(item)
        if len(item) > 2:
            conversion.note_unmapped("message", omit(item, "role", "content").items(), self.message_fields)
        try:
            return {"role": role, "content": conversion.read_parts(item.get("content"), role)}
        except InputError as error:
            raise error.under("content") from None

    def write_items(self, message: Json, conversion: Conversion, old: list[Json]) -> list[Json]:
        """Convert a message to one item. `old` holds the item that it came from, if any."""
        role, content = message["role"], message["content"]
        if type(content) is list and role == "user":
            content = list(map(self._with_marker_outside, content))
        try:
            item = {"role": role, "content": conversion.write_parts(content, role)}
        except InputError as error:
            raise error.under("content") from None
        return [old[0] | item if old else item]

    def _with_marker_outside(self, block: Json) -> Json:
        """Move a cache marker from inside a result to the result itself, as Converse requires."""
        held: Any = block.get("content")
        for child in reversed(held) if type(held) is list else ():
            if MARKER in child:
                return {MARKER: child[MARKER], **block, "content": [omit(each, MARKER) for each in held]}
        return block

    def open_reply(self, reply: Json) -> tuple[Json, Any]:
        """Return the reply's message and its stop reason. Raise if the body is an error."""
        if "output" not in reply and reply.keys() & {"message", "Error"}:
            raise InputError(
                f"the API sent an error: {self.read_error(None, reply)['error']['message']}", "error"
            )
        message = expect(dig(reply, ("output", "message")), dict, "output", "message")
        return {"role": "assistant", **message}, reply.get("stopReason", "end_turn")

    def accumulator(self) -> ConverseAccumulator:
        return ConverseAccumulator(self)

    def write_error(self, status: int, message: str, code: str = "") -> Json:
        return {"message": message}

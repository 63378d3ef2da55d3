"""OpenAI's chat completions: thinking and calls sit on the message, and each result is a message."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from ...core.errors import InputError, under
from ...core.values import Json, dig, expect, mistyped, omit, plain, unwrap
from ...specs import Specs
from ..anthropic.format import error_type
from .chat_stream import ChatAccumulator
from .format import NativeFormat
from .forms import MARKER
from .parts import Conversion
from .source import Source

CALLS = "tool_calls"
_MESSAGE_KEYS = {"role", "content", MARKER}
# The older way to call tools has one call in a reply, a message of its own role for the result, and no ids.
_OLD_CALL, _OLD_RESULT = "function_call", "function"
_OLD_ID = "function_call__"  # before the function's name, it makes the id that links the two
_THINKING = ("reasoning_details", "thinking_blocks")  # new thinking is written to the first


class ChatFormat(NativeFormat):
    results_role = "tool"

    def __init__(self, name: str, specs: Specs) -> None:
        super().__init__(name, specs)
        self._lacks: dict[str, str] = self.table["message"]["lacks"]
        self._reasoning_keys = dict.fromkeys([*_THINKING, *self.table["message"]["reasoning_text"]])
        self._reply_keys = {*_MESSAGE_KEYS, CALLS, *self._reasoning_keys}
        self._readable_thinking = self.tables.readers[_THINKING[0]]["reasoning.text"][0].type
        self._places = {kind: key for key in (_THINKING[0], CALLS) for kind in self.tables.writers[key]}

    def split(self, request: Json) -> tuple[Sequence[Any], Sequence[Any]]:
        """The leading system messages are the prompt. If there is nothing else, the last is the request."""
        items = request["messages"]
        system = [*takewhile(lambda item: self.roles.get(str(dig(item, ("role",)))) == "system", items)]
        system = system[: len(items) - 1]
        return system, items[len(system) :]

    def join(self, system: list[Json], items: list[Json]) -> Json:
        return {"messages": system + items}

    def system_path(self, at: int) -> tuple[str | int, ...]:
        return "messages", at

    def read_item(self, item: Json, conversion: Conversion) -> Json:
        """Convert one of OpenAI's messages to Anthropic's: thinking first, then content, then calls.

        It clears `conversion.exact` unless `write_items` would give the same item back.
        """
        role, content = self.role_of(item), item.get("content")
        if item["role"] == self.results_role:
            return {"role": role, "content": [self._read_result(item, conversion)]}
        if item["role"] != role:
            conversion.exact = False
            if role != "system":
                conversion.note_loss("message.role", "", item["role"])
        if item["role"] == _OLD_RESULT:
            answer = {**item, "tool_call_id": f"{_OLD_ID}{item.get('name', '')}"}
            return {"role": role, "content": [self._read_result(answer, conversion)]}
        if len(item) == 2 and type(content) is str:
            return {"role": role, "content": content}
        known = self._reply_keys if role == "assistant" else _MESSAGE_KEYS
        if not known.issuperset(item):
            conversion.note_unmapped("message", omit(item, *known).items(), self.message_fields)
        blocks = self._read_content(content, role, conversion)
        if role == "assistant":
            if not self._reasoning_keys.keys().isdisjoint(item):
                blocks = self._read_thinking(item, conversion) + blocks
            blocks += self._read_list(item, CALLS, conversion)
            if _OLD_CALL in item and (call := _old_call_in(item)):
                blocks.append(conversion.read_part(call, CALLS))
            usual = item.get(CALLS) and "content" in item and len(item) == 3 + bool(item.get(_THINKING[0]))
            conversion.exact &= bool(usual and (content is None or (content and type(content) is str)))
        else:
            conversion.exact &= len(item) == 2 and bool(content)
        if item.get(MARKER) and blocks:
            blocks[-1] = {**blocks[-1], MARKER: item[MARKER]}
        elif type(content) is str and len(blocks) == bool(content):  # it has no thinking and no calls
            return {"role": role, "content": content}
        return {"role": role, "content": blocks}

    def read_after(self, previous: Json | None, source: Source) -> Json:
        """Link a `function` message to the call before it, whatever its name. With no call, it is text."""
        message, spec = source.message, self.specs.result
        if unwrap(source.items[0])["role"] != _OLD_RESULT:
            return message
        (result,) = message["content"]
        blocks = previous["content"] if previous and type(previous["content"]) is list else []
        if blocks and _is_old(id := blocks[-1].get("id")):
            return {**message, "content": [{**result, spec.answer_id: id}]}
        return {**message, "content": result[spec.holds[0]]}

    def _read_content(self, content: Any, place: str, conversion: Conversion) -> list[Json]:
        """Return the blocks for `content`, which is None, a string or a list of parts."""
        if content is None or isinstance(content, str):
            return [self.specs.text(content)] if content else []
        if not isinstance(content, list | tuple):
            raise mistyped(content, str, list).under("content")
        try:
            return conversion.read_parts(content, place)
        except InputError as error:
            raise error.under("content") from None

    def _read_list(self, item: Json, key: str, conversion: Conversion) -> list[Json]:
        """Return the blocks for the calls or the thinking that an item lists under `key`."""
        try:
            return conversion.read_parts(item[key], key) if item.get(key) else []
        except InputError as error:
            raise error.under(key) from None

    def _read_thinking(self, item: Json, conversion: Conversion) -> list[Json]:
        """Return an item's thinking blocks. Gateways repeat them under several keys; the first is read."""
        blocks: list[Json] = []
        for key in filter(item.get, self._reasoning_keys):
            if key in _THINKING:
                blocks = blocks or self._read_list(item, key, conversion)
            elif not blocks and type(item[key]) is str:
                blocks = [conversion.read_part({self.specs.prose.prose: item[key]}, _THINKING[0])]
            elif all(block["type"] != self._readable_thinking for block in blocks):
                conversion.note_loss(f"message.{key}", self.message_fields["reasoning"], item[key])
        return blocks

    def _read_result(self, item: Json, conversion: Conversion) -> Json:
        """Return the `tool_result` block for a tool message."""
        id, content = item.get("tool_call_id"), item.get("content")
        if type(id) is not str:
            raise mistyped(id, str).under("tool_call_id")
        if type(content) is not str:
            content, conversion.exact = self._read_content(content, "result", conversion), False
        block = self.specs.answer(id, content)
        conversion.pairs.append((block, item))
        if len(item) == 3:
            return block
        unmapped = omit(
            item, "role", "content", "tool_call_id", "name", MARKER
        )  # the call gives the name too
        conversion.note_unmapped("message", unmapped.items(), self.message_fields)
        return {**block, MARKER: item[MARKER]} if item.get(MARKER) else block

    def write_items(self, message: Json, conversion: Conversion, old: list[Json]) -> list[Json]:
        """Convert a message to OpenAI's messages: one for each tool result, and one for the rest.

        `old` are the items that it came from, if any. Their other fields, such as `name`, are kept.
        """
        role, content = message["role"], message["content"]
        before = old[0] if old and not self._is_written_as_result(old[0], content) else {}
        item = omit(before, MARKER, CALLS) if before else {"role": role}
        if _OLD_CALL in item and _old_call_in(before):
            del item[_OLD_CALL]
        if type(content) is str:
            return [{**(omit(item, *self._reasoning_keys) if before else item), "content": content}]
        try:
            if role == "assistant":
                return [self._write_reply(content, item, conversion)]
            was_string = type(before.get("content")) is str
            items, parts = self._write_results(content, role, old, conversion)
        except InputError as error:
            error.steps = ("content",)  # the blocks were regrouped, so a position would mislead
            raise
        if parts:
            items.append({**item, "content": (was_string and self._plain_text(parts)) or parts})
        return items

    def _is_written_as_result(self, old_item: Json, content: Any) -> bool:
        """Tell whether an item's fields belong to a result in `content`, and not to the message around it."""
        if old_item["role"] == _OLD_RESULT and type(content) is list:
            return any(block["type"] == self.specs.result.type for block in content)
        return bool(old_item["role"] == self.results_role)

    def _write_results(
        self, blocks: list[Json], role: str, old: list[Json], conversion: Conversion
    ) -> tuple[list[Json], list[Json]]:
        """Return a tool message for each result, and the parts of the message that follows them."""
        items: list[Json] = []
        rest: list[Json] = []
        for at, block in enumerate(blocks):
            if block["type"] == self.specs.result.type:
                if at > len(items):
                    conversion.note_loss("message.order", self._lacks["order"])
                result, media = self._write_result(block, old, conversion)
                items.append(result)
                rest += media
            else:
                rest.append(block)
        return items, conversion.write_parts(rest, role) if rest else []

    def _plain_text(self, parts: list[Json]) -> str | None:
        """Return the text if the parts are one text part with only `type` and `text`, or else None."""
        prose = self.specs.prose.prose
        return parts[0].get(prose) if len(parts) == 1 and len(parts[0]) == 2 else None

    def _write_reply(self, blocks: list[Json], item: Json, conversion: Conversion) -> Json:
        """Fill an assistant `item` with the blocks, sorted into thinking, `content` and `tool_calls`.

        `item` may hold the reply's old fields. Its thinking is left as it is if that has not changed.
        """
        thinking: list[Json] = []
        content: list[Json] = []
        calls: list[Json] = []
        for block in blocks:
            place = self._places.get(block["type"]) or block.get("place")  # a part with no equivalent says
            group = calls if place == CALLS else thinking if place in _THINKING else content
            group.append(block)
        if blocks != thinking + content + calls:
            conversion.note_loss("message.order", self._lacks["order"])
        for call in calls:
            if MARKER in call:  # only a part can carry it everywhere
                conversion.note_loss("message.marker", self._lacks["marker"])
                content[-1:] = [{**text, MARKER: call[MARKER]} for text in content[-1:]]
        parts = conversion.write_parts(content, "assistant")
        if text := self._plain_text(parts):
            item["content"] = text
        elif parts or item.get("content") or not calls:
            item["content"] = parts or (None if calls else "")
        elif len(item) == 1:
            item["content"] = None
        if thinking != (self._read_thinking(item, Conversion(self.tables)) if len(item) > 2 else []):
            key = next((key for key in _THINKING if item.get(key)), _THINKING[0])
            item = omit(item, *self._reasoning_keys)
            item |= {key: [conversion.write_part(block, key) for block in thinking]} if thinking else {}
        if len(calls) == 1 and _is_old(calls[0].get("id")):
            item[_OLD_CALL] = conversion.write_part(calls[0], CALLS)["function"]
        elif calls:
            item[CALLS] = [conversion.write_part(call, CALLS) for call in calls]
        return item

    def _write_result(self, block: Json, old: list[Json], conversion: Conversion) -> tuple[Json, list[Json]]:
        """Return a tool message, and the blocks of the result that must follow it in a user message."""
        spec, marker = self.specs.result, block.get(MARKER)
        id, content = block[spec.answer_id], block.get(spec.holds[0]) or ""
        if len(block) > 2 + bool(content):
            unmapped = omit(block, "type", spec.answer_id, spec.holds[0], MARKER)
            conversion.note_unmapped(spec.type, unmapped.items(), {spec.error: self._lacks["is_error"]})
        before = next((item for item in old if item.get("tool_call_id") == id), None) if old else None
        if _is_old(id):
            new = {"role": _OLD_RESULT, "name": id.removeprefix(_OLD_ID)}
            before = next((item for item in old if item["role"] == _OLD_RESULT), new)
        media: list[Json] = []
        if type(content) is list and not before:  # one that came in a tool message may stay in it
            media = [child for child in content if child["type"] != self.specs.prose.type]
            content = [child for child in content if child not in media] or ""
        if media:
            conversion.note_loss("message.result_media", self._lacks["result_media"])
        if content and (marker or type(content) is list):
            content = conversion.write_parts(content, "result")
            content[-1] = {**content[-1], MARKER: marker} if marker else content[-1]
        elif marker:
            conversion.note_loss("message.marker", self._lacks["marker"])
        item = omit(before, MARKER) if before else {"role": self.results_role, "tool_call_id": id}
        return {**item, "content": content}, media

    def open_reply(self, reply: Json) -> tuple[Json, Any]:
        """Return the first choice's message without its empty fields, and its finish reason."""
        if reply.get("error"):
            raise InputError(
                f"the API sent an error: {self.read_error(None, reply)['error']['message']}", "error"
            )
        choices = reply.get("choices")
        if not choices or type(choices) is not list:
            raise InputError("is missing or empty", "choices")
        with under("choices", 0):
            choice = unwrap(choices[0])
            message = expect(choice.get("message"), dict, "message")
        item = {"role": "assistant", "content": None} | {
            key: value for key, value in message.items() if value
        }
        if item["content"] is None and "refusal" in item:
            item["content"] = item.pop("refusal")
        # Some gateways give no reason, or `stop` for a reply that calls tools.
        stop = choice.get("finish_reason") or "stop"
        return item, CALLS if stop == "stop" and CALLS in item else stop

    def accumulator(self) -> ChatAccumulator:
        return ChatAccumulator(self)

    def write_error(self, status: int, message: str, code: str = "") -> Json:
        return {
            "error": {"message": message, "type": error_type(status), "param": None, "code": code or None}
        }


def _old_call_in(item: Json) -> Json | None:
    """Return an item's `function_call` as an entry of `tool_calls`, unless it has those too."""
    function = plain(item[_OLD_CALL])
    if item.get(CALLS) or type(name := dig(function, ("name",))) is not str or not name:
        return None
    return {"type": "function", "id": _OLD_ID + name, "function": function}


def _is_old(id: object) -> bool:
    """Tell whether a call's id was made for a `function_call`."""
    return type(id) is str and id.startswith(_OLD_ID)

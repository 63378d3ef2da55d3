"""Puts a streamed reply together from its events."""

import json
from typing import Any

from ...core.errors import InputError, StreamError
from ...core.values import Json, copied, dig, expect, omit, plain, unwrap
from ...specs import Specs
from ...specs.blocks import path
from ...specs.compiled import DeltaStep
from .reply import may_end_unfinished


class Accumulator:
    """Builds a reply from the events of one stream."""

    def __init__(self, specs: Specs) -> None:
        self._specs = specs
        self._message: Json | None = None
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, DeltaStep], list[str]] = {}
        self._open_blocks: set[int] = set()
        self._stopped = False
        self._event_count = 0
        self.first_usage: Any = None  # with server tools, only this tells the size of the request

    def feed(self, event: Any) -> str | None:
        """Apply one event. Return the text in it that a user should see, if any."""
        self._event_count += 1
        try:
            event = event if type(event) is dict else _as_dict(event)
            kind = event.get("type")
            if kind == "content_block_delta":
                return self._apply_delta(event)
            return self._apply_event(expect(kind, str, "type"), event)
        except InputError as error:
            raise self.broken(str(error.under("events", self._event_count - 1))) from None

    def reply(self) -> Json:
        """Return the whole reply, or raise if the stream has not ended properly."""
        if self._message is None or not self._stopped:
            raise self.broken(f"events[{self._event_count}]: the stream ended before message_stop")
        reply, problem = self._reply_so_far(self._message)
        if problem:
            raise self.broken(problem)
        return reply

    def broken(self, problem: str, body: object = None) -> StreamError:
        """Return a StreamError that carries the partial reply."""
        partial, _ = self._reply_so_far(self._message) if self._message else (None, None)
        return StreamError(problem, partial, body)

    def failed(self, error: Exception) -> StreamError:
        """Return the StreamError for an exception from the event source, such as the SDK's stream."""
        problem = f"events[{self._event_count}]: the stream failed: {type(error).__name__}: {error}"
        return self.broken(problem, getattr(error, "body", None))

    def _apply_delta(self, event: Json) -> str | None:
        """Apply a content_block_delta as its spec says, and return any text to show."""
        index, delta = event.get("index"), event.get("delta")
        if type(index) is not int or index not in self._open_blocks:
            raise InputError(f"is {index!r}, but no such block is open", "index")
        try:
            delta = delta if type(delta) is dict else _as_dict(delta)
            steps = self._specs.deltas.get(expect(delta.get("type"), str, "type"))
            shown = None
            for step in guessed_steps(delta, self._blocks[index], self._specs) if steps is None else steps:
                if step.op in ("append", "parse"):
                    piece = expect(delta.get(step.field), str, step.field)
                    self._pieces.setdefault((index, step), []).append(piece)
                    shown = piece if step.shown else shown
                elif step.op != "ignore" and step.field in delta:
                    _set_or_push(self._blocks[index], step, plain(delta[step.field]))
        except InputError as error:
            raise error.under("delta") from None
        return shown

    def _apply_event(self, kind: str, event: Json) -> str | None:
        """Apply any event but a content_block_delta. Unknown events, such as ping, are ignored."""
        if kind == "error":
            body = plain(event)
            problem = dig(body, ("error", "message")) or body.get("error")
            raise self.broken(f"events[{self._event_count - 1}]: the API sent an error: {problem}", body)
        if kind not in _KNOWN_EVENTS:
            return None
        if (kind == "message_start") != (self._message is None) or self._stopped:
            raise InputError(f"is {kind}, which cannot come here; give one whole stream at a time", "type")
        if self._message is None:
            self._message = copied(event.get("message"), dict, "message")
            self._message["stop_reason"] = self._message.get("stop_reason")
            self.first_usage = self._message.get("usage")
            for block in expect(self._message.get("content") or [], list, "message", "content"):
                self._blocks[len(self._blocks)] = expect(block, dict, "message", "content")
        elif kind == "content_block_start":
            return self._start_block(event, self._message)
        elif kind == "content_block_stop":
            self._stop_block(event, self._message)
        elif kind == "message_delta":
            _apply_message_delta(self._message, event)
        else:
            self._stopped = True
        return None

    def _start_block(self, event: Json, message: Json) -> str | None:
        """Apply a content_block_start, and return any text that the block starts with."""
        index = expect(event.get("index"), int, "index")
        if index in self._blocks:
            raise InputError(f"is {index}, which another block has", "index")
        block = copied(event.get("content_block"), dict, "content_block")
        spec = self._specs.blocks.get(
            expect(block.get("type"), str, "content_block", "type"), self._specs.unknown
        )
        self._blocks[index] = block
        self._open_blocks.add(index)
        if spec.hands_over:
            message["model"] = dig(block, path(spec.hands_over["model"]))
        text = block.get(spec.prose)
        return text if type(text) is str else None

    def _stop_block(self, event: Json, message: Json) -> None:
        """Apply a content_block_stop. A block that the event calls incomplete is taken out of the content."""
        index = expect(event.get("index"), int, "index")
        if index not in self._blocks:
            raise InputError(f"is {index}, but no such block is open", "index")
        self._open_blocks.discard(index)
        if event.get("incomplete"):
            message[self._specs.api["replies"]["left_out"]] = [self._blocks.pop(index)]
            self._pieces = {key: pieces for key, pieces in self._pieces.items() if key[0] != index}

    def _reply_so_far(self, message: Json) -> tuple[Json, str | None]:
        """Return the reply without any call whose arguments are incomplete, and any problem with it."""
        blocks = {index: block.copy() for index, block in sorted(self._blocks.items())}
        unfinished = {index for index in self._open_blocks if self._is_call(blocks[index])}
        for (index, step), pieces in self._pieces.items():
            block, text = blocks[index], "".join(pieces)
            if step.op == "append":
                start = block.get(step.into)
                block[step.into] = start + text if type(start) is str else text
            elif text.strip():
                try:
                    block[step.into] = expect(json.loads(text), dict)
                except (ValueError, RecursionError, InputError):
                    unfinished.add(index)
        # If the stop reason says that the reply was cut short, `read_reply` drops an unfinished last call.
        may_be_unfinished = {max(blocks)} if blocks and may_end_unfinished(message, self._specs) else set()
        broken = sorted(unfinished - may_be_unfinished)
        content = [block for index, block in blocks.items() if index not in broken]
        problem = (
            f"content[{broken[0]}]: the call's arguments are not a whole JSON object" if broken else None
        )
        return {**message, "content": content}, problem

    def _is_call(self, block: Json) -> bool:
        return block["type"] in self._specs.blocks and bool(self._specs.blocks[block["type"]].call_id)


_KNOWN_EVENTS = {
    "message_start",
    "content_block_start",
    "content_block_stop",
    "message_delta",
    "message_stop",
}


def guessed_steps(delta: Json, block: Json, specs: Specs) -> list[DeltaStep]:
    """Guess what a delta with no spec does to a block with no spec. On a known block it does nothing."""
    if block["type"] in specs.blocks:
        return []
    steps = []
    for key, value in omit(delta, "type").items():
        list_field = next((name for name in (key, f"{key}s") if type(block.get(name)) is list), None)
        if list_field:
            op = "push"
        elif type(value) is str:
            op = "append"
        else:
            op = "ignore" if value is None else "set"
        steps.append(DeltaStep(field=key, op=op, into=list_field or key, shown=False))
    return steps


def _as_dict(event: Any) -> Json:
    """Return the fields that are set on an SDK object, without the cost of `model_dump`."""
    field_names = getattr(event, "model_fields_set", None)
    if field_names is None:
        return unwrap(event)
    return {name: getattr(event, name) for name in field_names} | (event.model_extra or {})


def _set_or_push(block: Json, step: DeltaStep, value: Any) -> None:
    """Set a field of a block to a delta's value, or append the value to it, as the step says."""
    if step.op == "set":
        block[step.into] = value
    elif type(block.get(step.into)) is list:
        block[step.into].append(value)
    else:
        block[step.into] = [value]


def _apply_message_delta(message: Json, event: Json) -> None:
    """Apply a message_delta. Usage is cumulative, and a null in it keeps the earlier figure."""
    message.update(copied(event.get("delta") or {}, dict, "delta"))
    message.update({key: plain(item) for key, item in omit(event, "type", "delta", "usage").items() if item})
    usage = copied(event.get("usage") or {}, dict, "usage")
    before = expect(message.get("usage") or {}, dict, "usage")
    message["usage"] = before | {key: value for key, value in usage.items() if value is not None}

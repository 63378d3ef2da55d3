"""One request in another format: its body in Anthropic's shape, and the way back."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...core.errors import Fault, InputError, RequestError, format_path, under
from ...core.values import Json, dig, digest, omit, unwrap
from ...specs.formats import FORMAT_OPTION
from .options import merged, nested, without
from .parts import Conversion
from .validity import Validity

if TYPE_CHECKING:
    from .format import NativeFormat

# A message's key, which tells apart messages that differ only in what Anthropic's shape cannot say.
VARIANT = "token_budget_variant"
_PATH = re.compile(r"(?:messages\[(\d+)\](?:\.content\[(\d+)\])?|system(?:\[(\d+)\])?).*")


class Source:
    """A message, and the items that it came from. `at` is the position of the first in its request."""

    exact = True  # see `Conversion` for these three
    losses: dict[str, str] = {}  # noqa: RUF012
    lost: list[Any] = []  # noqa: RUF012

    def __init__(self, message: Json, items: list[Any], at: int) -> None:
        self.message, self.items, self.at = message, items, at


class ConvertedRequest:
    def __init__(self, format: "NativeFormat", native: Json) -> None:
        self._format, self._native = format, native
        conversion = Conversion(format.tables)
        self._system, self._sources = format.read_sources(native, conversion)
        for source in self._sources:
            if source.losses:
                source.message[VARIANT] = digest(repr(source.lost))
        self.body = {**format.options.read(native), FORMAT_OPTION: format.name}
        if (tools := dig(native, format.tools_path)) is not None:
            with under(*format.tools_path):
                self.body["tools"] = conversion.read_held(tools, "tools")
        if system := self._system_prompt():
            self.body["system"] = system
        self.body["messages"] = [source.message for source in self._sources]
        # What may show that the request is in another format, though it could be read.
        self.is_unusual = conversion.has_unconverted or ("system" in native and not self._system)

    def _system_prompt(self) -> Any:
        if len(self._system) == 1:
            return self._system[0].message["content"]
        return [block for source in self._system for block in self._blocks(source.message["content"])]

    def _blocks(self, content: Any) -> list[Json]:
        return [self._format.specs.text(content)] if type(content) is str else content

    def write(self, fitted: Json, copy: bool = False) -> Json:
        format, conversion = self._format, Conversion(self._format.tables)
        native = self._native
        if fitted.get("tools") != self.body.get("tools"):
            native = self._with_tools(fitted.get("tools"))
        native = format.options.write(native, self.body, fitted)
        system = self._write_system(fitted.get("system"), conversion)
        conversation = format.join(system, self._write_messages(fitted["messages"], conversion))
        native = {**(omit(native, "system") if self._system and not system else native), **conversation}
        native = Validity(format, native, str(fitted.get("model", "")), "model" in fitted).mended()
        return _copied(native) if copy else native

    def _with_tools(self, tools: list[Json] | None) -> Json:
        steps, conversion = self._format.tools_path, Conversion(self._format.tables)
        if not tools:
            return without(self._native, steps)
        conversion.read_held(dig(self._native, steps) or [], "tools")
        return merged(self._native, nested(steps, conversion.write_held(tools, "tools")))

    def _write_system(self, system: Any, conversion: Conversion) -> list[Json]:
        """Several items stay several, as long as the prompt still has a block for each of theirs."""
        sources, write = self._system, self._format.write_message
        if system == self.body.get("system"):
            return [source.items[0] for source in sources]
        if not system:
            return []
        sizes = [len(self._blocks(source.message["content"])) for source in sources]
        if len(sources) < 2 or sum(sizes) != len(blocks := self._blocks(system)):
            return write(
                {"role": "system", "content": system}, sources[0].items if sources else [], conversion
            )
        items: list[Json] = []
        for source, size in zip(sources, sizes, strict=True):
            own, blocks = blocks[:size], blocks[size:]
            same = own == self._blocks(source.message["content"])
            items += (
                source.items if same else write({"role": "system", "content": own}, source.items, conversion)
            )
        return items

    def _write_messages(self, messages: list[Json], conversion: Conversion) -> list[Json]:
        sources, items, expected = self._sources, [], 0
        for message in messages:
            at: int | None = expected
            if expected == len(sources) or sources[expected].message != message:
                at = self._find(message, expected)
            if at is None:
                items += self._format.write_message(message, [], conversion)
                continue
            source, expected = sources[at], at + 1
            same = source.message == message
            items += source.items if same else self._format.write_message(message, source.items, conversion)
        return items

    def _find(self, message: Json, expected: int) -> int | None:
        """Return the position of the message that this one is, or was made from. Fitting keeps the order."""
        for name in self._names(message):
            positions = self._positions.get(name, [])
            later = positions[bisect_left(positions, expected) :] or positions
            if later:
                return next((at for at in later if self._sources[at].message == message), later[0])
        return None

    @cached_property
    def _positions(self) -> dict[Any, list[int]]:
        positions: dict[Any, list[int]] = {}
        for at, source in enumerate(self._sources):
            for name in self._names(source.message):
                positions.setdefault(name, []).append(at)
        return positions

    def _names(self, message: Json) -> list[Any]:
        """Return what a message is known by, surest first: its calls' ids, its other blocks, its variant."""
        specs, kind = self._format.specs, (message["role"], message.get(VARIANT))
        ids, others = [], []
        for block in self._blocks(message["content"]):
            if field := specs.call_ids.get(block["type"]) or specs.answer_ids.get(block["type"]):
                ids.append((kind, str(block.get(field))))
            else:
                text = block.get(specs.prose.prose)
                others.append((kind, text if type(text) is str else _summary(block)))
        return [*ids, *others, *([kind] if kind[1] else [])]

    def faults(self) -> list[Fault]:
        return Validity(
            self._format, self._native, str(self.body.get("model", "")), "model" in self.body
        ).lint()

    def positions(self, index: int) -> list[int]:
        source = self._sources[index]
        return [*range(source.at, source.at + len(source.items))]

    def locate(self, path: str) -> str:
        found = _PATH.fullmatch(path)
        if not found:
            return self._locate_option(path)
        sources = self._system if found[1] is None else self._sources[int(found[1]) :][:1]
        if not sources:
            return path
        index = found[2] or found[3]
        places = [(source, place) for source in sources for place in self._places(source)]
        source, (offset, *steps) = (
            places[int(index)] if index and int(index) < len(places) else (sources[0], [0])
        )
        if found[1] is None:
            start = self._format.system_path(self._system.index(source))
            return format_path([*start, *steps[start == ("system",) :]])
        return format_path(["messages", source.at + offset, *steps])

    def _places(self, source: Source) -> Iterator[list[Any]]:
        """Yield for each block which of the source's items it came from, and the path of its part there."""
        for offset, item in enumerate(map(unwrap, source.items)):
            reading = Conversion(self._format.tables)
            blocks = self._blocks(self._format.read_item(item, reading)["content"])
            lists = {key: held for key, held in item.items() if type(held) is list}
            unused = [(key, at, part) for key, held in lists.items() for at, part in enumerate(held)]
            for block in blocks:
                parts = [part for old, part in reading.pairs if old == omit(block, "cache_control")]
                place = next((place for place in unused if place[2] in parts), None)
                unused = [each for each in unused if each is not place]
                yield [offset, *(place[:2] if place else ())]

    def _locate_option(self, path: str) -> str:
        name = re.split(r"[.\[]", path)[0]
        if name == "tools":
            return format_path(self._format.tools_path) + path.removeprefix(name).partition(".")[0]
        return self._format.options.native_name(name, self._native) or path

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except RequestError as error:
            raise RequestError(
                [fault._replace(path=self.locate(fault.path)) for fault in error.faults]
            ) from None
        except InputError as error:
            if (path := self.locate(error.path)) != error.path:
                error.steps = (path,)
            raise


def _copied(value: Any) -> Any:
    """Copy the dicts and lists. Bytes and the SDK's objects stay as they are."""
    if type(value) is dict:
        return {key: item if type(item) is str else _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if type(value) is list else value


def _summary(value: Any) -> Any:
    """Return a cheap name for a block, which a cache marker does not change."""
    if type(value) is dict:
        return tuple(_summary(item) for key, item in value.items() if key != "cache_control")
    return (len(value), value[-64:]) if type(value) is str else None

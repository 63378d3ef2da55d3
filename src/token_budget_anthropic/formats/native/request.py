"""One request in another format: its body in Anthropic's shape, and the way back."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...core.errors import Fault, InputError, RequestError, format_path, under
from ...core.values import Json, dig, digest, omit, unwrap
from ...specs.blocks import path
from ...specs.formats import FORMAT_OPTION
from .alternation import extend_alternating
from .options import merged, nested, without
from .parts import Conversion
from .source import VARIANT, Source, copy_of, fingerprints_of
from .validity import Validity

if TYPE_CHECKING:
    from .format import NativeFormat

_PATH = re.compile(r"(?:messages\[(\d+)\](?:\.content\[(\d+)\])?|system(?:\[(\d+)\])?).*")


class ConvertedRequest:
    """Implements `Converted`. `body` is the request in Anthropic's format."""

    def __init__(self, format: "NativeFormat", native: Json, known: Sequence[Source] | None = None) -> None:
        self._format, self._native = format, native
        conversion = Conversion(format.tables, adds_counts=True)
        self._system, self._sources = format.read_sources(native, conversion, known)
        self.known = self._sources
        for at, source in enumerate(self._sources):
            if source.losses and VARIANT not in source.message:
                source.message = format.read_after(self._sources[at - 1].message if at else None, source)
                source.message[VARIANT] = digest(repr(source.lost))
        self.body = {**format.options.read(native), FORMAT_OPTION: format.name}
        if (tools := dig(native, format.tools_path)) is not None:
            with under(*format.tools_path):
                self.body["tools"] = conversion.read_parts(tools, "tools")
        if system := self._system_prompt():
            self.body["system"] = system
        self.body["messages"] = [source.message for source in self._sources]
        # What may show that the request is in another format, though it could be read.
        self.is_unusual = conversion.has_foreign_part or ("system" in native and not self._system)

    def _system_prompt(self) -> Any:
        """Return the content of the only system item, or else the blocks of all of them."""
        if len(self._system) == 1:
            return self._system[0].message["content"]
        return [block for source in self._system for block in self._blocks(source.message["content"])]

    def _blocks(self, content: Any) -> list[Json]:
        return [self._format.specs.text(content)] if type(content) is str else content

    def write(self, fitted: Json, copy: bool = False) -> Json:
        """Return a fitted `body` in the request's own format, repaired by that format's rules."""
        format, conversion = self._format, Conversion(self._format.tables)
        native = self._native
        if fitted.get("tools") != self.body.get("tools"):
            native = self._with_tools(fitted.get("tools"))
        native = format.options.write(native, self.body, fitted)
        system = self._write_system(fitted.get("system"), conversion)
        conversation = format.join(system, self._write_messages(fitted["messages"], conversion))
        native = {**(omit(native, "system") if self._system and not system else native), **conversation}
        native = Validity(format, native, str(fitted.get("model", "")), "model" in fitted).repaired()
        return copy_of(native) if copy else native

    def write_summary(self, fitted: Json) -> Json:
        """Like `write`, without the options that shape the app's own reply, such as `n`.

        An option stays if `fitted` itself sets it, as it may `tool_choice: none`.
        """
        native, read = self.write(fitted), self._format.options.read
        for steps in map(path, self._format.table["reply_options"]):
            if read(shorter := without(native, steps)) == read(native):
                native = shorter
        return native

    def _with_tools(self, tools: list[Json] | None) -> Json:
        """Return the request with these tools. It reads the old ones first, to reuse the unchanged."""
        steps, conversion = self._format.tools_path, Conversion(self._format.tables)
        if not tools:
            return without(self._native, steps)
        conversion.read_parts(dig(self._native, steps) or [], "tools")
        return merged(self._native, nested(steps, conversion.write_parts(tools, "tools")))

    def _write_system(self, system: Any, conversion: Conversion) -> list[Json]:
        """Return the items for a system prompt.

        One that came as several items is split the same way, unless its number of blocks has changed.
        """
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
        """Return the items for fitted messages. An unchanged message gives the app's own items."""
        sources, given, model_id = self._sources, self._native["messages"], str(self.body.get("model", ""))
        items: list[Json] = []
        expected = 0  # the source after the last one that was found
        previous, previous_role = -1, None  # the last message's position in the app's list, and its role
        for message in messages:
            at: int | None = expected
            is_same = expected < len(sources) and sources[expected].message == message
            if not is_same:
                at, is_same = self._find_source(message, expected)
            if at is None:
                written = self._format.write_message(message, [], conversion)
            elif is_same:
                written = given[sources[at].at : sources[at].at + len(sources[at].items)]
            else:
                written = self._write_changed(message, sources[at], conversion)
            position = previous + 1 if at is None else at  # one that is not found may have been rewritten
            if message["role"] == previous_role and not self._came_in_a_row(previous, position):
                extend_alternating(items, written, self._format, model_id)
            else:
                items += written
            previous, previous_role = position, message["role"]
            if at is not None:
                expected = at + 1
        return items

    def _came_in_a_row(self, first: int, second: int) -> bool:
        """Tell whether the sources at these indexes are neighbours of one role in the app's own list."""
        pair = self._sources[first : second + 1]
        is_pair = len(pair) == 2 and second == first + 1
        return is_pair and pair[0].message["role"] == pair[1].message["role"]

    def _write_changed(self, message: Json, source: Source, conversion: Conversion) -> list[Json]:
        """Return the items for a message that fitting changed, reusing the last request's if it can."""
        last = source.last_written
        if not last or last[0] != message:
            written = self._format.write_message(message, source.items, conversion)
            last = source.last_written = copy_of(message), copy_of(written)
        return last[1]

    def _find_source(self, message: Json, expected: int) -> tuple[int | None, bool]:
        """Return the index of the source that a message came from, and whether it is unchanged.

        Fitting keeps the order, so a match at or after `expected` is preferred. None means it is new.
        """
        for fingerprint in fingerprints_of(message, self._format.specs):
            positions = self._positions.get(fingerprint, [])
            if later := positions[bisect_left(positions, expected) :] or positions:
                same = next((at for at in later if self._sources[at].message == message), None)
                return (later[0], False) if same is None else (same, True)
        return None, False

    @cached_property
    def _positions(self) -> dict[int, list[int]]:
        """The indexes of the sources that have each fingerprint."""
        positions: dict[int, list[int]] = {}
        for at, source in enumerate(self._sources):
            source.fingerprints = source.fingerprints or fingerprints_of(source.message, self._format.specs)
            for fingerprint in source.fingerprints:
                positions.setdefault(fingerprint, []).append(at)
        return positions

    def faults(self) -> list[Fault]:
        """Return the violations of the format's own rules in the request as it came."""
        return Validity(
            self._format, self._native, str(self.body.get("model", "")), "model" in self.body
        ).lint()

    def positions(self, index: int) -> list[int]:
        """Return where the items of `body`'s message `index` stand in the request's `messages`."""
        source = self._sources[index]
        return [*range(source.at, source.at + len(source.items))]

    def locate(self, path: str) -> str:
        """Translate a path in `body`, such as `messages[2].content[0]`, to the path in the app's request."""
        found = _PATH.fullmatch(path)
        if not found:
            return self._locate_option(path)
        sources = self._system if found[1] is None else self._sources[int(found[1]) :][:1]
        if not sources:
            return path
        index = found[2] or found[3]
        places = [(source, place) for source in sources for place in self._origins(source)]
        source, (offset, *steps) = (
            places[int(index)] if index and int(index) < len(places) else (sources[0], [0])
        )
        if found[1] is None:
            start = self._format.system_path(self._system.index(source))
            return format_path([*start, *steps[start == ("system",) :]])
        return format_path(["messages", source.at + offset, *steps])

    def _origins(self, source: Source) -> Iterator[list[Any]]:
        """Yield the origin of each of a source's blocks, as [item's offset, key, index in that list].

        A block that came from no list of parts, such as a bare string, has only the offset.
        """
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
        """Translate the path of a tool or an option in `body` to its path in the app's request."""
        name = re.split(r"[.\[]", path)[0]
        if name == "tools":
            return format_path(self._format.tools_path) + path.removeprefix(name).partition(".")[0]
        return self._format.options.native_name(name, self._native) or path

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Make the errors raised inside, which are about `body`, name places in the app's request."""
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

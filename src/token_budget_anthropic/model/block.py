"""A content block, in the API's own JSON form, together with its spec."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..core.values import Json, dig, digest, omit, put
from ..specs import Specs
from ..specs.blocks import BlockSpec
from .frozen import Frozen, memoized_property, set_field


class Block(Frozen):
    """An immutable content block. `data` is its JSON, and `at` its index in the list that it came from."""

    __slots__ = ("at", "children", "data", "spec", "specs")
    data: Json
    specs: Specs
    spec: BlockSpec
    at: int
    children: "Sequence[Block]"  # the blocks that it holds

    def __init__(self, data: Json, specs: Specs, at: int = 0, children: "Sequence[Block]" = ()) -> None:
        spec = specs.blocks.get(data["type"], specs.unknown)
        if spec.holds and not children and type(held := dig(data, spec.holds)) in (list, dict):
            children = [
                Block(item, specs, index)
                for index, item in enumerate(held if type(held) is list else [held])
                if type(item) is dict and type(item.get("type")) is str
            ]
        set_field(self, "data", data)
        set_field(self, "specs", specs)
        set_field(self, "spec", spec)
        set_field(self, "at", at)
        set_field(self, "children", children)

    @property
    def call(self) -> str | None:
        """If it is a tool call, its id."""
        id = self.data.get(self.spec.call_id) if self.spec.call_id else None
        return id if type(id) is str else None

    @property
    def answer(self) -> str | None:
        """If it is a tool result, the id of its call."""
        id = self.data.get(self.spec.answer_id) if self.spec.answer_id else None
        return id if type(id) is str else None

    @property
    def caller(self) -> str | None:
        """The id of the server-side call that made it, such as code that called a tool."""
        id = dig(self.data, self.spec.refers) if self.spec.refers else None
        return id if type(id) is str else None

    @property
    def is_result(self) -> bool:
        """Whether it is the result of a client tool, which the app runs, and not of a server tool."""
        return self.spec.client and bool(self.spec.answer_id)

    @property
    def has_failed(self) -> bool:
        """Whether it is a tool result that reports an error."""
        return bool(self.data.get(self.spec.error)) or self.data.get(self.spec.status) == "failed"

    @property
    def is_running(self) -> bool:
        """Whether it is the interim result of an async tool that has not finished."""
        return bool(self.spec.status) and self.data.get(self.spec.status) == "running"

    @property
    def is_restart(self) -> bool:
        """Whether it is a server-side summary (compaction). The API ignores everything before one."""
        return self.spec.restarts is not None and any(map(self.data.get, self.spec.restarts["when"]))

    @property
    def is_signed_restart(self) -> bool:
        """Whether it is a server-side summary with a signature."""
        return self.spec.restarts is not None and bool(self.data.get(self.spec.restarts["signature"]))

    @property
    def text(self) -> str | None:
        """Its text, if it is a text block."""
        text = self.data.get(self.spec.prose) if self.spec.prose else None
        return text if type(text) is str else None

    @property
    def held(self) -> Any:
        """The value of the field that may hold nested blocks, such as a tool result's `content`."""
        return dig(self.data, self.spec.holds) if self.spec.holds else None

    @memoized_property
    def digest(self) -> str:
        """A hash of its content, ignoring `cache_control`."""
        data = omit(self.data, "cache_control") if "cache_control" in self.data else self.data
        if self.children:
            data = put(data, self.spec.holds, [child.digest for child in self.children])
        return digest(data)

    @property
    def has_text_source(self) -> bool:
        """Whether it is a document whose source is text or blocks, as opposed to a PDF."""
        at, kind = self.spec.media or ((), "")
        return kind == "pages" and str(dig(self.data, (*at, "type"))) in self.specs.api["written_sources"]

    def repaired(self, data: Json) -> "Block":
        """Return a block at the same index, with this JSON."""
        same_children = self.children and dig(data, self.spec.holds) is self.held
        return Block(data, self.specs, self.at, self.children if same_children else ())

    def marked(self, marker: Json) -> "Block":
        """Return a copy with this `cache_control`."""
        return self.repaired({**self.data, "cache_control": marker})

    def holding(self, held: "str | list[Block]") -> "Block":
        """Return a copy whose nested content is this text or these blocks."""
        value: Any = held if isinstance(held, str) else [child.data for child in held]
        if type(self.held) is dict and len(value) == 1:
            value = value[0]
        data = put(self.data, self.spec.holds, value)
        return Block(data, self.specs, self.at, () if isinstance(held, str) else held)


def walk(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield every block at any depth, each after the blocks nested in it."""
    for block in blocks:
        if block.children:
            yield from walk(block.children)
        yield block


def text_block(text: str, specs: Specs) -> Block:
    """Return a text block that holds this text."""
    return Block(specs.text(text), specs)

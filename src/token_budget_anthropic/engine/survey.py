"""A quick look at every message of a long list: its rough size and its kind. Nothing is copied or checked."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from ..convert.turn import Turn
from ..specs import Specs
from ..specs.blocks import BlockSpec

PROSE, LINK, CALL, RESTART, USER, SYSTEM = (1 << bit for bit in range(6))
SPOKEN = [not kind & CALL and bool(kind & PROSE or not kind & LINK) for kind in range(2 * SYSTEM)]

_SIDES = {"user": USER, "assistant": 0, "system": SYSTEM}
_MEDIA, _FRAME = 5000, 60  # rough bytes for an image or a PDF, and around a message
_BREADTH = 100  # items of a list or an object that are looked at
_UNKNOWN = (None, 0)


class Survey:
    def __init__(
        self,
        messages: Sequence[Any],
        load: Callable[[int], Turn],
        specs: Specs,
        bound_counts: bool,
        largest: int,
    ) -> None:
        """`load` reads a message properly. That turns an SDK object into dicts, or says what is wrong."""
        self.sizes: list[int] = []
        self.kinds: list[int] = []
        self._table = {name: _entry(spec, bound_counts) for name, spec in specs.blocks.items()}
        self._largest = largest
        while (at := len(self.kinds)) < len(messages):
            try:
                self._scan(map(messages.__getitem__, range(at, len(messages))))
            except (TypeError, KeyError, AttributeError):
                turn = load(len(self.kinds))
                self._scan([{"role": turn.side, "content": turn.wire}])

    def _scan(self, messages: Any) -> None:
        entry, largest, sizes, kinds = self._table.get, self._largest, self.sizes, self.kinds
        for message in messages:
            kind, content, size = _SIDES[message["role"]], message["content"], _FRAME
            if type(content) is str:
                size += _rough(content)
            else:
                for block in content:
                    field, more = entry(block["type"], _UNKNOWN)
                    kind |= more
                    if field:
                        value = block.get(field)
                        size += len(value) if type(value) is str and value.isascii() else _rough(value)
            sizes.append(size if size < largest else largest)
            kinds.append(kind)


def _entry(spec: BlockSpec, bound_counts: bool) -> tuple[str | None, int]:
    """Return the field that makes up most of a block's size, and the block's kind."""
    main = spec.media or (spec.cost[-1] if spec.cost and (bound_counts or not spec.bound) else None)
    kind = PROSE * bool(spec.prose or spec.citable) | LINK * bool(spec.link) | RESTART * bool(spec.restarts)
    return main[0][0] if main else None, kind | CALL * bool(spec.client and spec.call_id)


def _rough(value: Any, depth: int = 3) -> int:
    if type(value) is dict:
        if "type" in value and value["type"] in ("base64", "url", "file"):
            return _MEDIA
        value = value.values()
    elif type(value) is str:
        return len(value) if value.isascii() else len(value.encode("utf-8", "replace"))
    elif type(value) is not list:
        return 0
    size = 0
    for item in () if not depth else value if len(value) <= _BREADTH else islice(value, _BREADTH):
        size += len(item) if type(item) is str and item.isascii() else _rough(item, depth - 1)
    return size

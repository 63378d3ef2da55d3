"""Citations name their source by its position in the request, so they must follow it when it moves."""

from collections.abc import Iterable
from typing import Any

from ..convert.turn import Seen, Turn
from ..core.values import Json, dig, omit
from ..model.block import Block, walk
from ..specs.blocks import BlockSpec
from .mending import CITES, Mending

_Sources = dict[str, list[Block]]


def citations(mending: Mending) -> None:
    sources: _Sources = {}
    mended = []
    for turn in mending.turns:
        gather(turn.blocks, sources)
        if turn.marks & CITES:
            before, turn = turn, turn.rewritten([_follow(mending, turn, b, sources) for b in turn.blocks])
            if turn is not before and before.seen:  # its positions are now those of this request
                turn.seen = Seen(before.seen.prefix, {})
        mended.append(turn)
    mending.turns = mended


def gather(blocks: Iterable[Block], sources: _Sources) -> None:
    for block in walk(blocks):
        if block.spec.citable:
            sources.setdefault(block.spec.type, []).append(block)


def positions(turn: Turn) -> Iterable[tuple[BlockSpec, int, Json]]:
    """Yield the kind of source, the position and the citation, for each that points by position."""
    for block in turn.blocks:
        for citation in block.data.get(block.spec.cites) or () if block.spec.cites else ():
            spec = _cited(citation, turn)
            if spec and spec.citable and type(at := citation.get(spec.citable.position)) is int:
                yield spec, at, citation


def source_key(spec: BlockSpec, at: int) -> str:
    """Return the key in `Seen.sources` for a position. Saved budgets hold these."""
    return f"{spec.type} {at}"


def cites_by_position(turns: Iterable[Turn]) -> bool:
    citing = (turn for turn in turns for block in turn.blocks if block.data.get(block.spec.cites))
    return any(True for turn in citing for _ in positions(turn))


def source_digests(turns: Iterable[Turn]) -> dict[str, list[str]]:
    """Return a name for each thing that can be cited by position, in order, by block type."""
    sources: _Sources = {}
    gather((block for turn in turns for block in turn.blocks), sources)
    by_position = {
        type: found for type, found in sources.items() if (c := found[0].spec.citable) and c.position
    }
    return {type: [block.digest for block in found] for type, found in by_position.items()}


def cited_sources(turn: Turn, digests: dict[str, list[str]]) -> dict[str, str]:
    """Return what stood at each position that a reply cites, given the sources of its request."""
    own = source_digests([turn])
    found = {}
    for spec, at, _ in positions(turn):
        names = digests.get(spec.type, []) + own.get(spec.type, [])
        found[source_key(spec, at)] = names[at] if 0 <= at < len(names) else ""
    return found


def _cited(citation: Any, turn: Turn) -> BlockSpec | None:
    kind = dig(citation, ("type",))
    return turn.specs.cited.get(kind) if type(kind) is str else None


def _follow(mending: Mending, turn: Turn, block: Block, sources: _Sources) -> Block:
    old = block.data.get(block.spec.cites) if block.spec.cites else None
    if not old:
        return block
    new = [kept for citation in old if (kept := _followed(citation, turn, sources)) is not None]
    if new == old:
        return block
    mending.report("cite", "cites a source that has moved, or is not in the request", turn, block)
    return block.mended({**block.data, block.spec.cites: new} if new else omit(block.data, block.spec.cites))


def _followed(citation: Any, turn: Turn, sources: _Sources) -> Any:
    spec = _cited(citation, turn)
    if spec is None or spec.citable is None:
        return citation
    present, key, field = sources.get(spec.type, []), spec.citable.key, spec.citable.position
    if key:
        return citation if any(source.data.get(key) == citation.get(key) for source in present) else None
    at = citation.get(field)
    if type(at) is not int:
        return None
    meant = turn.seen.sources.get(source_key(spec, at)) if turn.seen else None
    if 0 <= at < len(present) and meant in (None, present[at].digest):
        return citation
    return next(
        ({**citation, field: now} for now, source in enumerate(present) if source.digest == meant), None
    )

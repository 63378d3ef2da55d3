"""Citations name their source by its position in the request, so they must follow it when it moves."""

from typing import Any

from ..core.values import omit
from ..model.block import Block
from ..model.message import Message
from ..model.origins import Sources, cited, gather, source_key
from .repair import Repair


def citations(repair: Repair) -> None:
    sources: Sources = {}
    repaired = []
    for message in repair.messages:
        if "cites" in message.traits:
            blocks = []
            for block in message.blocks:  # a block cites only what stands before it
                blocks.append(_follow(repair, message, block, sources))
                gather([block], sources)
            new = message.rewritten(blocks)
            if new is not message and new.origin:  # its positions are now those of this request
                new = new.changed(origin=new.origin._replace(sources={}))
            message = new
        elif "citable" in message.traits:
            gather(message.blocks, sources)
        repaired.append(message)
    repair.messages = repaired


def _follow(repair: Repair, message: Message, block: Block, sources: Sources) -> Block:
    old = block.data.get(block.spec.cites) if block.spec.cites else None
    if not old:
        return block
    new = [kept for citation in old if (kept := _followed(citation, message, sources)) is not None]
    if new == old:
        return block
    repair.report("cite", "cites a source that has moved, or is not in the request", message, block)
    return block.repaired(
        {**block.data, block.spec.cites: new} if new else omit(block.data, block.spec.cites)
    )


def _followed(citation: Any, message: Message, sources: Sources) -> Any:
    spec = cited(citation, message.specs)
    if spec is None or spec.citable is None:
        return citation
    present, key, field = sources.get(spec.type, []), spec.citable.key, spec.citable.position
    if key:
        return citation if any(source.data.get(key) == citation.get(key) for source in present) else None
    at = citation.get(field)
    if type(at) is not int:
        return None
    meant = message.origin.sources.get(source_key(spec.type, at)) if message.origin else None
    if 0 <= at < len(present) and meant in (None, present[at].digest):
        return citation
    return next(
        ({**citation, field: now} for now, source in enumerate(present) if source.digest == meant), None
    )

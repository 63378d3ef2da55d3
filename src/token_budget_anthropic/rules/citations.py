"""Keeping citations valid. They name their source by its position in the request, which a cut can change."""

from typing import Any

from ..core.values import omit
from ..model.block import Block
from ..model.message import Message
from ..model.origins import Sources, collect_sources, source_key, spec_of_source
from .repair import Repair


def check_citations(repair: Repair) -> None:
    """Point each citation at its source's present position, or drop it if the source is gone."""
    sources: Sources = {}
    repaired = []
    for message in repair.messages:
        if "cites" in message.traits:
            blocks = []
            for block in message.blocks:  # a block cites only what stands before it
                blocks.append(_update_citations(repair, message, block, sources))
                collect_sources([block], sources)
            new = message.rewritten(blocks)
            if new is not message and new.origin:  # its positions are now those of this request
                new = new.changed(origin=new.origin._replace(sources={}))
            message = new
        elif "citable" in message.traits:
            collect_sources(message.blocks, sources)
        repaired.append(message)
    repair.messages = repaired


def _update_citations(repair: Repair, message: Message, block: Block, sources: Sources) -> Block:
    """Return a block with its citations updated, and report it if any changed."""
    old = block.data.get(block.spec.cites) if block.spec.cites else None
    if not old:
        return block
    new = [kept for citation in old if (kept := _updated_citation(citation, message, sources)) is not None]
    if new == old:
        return block
    repair.report("cite", "cites a source that has moved, or is not in the request", message, block)
    return block.repaired(
        {**block.data, block.spec.cites: new} if new else omit(block.data, block.spec.cites)
    )


def _updated_citation(citation: Any, message: Message, sources: Sources) -> Any:
    """Return a citation with its source's position among `sources`, or None if the source is not there."""
    spec = spec_of_source(citation, message.specs)
    if spec is None or spec.citable is None:
        return citation
    candidates = sources.get(spec.type, [])
    if key := spec.citable.key:  # this kind of source is cited by a field's value, not by position
        return citation if any(source.data.get(key) == citation.get(key) for source in candidates) else None
    field = spec.citable.position
    at = citation.get(field)
    if type(at) is not int:
        return None
    cited_digest = message.origin.sources.get(source_key(spec.type, at)) if message.origin else None
    if 0 <= at < len(candidates) and cited_digest in (None, candidates[at].digest):
        return citation
    for position, source in enumerate(candidates):
        if source.digest == cited_digest:
            return {**citation, field: position}
    return None

"""Images and documents that the API cannot read, or that are over the limits on a single image."""

from ..counting.media import is_image, media_of
from ..model.block import Block
from ..model.message import Message
from .mending import Mending, removed, rewrite_nested
from .sources import checked_source, is_link


def media(mending: Mending) -> None:
    """A marker stands in for each. What the user has just attached is the user's to fix."""
    settings = mending.settings
    edge: int = settings.learned.get("image_edge") or mending.specs.models.limits["image_edge"]
    most: int = settings.learned.get("image_bytes", settings.model.platform.image_bytes)

    def fault(block: Block) -> tuple[str, str] | None:
        if unsound := checked_source(block):
            return "media", unsound[0]
        if settings.learned.get("fetches_links") is False and is_link(block):
            return "media", "is a link, which this platform does not fetch"
        size = media_of(block) if is_image(block) else None
        if not size or (max(size.width, size.height) <= edge and size.encoded <= most):
            return None
        return "pixels", (
            f"is an image of {size.width}x{size.height} px and {size.encoded:,} bytes; "
            f"the limits are {edge} px a side and {most:,} bytes"
        )

    def change(message: Message, outer: Block) -> Block:
        def checked(block: Block) -> Block:
            if not (block.spec.media and (found := fault(block))):
                return block
            attached = _is_attached(outer, message, mending.given)
            mending.report(*found, message, outer, mended=not attached)
            return block if attached else removed(block, f"it {found[1]}")

        return outer if outer.spec.server else checked(rewrite_nested(outer, checked))

    mending.rewrite("media", change)


def _is_attached(block: Block, message: Message, given: list[Message]) -> bool:
    """Tell whether the last message brought it. A mend may have taken it out of a result there."""
    last = next((each for each in reversed(given) if each.side != "system"), None)
    if not last or (message.id, last.side) != (last.id, "user") or block.is_result:
        return False
    return all(
        child.digest != block.digest for each in last.blocks if each.is_result for child in each.children
    )

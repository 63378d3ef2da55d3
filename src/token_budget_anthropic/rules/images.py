"""The limits on a single image."""

from ..counting.media import is_image, media_of
from ..model.block import Block
from ..model.message import Message
from .mending import Mending, rewrite_nested
from .tools import removed


def images(mending: Mending) -> None:
    """One that a tool returned gives way to a marker. One that the user attached is the user's to fix."""
    edge = mending.specs.models.limits["image_edge"]
    most = mending.settings.model.platform.image_bytes

    def change(message: Message, outer: Block) -> Block:
        def checked(block: Block) -> Block:
            media = media_of(block) if is_image(block) else None
            if not media or (max(media.width, media.height) <= edge and media.encoded <= most):
                return block
            problem = (
                f"is an image of {media.width}x{media.height} px and {media.encoded:,} bytes; "
                f"the limits are {edge} px a side and {most:,} bytes"
            )
            mending.report("pixels", problem, message, outer, mended=outer.is_result)
            return removed(block) if outer.is_result else block

        return checked(rewrite_nested(outer, checked))

    mending.rewrite("media", change)

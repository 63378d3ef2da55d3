"""Images and documents that the API cannot read, or that are over the limits on a single image."""

import binascii
import re
from contextlib import suppress

from ..core.values import Json, dig, omit, put
from ..counting.media import is_image, media_of
from ..model.block import Block
from ..model.frozen import memoized
from ..model.message import Message
from .repair import Repair, placeholder_for, rewrite_nested


def check_media(repair: Repair) -> None:
    """Replace each image or document that the API would reject with a placeholder.

    One that the user has just attached is reported and not replaced, so that the user can fix it.
    """
    settings = repair.settings
    learned = settings.learned
    max_edge: int = repair.specs.models.limits["image_edge"]
    max_bytes = settings.model.platform.image_bytes

    def find_violation(block: Block) -> tuple[str, str] | None:
        """Return the rule that a media block breaks, and the problem."""
        if source_problem := find_source_problem(block):
            problem, _ = source_problem
            return "media", problem
        if learned.get("takes_images") is False and is_image(block):
            return "refused", "is an image, which this model does not take"
        if learned.get("fetches_links") is False and is_link(block):
            return "refused", "is a link, which this platform does not fetch"
        if problem := _describe_excess(
            block, learned.get("image_edge", max_edge), learned.get("image_bytes", max_bytes)
        ):
            is_over_documented_limits = _describe_excess(block, max_edge, max_bytes)
            return ("pixels" if is_over_documented_limits else "refused"), problem
        return None

    def change(message: Message, outer: Block) -> Block:
        def check_block(block: Block) -> Block:
            if not (block.spec.media and (found := find_violation(block))):
                return block
            rule, problem = found
            attached = _is_newly_attached(outer, message, repair.given)
            if attached and rule == "refused":  # the server may accept it by now, so it is sent
                return block
            repair.report(rule, problem, message, outer, repaired=not attached)
            return block if attached else placeholder_for(block, f"it {problem}")

        return outer if outer.spec.server else check_block(rewrite_nested(outer, check_block))

    repair.rewrite("media", change)


def _describe_excess(block: Block, max_edge: int, max_bytes: int) -> str:
    """Say how an image exceeds these limits in pixels and bytes. Return "" if it does not."""
    size = media_of(block) if is_image(block) else None
    if not size or (max(size.width, size.height) <= max_edge and size.encoded <= max_bytes):
        return ""
    return (
        f"is an image of {size.width}x{size.height} px and {size.encoded:,} bytes; "
        f"the limits are {max_edge} px a side and {max_bytes:,} bytes"
    )


def _is_newly_attached(block: Block, message: Message, unrepaired_messages: list[Message]) -> bool:
    """Tell whether the user attached this block to the last message.

    A block that came in a tool result does not count, even if a repair has moved it out of the result.
    """
    last = next((each for each in reversed(unrepaired_messages) if each.side != "system"), None)
    if not last or (message.id, last.side) != (last.id, "user") or block.is_result:
        return False
    return all(
        child.digest != block.digest for each in last.blocks if each.is_result for child in each.children
    )


_HEADER_BYTES = 1024  # enough to recognise a file's format
_DATA_URL = re.compile(r"\s*data:([^;,]*)[^,]{0,200};base64,")
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", " \t\r\n=")  # from URL-safe or line-wrapped base64


@memoized
def find_source_problem(block: Block) -> tuple[str, Block | None] | None:
    """Return what is wrong with a media block's source, or None if nothing is.

    The problem comes with a corrected block, or with None if it cannot be corrected.
    """
    if not (block.spec.formats and block.spec.media):
        return None
    kinds, source = block.specs.api["sources"], dig(block.data, block.spec.media[0])
    kind, media_type = dig(source, ("type",)), f"{dig(source, ('media_type',))!s:.60}"
    if block.has_text_source and kind == kinds["plain"]["type"]:
        if not source.get("data"):
            return "has no data", None
        if media_type == kinds["plain"]["media_type"]:
            return None
        return f"is text labelled {media_type}", _with_source(block, source | kinds["plain"])
    if kind == kinds["encoded"]:
        return _check_encoded_data(block, source.get("data"), media_type)
    if is_link(block) and _DATA_URL.match(str(source.get("url"))):
        return _check_encoded_data(block, source["url"], stated_type="")
    return None


def is_link(block: Block) -> bool:
    return block.spec.media is not None and dig(block.data, (*block.spec.media[0], "url")) is not None


def _check_encoded_data(block: Block, encoded: object, stated_type: str) -> tuple[str, Block | None] | None:
    """Compare base64 data with its stated media type. Return any problem, and the corrected block or None."""
    if not encoded or type(encoded) is not str:
        return "has no data", None
    data, content = _decode_base64(encoded)
    if not content:
        return "has data that is not base64", None
    kinds, header = block.specs.api["sources"], content[:_HEADER_BYTES].decode("latin-1")
    for spec in (block.spec, *block.specs.blocks.values()):
        actual_type = next(
            (name for name, signature in spec.formats.items() if re.search(signature, header, re.DOTALL)),
            None,
        )
        if actual_type and spec.media:
            source = {"type": kinds["encoded"], "media_type": actual_type, "data": data}
            if spec is not block.spec:
                common = omit(block.data, *block.spec.fields) | {"type": spec.type}
                retyped = block.repaired(put(common, spec.media[0], source))
                return f"is {actual_type}, which needs a block of type {spec.type}", retyped
            if data is not encoded:
                return "has data that is not plain base64", _with_source(block, source)
            if stated_type != actual_type:
                return f"is {actual_type} labelled {stated_type}", _with_source(block, source)
            return None
    problem = f"is labelled {stated_type}, but its data is none of {', '.join(block.spec.formats)}"
    with suppress(UnicodeDecodeError):
        as_text_document = _with_source(block, kinds["plain"] | {"data": content.decode()})
        if as_text_document.has_text_source and stated_type.startswith(tuple(kinds["plain_labels"])):
            return problem, as_text_document
    return problem, None


def _decode_base64(encoded: str) -> tuple[str, bytes]:
    """Return the data as standard base64, and its decoded bytes, which are empty if it is not base64."""
    with suppress(ValueError):
        return encoded, binascii.a2b_base64(encoded, strict_mode=True)
    url = _DATA_URL.match(encoded)
    data = encoded[url.end() if url else 0 :].translate(_TO_STANDARD_BASE64)
    data += "=" * (-len(data) % 4)
    with suppress(ValueError):
        return data, binascii.a2b_base64(data, strict_mode=True)
    return encoded, b""


def _with_source(block: Block, source: Json) -> Block:
    assert block.spec.media
    return block.repaired(put(block.data, block.spec.media[0], source))

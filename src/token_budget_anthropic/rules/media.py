"""Images and documents that the API cannot read, or that are over the limits on a single image."""

import binascii
import re
from contextlib import suppress

from ..core.values import Json, dig, omit, put
from ..counting.media import is_image, media_of
from ..model.block import Block
from ..model.frozen import memoized
from ..model.message import Message
from .repair import Repair, removed, rewrite_nested


def media(repair: Repair) -> None:
    """A marker stands in for each. What the user has just attached is the user's to fix."""
    settings = repair.settings
    learned = settings.learned
    edge: int = repair.specs.models.limits["image_edge"]
    most = settings.model.platform.image_bytes

    def fault(block: Block) -> tuple[str, str] | None:
        if unsound := checked_source(block):
            return "media", unsound[0]
        if learned.get("takes_images") is False and is_image(block):
            return "refused", "is an image, which this model does not take"
        if learned.get("fetches_links") is False and is_link(block):
            return "refused", "is a link, which this platform does not fetch"
        if problem := _over_limits(block, learned.get("image_edge", edge), learned.get("image_bytes", most)):
            return "pixels" if _over_limits(block, edge, most) else "refused", problem
        return None

    def change(message: Message, outer: Block) -> Block:
        def checked(block: Block) -> Block:
            if not (block.spec.media and (found := fault(block))):
                return block
            attached = _is_attached(outer, message, repair.given)
            if attached and found[0] == "refused":  # the server may have changed, so it is left to judge
                return block
            repair.report(*found, message, outer, repaired=not attached)
            return block if attached else removed(block, f"it {found[1]}")

        return outer if outer.spec.server else checked(rewrite_nested(outer, checked))

    repair.rewrite("media", change)


def _over_limits(block: Block, edge: int, most: int) -> str:
    size = media_of(block) if is_image(block) else None
    if not size or (max(size.width, size.height) <= edge and size.encoded <= most):
        return ""
    return (
        f"is an image of {size.width}x{size.height} px and {size.encoded:,} bytes; "
        f"the limits are {edge} px a side and {most:,} bytes"
    )


def _is_attached(block: Block, message: Message, given: list[Message]) -> bool:
    """Tell whether the last message brought it. A repair may have taken it out of a result there."""
    last = next((each for each in reversed(given) if each.side != "system"), None)
    if not last or (message.id, last.side) != (last.id, "user") or block.is_result:
        return False
    return all(
        child.digest != block.digest for each in last.blocks if each.is_result for child in each.children
    )


_HEAD = 1024  # bytes in which a format shows
_DATA_URL = re.compile(r"\s*data:([^;,]*)[^,]{0,200};base64,")
_STANDARD = str.maketrans("-_", "+/", " \t\r\n=")  # from base64 for URLs, or in lines


@memoized
def checked_source(block: Block) -> tuple[str, Block | None] | None:
    """Return what is wrong with a block's source, and the block put right if its content is plain."""
    if not (block.spec.formats and block.spec.media):
        return None
    kinds, source = block.specs.api["sources"], dig(block.data, block.spec.media[0])
    kind, label = dig(source, ("type",)), f"{dig(source, ('media_type',))!s:.60}"
    if block.is_written and kind == kinds["plain"]["type"]:
        if not source.get("data"):
            return "has no data", None
        sound = label == kinds["plain"]["media_type"]
        return None if sound else (f"is text labelled {label}", _with_source(block, source | kinds["plain"]))
    if kind == kinds["encoded"]:
        return _checked_data(block, source.get("data"), label)
    if is_link(block) and _DATA_URL.match(str(source.get("url"))):
        return _checked_data(block, source["url"], "")
    return None


def is_link(block: Block) -> bool:
    return block.spec.media is not None and dig(block.data, (*block.spec.media[0], "url")) is not None


def _checked_data(block: Block, given: object, label: str) -> tuple[str, Block | None] | None:
    if not given or type(given) is not str:
        return "has no data", None
    data, content = _decoded(given)
    if not content:
        return "has data that is not base64", None
    kinds, head = block.specs.api["sources"], content[:_HEAD].decode("latin-1")
    for spec in (block.spec, *block.specs.blocks.values()):
        real = next((name for name, start in spec.formats.items() if re.search(start, head, re.DOTALL)), None)
        if real and spec.media:
            source = {"type": kinds["encoded"], "media_type": real, "data": data}
            if spec is not block.spec:
                common = omit(block.data, *block.spec.fields) | {"type": spec.type}
                return f"is {real}, which needs a block of type {spec.type}", block.repaired(
                    put(common, spec.media[0], source)
                )
            if data is given and label == real:
                return None
            problem = f"is {real} labelled {label}" if data is given else "has data that is not plain base64"
            return problem, _with_source(block, source)
    problem = f"is labelled {label}, but its data is none of {', '.join(block.spec.formats)}"
    with suppress(UnicodeDecodeError):
        written = _with_source(block, kinds["plain"] | {"data": content.decode()})
        if written.is_written and label.startswith(tuple(kinds["plain_labels"])):
            return problem, written
    return problem, None


def _decoded(given: str) -> tuple[str, bytes]:
    """Return the data as the API takes it, and its content. That is empty if the data is not base64."""
    with suppress(ValueError):
        return given, binascii.a2b_base64(given, strict_mode=True)
    url = _DATA_URL.match(given)
    data = given[url.end() if url else 0 :].translate(_STANDARD)
    data += "=" * (-len(data) % 4)
    with suppress(ValueError):
        return data, binascii.a2b_base64(data, strict_mode=True)
    return given, b""


def _with_source(block: Block, source: Json) -> Block:
    assert block.spec.media
    return block.repaired(put(block.data, block.spec.media[0], source))

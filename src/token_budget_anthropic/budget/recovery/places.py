"""Finding what a refusal's path names. It counts the messages as they were sent: mended, and joined."""

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from ...engine.draft import Draft
from ...formats.anthropic.assemble import assemble
from ...model.block import Block, walk
from ...model.message import Message


class Place(NamedTuple):
    """A block of a live message. `outer` is the block of the message that holds it, or itself."""

    message: Message
    outer: Block
    block: Block


class Named(NamedTuple):
    """What a path leads to. Where it leads to no block, it still tells the message, and maybe the type."""

    among: list[Place]  # the blocks of the message
    place: Place | None = None
    keys: tuple[str, ...] = ()  # within the block, or else within the message
    type: str = ""  # the type of block that the path speaks of


def places_in(messages: list[Message]) -> Iterator[Place]:
    for message in messages:
        for outer in message.blocks:
            yield from (Place(message, outer, block) for block in walk([outer]))


def find(path: str, draft: Draft) -> Named:
    _, index, *steps = path.split(".")
    sent = dict(enumerate(_as_sent(draft))).get(int(index), [])
    orders = {message.order for message in sent}
    among = [*places_in([message for message in draft.given if message.order in orders])]
    if steps[:1] != ["content"]:
        return Named(among, keys=tuple(steps[:1]))
    blocks = [block for message in sent for block in message.blocks]
    block, keys, type = _follow(steps[1:], blocks, draft.settings.specs.blocks)
    if not block or type not in ("", block.data["type"]):
        return Named(among, type=type)
    return Named(among, _original(block, draft.given, orders), keys, type)


def _as_sent(draft: Draft) -> Iterator[list[Message]]:
    """Yield the messages that make up each one of the request."""
    parts = ((message.role, [{"at": at}], message.hints) for at, message in enumerate(draft.messages))
    for joined in assemble(parts, draft.settings.specs)["messages"]:
        yield [draft.messages[part["at"]] for part in joined["content"]]


def _follow(
    steps: list[str], blocks: list[Block], types: Container[str]
) -> tuple[Block | None, tuple[str, ...], str]:
    """Return the innermost block on a path, the keys within it, and the type that the path gives it.

    The API's paths name the variant of each value, as `image` and `url` in `0.image.source.url.url`.
    """
    by_data = {id(block.data): block for block in walk(blocks)}
    value: Any = [block.data for block in blocks]
    block, type, entered = None, "", False
    keys: tuple[str, ...] = ()
    for at, step in enumerate(steps):
        opens_block = entered and id(value) in by_data and step in types
        if opens_block and (step not in value or step == value["type"]):
            type, entered = step, False
            continue
        variant = entered and at + 1 < len(steps) and isinstance(value, dict) and step == value.get("type")
        entered = False
        if isinstance(value, list) and step in map(str, range(len(value))):
            value, entered = value[int(step)], True
        elif isinstance(value, dict) and step in value and not variant:
            value, keys, entered = value[step], (*keys, step), True
        elif step in types and not keys:
            type = type or step
        if entered and id(value) in by_data:
            block, keys, type = by_data[id(value)], (), ""
    return block, keys, type


def _original(sent: Block, live: list[Message], orders: set[float]) -> Place | None:
    """Return the block that a mend made this one from: the one that has the most in common with it."""
    words = words_in(sent.data) - {sent.data["type"]}

    def likeness(place: Place) -> tuple[int, ...]:
        message, _, block = place
        return block is sent, len(words & words_in(block.data)), message.order in orders, block.at == sent.at

    best = max(
        (place for place in places_in(live) if place.block.spec is sent.spec), key=likeness, default=None
    )
    return best if best and any(likeness(best)[:2]) else None


def words_in(value: Any) -> set[str]:
    """Return every string in a value."""
    if isinstance(value, dict | list):
        return set().union(*map(words_in, value.values() if isinstance(value, dict) else value))
    return {value} if isinstance(value, str) else set()

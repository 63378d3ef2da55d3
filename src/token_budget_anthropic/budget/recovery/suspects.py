"""Which blocks may have caused a rejection, and which of those may be taken out of the request."""

import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from ...engine.draft import Draft
from ...formats.anthropic.assemble import assemble
from ...formats.anthropic.errors import Rejection
from ...model.block import Block, walk
from ...model.message import Message
from ...rules.refused import Place, places_in
from ..lessons import Lessons


class PathTarget(NamedTuple):
    """What a path in an error points to. If it finds no block, it may still give a message and a type."""

    message_blocks: list[Place]  # all the blocks of the message
    place: Place | None = None  # the block itself
    keys: tuple[str, ...] = ()  # within the block, or else within the message
    type: str = ""  # the type of block that the path names


class Suspects:
    """The blocks that a rejection may be about: all except those that a proven guess has replaced."""

    def __init__(self, rejection: Rejection, live: list[Message], lessons: Lessons) -> None:
        proven_facts = lessons._replace(trial=None).learned()
        replaced = proven_facts.get("refused_blocks", ())
        self.rejection = rejection
        self.places = [place for place in places_in(live) if place.block.digest not in replaced]
        dialogue = [message for message in live if message.side != "system"]
        reply_orders = [message.order for message in dialogue if message.side == "assistant"]
        self._last_message = dialogue[-1] if dialogue else None
        self._last_reply_order = reply_orders[-1] if reply_orders else -1  # all before it was accepted
        # An attachment is new until a reply follows it, or the app goes on after being told of its rejection.
        app_went_on = self._last_message is not None and self._last_message.order > lessons.excused
        self._new_attachments_after = max(self._last_reply_order, lessons.excused if app_went_on else -1)

    def is_new(self, place: Place) -> bool:
        """Tell whether no accepted request has carried this block."""
        return place.message.order >= self._last_reply_order

    def may_remove(self, place: Place, field: str = "") -> bool:
        """Tell whether a retry may replace this block, or leave out this field of it.

        The system prompt never changes. The user's text and new attachments may lose only an optional field.
        """
        message, outer, block = place
        if message.side == "system":
            return False
        if is_optional(block, field) or (block.text or "").isspace() or outer.is_result:
            return True
        if message.side == "assistant":
            return not (message is self._last_message and block.spec.prose)  # a prefill is the user's
        return not outer.spec.prose and message.order <= self._new_attachments_after

    def has_new_attachment(self) -> bool:
        """Tell whether the user has just attached something."""
        attachments = (
            place for place in self.places if place.message.side == "user" and not place.outer.spec.prose
        )
        return not all(map(self.may_remove, attachments))

    def matching(self, types: tuple[str, ...]) -> list[Place]:
        """Return the blocks that have one of these types, and are as the rejection describes."""
        return [place for place in self.places if matches_rejection(place.block, self.rejection, types)]

    def groups_to_remove(self, target: PathTarget) -> list[list[Place]]:
        """Return groups of blocks to remove, in the order to try them, when no path finds the block."""
        rejection = self.rejection
        orders = {place.message.order for place in target.message_blocks}
        in_message = [place for place in self.places if place.message.order in orders]  # as it is now
        if types := rejection.blocks or ((target.type,) if target.type else ()):
            found = self.matching(types)
            groups = [found] if rejection.all or rejection.value else self._likeliest_first(found, in_message)
        elif rejection.value:
            groups = [[place for place in self.places if place.block.call == rejection.value]]
        elif rejection.cause:
            return []
        else:  # a whole message, for an unknown cause: its text and its tool calls and results go last
            unsigned = [place for place in in_message if not place.block.spec.bound]
            groups = [[p for p in unsigned if not (p.block.spec.prose or p.block.spec.client)], unsigned]
        groups = [[place for place in group if self.may_remove(place, rejection.field)] for group in groups]
        return [group for at, group in enumerate(groups) if group and group not in groups[:at]]

    def mentioned_media(self, target: PathTarget) -> list[list[Place]]:
        """Return groups of media blocks to remove, of a type that the error's text mentions, such as "image".

        This is for an error of unknown cause whose path points to some other block. Such a path may be wrong,
        since a gateway that converts the request numbers its messages differently.
        """
        if self.rejection.cause or not self.rejection.paths:
            return []
        singulars = {word.removesuffix("s") for word in re.findall("[a-z]+", self.rejection.message.lower())}
        media = [p for p in self.places if p.block.spec.media and p.block.data["type"] in singulars]
        if target.place in media:
            return []
        groups = self._likeliest_first(media, target.message_blocks)
        return [[place for place in group if self.may_remove(place)] for group in groups]

    def _likeliest_first(self, found: list[Place], in_message: list[Place]) -> list[list[Place]]:
        """Return four groups of `found`: those in the error's message, the new, the old, and old and new.

        If a new one must stay, it is the likely cause. An old one is then suspected only if it refers to its
        data by a URL or a file id, which can expire.
        """
        new = [place for place in found if self.is_new(place)]
        old = [place for place in found if not self.is_new(place)]
        if not all(self.may_remove(place, self.rejection.field) for place in new):
            old = [place for place in old if not _has_inline_data(place.block)]
        return [[place for place in found if place in in_message], new, old, old + new]


def matches_rejection(block: Block, rejection: Rejection, types: tuple[str, ...]) -> bool:
    """Tell whether a block has one of `types`, if any are given, and is as the rejection describes."""
    dicts = [block.data, *(value for value in block.data.values() if type(value) is dict)]
    return (
        (not types or block.data["type"] in types)
        and (not rejection.having or any(rejection.having in each for each in dicts))
        and (not rejection.field or rejection.field in block.data)
        and (not rejection.blank or (block.text or "").isspace())
        and (not rejection.value or rejection.value in strings_in(block.data))
    )


def is_optional(block: Block, field: str) -> bool:
    """Tell whether the block has this field, and is valid without it."""
    spec = block.spec
    needed = {"type", spec.bound, spec.call_id, spec.answer_id, *spec.holds[:1]}
    needed |= {name for name, rules in spec.fields.items() if rules.get("required") or spec.restarts}
    return field in block.data and field not in needed


def _has_inline_data(block: Block) -> bool:
    source = block.data.get(block.spec.media[0][0]) if block.spec.media else None
    return type(source) is dict and "data" in source


def resolve_path(path: str, draft: Draft) -> PathTarget:
    """Return what a path such as "messages.2.content.0" points to, in the messages before their repair."""
    _, index, *steps = path.split(".")
    sent = dict(enumerate(_grouped_as_sent(draft))).get(int(index), [])
    orders = {message.order for message in sent}
    message_blocks = [*places_in([message for message in draft.given if message.order in orders])]
    if steps[:1] != ["content"]:
        return PathTarget(message_blocks, keys=tuple(steps[:1]))
    blocks = [block for message in sent for block in message.blocks]
    block, keys, type = _walk_path(steps[1:], blocks, draft.settings.specs.blocks)
    if not block or type not in ("", block.data["type"]):
        return PathTarget(message_blocks, type=type)
    return PathTarget(message_blocks, place=_before_repair(block, draft.given, orders), keys=keys, type=type)


def _grouped_as_sent(draft: Draft) -> Iterator[list[Message]]:
    """Yield, for each message of the request, the draft's messages that were joined to make it."""
    # Each message's content is replaced by its index, which shows where `assemble` puts it.
    stubs = ((message.role, [{"at": at}], message.hints) for at, message in enumerate(draft.messages))
    for joined in assemble(stubs, draft.settings.specs)["messages"]:
        yield [draft.messages[stub["at"]] for stub in joined["content"]]


def _walk_path(
    steps: list[str], blocks: list[Block], types: Container[str]
) -> tuple[Block | None, tuple[str, ...], str]:
    """Return the innermost block on a path, the keys within it, and the type that the path gives it.

    The API's paths name the variant of each value, as `image` and `url` in `0.image.source.url.url`.
    """
    by_data = {id(block.data): block for block in walk(blocks)}
    value: Any = [block.data for block in blocks]
    block, type = None, ""
    entered = False  # whether the last step went into `value`, so that this one may name its variant
    keys: tuple[str, ...] = ()
    for at, step in enumerate(steps):
        names_block_type = entered and id(value) in by_data and step in types
        if names_block_type and (step not in value or step == value["type"]):
            type, entered = step, False
            continue
        names_variant = (
            entered and at + 1 < len(steps) and isinstance(value, dict) and step == value.get("type")
        )
        entered = False
        if isinstance(value, list) and step in map(str, range(len(value))):
            value, entered = value[int(step)], True
        elif isinstance(value, dict) and step in value and not names_variant:
            value, keys, entered = value[step], (*keys, step), True
        elif step in types and not keys:
            type = type or step
        if entered and id(value) in by_data:
            block, keys, type = by_data[id(value)], (), ""
    return block, keys, type


def _before_repair(sent: Block, live: list[Message], orders: set[float]) -> Place | None:
    """Return the block that a repair turned into `sent`: the one that shares the most strings with it.

    Of equals, prefer one in a message that has one of `orders`, and then one at the same index.
    """
    strings = strings_in(sent.data) - {sent.data["type"]}

    def shared_strings(block: Block) -> int:
        return len(strings & strings_in(block.data))

    def likeness(place: Place) -> tuple[int, ...]:
        message, _, block = place
        return block is sent, shared_strings(block), message.order in orders, block.at == sent.at

    same_type = (place for place in places_in(live) if place.block.spec is sent.spec)
    best = max(same_type, key=likeness, default=None)
    return best if best and (best.block is sent or shared_strings(best.block)) else None


def strings_in(value: Any) -> set[str]:
    """Return every string in a value."""
    if isinstance(value, dict | list):
        return set().union(*map(strings_in, value.values() if isinstance(value, dict) else value))
    return {value} if isinstance(value, str) else set()

"""Which blocks a rejection may blame, and which of them may give way."""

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


class Named(NamedTuple):
    """What a path leads to. Where it leads to no block, it still tells the message, and maybe the type."""

    among: list[Place]  # the blocks of the message
    place: Place | None = None
    keys: tuple[str, ...] = ()  # within the block, or else within the message
    type: str = ""  # the type of block that the path speaks of


class Suspects:
    """The blocks of a conversation, but for those that a proven guess has replaced."""

    def __init__(self, rejection: Rejection, live: list[Message], lessons: Lessons) -> None:
        replaced, excused = lessons._replace(trial=None).learned().get("refused_blocks", ()), lessons.excused
        self.rejection = rejection
        self.places = [place for place in places_in(live) if place.block.digest not in replaced]
        talk = [message for message in live if message.side != "system"]
        replies = [at for at, message in enumerate(talk) if message.side == "assistant"]
        self._last = talk[-1] if talk else None
        self._reply = talk[replies[-1]].order if replies else -1  # what is before it has been accepted
        moved_on = self._last is not None and self._last.order > excused
        self._attached_after = max(self._reply, excused if moved_on else -1)

    def is_new(self, place: Place) -> bool:
        """Tell whether no accepted request has carried it."""
        return place.message.order >= self._reply

    def may_give_way(self, place: Place, field: str = "") -> bool:
        """The system prompt never does, and of the user's text and new attachments only a spare field."""
        message, outer, block = place
        if message.side == "system":
            return False
        if is_optional(block, field) or (block.text or "").isspace() or outer.is_result:
            return True
        if message.side == "assistant":
            return not (message is self._last and block.spec.prose)  # a prefill is the user's
        return not outer.spec.prose and message.order <= self._attached_after

    def has_attachment(self) -> bool:
        """Tell whether the user has just attached something."""
        given = (
            place for place in self.places if place.message.side == "user" and not place.outer.spec.prose
        )
        return not all(map(self.may_give_way, given))

    def of_kind(self, types: tuple[str, ...]) -> list[Place]:
        return [place for place in self.places if fits(place.block, self.rejection, types)]

    def guesses(self, named: Named) -> list[list[Place]]:
        """Return the sets of blocks to do without, in the order in which to try them."""
        rejection, orders = self.rejection, {place.message.order for place in named.among}
        among = [place for place in self.places if place.message.order in orders]  # as it is now
        if types := rejection.blocks or tuple(filter(None, [named.type])):
            found = self.of_kind(types)
            groups = [found] if rejection.all or rejection.value else self._by_age(found, among)
        elif rejection.value:
            groups = [[place for place in self.places if place.block.call == rejection.value]]
        else:  # a whole message, for a reason that is new to us
            found = [] if rejection.cause else among
            groups = [[p for p in found if not (p.block.spec.prose or p.block.spec.client)], found]
            groups = [[place for place in group if not place.block.spec.bound] for group in groups]
        groups = [[place for place in group if self.may_give_way(place, rejection.field)] for group in groups]
        return [group for at, group in enumerate(groups) if group and group not in groups[:at]]

    def spoken_of(self, named: Named) -> list[list[Place]]:
        """Return sets of the media that an unknown error speaks of, if its path leads to something else.

        A gateway that has converted the request counts its messages in another way.
        """
        if self.rejection.cause or not self.rejection.paths:
            return []
        words = {word.removesuffix("s") for word in re.findall("[a-z]+", self.rejection.message.lower())}
        found = [p for p in self.places if p.block.spec.media and p.block.data["type"] in words]
        if named.place in found:
            return []
        return [[p for p in group if self.may_give_way(p)] for group in self._by_age(found, named.among)]

    def _by_age(self, found: list[Place], among: list[Place]) -> list[list[Place]]:
        """Beside what the user has just attached, the only older suspects are those that can expire."""
        new, old = ([place for place in found if self.is_new(place) is age] for age in (True, False))
        if not all(self.may_give_way(place, self.rejection.field) for place in new):
            old = [place for place in old if not _holds_its_data(place.block)]
        return [[place for place in found if place in among], new, old, old + new]


def fits(block: Block, rejection: Rejection, types: tuple[str, ...]) -> bool:
    """Tell whether a block answers to all that the rejection says of the one at fault."""
    parts = [block.data, *(value for value in block.data.values() if type(value) is dict)]
    return (
        (not types or block.data["type"] in types)
        and (not rejection.having or any(rejection.having in part for part in parts))
        and (not rejection.field or rejection.field in block.data)
        and (not rejection.blank or (block.text or "").isspace())
        and (not rejection.value or rejection.value in words_in(block.data))
    )


def is_optional(block: Block, field: str) -> bool:
    """Tell whether the block has this field, and is whole without it."""
    spec = block.spec
    needed = {"type", spec.bound, spec.call_id, spec.answer_id, *spec.holds[:1]}
    needed |= {name for name, rules in spec.fields.items() if rules.get("required") or spec.restarts}
    return field in block.data and field not in needed


def _holds_its_data(block: Block) -> bool:
    source = block.data.get(block.spec.media[0][0]) if block.spec.media else None
    return type(source) is dict and "data" in source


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
    """Return the block that a repair made this one from: the one that has the most in common with it."""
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

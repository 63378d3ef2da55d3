"""Which blocks a refusal may blame, and which of them may give way."""

from ...formats.anthropic.errors import Refusal
from ...model.block import Block
from ...model.message import Message
from .places import Named, Place, places_in, words_in


class Suspects:
    """`excused` is the order of the newest message whose attachments the user has been told are refused."""

    def __init__(self, refusal: Refusal, live: list[Message], excused: float) -> None:
        self.refusal, self.places = refusal, [*places_in(live)]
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
        return [place for place in self.places if fits(place.block, self.refusal, types)]

    def guesses(self, named: Named) -> list[list[Place]]:
        """Return the sets of blocks to do without, in the order in which to try them."""
        refusal, orders = self.refusal, {place.message.order for place in named.among}
        among = [place for place in self.places if place.message.order in orders]  # as it is now
        if types := refusal.blocks or tuple(filter(None, [named.type])):
            found = self.of_kind(types)
            groups = [found] if refusal.all or refusal.value else self._by_age(found, among)
        elif refusal.value:
            groups = [[place for place in self.places if place.block.call == refusal.value]]
        else:  # a whole message, for a reason that is new to us
            found = [] if refusal.cause else among
            groups = [[p for p in found if not (p.block.spec.prose or p.block.spec.client)], found]
            groups = [[place for place in group if not place.block.spec.bound] for group in groups]
        groups = [[place for place in group if self.may_give_way(place, refusal.field)] for group in groups]
        return [group for at, group in enumerate(groups) if group and group not in groups[:at]]

    def _by_age(self, found: list[Place], among: list[Place]) -> list[list[Place]]:
        """Beside what the user has just attached, the only older suspects are those that can expire."""
        new, old = ([place for place in found if self.is_new(place) is age] for age in (True, False))
        if not all(self.may_give_way(place, self.refusal.field) for place in new):
            old = [place for place in old if not _holds_its_data(place.block)]
        return [[place for place in found if place in among], new, old, old + new]


def fits(block: Block, refusal: Refusal, types: tuple[str, ...]) -> bool:
    """Tell whether a block answers to all that the refusal says of the one at fault."""
    parts = [block.data, *(value for value in block.data.values() if type(value) is dict)]
    return (
        (not types or block.data["type"] in types)
        and (not refusal.having or any(refusal.having in part for part in parts))
        and (not refusal.field or refusal.field in block.data)
        and (not refusal.blank or (block.text or "").isspace())
        and (not refusal.value or refusal.value in words_in(block.data))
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

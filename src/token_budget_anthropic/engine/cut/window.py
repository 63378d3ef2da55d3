"""What a strategy is given, and what it is."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ...core.coroutines import needs_async
from ...core.errors import TokenBudgetError
from ...model.message import Message, order_of
from ...model.notes import write_note
from ..limits import Limit
from .sent import SentHistory
from .units import Unit

T = TypeVar("T")


class Window(NamedTuple):
    """What a strategy is given: a conversation that is over its budget, as `units` in order.

    The units that it returns must fit in `limit` tokens. If they fit in the smaller `target`, many turns
    pass before the next cut. The other attributes are for the built-in strategies.
    """

    units: Sequence[Unit]
    limit: int
    target: int
    budget: int  # the tokens of a whole request
    size_of: Callable[[Message], int]  # in the unit of `limit`; for a strategy that is always tokens
    per_token: float  # a token of text in that unit: 0 under a limit on images
    text_limit: Limit  # measures in tokens, whatever that unit is
    recall: bool  # whether the model has the recall tool
    opening: Message  # the first task, or where the API has restarted the conversation
    can_wait: bool
    stored: Mapping[str, Message]  # by id, as they were before any result was cleared
    history: SentHistory

    def summary(self, text: str, after: Message | None = None) -> Unit:
        """Return a new unit that holds this text. By default it is sent just after the first task."""
        unit = self.units[0].holding([write_note("summary", text, after or self.opening)])
        unit.protected = False
        return unit

    async def wait(self, value: T | Awaitable[T]) -> T:
        """Return the result of a callback, awaiting it if the callback is async."""
        if not isinstance(value, Awaitable):
            return value
        if not self.can_wait:
            if isinstance(value, Coroutine):
                value.close()
            raise needs_async()
        result: T = await value
        return result

    async def apply(self, strategy: "Strategy") -> "Window":
        """Return the window as a strategy leaves it, with the protected units put back."""
        chosen: Any = strategy(self)
        if isinstance(chosen, Awaitable):
            chosen = await chosen
        given: list[Any] = list(chosen) if isinstance(chosen, Iterable) else [None]
        if not all(isinstance(unit, Unit) for unit in given):
            raise TokenBudgetError(f"strategy {name_of(strategy)} must return a list of the window's units")
        known = {message.id for unit in self.units for message in unit.members}
        kept: list[Unit] = []
        taken: set[str] = set()
        for unit in (*(unit for unit in self.units if unit.protected), *given):
            ids = [message.id for message in unit.members]
            if taken.isdisjoint(ids) and (unit.members[0].note or known.issuperset(ids)):
                kept.append(unit)
                taken.update(ids)
        kept.sort(key=lambda unit: order_of(unit.members[0]))
        return self._replace(units=kept)


Strategy = Callable[[Window], Iterable[Unit] | Awaitable[Iterable[Unit]]]


def name_of(strategy: Strategy) -> str:
    return getattr(strategy, "__name__", type(strategy).__name__)

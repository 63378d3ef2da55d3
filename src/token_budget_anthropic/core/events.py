"""How a budget tells what it did."""

from typing import Any, Literal, NamedTuple

Kind = Literal["warning", "eviction", "overflow", "mend", "retry", "usage"]


class Event(NamedTuple):
    """`code` tells events of one kind apart; `ids` are the messages concerned."""

    kind: Kind
    code: str
    message: str
    ids: tuple[str, ...] = ()
    usage: Any = None  # in a `usage` event, the reply's `Usage`
    conversation: str | None = None  # the names of the request's scope, under a manager
    account: str | None = None


class Change(NamedTuple):
    """What happened to a message on its way into the request, and why."""

    id: str
    action: Literal["evicted", "shortened", "mended"]
    reason: str

    def __str__(self) -> str:
        return f"{self.id} {self.action}: {self.reason}"

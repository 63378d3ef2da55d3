"""What a budget reports to its listeners, and from `explain`."""

from typing import Any, Literal, NamedTuple

Kind = Literal["warning", "eviction", "overflow", "mend", "retry", "usage"]


class Event(NamedTuple):
    """Something that happened, as it is passed to a listener. It never quotes the conversation."""

    kind: Kind  # "warning", "eviction", "overflow", "mend", "retry" or "usage"
    code: str  # tells events of one kind apart, such as "nearly_full"
    message: str  # a sentence for a log
    ids: tuple[str, ...] = ()  # the messages concerned
    usage: Any = None  # in a `usage` event, the reply's `Usage`
    conversation: str | None = None  # the names of the request's scope, under a manager
    account: str | None = None


class Change(NamedTuple):
    """How one message differs in the request from what was stored, and why. `explain` returns these."""

    id: str
    action: Literal["evicted", "shortened", "mended"]
    reason: str

    def __str__(self) -> str:
        return f"{self.id} {self.action}: {self.reason}"

"""What was added, and which of it is still being sent."""

from collections.abc import Iterable
from typing import Generic, Literal, NamedTuple

from .errors import InputError
from .units import E, linked, order_of


class Change(NamedTuple):
    """What happened to a message on its way into the request, and why."""

    id: str
    action: Literal["evicted", "shortened", "mended"]
    reason: str

    def __str__(self) -> str:
        return f"{self.id} {self.action}: {self.reason}"


class Buffer(Generic[E]):
    """`stored` holds each message as it was added. `live` holds those being sent, as they are sent.

    Only methods that users call about old messages walk `stored`, so a turn's cost does not grow.
    """

    def __init__(self) -> None:
        self.stored: dict[str, E] = {}
        self.live: list[E] = []
        self.changes: dict[str, Change] = {}
        self.evicted: list[E] = []  # only appended to or replaced, so a context can keep a view of it
        self.added = 0

    def find(self, id: str) -> E:
        if not isinstance(id, str) or id not in self.stored:
            raise InputError(f"no message has the id {id!r}", "id")
        return self.stored[id]

    def sent_as(self, id: str) -> E | None:
        return next((entry for entry in reversed(self.live) if entry.label.id == id), None)

    def new_id(self) -> str:
        number = self.added + 1
        while f"msg_{number}" in self.stored:
            number += 1
        return f"msg_{number}"

    def check_free(self, id: str) -> None:
        if id in self.stored:
            raise InputError(f"duplicate id: {id!r} is taken", "id")

    def add(self, entry: E) -> None:
        entry.order = self.added
        self.added += 1
        self.stored[entry.label.id] = entry
        self.live.append(entry)

    def insert(self, entry: E, since: int) -> None:
        """Add an entry ahead of those that were added from order `since` on."""
        late = []
        while self.live and self.live[-1].order >= since:
            late.append(self.stored.pop(self.live.pop().label.id))
        for each in (entry, *reversed(late)):
            self.add(each)

    def replace(self, stored: E, sent: E | None) -> None:
        """Swap in a new version of a message. If it was evicted, it stays so and `sent` is None."""
        id = stored.label.id
        self.stored[id] = stored
        if sent is None:
            self.evicted = [stored if entry.label.id == id else entry for entry in self.evicted]
        else:
            self.live = [sent if entry.label.id == id else entry for entry in self.live]
        if sent is stored:
            self.changes.pop(id, None)

    def remove(self, id: str) -> None:
        del self.stored[self.find(id).label.id]
        self.changes.pop(id, None)
        self.live = [entry for entry in self.live if entry.label.id != id]
        self.evicted = [entry for entry in self.evicted if entry.label.id != id]

    def unit_of(self, id: str) -> list[E]:
        """Return the stored messages that are linked with this one, itself included."""
        return next(group for group in linked(self.stored.values()) if self.stored[id] in group)

    def restore(self, entries: Iterable[E]) -> None:
        """Send these versions of stored messages again."""
        back = {entry.label.id: entry for entry in entries}
        if not back:
            return
        self.evicted = [entry for entry in self.evicted if entry.label.id not in back]
        others = [entry for entry in self.live if entry.label.id not in back]
        self.live = sorted([*others, *back.values()], key=order_of)
        for id, entry in back.items():
            self.changes[id] = Change(id, "shortened", "what could no longer be sent was left out")
            if entry is self.stored[id]:
                del self.changes[id]

    def keep(self, kept: list[E], reason: str) -> list[Change]:
        """Send only these from now on. Return what that changed."""
        now = {entry.label.id: entry for entry in kept}
        changes = [
            Change(id, "shortened" if id in now else "evicted", reason)
            for entry in self.live
            if (id := entry.label.id) in self.stored and now.get(id) is not entry
        ]
        self.restore(
            entry for id, entry in now.items() if entry.note and self._is_evicted(id)
        )  # written anew
        self.changes.update((change.id, change) for change in changes)
        self.evicted += [self.stored[change.id] for change in changes if change.action == "evicted"]
        self.live = kept
        return changes

    def _is_evicted(self, id: str) -> bool:
        return id in self.changes and self.changes[id].action == "evicted"

    def commit(self) -> None:
        self.stored = {entry.label.id: entry for entry in self.live}
        self.changes = {}
        self.evicted = []

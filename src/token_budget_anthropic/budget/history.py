"""The log of messages and cuts, and what follows from it: the messages that are being sent."""

from bisect import bisect_left

from ..core.errors import InputError
from ..model.message import Message, order_of
from ..rules.cache import marked_like
from .operations import ALWAYS, Committed, Cut


class History:
    """Only `State.apply` calls the methods that change it. None of them walks the whole log."""

    def __init__(self) -> None:
        self.messages: dict[str, Message] = {}  # as they were added, in order
        self.cuts: list[Cut] = []
        self.freed, self.strategy = Committed()
        self._cuts_of: dict[str, list[Cut]] = {}  # by id; this and the rest follow from the above
        self._summaries: list[Cut] = []  # those that wrote one
        self._live: list[Message] | None = []
        self._evicted: list[Message] | None = []

    def copy(self, with_cuts: bool) -> "History":
        history = History()
        history.messages, history.freed, history.strategy = self.messages.copy(), self.freed, self.strategy
        history._live = None
        if with_cuts:
            for cut in self.cuts:
                history.cut(cut._replace(versions=cut.versions.copy()))
            history._live, history._evicted = self.live[:], self.evicted
        return history

    def find(self, id: object) -> Message:
        if not isinstance(id, str) or id not in self.messages:
            raise InputError(f"no message has the id {id!r}", "id")
        return self.messages[id]

    @property
    def newest(self) -> float:
        """The order of the last message. The system prompt has no place among them."""
        for message in reversed(self.messages.values()):
            if not message.top_level:
                return message.order
        return -1

    def last_told_of(self) -> float:
        """Return the newest order that a note may tell of. A summariser also reads what stays."""
        until = self._summaries[-1].after if self._summaries else -1
        read = (m.order for m in self.messages.values() if m.side == "assistant" and m.order <= until)
        return max([self.freed, *read, *(message.order for message in self.evicted)])

    def since(self, order: float) -> list[Message]:
        """Return the stored messages after this order, newest first."""
        later = []
        for message in reversed(self.messages.values()):
            if message.order <= order:
                break
            later.append(message)
        return later

    @property
    def live(self) -> list[Message]:
        """The messages that are being sent, as the cuts have left them. Do not keep the list: it changes."""
        if self._live is None:
            latest = {id: cuts[-1].versions[id] for id, cuts in self._cuts_of.items()}
            self._live = sorted(filter(None, {**self.messages, **latest}.values()), key=order_of)
        return self._live

    @property
    def evicted(self) -> list[Message]:
        """The stored messages that are left out. The list never changes."""
        if self._evicted is None:
            self._evicted = [message for message, cut in self.changes() if not cut.versions[message.id]]
        return self._evicted

    @property
    def strategy_applied(self) -> str | None:
        return next((cut.strategy for cut in reversed(self.cuts) if cut.strategy), self.strategy)

    def changes(self) -> list[tuple[Message, Cut]]:
        """Return each stored message that is not sent as it is, with the last cut that changed it."""
        latest = ((m, self._cuts_of[id][-1]) for id, m in self.messages.items() if id in self._cuts_of)
        return [(message, cut) for message, cut in latest if cut.versions[message.id] is not message]

    def add(self, message: Message) -> None:
        later = self.since(message.order)
        for each in later:
            del self.messages[each.id]
        for each in (message, *reversed(later)):
            self.messages[each.id] = each
        if self._live is not None and not later:
            self._live.append(message)
        else:
            self._live = None

    def edit(self, new: Message) -> None:
        id, old = new.id, self.messages[new.id]
        self.messages[id] = new
        rewritten = new.blocks is not old.blocks and new.digest != old.digest
        if rewritten and not old.top_level:  # a date in the system prompt is no reason to summarise again
            self._forget(old)
        if rewritten or (new.label.pinned and not old.label.pinned):
            self._bring_back(old)
        for cut in self._cuts_of.get(id, ()):
            cut.versions[id] = (version := cut.versions[id]) and _carried_over(old, version, new)
        if self._live is None or id in self._cuts_of:
            self._live = self._evicted = None
        else:
            self._live[bisect_left(self._live, order_of(old), key=order_of)] = new

    def remove(self, id: str) -> None:
        # `pop` leaves a hole, which each later look at the end would have to skip.
        message = self.messages.popitem()[1] if id == next(reversed(self.messages)) else self.messages.pop(id)
        self._forget(message)
        self._bring_back(message)
        for cut in self._cuts_of.pop(id, ()):
            del cut.versions[id]
        newest = self.newest
        while (
            last := next((c for c in reversed(self.cuts) if c.after != ALWAYS), None)
        ) and last.after > newest:
            self._undo(last)
        if newest < self.freed:  # the notes that were committed may tell of what has just been removed
            self.freed = ALWAYS
            for note in [message for message in self.messages.values() if message.note]:
                self.remove(note.id)
        self._live = self._evicted = None

    def cut(self, cut: Cut) -> None:
        self.cuts.append(cut)
        if cut.after != ALWAYS and any(map(_is_summary, filter(None, cut.versions.values()))):
            self._summaries.append(cut)
        for id in cut.versions:
            self._cuts_of.setdefault(id, []).append(cut)
        if self._live is None or self._evicted is None:
            self._live = self._evicted = None
            return
        before = {message.id: message for message in self._live}
        self._live = sorted(filter(None, (before | cut.versions).values()), key=order_of)
        stored = [id for id in cut.versions if id in self.messages]
        gone = [self.messages[id] for id in stored if not cut.versions[id]]
        self._evicted = self._evicted + gone if before.keys() >= {*stored} else None

    def undo(self, position: int) -> None:
        self._undo(self.cuts[position])

    def commit(self, record: Committed) -> None:
        self.freed, self.strategy = record
        self.messages = {message.id: message for message in self.live}
        self.cuts, self._cuts_of, self._summaries, self._evicted = [], {}, [], None

    def _forget(self, message: Message) -> None:
        """Undo the summaries that were written since the message came. A summariser also reads what stays."""
        if self._summaries and self._summaries[-1].after >= message.order:
            self._undo(next(cut for cut in self._summaries if cut.after >= message.order))

    def _bring_back(self, message: Message) -> None:
        """Undo the cuts since the message was evicted or shortened, since a note may tell of it."""
        for cut in self._cuts_of.get(message.id, ()):
            version = cut.versions[message.id]
            if cut.after != ALWAYS and not (version and _only_lost_thinking(message, version)):
                return self._undo(cut)
        return None

    def _undo(self, first: Cut) -> None:
        """Undo this cut and the later ones, but for those that hold always."""
        start = next(at for at in reversed(range(len(self.cuts))) if self.cuts[at] is first)
        undone = [cut for cut in self.cuts[start:] if cut.after != ALWAYS]
        self.cuts[start:] = [cut for cut in self.cuts[start:] if cut.after == ALWAYS]
        self._summaries = [cut for cut in self._summaries if not any(cut is other for other in undone)]
        for cut in undone:
            for id in cut.versions:
                if others := [other for other in self._cuts_of.pop(id) if other is not cut]:
                    self._cuts_of[id] = others
        self._live = self._evicted = None


def _is_summary(message: Message) -> bool:
    return message.note == "summary" or message.has_signed_restart


def _only_lost_thinking(message: Message, version: Message) -> bool:
    return version is message or version.digest == message.without_thinking().digest


def _carried_over(old: Message, version: Message, new: Message) -> Message:
    """Return what to send for an edited message. Thinking that was left out stays out."""
    if new.digest == old.digest and not _only_lost_thinking(old, version):
        version = version if new.blocks is old.blocks else marked_like(version, new)
        return version.changed(new.label._replace(role=version.label.role))
    return new if version.signed_part() == old.signed_part() else new.without_thinking()

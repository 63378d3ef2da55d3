"""A conversation's stored messages and its cuts, and the live messages that follow from them.

A *stored* message is as the app added it. A *cut* replaces some stored messages with shorter *versions*, or
leaves them out (*evicts* them), and may add notes that describe what went. The *live* messages are what is
sent: each message in its latest version. A message's `order` is its sort position.
"""

from bisect import bisect_left

from ..core.errors import InputError
from ..model.message import Message, order_of
from ..rules.cache import with_markers_of
from .operations import ALWAYS, Committed, Cut


class History:
    """The stored messages and the cuts. Only `State.apply` calls the methods that change them.

    Those methods avoid walking all the stored messages, so that a turn stays fast in a long conversation.
    """

    def __init__(self) -> None:
        self.messages: dict[str, Message] = {}  # as they were added, in order
        self.cuts: list[Cut] = []
        self.freed, self.strategy = Committed()  # see `Committed`

        # These are derived from the above. None means that a list must be computed again.
        self._cuts_by_id: dict[str, list[Cut]] = {}  # the cuts that changed each message
        self._summary_cuts: list[Cut] = []  # the cuts that wrote a summary
        self._live: list[Message] | None = []
        self._evicted: list[Message] | None = []

    def copy(self, with_cuts: bool) -> "History":
        """Return an independent history with the same messages, and with the same cuts if `with_cuts`."""
        history = History()
        history.messages, history.freed, history.strategy = self.messages.copy(), self.freed, self.strategy
        history._live = None
        if with_cuts:
            for cut in self.cuts:
                history.cut(cut._replace(versions=cut.versions.copy()))
            history._live, history._evicted = self.live[:], self.evicted
        return history

    def find(self, id: object) -> Message:
        """Return the stored message with this id, or raise `InputError`."""
        if not isinstance(id, str) or id not in self.messages:
            raise InputError(f"no message has the id {id!r}", "id")
        return self.messages[id]

    @property
    def newest(self) -> float:
        """The order of the last message other than the system prompt, or -1 if there is none."""
        for message in reversed(self.messages.values()):
            if not message.top_level:
                return message.order
        return -1

    def newest_in_notes(self) -> float:
        """Return the order of the newest message that a note may describe.

        That is an evicted message, or any reply that a summariser could read, even one that was kept.
        """
        last_summary_at = self._summary_cuts[-1].after if self._summary_cuts else -1
        summarised = (
            m.order for m in self.messages.values() if m.side == "assistant" and m.order <= last_summary_at
        )
        return max([self.freed, *summarised, *(message.order for message in self.evicted)])

    def since(self, order: float) -> list[Message]:
        """Return the stored messages that come after this order, newest first."""
        later = []
        for message in reversed(self.messages.values()):
            if message.order <= order:
                break
            later.append(message)
        return later

    @property
    def live(self) -> list[Message]:
        """The messages that are sent, as the cuts have left them. Copy the list to keep it: it is updated."""
        if self._live is None:
            latest_versions = {id: cuts[-1].versions[id] for id, cuts in self._cuts_by_id.items()}
            self._live = sorted(filter(None, {**self.messages, **latest_versions}.values()), key=order_of)
        return self._live

    @property
    def evicted(self) -> list[Message]:
        """The stored messages that cuts have left out. The list is never updated, so it is safe to keep."""
        if self._evicted is None:
            self._evicted = [message for message, cut in self.changes() if not cut.versions[message.id]]
        return self._evicted

    @property
    def strategy_applied(self) -> str | None:
        """The name of the strategy that made the latest cut, if any did."""
        return next((cut.strategy for cut in reversed(self.cuts) if cut.strategy), self.strategy)

    def changes(self) -> list[tuple[Message, Cut]]:
        """Return each stored message that is not sent as it is, with the last cut that changed it."""
        last_cuts = (
            (m, self._cuts_by_id[id][-1]) for id, m in self.messages.items() if id in self._cuts_by_id
        )
        return [(message, cut) for message, cut in last_cuts if cut.versions[message.id] is not message]

    def add(self, message: Message) -> None:
        """Store a new message, at the position that its order gives it."""
        later = self.since(message.order)
        for each in later:  # a dict can only be appended to, so these are taken out and put back
            del self.messages[each.id]
        for each in (message, *reversed(later)):
            self.messages[each.id] = each
        if self._live is not None and not later:
            self._live.append(message)
        else:
            self._live = None

    def edit(self, new: Message) -> None:
        """Replace the stored message that has the same id, and undo the cuts that used its old content."""
        id, old = new.id, self.messages[new.id]
        self.messages[id] = new
        content_changed = new.blocks is not old.blocks and new.digest != old.digest
        # A new date in the system prompt is no reason to summarise again.
        if content_changed and not old.top_level:
            self._undo_summaries_since(old)
        if content_changed or (new.label.pinned and not old.label.pinned):
            self._undo_cuts_of(old)
        for cut in self._cuts_by_id.get(id, ()):
            if version := cut.versions[id]:
                cut.versions[id] = _version_after_edit(old, version, new)
        if self._live is None or id in self._cuts_by_id:
            self._live = self._evicted = None
        else:
            self._live[bisect_left(self._live, order_of(old), key=order_of)] = new

    def remove(self, id: str) -> None:
        """Delete a stored message, and undo the cuts and delete the committed notes that depended on it."""
        # `pop` leaves an empty slot in the dict, which every later `reversed` would have to skip.
        message = self.messages.popitem()[1] if id == next(reversed(self.messages)) else self.messages.pop(id)
        self._undo_summaries_since(message)
        self._undo_cuts_of(message)
        for cut in self._cuts_by_id.pop(id, ()):
            del cut.versions[id]
        newest = self.newest
        while (last_cut := self._last_undoable_cut()) and last_cut.after > newest:
            self._undo_from(last_cut)
        if newest < self.freed:  # the committed notes may describe the message that was just removed
            self.freed = ALWAYS
            for note in [message for message in self.messages.values() if message.note]:
                self.remove(note.id)
        self._live = self._evicted = None

    def cut(self, cut: Cut) -> None:
        """Append a cut, and update the live and the evicted messages."""
        self.cuts.append(cut)
        if cut.after != ALWAYS and any(map(_is_summary, filter(None, cut.versions.values()))):
            self._summary_cuts.append(cut)
        for id in cut.versions:
            self._cuts_by_id.setdefault(id, []).append(cut)
        if self._live is None or self._evicted is None:
            self._live = self._evicted = None
            return
        live_by_id = {message.id: message for message in self._live}
        self._live = sorted(filter(None, (live_by_id | cut.versions).values()), key=order_of)
        stored_ids = [id for id in cut.versions if id in self.messages]
        newly_evicted = [self.messages[id] for id in stored_ids if not cut.versions[id]]
        all_were_live = live_by_id.keys() >= {*stored_ids}
        self._evicted = self._evicted + newly_evicted if all_were_live else None

    def undo(self, position: int) -> None:
        """Undo the cut at this index of `cuts`, and the later ones."""
        self._undo_from(self.cuts[position])

    def commit(self, committed: Committed) -> None:
        """Make the cuts permanent: the live messages become the stored ones, and the rest are freed."""
        self.freed, self.strategy = committed
        self.messages = {message.id: message for message in self.live}
        self.cuts, self._cuts_by_id, self._summary_cuts, self._evicted = [], {}, [], None

    def _last_undoable_cut(self) -> Cut | None:
        return next((cut for cut in reversed(self.cuts) if cut.after != ALWAYS), None)

    def _undo_summaries_since(self, message: Message) -> None:
        """Undo the cuts from the first summary written after this message, which may repeat its content."""
        if self._summary_cuts and self._summary_cuts[-1].after >= message.order:
            self._undo_from(next(cut for cut in self._summary_cuts if cut.after >= message.order))

    def _undo_cuts_of(self, message: Message) -> None:
        """Undo the cuts from the first that evicted or shortened this message, as a note may quote it."""
        for cut in self._cuts_by_id.get(message.id, ()):
            version = cut.versions[message.id]
            if cut.after != ALWAYS and not (version and _is_whole_but_for_thinking(message, version)):
                return self._undo_from(cut)
        return None

    def _undo_from(self, first: Cut) -> None:
        """Undo this cut and the later ones, except those whose `after` is `ALWAYS`."""
        start = next(at for at in reversed(range(len(self.cuts))) if self.cuts[at] is first)
        undone = [cut for cut in self.cuts[start:] if cut.after != ALWAYS]
        self.cuts[start:] = [cut for cut in self.cuts[start:] if cut.after == ALWAYS]
        self._summary_cuts = [cut for cut in self._summary_cuts if not any(cut is other for other in undone)]
        for cut in undone:
            for id in cut.versions:
                if others := [other for other in self._cuts_by_id.pop(id) if other is not cut]:
                    self._cuts_by_id[id] = others
        self._live = self._evicted = None


def _is_summary(message: Message) -> bool:
    """Tell whether a message holds a summary, either ours or the server's."""
    return message.note == "summary" or message.has_signed_restart


def _is_whole_but_for_thinking(message: Message, version: Message) -> bool:
    """Tell whether a cut's version of a message is the message itself, with or without its thinking."""
    return version is message or version.digest == message.without_thinking().digest


def _version_after_edit(old: Message, version: Message, new: Message) -> Message:
    """Return what a cut should send now that `old`, which it had turned into `version`, is edited to `new`.

    If only the label or the cache markers were edited, a shortened version stays shortened. Otherwise the new
    message is sent whole, except that thinking which the cut left out stays out.
    """
    if new.digest == old.digest and not _is_whole_but_for_thinking(old, version):
        version = version if new.blocks is old.blocks else with_markers_of(version, new)
        return version.changed(new.label._replace(role=version.label.role))
    return new if version.signed_part() == old.signed_part() else new.without_thinking()

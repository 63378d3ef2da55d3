"""`State`: everything that is known about one conversation."""

from collections.abc import Callable
from copy import copy
from typing import Any

from ..core.errors import InputError
from ..core.events import Event, Kind
from ..counting.calibration import Calibration
from ..counting.count import Sizes, framing, size_of
from ..counting.settings import Settings
from ..engine.cut.window import Strategy
from ..engine.draft import Draft
from ..engine.engine import Engine, Step
from ..formats.anthropic.copier import RequestCopier
from ..model.message import Message
from ..model.origins import Prefix
from .history import History
from .lessons import Lessons
from .operations import NEVER, Committed, Cut, Learned, Operation, Removed, Sent, Undone
from .payoff import Caching
from .spending import Spending


class State:
    """One conversation's settings, history, token counts and spending. Change it only through `apply`."""

    def __init__(self, settings: Settings, strategy: Strategy | None) -> None:
        if strategy is not None and not callable(strategy):
            raise InputError("must be a strategy, such as strategies.drop_oldest()", "strategy")
        self.settings = settings
        self.history = History()
        self.calibration = Calibration()
        self.sizes: Sizes = {}
        self.lessons = Lessons()
        self.spending = Spending()
        self.caching = Caching()
        self.sent: Sent | None = None  # the last request that was prepared, until its reply arrives

        # The user's functions, which cannot be saved.
        self.strategy = strategy
        self.listeners: dict[object, tuple[Kind, Callable[[Event], object]]] = {}

        # These are set only while `fit` runs.
        self.fitting = False
        self.ending = 0  # how many messages at the end of the request are expected to be temporary

        # Caches, which can be thrown away at any time.
        self.revision = 0  # goes up with each operation
        self.draft: Draft | None = None  # the latest draft, whose work the next one reuses
        # The app's last list of messages: as stored, and as copies of the app's own items.
        self.followed: tuple[list[Message], list[Any]] = [], []
        # The last outcome of `get_context`: the revision, the context, and the error if it did not fit.
        self.last_outcome: tuple[int, Any, Any] = -1, None, None
        self.copier = RequestCopier()
        self._prefix: Prefix | None = None  # of the live messages

    def apply(self, operation: Operation) -> None:
        """Change the state by one operation. `operations.py` says what each kind means."""
        history, prefix = self.history, self._prefix
        self._prefix = None  # the cached hashes of the live messages; only appending can extend them
        self.revision += 1
        match operation:
            case Message() if operation.id in history.messages:
                history.edit(operation)
            case Message():
                is_system_or_inserted = operation.top_level or history.since(operation.order)
                if prefix is not None and not is_system_or_inserted:
                    self._prefix = prefix
                    prefix.extend([operation])
                history.add(operation)
            case Learned(lessons, calibration, sizes, answered, bill):
                if bill:
                    self.spending.add(bill)
                self.lessons, self.calibration = lessons or self.lessons, calibration or self.calibration
                self.sent = None if answered == self.sent else self.sent
                if sizes and not self.sizes.keys().isdisjoint(sizes):
                    self.draft = None  # its count may have summed the old sizes
                self.sizes.update(sizes or {})
            case Spending():
                self.spending = operation
            case Caching():
                self.caching = operation
            case Sent():
                self.sent = operation
            case Removed(id):
                history.remove(id)
                if self.sent and history.newest < self.sent.after:  # part of the last request has gone
                    self.sent = self.sent._replace(after=NEVER)
            case Cut():
                history.cut(operation)
            case Undone(position):
                history.undo(position)
            case Committed() if {cut.guess for cut in history.cuts} & self.lessons.doubtful():
                pass  # a cut depends on an untested guess, so it may have to be undone
            case Committed():
                history.commit(operation)
                self.sizes = self.live_sizes() if self.sizes else {}
                self.draft = None
            case Settings():
                self.calibration = self.calibration.carried_over(self.settings, operation)
                self.settings = operation
        if isinstance(operation, Removed | Cut | Undone):  # what the server cleared may be among what went
            self.calibration = self.calibration._replace(cleared=0)
        if isinstance(operation, Learned | Settings):
            self.lessons = self.lessons.for_model(self.settings.asked_model)
            if self.settings.learned != (learned := self.lessons.learned()):
                self.settings = self.settings.with_learned(learned)

    def copy(self, with_cuts: bool = True) -> "State":
        """Return a state that can be changed independently. The two share their immutable values."""
        state = copy(self)
        state.history, state.sizes = self.history.copy(with_cuts), self.sizes.copy()
        state.spending = self.spending.copy()
        state.revision, state._prefix = self.revision + 1, None
        self.copier = RequestCopier()  # the copy serves the next request, so it keeps the filled cache
        return state

    def live_sizes(self) -> Sizes:
        """Return the measured token counts of the blocks in the live messages."""
        digests = (block.digest for message in self.history.live for block in message.blocks)
        return {digest: self.sizes[digest] for digest in digests if digest in self.sizes}

    def listens_to(self, kind: Kind) -> bool:
        return any(kind == each for each, _ in self.listeners.values())

    def store_step(
        self,
        before: list[Message],
        step: Step,
        after: float,
        guess: str = "",
        spent: list[float] | None = None,
    ) -> list[Event]:
        """Store a step of the engine as a cut, and return the events that report it.

        `before` is the live messages that the step started from. The other arguments are fields of `Cut`.
        """
        old, new = ({message.id: message for message in messages} for messages in (before, step.messages))
        versions = {id: new.get(id) for id in old | new if new.get(id) is not old.get(id)}
        if versions:
            self.apply(Cut(versions, step.reason, after, step.strategy, guess, spent))
        changed_ids = [id for id in versions if id in old and id in self.history.messages]
        ids_by_code = {
            "evicted": [id for id in changed_ids if id not in new],
            "shortened": [id for id in changed_ids if id in new],
        }
        return [
            Event("eviction", code, f"{len(ids)} {code}: {step.reason}", tuple(ids))
            for code, ids in ids_by_code.items()
            if ids
        ]

    @property
    def prefix(self) -> Prefix:
        """The live messages as a `Prefix`: the assumed request of a reply whose real request is unknown."""
        if self._prefix is None:
            self._prefix = Prefix(self.settings.tools, self.history.live)
        return self._prefix

    def engine(self, strategy: Strategy | None = None, can_wait: bool = False) -> Engine:
        """Return an engine with this state's settings and counts. With `can_wait` it may await a strategy."""
        return Engine(self.settings, self.sizes, self.calibration, strategy, can_wait, self.history.messages)

    def current_draft(self) -> Draft:
        """Return the conversation as it would be sent if nothing more were cut."""
        self.draft = self.engine().render(self.history.live, self.draft)[1]
        return self.draft

    def answered_draft(self, sent: Sent | None) -> tuple[Draft | None, int]:
        """Rebuild the request that a reply or an error answers, from the messages as they are now.

        Return its draft, and how many tokens larger that is than what was `sent`, because of edits since. The
        draft is None if the request cannot be rebuilt.
        """
        live = self.history.live
        if sent and live and live[-1].order > sent.after:
            live = [message for message in live if message.order <= sent.after or message.top_level]
        if not live:
            return None, 0
        draft = self.draft = self.engine().draft(live, self.draft)
        was_edited = sent and draft.prefix.hash() != sent.prefix
        if was_edited and sent != self.sent:  # `sent.used` may predate what other replies have taught
            return None, 0
        growth = self.calibration.used(draft.count) - sent.used if sent and was_edited else 0
        return draft, growth

    def tokens(self, message: Message) -> int:
        """Return the tokens of one message: its blocks, and the overhead that each message has."""
        sizes = (size_of(block, self.settings.estimator, self.sizes)[0] for block in message.blocks)
        return framing(message, self.settings) + sum(sizes)

    def emit(self, events: list[Event]) -> None:
        """Call the listeners of each event."""
        for event in events:
            for kind, listener in list(self.listeners.values()):
                if kind == event.kind:
                    listener(event)

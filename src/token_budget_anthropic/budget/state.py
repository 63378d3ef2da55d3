"""All that a budget knows, and the one function that changes it."""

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
        self.sent: Sent | None = None  # the last context, while it awaits its reply

        # What the user has given, which cannot be saved.
        self.strategy = strategy
        self.listeners: dict[object, tuple[Kind, Callable[[Event], object]]] = {}

        # These hold only while `fit` runs.
        self.fitting = False
        self.ending = 0  # how many messages at the end of the request the app is not expected to keep

        # The cache. All of it can be thrown away at any time.
        self.revision = 0  # goes up with each record
        self.draft: Draft | None = None  # the latest, for the next to build on
        self.followed: tuple[list[Message], list[Any]] = [], []  # the last list, as stored and as it came
        self.handed_out: tuple[int, Any, Any] = -1, None, None  # a revision, its context and its overflow
        self.copier = RequestCopier()
        self._prefix: Prefix | None = None  # of the live messages

    def apply(self, operation: Operation) -> None:
        """Every change passes through here."""
        history, prefix, self._prefix = self.history, self._prefix, None
        self.revision += 1
        match operation:
            case Message() if operation.id in history.messages:
                history.edit(operation)
            case Message():
                if prefix is not None and not (operation.top_level or history.since(operation.order)):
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
                if self.sent and history.newest < self.sent.after:
                    self.sent = self.sent._replace(after=NEVER)
                self.calibration = self.calibration._replace(cleared=0)
            case Cut():
                history.cut(operation)
                self.calibration = self.calibration._replace(cleared=0)
            case Undone(position):
                history.undo(position)
                self.calibration = self.calibration._replace(cleared=0)
            case Committed() if {cut.guess for cut in history.cuts} & self.lessons.doubtful():
                pass  # what was cut may soon have to come back
            case Committed():
                history.commit(operation)
                self.sizes, self.draft = self.live_sizes() if self.sizes else {}, None
            case Settings():
                self.calibration = self.calibration.carried_over(self.settings, operation)
                self.settings = operation
        if isinstance(operation, Learned | Settings):
            self.lessons = self.lessons.for_model(self.settings.asked_model)
            if self.settings.learned != (learned := self.lessons.learned()):
                self.settings = self.settings.taught(learned)

    def copy(self, with_cuts: bool = True) -> "State":
        """Return a state that goes its own way from here. It shares all that never changes."""
        state = copy(self)
        state.history, state.sizes = self.history.copy(with_cuts), self.sizes.copy()
        state.spending = self.spending.copy()
        state.revision, state._prefix = self.revision + 1, None
        self.copier = RequestCopier()  # the copy is the one that goes on, so it takes the old one
        return state

    def live_sizes(self) -> Sizes:
        digests = (block.digest for message in self.history.live for block in message.blocks)
        return {digest: self.sizes[digest] for digest in digests if digest in self.sizes}

    def listens_to(self, kind: Kind) -> bool:
        return any(kind == each for each, _ in self.listeners.values())

    def adopt(
        self,
        before: list[Message],
        step: Step,
        after: float,
        guess: str = "",
        spent: list[float] | None = None,
    ) -> list[Event]:
        """Apply the cut that turns these live messages into the step's. Return the events that tell of it."""
        old, new = ({message.id: message for message in messages} for messages in (before, step.messages))
        versions = {id: new.get(id) for id in old | new if new.get(id) is not old.get(id)}
        if versions:
            self.apply(Cut(versions, step.reason, after, step.strategy, guess, spent))
        changed = [id for id in versions if id in old and id in self.history.messages]
        kinds = {
            "evicted": [id for id in changed if id not in new],
            "shortened": [id for id in changed if id in new],
        }
        return [
            Event("eviction", code, f"{len(ids)} {code}: {step.reason}", tuple(ids))
            for code, ids in kinds.items()
            if ids
        ]

    @property
    def prefix(self) -> Prefix:
        """The live messages, as a reply that came with no context is taken to have seen them."""
        if self._prefix is None:
            self._prefix = Prefix(self.settings.tools, self.history.live)
        return self._prefix

    def engine(self, strategy: Strategy | None = None, can_wait: bool = False) -> Engine:
        return Engine(self.settings, self.sizes, self.calibration, strategy, can_wait, self.history.messages)

    def rendered(self) -> Draft:
        """Return the conversation as it would be sent if nothing more were cut."""
        self.draft = self.engine().render(self.history.live, self.draft)[1]
        return self.draft

    def answered_draft(self, sent: Sent | None) -> tuple[Draft | None, int]:
        """Return the request that is being answered, and the tokens that changes have since added to it."""
        live = self.history.live
        if sent and live and live[-1].order > sent.after:
            live = [message for message in live if message.order <= sent.after or message.top_level]
        if not live:
            return None, 0
        draft = self.draft = self.engine().draft(live, self.draft)
        changed = sent and draft.prefix.hash() != sent.prefix
        if changed and sent != self.sent:  # `sent.used` may predate what other replies have taught
            return None, 0
        return draft, self.calibration.used(draft.count) - sent.used if sent and changed else 0

    def tokens(self, message: Message) -> int:
        sizes = (size_of(block, self.settings.estimator, self.sizes)[0] for block in message.blocks)
        return framing(message, self.settings) + sum(sizes)

    def emit(self, events: list[Event]) -> None:
        for event in events:
            for kind, listener in list(self.listeners.values()):
                if kind == event.kind:
                    listener(event)

"""A budget's state, and the step from it to a context."""

from ..convert.turn import Turn
from ..core.buffer import Buffer
from ..core.errors import BudgetExceededError
from ..core.events import Event, Listeners
from ..core.units import starts_with
from ..core.window import Strategy
from ..counting.meter import Meter
from ..counting.setup import Setup
from ..counting.tally import Tally, framing
from ..engine.draft import Draft
from ..engine.fitter import Fitted, Fitter
from .context import Context
from .provenance import Chain, Sent, depends_on_prefix
from .watch import Watch


class Refusals:
    """What the API's refusals have shown about the model in use."""

    def __init__(
        self, window: int | None = None, reserve: int = 0, bytes: int | None = None, binds: bool = False
    ):
        self.window = window
        self.reserve = reserve
        self.bytes = bytes
        self.binds = binds


class Conversation:
    def __init__(self, setup: Setup, max_tokens: int | None, reserve: int, strategy: Strategy | None) -> None:
        self.setup = setup
        self.max_tokens = max_tokens
        self.reserve = reserve
        self.strategy = strategy
        self.listeners = Listeners()
        self.refusals = Refusals()
        self.clear()

    def clear(self) -> None:
        self.buffer: Buffer[Turn] = Buffer()
        self.meter = Meter()
        self.watch = Watch()
        self.chain = Chain()
        self.sent: Sent | None = None
        self.strategy_applied: str | None = None
        self.draft: Draft | None = None  # the latest, for the next to build on
        self._context: Context | None = None  # likewise
        self._outcome: Context | BudgetExceededError | None = None  # of `context`, while nothing has changed
        self._unstamped: list[Turn] = []
        self._revision = 0

    @property
    def limit(self) -> int:
        """The tokens that a request may take."""
        window = self.setup.window(self.max_tokens)
        return min(window, self.refusals.window or window) - max(self.reserve, self.refusals.reserve)

    def count(self, turn: Turn) -> int:
        return framing(turn, self.setup) + sum(
            self.setup.counter.price(block).tokens for block in turn.blocks
        )

    def stamp(self) -> None:
        """Note what imported replies were written for, while that still stands."""
        if self._unstamped:
            replies, self._unstamped = list(filter(depends_on_prefix, self._unstamped)), []
            if replies:
                self.chain.stamp(replies, self.buffer.live, self.setup)

    def changing(self) -> None:
        """Call before any change other than adding at the end."""
        self.stamp()
        self._outcome = None
        self._revision += 1

    def use(self, setup: Setup) -> None:
        self.changing()
        self.meter.resized(self.setup, setup)
        if self.setup.model_id is not None and setup.model != self.setup.model:
            self.refusals = Refusals()
        self.setup = setup

    def add(self, turn: Turn, is_reply: bool = False) -> None:
        """An assistant message belongs to the last context if it is a reply, or directly follows it."""
        buffer, sent = self.buffer, self.sent
        if turn.role.top_level:
            self.changing()
        if turn.side != "assistant":
            buffer.add(turn)
        elif sent and (is_reply or sent.since == buffer.added):
            if depends_on_prefix(turn):
                sent.stamp(turn)
            if sent.since < buffer.added:
                self.changing()
            buffer.insert(turn, sent.since)
            self.sent = None
        else:
            buffer.add(turn)
            self._unstamped.append(turn)
            self.sent = None
        self._outcome = None

    def anchor(self, tally: Tally, true: int) -> None:
        if self.meter.anchor(tally, true, self.limit):
            self.draft = None

    def fitter(self, strategy: Strategy | None = None, can_wait: bool = False) -> Fitter:
        self.stamp()
        binds, stale = self.setup.binds or self.refusals.binds, self.chain.first_stale
        return Fitter(
            self.setup, self.meter, self.limit, binds, stale, self.refusals.bytes, strategy, can_wait
        )

    def rendered(self) -> Draft:
        """Return the conversation as it would be sent if nothing more were cut."""
        self.draft = self.fitter().render(self.buffer.live, self.draft).draft
        return self.draft

    async def context(self, can_wait: bool) -> Context:
        events: list[Event] = []
        while self._outcome is None:
            live, revision = self.buffer.live[:] if self.strategy else self.buffer.live, self._revision
            try:
                fitted = await self.fitter(self.strategy, can_wait).fit(live, self.draft)
            except BudgetExceededError as error:
                self._outcome = error
                events.append(Event("overflow", "overflow", str(error), tuple(error.ids)))
                break
            # While a summariser was at work, the conversation may have been added to, or changed.
            if not fitted.steps or (revision == self._revision and starts_with(self.buffer.live, live)):
                added = self.buffer.live[len(live) :]
                events += self._adopt(fitted, added)
                if not added:
                    events += self._hand_out(fitted.draft)
        outcome = self._outcome
        for event in events:
            self.listeners.emit(event)
        if isinstance(outcome, BudgetExceededError):
            raise outcome.with_traceback(None)
        return outcome

    def _adopt(self, fitted: Fitted, added: list[Turn]) -> list[Event]:
        self.draft = fitted.draft
        events = []
        for step in fitted.steps:
            changes = self.buffer.keep(step.turns + added, step.reason)
            self.strategy_applied = step.strategy or self.strategy_applied
            self._revision += 1
            for action in ("evicted", "shortened"):
                if ids := tuple(change.id for change in changes if change.action == action):
                    events.append(Event("eviction", action, f"{len(ids)} {action}: {step.reason}", ids))
        return events

    def _hand_out(self, draft: Draft) -> list[Event]:
        used = self.meter.used(draft.tally)
        figures = (used, self.limit - used, self.strategy_applied)
        self._outcome = self._context = Context(
            draft, figures, self.buffer.evicted, self.count, self._context
        )
        self.sent = Sent(self.buffer.added, self.setup.model_id, used, draft, self.chain)
        return self.watch.context(used, self.limit)

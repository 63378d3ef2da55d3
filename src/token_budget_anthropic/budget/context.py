"""Building the context that `get_context` hands out, and turning it into a request."""

from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from itertools import islice
from typing import Any, NamedTuple, Self, cast

from ..core.errors import BudgetExceededError, Fault, InputError
from ..core.events import Event
from ..core.values import describe, plain
from ..engine.draft import Draft
from ..engine.engine import Step
from ..engine.limits import Limit
from ..engine.markers import with_markers
from ..formats.anthropic.assemble import Request, assemble
from ..formats.anthropic.conversion import parts_of
from ..formats.anthropic.view import MessageView
from ..formats.losses import check_leaving
from ..model.message import Message, order_of
from ..rules.repair import Repair, Violation
from ..specs import Specs, specs_or_default
from .features import spent_in_loop, unreachable_triggers, with_remaining
from .marking import is_resume, plan_markers
from .operations import NEVER, Learned, Sent
from .positions import paths_to_show
from .recovery.trial import begin_request, guessed_limit, loosen, should_test_limit_now
from .state import State


class _Figures(NamedTuple):
    used: int
    remaining: int
    strategy: str | None


class Context:
    """A snapshot of the conversation to send: valid, and within the budget. `get_context` returns one."""

    __slots__ = ("_copier", "_evicted", "_figures", "_repair", "_sent", "_tokens")

    def __init__(self, state: State, repair: Repair, sent: Sent) -> None:
        """:meta private:"""
        self._repair = repair
        self._figures = _Figures(sent.used, state.settings.limit - sent.used, state.history.strategy_applied)
        self._sent, self._evicted = sent, state.history.evicted
        self._copier, self._tokens = state.copier, state.tokens

    @property
    def messages(self) -> list[MessageView]:
        """The messages as they are sent, which may be repaired or shortened. System messages come first."""
        return [MessageView(m, self._tokens) for m in self._repair.system + self._repair.messages]

    @property
    def tokens_used(self) -> int:
        """The estimated input tokens of the request."""
        return self._figures.used

    @property
    def tokens_remaining(self) -> int:
        """The budget, less the reserve and `tokens_used`."""
        return self._figures.remaining

    @property
    def strategy_applied(self) -> str | None:
        """The name of the strategy that made the latest cut, or None if there has been none."""
        return self._figures.strategy

    @property
    def evicted(self) -> list[MessageView]:
        """Every stored message that is left out. `commit` empties it."""
        return [MessageView(message, self._tokens) for message in sorted(self._evicted, key=order_of)]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Context):
            return NotImplemented
        return (self._figures, self.messages, self.evicted) == (other._figures, other.messages, other.evicted)

    def __deepcopy__(self, _: object) -> Self:
        return self  # it never changes

    def __repr__(self) -> str:
        return f"<Context of {len(self._repair.messages)} messages, {self.tokens_used} tokens>"


def repair_of(context: Context) -> Repair:
    """Return what a context was made from, for the library's own use."""
    return context._repair


def sent_as(context: Context | None, state: State) -> Sent | None:
    """Return the request that a `context=` argument names. By default it is the last one handed out."""
    if not isinstance(context, Context | None):
        raise InputError(f"must be what get_context returned, not {describe(context)}", "context")
    return context._sent if context else state.sent


def to_anthropic_messages(source: Context | Iterable[Any], *, specs: Specs | None = None) -> Request:
    """Return the `system` and `messages` arguments of a request, as a new dict that you may change.

    `source` is a context, or a list of messages or dicts. A list is only converted: it is not repaired, and
    it is not cut to fit.
    """
    if isinstance(source, Context):
        repair = source._repair
        if "converted" in repair.traits and not repair.settings.is_request:
            for message in repair.system + repair.messages:
                check_leaving(message.wire, message.label.metadata, "anthropic", message.id)
        request = assemble(((m.role, plain(m.wire), m.hints) for m in repair.system), repair.specs)
        request["messages"] = source._copier.copy(repair.messages)
        return request
    specs = specs_or_default(specs)
    return assemble(parts_of(listed(source), specs), specs)


def listed(messages: Any) -> Iterable[Any]:
    """Return `messages` if it is a list or the like. Otherwise raise `InputError`."""
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise InputError(f"must be a context or a list of messages, not {describe(messages)}", "messages")
    return messages


NEARLY_FULL = 0.8  # the share of the budget at which a warning is given
_MOST_STRATEGY_RUNS = 3  # in one call; after that the default cut is made, which never waits


async def next_context(state: State, can_wait: bool, restore: Callable[[], object] | None = None) -> Context:
    """Cut and repair the conversation, and return its context. If nothing changed, repeat the outcome.

    While a summariser is at work, other tasks may change the budget. `restore` is called if they have.
    """
    state.spending.check(state.settings)
    if is_resume(state):
        return _repeat_last_request(state)
    begin_request(state)
    events: list[Event] = []
    revision, context, error = state.last_outcome
    tries = 0
    while revision != state.revision:
        if "no_thinking_from" in state.settings.learned:
            events += _drop_refused_thinking(state)
        revision_before, settings = state.revision, state.settings
        live = state.history.live[:]
        after = _order_to_undo_at(state)
        strategy = state.strategy if tries < _MOST_STRATEGY_RUNS else None
        tries += 1
        try:
            steps, draft = await state.engine(strategy, can_wait).prepare(live, state.draft)
        except BudgetExceededError as overflow:
            if loosen(state):
                continue
            overflow.name_messages(paths_to_show(state, overflow.ids))
            revision, error = state.revision, overflow
            events.append(Event("overflow", "overflow", str(error), tuple(error.ids)))
            break
        is_unchanged = state.revision == revision_before
        if is_unchanged and steps and should_test_limit_now(state, draft.given) and loosen(state):
            continue
        if is_unchanged or (state.settings is settings and _only_added_to(live, state.history.live)):
            state.draft = draft
            events += _store_steps(state, live, steps, after)
        if is_unchanged:
            context, error = _issue_context(state, draft, context, events), None
            revision = state.revision
        elif restore:
            restore()
    state.last_outcome = revision, context, error
    state.emit(events)
    if error:
        raise error.with_traceback(None)
    return cast(Context, context)


def _repeat_last_request(state: State) -> Context:
    """Return the context for a request that resumes a reply.

    The API resumes a reply only behind the very same history, so nothing is cut or brought back.
    """
    draft = state.draft = state.engine().draft(state.history.live, state.draft)
    draft.repair.raise_if_unrepaired()
    _, last_context, _ = state.last_outcome
    return _issue_context(state, draft, last_context, events=[])


def without_refused_thinking(state: State) -> list[Message]:
    """Return the live messages, without their thinking from the first whose thinking was rejected."""
    first = state.settings.learned.get("no_thinking_from", NEVER)
    return [
        message.without_thinking() if message.order >= first else message for message in state.history.live
    ]


def _drop_refused_thinking(state: State) -> list[Event]:
    """Store the removal of rejected thinking as a cut, so that it stays out, and return its events.

    The cut gets the earliest `after` that it can have, so that as few rewinds as possible undo it.
    """
    history = state.history
    step = Step(without_refused_thinking(state), "the API rejected the request's thinking [stale-thinking]")
    changed = [old.order for old, new in zip(history.live, step.messages, strict=True) if old is not new]
    after = max([-1, *changed, *(cut.after for cut in history.cuts)])
    events = state.store_step(history.live, step, after)
    return events + _left_out_warnings(events, "thinking is left out, because the server rejected it")


def _store_steps(state: State, live: list[Message], steps: list[Step], after: float) -> list[Event]:
    """Store each step as a cut. If a limit that an error taught was the reason, warn of that."""
    events: list[Event] = []
    learned = _exceeded_learned_limit(state, live) if steps else None
    guess = guessed_limit(state.lessons)
    for step in steps:
        spent = spent_in_loop(state, live, step.messages)
        events += state.store_step(live, step, after, guess=guess if learned else "", spent=spent)
        live = step.messages
    if not learned:
        return events
    is_retested = any(each["name"] == guess and not each.get("lasting") for each in state.lessons.applied())
    source = "was guessed from an error, and will be tested again" if is_retested else "the server has stated"
    return events + _left_out_warnings(events, f"content is left out to meet {learned}, which {source}")


def _exceeded_learned_limit(state: State, live: list[Message]) -> Limit | None:
    """Return the limit that these messages exceed, if it is one that was learned from an error."""
    settings = state.settings
    others = [settings.learned[name] for name in ("request_bytes", "media_limit") if name in settings.learned]
    if not (settings.limit_is_learned or others):
        return None
    engine = state.engine()
    limit, _ = engine.excess(engine.draft(live)) or (None, 0)
    if limit and limit.unit == "tokens" and not settings.limit_is_learned:
        return None
    return limit if limit and (limit.unit == "tokens" or limit.most in others) else None


def _left_out_warnings(evictions: list[Event], why: str) -> list[Event]:
    ids = tuple({id: None for event in evictions for id in event.ids})
    return [Event("warning", "left_out", f"in {len(ids)} of the messages, {why}", ids)] if ids else []


def _order_to_undo_at(state: State) -> float:
    """Return the order of the message with whose removal a cut that is made now is undone.

    In an app's list, that is the last one that will be kept as it is. A prefill will not be.
    """
    if not state.fitting:
        return state.history.newest
    kept = islice(reversed(state.history.messages.values()), state.ending, None)
    return next((message.order for message in kept if message.side != "assistant"), -1)


def _only_added_to(before: list[Message], now: list[Message]) -> bool:
    """Tell whether messages were only appended. The system prompt may differ, since no cut touches it."""
    before, now = ([message for message in each if not message.top_level] for each in (before, now))
    return now[: len(before)] == before


def _issue_context(state: State, draft: Draft, earlier: Context | None, events: list[Event]) -> Context:
    """Place the cache markers, store the request as sent, and return its context. Append to `events`."""
    used, prefix = state.calibration.used(draft.count), draft.prefix
    if not (state.caching.last or state.caching.pending):
        events += unreachable_triggers(state.settings)
    places = plan_markers(state, draft)
    repair = with_markers(draft.repair, places) if places else copy(draft.repair)
    repair.options = with_remaining(state, repair.options)
    # The app joins a resumed reply to the part that the request ends with.
    is_joined = state.settings.resumes and draft.messages[-1].side == "assistant"
    messages_before_reply = len(draft.messages) - 1 if is_joined else len(draft.messages)
    sent = Sent(
        after=state.history.newest,
        model=state.settings.model_id,
        used=used,
        prefix=prefix.hash(messages_before_reply),
        sources=prefix.source_digests(),
        marked=bool(places),
    )
    state.apply(sent)
    if (full := used >= NEARLY_FULL * state.settings.limit) != state.lessons.full:
        state.apply(Learned(state.lessons._replace(full=full)))
        if full:
            text = f"the conversation takes {used:,} of {state.settings.limit:,} tokens"
            events.append(Event("warning", "nearly_full", text))
    if repair.violations and (state.listens_to("mend") or state.settings.learned):
        events += _new_repairs(state, repair, repair_of(earlier).violations if earlier else [])
    return Context(state, repair, sent)


def _new_repairs(state: State, repair: Repair, earlier: list[Violation]) -> list[Event]:
    """Return an event for each violation that the last request did not have, and warn of what is left out.

    An event gives the rule and the place. The problem may quote the conversation, so it is left to `explain`.
    """
    known_rules = {(v.rule, v.id) for v in earlier}
    known_problems = {(v.id, v.problem) for v in earlier}
    repaired = {(v.rule, v.id): v for v in repair.violations if (v.rule, v.id) not in known_rules}
    rejected = {  # these problems quote nothing
        (v.id, v.problem): v
        for v in repair.violations
        if v.rule == "refused" and (v.id, v.problem) not in known_problems
    }

    def located(violations: Collection[Violation]) -> list[tuple[str, Fault]]:
        """Return each violation's message id, and its fault with the path to show."""
        faults = [violation.fault(repair.specs) for violation in violations]
        paths = paths_to_show(state, [fault.path for fault in faults])
        return [(v.id, f._replace(path=path)) for v, f, path in zip(violations, faults, paths, strict=True)]

    return [
        Event("mend", fault.rule, f"{fault.path} broke the rule {fault.rule}, and was repaired", (id,))
        for id, fault in located(repaired.values())
    ] + [
        Event("warning", "left_out", f"{fault.path} {fault.problem}; that is left out", (id,))
        for id, fault in located(rejected.values())
    ]

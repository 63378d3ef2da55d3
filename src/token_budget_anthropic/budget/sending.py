"""The step from a budget's state to a context."""

from collections.abc import Callable
from itertools import islice
from typing import cast

from ..core.errors import BudgetExceededError
from ..core.events import Event
from ..engine.draft import Draft
from ..model.message import Message
from ..rules.mending import Finding, Mending
from .context import Context, mending_of
from .operations import Learned, Sent
from .state import State

NEARLY_FULL = 0.8
_TRIES = 3  # of the user's strategy in one call; then the default cut is made, which never waits


async def next_context(state: State, can_wait: bool, restore: Callable[[], object] | None = None) -> Context:
    """Run the engine and store its steps. If nothing has changed, give the same outcome again.

    While a summariser is at work, other tasks may change the budget. `restore` is called if they have.
    """
    state.spending.check(state.settings)
    events: list[Event] = []
    revision, context, error = state.handed_out
    tries = 0
    while revision != state.revision:
        started, settings, live, after = state.revision, state.settings, state.history.live[:], _date(state)
        strategy, tries = state.strategy if tries < _TRIES else None, tries + 1
        try:
            steps, draft = await state.engine(strategy, can_wait).prepare(live, state.draft)
        except BudgetExceededError as overflow:
            revision, error = state.revision, overflow
            events.append(Event("overflow", "overflow", str(error), tuple(error.ids)))
            break
        undisturbed = state.revision == started
        if undisturbed or (state.settings is settings and _only_added_to(live, state.history.live)):
            state.draft = draft
            for step in steps:
                events += state.adopt(live, step, after)
                live = step.messages
        if undisturbed:
            context, error = _hand_out(state, draft, context, events), None
            revision = state.revision
        elif restore:
            restore()
    state.handed_out = revision, context, error
    state.emit(events)
    if error:
        raise error.with_traceback(None)
    return cast(Context, context)


def _date(state: State) -> float:
    """Return the order of the message with whose removal a cut that is made now is undone.

    In an app's list, that is the last one that will be kept as it is. A prefill will not be.
    """
    if not state.fitting:
        return state.history.newest
    kept = islice(reversed(state.history.messages.values()), state.ending, None)
    return next((message.order for message in kept if message.side != "assistant"), -1)


def _only_added_to(before: list[Message], now: list[Message]) -> bool:
    """No cut touches the system prompt, so that may have changed."""
    before, now = ([message for message in each if not message.top_level] for each in (before, now))
    return now[: len(before)] == before


def _hand_out(state: State, draft: Draft, earlier: Context | None, events: list[Event]) -> Context:
    used, prefix = state.calibration.used(draft.count), draft.prefix
    sent = Sent(state.history.newest, state.settings.model_id, used, prefix.hash(), prefix.source_digests())
    state.apply(sent)
    if (full := used >= NEARLY_FULL * state.settings.limit) != state.lessons.full:
        state.apply(Learned(state.lessons._replace(full=full)))
        if full:
            told = f"the conversation takes {used:,} of {state.settings.limit:,} tokens"
            events.append(Event("warning", "nearly_full", told))
    if draft.mending.findings and state.listens_to("mend"):
        events += _new_mends(draft.mending, mending_of(earlier).findings if earlier else [])
    return Context(state, draft.mending, sent)


def _new_mends(mending: Mending, earlier: list[Finding]) -> list[Event]:
    """Tell the rule and the place. The problem may quote the conversation, so only `explain` tells that."""
    old = {(finding.rule, finding.id) for finding in earlier}
    faults = {(f.rule, f.id): f.fault(mending.specs) for f in mending.findings if (f.rule, f.id) not in old}
    return [
        Event("mend", fault.rule, f"{fault.path} broke the rule {fault.rule}, and was mended", (id,))
        for (_, id), fault in faults.items()
    ]

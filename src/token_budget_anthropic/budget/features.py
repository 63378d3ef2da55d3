"""The API's own features that a cut interferes with: task budgets, and trimming on the server."""

from itertools import pairwise

from ..core.events import Event
from ..core.values import Json, dig, put
from ..counting.settings import Settings
from ..model.message import Message
from ..specs.blocks import path
from .state import State


def spent_in_loop(state: State, before: list[Message], after: list[Message]) -> list[float] | None:
    """Return where the current tool loop starts and the tokens that it has spent, to store as `Cut.spent`.

    `before` and `after` are the messages on each side of a cut. The server works out what is left of a task
    budget from the history, so a cut would reset its countdown. Return None if this cut does not.
    """
    if _task_budget(state.settings) is None:
        return None
    last_reply = max((message.order for message in before if message.side == "assistant"), default=-1)
    if all(message.order > last_reply for message in {*before} ^ {*after}):
        return None  # it only shortens what has never been sent
    start = _start_of_loop(state)
    seen = [message for message in state.history.since(start) if message.order <= last_reply]
    new = [message for message in after if message.order > max(last_reply, start) and not message.note]
    return [start, sum(map(state.tokens, seen + new))] if seen else None


def with_remaining(state: State, options: Json) -> Json:
    """Return a request's options with what its task budget had left at the last cut of this tool loop."""
    budget = _task_budget(state.settings)
    spent = budget and next((cut.spent for cut in reversed(state.history.cuts) if cut.spent), None)
    if not budget or not spent:
        return options
    loop_start, tokens = spent
    if loop_start != _start_of_loop(state):
        return options
    remaining = max(budget["total"] - int(tokens), 0)
    return put(options, path(state.settings.specs.api["task_budget"]), {**budget, "remaining": remaining})


def unreachable_triggers(settings: Settings) -> list[Event]:
    """Warn of each edit that the server makes only at a size that the user's budget does not allow."""
    edit_spec, events = settings.specs.api["server_edits"], []
    edits = dig(settings.options, path(edit_spec["path"]))
    for edit in edits if type(edits) is list and settings.max_tokens else ():
        kind, trigger = str(dig(edit, ("type",))), dig(edit, ("trigger",))
        tokens = dig(trigger, ("value",)) if trigger else edit_spec["default_triggers"].get(kind)
        in_tokens = not trigger or dig(trigger, ("type",)) == edit_spec["in_tokens"]
        if in_tokens and type(tokens) is int and tokens >= settings.limit:
            problem = (
                f"the server runs {kind:.40} at {tokens:,} input tokens, but the budget allows "
                f"{settings.limit:,}, so it will never run; lower its trigger, or raise `max_tokens`"
            )
            events.append(Event("warning", "trigger_above_budget", problem))
    return events


def _task_budget(settings: Settings) -> Json | None:
    """Return the request's task budget, unless the app keeps the count itself."""
    budget = dig(settings.options, path(settings.specs.api["task_budget"]))
    return budget if type(dig(budget, ("total",))) is int and budget.get("remaining") is None else None


def _start_of_loop(state: State) -> float:
    """Return the order of the last message with which the user, and not a tool, has answered a reply."""
    messages = state.history.messages.values()
    for message, before in pairwise(reversed(messages)):
        if message.side == "user" and before.side == "assistant" and not message.has_results:
            return message.order
    return next((message.order for message in messages if not message.top_level), -1)

"""Storing a reply, and learning from it the true size of its request."""

from typing import Any

from ..core.events import Event
from ..counting.calibration import Calibration, is_believable, reply_sizes
from ..counting.count import Count, Sizes
from ..counting.settings import Settings
from ..engine.draft import Draft
from ..formats.anthropic.reply import ParsedReply, read_reply
from ..model.message import NO_HINTS, Label, Message
from . import editing
from .lessons import Lessons
from .operations import Cut, Learned, Sent
from .spending import ReplyView, bill_of
from .state import State

MISSES = 3  # replies in a row that miss the cache, before a warning
_ADVICE = "send cache markers (`cache=True` places them), and keep the tools and the system prompt the same"
_CACHE_MISS = Event("warning", "cache_miss", f"{MISSES} replies in a row missed the prompt cache; {_ADVICE}")


def store_reply(state: State, sent: Sent | None, response: Any, first_usage: Any = None) -> ReplyView:
    """All that can fail comes first, so that a failure leaves the budget as it was."""
    reply = read_reply(response, state.settings.specs, first_usage)
    bill = bill_of(reply, state.settings)
    if sent and sent.model != state.settings.model_id:  # the user has changed it since
        reply = reply._replace(model=None, prompt=0, output=0, whole=0)
    settings = _served_by(reply.model, state.settings)
    label = Label(editing.free_id(state, reply.blocks), settings.specs.sent_roles["assistant"].name)
    message = Message(label, reply.blocks, NO_HINTS, settings.specs, editing.place_of_reply(state, sent))
    calibration, sizes = _sizes_taught(state, settings, reply, message, sent)

    if settings is not state.settings:
        state.apply(settings)
    lessons, events = _watch_cache(state.lessons, reply, settings)
    state.apply(Learned(lessons.settled(reply.prompt), calibration, sizes, bill=bill))
    message = editing.add(state, message, sent)
    if message.has_signed_restart:
        earlier = [m for m in state.history.live if m.order < message.order]
        versions = {m.id: None for m in earlier if not (m.label.pinned or m.top_level)}
        reason = "the API's signed summary stands for it"
        state.apply(Cut({**versions, message.id: message}, reason, state.history.newest))
    if state.listens_to("usage"):
        usage = bill()
        told = f"{usage.total_input_tokens:,} tokens in, {usage.output_tokens:,} out"
        events.append(Event("usage", "usage", told, (message.id,), usage))
    state.emit(events)
    return ReplyView(message, state.tokens, bill, reply.stop_reason)


def answered_draft(state: State, sent: Sent | None, settings: Settings) -> tuple[Draft | None, int]:
    """Return the request that is being answered, and the tokens that changes have since added to it."""
    live = state.history.live
    if sent and live and live[-1].order > sent.after:
        live = [message for message in live if message.order <= sent.after or message.top_level]
    if not live:
        return None, 0
    draft = state.draft = state.engine().draft(live, state.draft)
    changed = sent and draft.prefix.hash() != sent.prefix
    if changed and sent != state.sent:  # `sent.used` may predate what other replies have taught
        return None, 0
    growth = state.calibration.used(draft.count) - sent.used if sent and changed else 0
    return draft if settings is state.settings else Draft(live, settings, state.sizes), growth


def _sizes_taught(
    state: State, settings: Settings, reply: ParsedReply, message: Message, sent: Sent | None
) -> tuple[Calibration | None, Sizes]:
    true = (reply.whole or reply.prompt) and (reply.whole or reply.prompt) + reply.cleared
    draft, growth = answered_draft(state, sent, settings) if true or reply.output else (None, 0)
    if not draft:
        return None, {}
    sizes = reply_sizes(message, reply, settings.estimator, state.sizes) if reply.output else {}
    if not true:
        return None, sizes
    count = draft.count
    if reply.whole:
        count = Count(settings, state.sizes, [*draft.system, *draft.messages, message])
    if not is_believable(true + growth, count) or reply.prompt == state.lessons.last_prompt > 0:
        return None, {}  # a proxy's made-up figures are too low, or never change
    calibration = state.calibration
    if settings is not state.settings:
        calibration = calibration.carried_over(state.settings, settings)
    calibration, corrected = calibration.corrected(count, true + growth, state.settings.limit)
    return calibration._replace(cleared=reply.cleared), sizes | corrected


def _served_by(model: str | None, settings: Settings) -> Settings:
    """A reply names its model without the platform, so the user's id stays while it means the same."""
    name = settings.specs.models.find(model).name
    if model is None or (settings.model_id and name in ("", settings.model.name)):
        return settings
    platform = settings.model.platform
    return settings.changed(model=model, platform=platform.name if platform.mark else settings.platform)


def _watch_cache(lessons: Lessons, reply: ParsedReply, settings: Settings) -> tuple[Lessons, list[Event]]:
    """A reply misses if it read from the cache less than half of the request before it."""
    if not reply.prompt:
        return lessons, []
    missed = lessons.last_prompt >= settings.model.cache_minimum and reply.cached < lessons.last_prompt / 2
    lessons = lessons._replace(misses=lessons.misses + 1 if missed else 0, last_prompt=reply.prompt)
    return lessons, [_CACHE_MISS] if lessons.misses == MISSES else []

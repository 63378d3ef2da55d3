"""Storing a reply, and learning from it the true size of its request."""

from typing import Any

from ..core.events import Event
from ..counting.calibration import Calibration, reply_sizes
from ..counting.count import Count, Sizes
from ..counting.plausibility import is_believable, reported_size
from ..counting.settings import Settings
from ..engine.draft import Draft
from ..formats.anthropic.errors import read_rejection
from ..formats.anthropic.reply import ParsedReply, read_reply
from ..model.message import NO_HINTS, Label, Message
from . import editing
from .lessons import Lessons
from .marking import cause_of_misses, settle
from .operations import Cut, Learned, Sent
from .recovery.retry import learn_from_rejection
from .recovery.trial import accept
from .spending import ReplyView, bill_of
from .state import State

MISSES = 3  # replies in a row that miss the cache, before a warning


def store_reply(state: State, sent: Sent | None, response: Any, first_usage: Any = None) -> ReplyView:
    """Add the reply to `sent` to the state, bill it, and learn from its `usage` and its stop reason.

    All that can fail comes first, so that a failure leaves the budget as it was.
    """
    reply = read_reply(response, state.settings.specs, first_usage)
    bill = bill_of(reply, state.settings)
    if (
        sent and sent.model != state.settings.model_id
    ):  # the user has switched models, so its sizes do not apply
        reply = reply._replace(model=None, prompt=0, output=0, whole=0)
    settings = _settings_for_served_model(reply.model, state.settings)
    label = Label(editing.free_id(state, reply.blocks), settings.specs.sent_roles["assistant"].name)
    message = Message(label, reply.blocks, NO_HINTS, settings.specs, editing.order_for_reply(state, sent))
    calibration, sizes, size = _sizes_from_usage(state, settings, reply, message, sent)

    _learn_from_outcome(state, sent, reply, size)
    if settings is not state.settings:
        _apply_served_model(state, settings)
    lessons, events = _with_cache_misses(state, reply)
    if sent == state.sent:  # see whether that request's cache markers paid
        settle(state, reply)
    state.apply(Learned(lessons, calibration, sizes, bill=bill))
    message = editing.add(state, message, sent)
    if message.has_signed_restart:
        earlier = [m for m in state.history.live if m.order < message.order]
        versions = {m.id: None for m in earlier if not (m.label.pinned or m.top_level)}
        reason = "the API's signed summary stands for it"
        state.apply(Cut({**versions, message.id: message}, reason, state.history.newest))
    if state.listens_to("usage"):
        usage = bill()
        text = f"{usage.total_input_tokens:,} tokens in, {usage.output_tokens:,} out"
        events.append(Event("usage", "usage", text, (message.id,), usage))
    state.emit(events)
    return ReplyView(message, state.tokens, bill, reply.stop_reason)


def _learn_from_outcome(state: State, sent: Sent | None, reply: ParsedReply, size: int) -> None:
    """Note that a request of `size` tokens was accepted, and whether the reply stopped at a full window."""
    specs = state.settings.specs
    stop = read_rejection(specs, reply.stop_reason) if reply.stop_reason in specs.cut_short else None
    hit_limit = stop and stop.limits
    if reply.blocks or not hit_limit:
        accept(state, size or (sent.used if sent else 0))
    if stop and hit_limit:
        learn_from_rejection(state, sent, stop)


def _apply_served_model(state: State, settings: Settings) -> None:
    """Switch to the model that a reply names, such as the one behind an ARN, and keep what errors taught.

    A change of model normally drops those lessons, so they belong to no model while the settings change.
    """
    lessons_model = state.lessons.model and settings.asked_model
    state.apply(Learned(state.lessons._replace(model="")))
    state.apply(settings)
    state.apply(Learned(state.lessons._replace(model=lessons_model)))


def _sizes_from_usage(
    state: State, settings: Settings, reply: ParsedReply, message: Message, sent: Sent | None
) -> tuple[Calibration | None, Sizes, int]:
    """Return the calibration, the block sizes and the request's tokens that a reply's `usage` shows.

    The calibration is None if it does not change. The tokens are 0 if they are unknown or not believable.
    """
    reported = reply.whole or reply.prompt
    draft, growth = state.answered_draft(sent) if reported or reply.output else (None, 0)
    if not draft:
        return None, {}, 0
    sizes = reply_sizes(message, reply, settings.estimator, state.sizes) if reply.output else {}
    if not reported:
        return None, sizes, 0
    calibration, count = state.calibration, draft.count
    if settings is not state.settings:
        calibration = calibration.carried_over(state.settings, settings)
        count = Draft(draft.given, settings.with_learned(state.settings.learned), state.sizes).count
    if reply.whole:
        count = Count(settings, state.sizes, [*draft.system, *draft.messages, message])
    expected = calibration.used(count)
    unsent = reply.cleared + growth  # in our count, but cleared by the server or added by an edit since
    last_prompt = state.lessons.last_prompt
    size = reported_size(reply, expected - growth, settings.tools is not None)
    is_repeated = reply.prompt == last_prompt > 0  # a server may report the same figure for every request
    if is_repeated or not is_believable(size + unsent, last_prompt, count, calibration):
        return calibration._replace(doubted=size + unsent, expected=expected), {}, 0
    calibration, corrected = calibration.corrected(count, size + unsent, state.settings.limit)
    return calibration._replace(cleared=reply.cleared), sizes | corrected, 0 if reply.whole else size


def _settings_for_served_model(model: str | None, settings: Settings) -> Settings:
    """Return the settings for the model that a reply names.

    A reply names it without the platform, so the user's id stays as long as it means the same model.
    """
    name = settings.specs.models.find(model).name
    if model is None or (settings.model_id and name in ("", settings.model.name)):
        return settings
    platform = settings.model.platform
    return settings.changed(model=model, platform=platform.name if platform.mark else settings.platform)


def _with_cache_misses(state: State, reply: ParsedReply) -> tuple[Lessons, list[Event]]:
    """Return the lessons with this reply counted as a cache hit or miss, and a warning if one is due.

    A reply misses if it read from the cache less than half of the request before it.
    """
    lessons, settings = state.lessons, state.settings
    if not reply.prompt:
        return lessons, []
    missed = lessons.last_prompt >= settings.model.cache_minimum and reply.cached < lessons.last_prompt / 2
    lessons = lessons._replace(misses=lessons.misses + 1 if missed else 0, last_prompt=reply.prompt)
    if lessons.misses != MISSES:
        return lessons, []
    text = f"{MISSES} replies in a row missed the prompt cache: {cause_of_misses(state)}"
    return lessons, [Event("warning", "cache_miss", text)]

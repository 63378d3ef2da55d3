"""Deciding how much of a request to write to the prompt cache: only what is likely to be read.

Two things are. One is a prefix that has been sent before, such as the tools or a fixed system block. The
other is the history of a conversation that continues, unless what stands before it keeps changing. Either is
marked only while that pays; see `payoff.py`.
"""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from itertools import takewhile
from time import time
from typing import NamedTuple

from ..core.values import dig, digest, omit
from ..counting.settings import Settings
from ..engine.draft import Draft
from ..engine.markers import (
    START,
    SYSTEM,
    TOOLS,
    Place,
    blocks_of,
    choose_places,
    end_of,
    end_of_history,
    lasts_an_hour,
    own_markers,
    places_in,
)
from ..formats.anthropic.reply import ParsedReply
from ..model.block import Block
from ..model.frozen import memoized
from ..model.message import Message
from .payoff import FIVE_MINUTES, ONE_HOUR, CacheUse, LastRequest, Payoff, Pending
from .state import State

# While a log is replayed, its times stand in for the clock.
replayed_time: ContextVar[float | None] = ContextVar("replayed_time", default=None)

_HASH_LENGTH = 6  # characters
_MOST_SYSTEM_BLOCKS = 8  # of which the prefixes are remembered, besides the whole system prompt
_KEEPS_CHANGING = 2  # requests in a row with new tools or a new system prompt; the first request is one


class _Prefix(NamedTuple):
    """The start of a request, up to the end of the tools or of one block."""

    end: Place | None  # None if no marker can stand there
    hash: str
    name: str = ""  # of the part that it adds, if that is a part of the tools or the system prompt


def plan_markers(state: State, draft: Draft) -> list[Place]:
    """Return the places for our cache markers, and store what `settle` needs to learn from the reply.

    Two places matter: the `end` of the history, and the end of the longest prefix that earlier requests have
    `repeated`. Each is marked only if its writes are likely to be read.
    """
    settings, repair, caching = state.settings, draft.repair, state.caching
    if not (settings.cache or settings.is_request):
        return []
    if is_resume(state):
        return caching.last.places if caching.last and settings.places_markers else []

    prefixes, last = _prompt_prefixes(draft), caching.last
    prompt = prefixes[-1].hash
    is_known = prompt in caching.recent or (last is not None and last.prompt == prompt)
    changes = 0 if is_known else min(last.changes + 1 if last else 1, _KEEPS_CHANGING)
    changed = "" if is_known else next(each.name for each in prefixes if each.hash not in caching.recent)

    apps_markers = own_markers(repair)
    apps_last_marker = max(apps_markers, default=START)
    is_long = lasts_an_hour(repair, apps_markers)
    lifetime = ONE_HOUR if is_long else FIVE_MINUTES

    end = _end_to_mark(state, draft) if changes < _KEEPS_CHANGING and settings.places_markers else None
    if end and not caching.pays_for_history(_tokens_between(draft, apps_last_marker, end), lifetime):
        end = None
    may_be_standalone = not last or not (end or last.payoff.is_established)
    if may_be_standalone and settings.places_markers and not settings.compacts:
        prefixes += _message_prefixes(draft, prompt)
    paying_counts = (  # how many prefixes a marker would cover, for each one that pays, longest first
        count
        for count, each in reversed([*enumerate(prefixes, 1)])
        if each.end
        and caching.pays_for_prefix(each.hash, _tokens_between(draft, apps_last_marker, each.end), lifetime)
    )
    marked = next(paying_counts, 0) if settings.places_markers and not _is_too_short(draft) else 0
    repeated = prefixes[marked - 1].end if marked else None

    if settings.warms_cache and settings.places_markers and apps_last_marker == START:
        shared_with_later = max((each.end for each in prefixes if each.end), default=None)
        places = choose_places(repair, None, shared_with_later)
        prefix_share = history_share = 0.0
    else:
        places = choose_places(repair, end, repeated)
        prefix_share = _share(draft, apps_last_marker, repeated) if repeated in places else 0
        history_share = _share(draft, max(apps_last_marker, repeated or START), end) if end in places else 0
    request = LastRequest(last.payoff if last else Payoff(), prompt, changes, places)
    pending = Pending(
        request=request,
        prefixes=[each.hash for each in prefixes],
        marked=marked if prefix_share else 0,
        prefix_share=prefix_share,
        history_share=history_share,
        changed=changed,
        lasts_an_hour=is_long,
    )
    state.apply(caching._replace(pending=pending))
    return places


def settle(state: State, reply: ParsedReply | None = None) -> None:
    """Make the pending request the last one, and learn from its reply whether our writes were read."""
    settings, use = state.settings, CacheUse()
    if reply and reply.prompt and reply.output:  # else `usage` is absent, or sums several passes
        written = dig(reply.usage, (settings.specs.api["cache"]["written"],))
        use = CacheUse(
            total=reply.prompt, read=reply.cached, written=max(written, 0) if type(written) is int else 0
        )
    if state.caching.pending:
        now = time() if (logged := replayed_time.get()) is None else logged
        state.apply(state.caching.settled(use, int(now // 60)))


def cause_of_misses(state: State) -> str:
    """Say why the cache is being missed, for a warning. Call it before `settle`."""
    pending = state.caching.pending
    if pending and pending.changed:
        return f"{pending.changed} changed each time; put what changes at the end of the last message"
    if state.settings.cache and not state.settings.places_markers:
        return "this server or model takes no cache markers"
    if state.settings.cache:
        return 'the cause may be pauses (see `cache="1h"`), or a change to old messages or to `tool_choice`'
    return "send cache markers (`cache=True` places them), and keep the tools and the system prompt the same"


def is_resume(state: State) -> bool:
    """Tell whether the request must repeat the one before it, and that one is known."""
    return state.settings.resumes and state.caching.last is not None


def _end_to_mark(state: State, draft: Draft) -> Place | None:
    """Return the end of the history that the next request will repeat, if one is likely to come."""
    settings, messages, ending = state.settings, draft.messages, state.ending
    is_continued = state.caching.last or (state.spending.replies and not settings.is_request)
    if settings.warms_cache or not (is_continued or _has_history(messages)):
        return None
    if settings.compacts:  # the history is about to be replaced, so it is only worth reading
        if draft.count.read()[0] > (settings.max_tokens or settings.window):
            return None  # the last request was cut, and this one is not
        ending += 1 + sum(1 for _ in takewhile(lambda m: m.side != "assistant", reversed(messages)))
    return end_of_history(draft.repair, ending)


def _is_too_short(draft: Draft) -> bool:
    """Tell whether the request is too short to be cached.

    The API caches nothing under a minimum. Half of it leaves a margin for the estimate.
    """
    return draft.count.read()[0] < draft.settings.model.cache_minimum / 2


def _has_history(messages: list[Message]) -> bool:
    """Tell whether these messages come from earlier requests.

    Calls or thinking show that there were earlier requests, where a few examples of answers do not.
    """
    return any(block.spec.link or block.spec.bound for message in messages for block in message.blocks)


def _prompt_prefixes(draft: Draft) -> list[_Prefix]:
    """Return the prefixes that end with the tools, and with each block of the system prompt."""
    repair, ignored = draft.repair, draft.settings.specs.api["cache"]["ignored_line"]
    prefixes = [_Prefix(end_of(repair, TOOLS), _hash_of_cached_tools(draft.settings), "the tools")]
    places, blocks = places_in(repair, SYSTEM), blocks_of(repair, SYSTEM)
    for at, block in enumerate(blocks):
        text = block.text or ""
        if not (text.startswith(ignored) and "\n" not in text.strip()):
            name = "the system prompt" if len(blocks) == 1 else f"the system prompt (system[{at}])"
            end = (SYSTEM, at) if (SYSTEM, at) in places else None
            prefixes.append(_Prefix(end, _hash(prefixes[-1].hash, block.digest), name))
    *shorter, whole_prompt = prefixes
    return [*shorter[: 1 + _MOST_SYSTEM_BLOCKS], whole_prompt]  # the first is that of the tools


def _message_prefixes(draft: Draft, prompt: str) -> Iterator[_Prefix]:
    """Yield the prefixes that standalone requests often share: a document or examples before a question."""
    repair, last = draft.repair, len(draft.messages) - 1
    if last < 0:
        return
    before_question = places_in(repair, last)[:-1]
    opening = places_in(repair, 0) if last else before_question
    examples = places_in(repair, last - 1) if last else []
    for part, at in sorted({*opening[:1], *opening[-2:], *examples[-1:], *before_question[-1:]}):
        blocks = [block.digest for block in draft.messages[part].blocks[: at + 1]]
        yield _Prefix((part, at), _hash(prompt, draft.prefix.hash(part) if part else "", *blocks))


def _share(draft: Draft, start: Place, end: Place | None) -> float:
    """Return the share of the request's tokens that lie between two places."""
    return _tokens_between(draft, start, end) / max(_total_tokens(draft), 1) if end else 0


def _total_tokens(draft: Draft) -> int:
    draft.count.read()  # which fills `shown`
    return draft.settings.overhead + sum(draft.count.shown.values())


def _tokens_between(draft: Draft, start: Place, end: Place) -> int:
    """Return the estimated tokens of the request that lie between two places."""
    if end <= start:
        return 0
    total = _total_tokens(draft)
    shown, overhead, repair = draft.count.shown, draft.settings.overhead, draft.repair

    def tokens(blocks: Iterable[Block]) -> int:
        return sum(shown.get(block, 0) for block in blocks)

    def up_to(place: Place) -> int:
        """Return the tokens before a place. They are summed from the nearer end of the request."""
        part, at = place
        if part == TOOLS:
            return overhead * (at + 1) // max(len(repair.tools or ()), 1)
        if part == SYSTEM:
            return overhead + tokens(_blocks(draft.system)[: at + 1])
        blocks = draft.messages[part].blocks
        if part < len(draft.messages) // 2:
            return overhead + tokens(_blocks(draft.system + draft.messages[:part]) + blocks[: at + 1])
        return total - tokens(blocks[at + 1 :] + _blocks(draft.messages[part + 1 :]))

    return max(up_to(end) - up_to(start), 0)


def _blocks(messages: list[Message]) -> list[Block]:
    return [block for message in messages for block in message.blocks]


def _hash(*parts: str) -> str:
    return digest(" ".join(parts))[:_HASH_LENGTH]


@memoized
def _hash_of_cached_tools(settings: Settings) -> str:
    """Return a hash of the tools that are not deferred, and of the model, since each has its own cache."""
    loaded = [omit(tool, "cache_control") for tool in settings.tools or () if not tool.get("defer_loading")]
    return _hash(settings.asked_model, digest(loaded))

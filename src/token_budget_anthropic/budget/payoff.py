"""Whether cache writes pay, judged by whether they are read. `marking.py` says what is worth writing at all.

A write costs more than plain input, and a read costs much less. So each prefix of a request, and each
conversation, has a `Payoff`: the balance of the two. When that has been bad for a few requests, our markers
are suspended, and later they are tried again. The cause may be one that no request shows, such as long
pauses, or a gateway that spreads requests over several accounts.

Something that is sent for the first or the second time has no balance yet. It goes by a shared one, which
tells how such first writes have fared in this app.

Those balances count requests, whatever their size, and miss the last write of each conversation. So the app
also has an overall balance, which counts every token that we write or read. A write of content that is mostly
new is made only if that balance can afford to lose it. Nothing here is text of a conversation.
"""

from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

from ..engine.markers import Place


class Lifetime(NamedTuple):
    """How long a cache entry lasts, and what writing it costs."""

    minutes: int
    surcharge: float  # of a write, as a share of the price of plain input


FIVE_MINUTES, ONE_HOUR = Lifetime(5, 0.25), Lifetime(60, 1.0)

# A balance is measured in prompts: 1 is the plain price of all that the markers cover.
_SAVING = 0.9  # of a read; some models save more
_MOST_LOSS = 0.7  # besides the first write: three more that last five minutes, or one that lasts an hour
_MOST_GAIN = 1.0  # that is set against later losses, so that an app whose habits change is soon noticed
_COST_OF_TRYING = 0.016  # for each request while markers are suspended; a try takes two writes
_WAIT_AFTER_PAUSES = 2  # requests in a row that must come within the lifetime, if pauses were the cause

# The overall balance is measured in average requests.
_OVERALL = "overall"  # its name among the other balances
_AVERAGED_REQUESTS = 30
_MOST_OVERALL_LOSS = 1.0  # over 30 requests that is 3.3%, which with `_COST_OF_TRYING` stays under 5%
_MOST_OVERALL_GAIN = 4.0  # enough for many conversations to start at once
_UNUSUALLY_LARGE = 4  # times the average: a history of this size that we have never seen may be a one-off
_MOSTLY_NEW = 0.75  # of the marked tokens are not in the cache yet

_ESTABLISHED = 2  # earlier requests after which something goes by its own balance
_LONG_LIVED = 10  # earlier requests after which it is likely to go on, whatever the overall balance says
_MOST_RECENT = 128  # balances of prefixes; past it, those that were sent longest ago are dropped
_ALL_WRITTEN = 0.75  # a larger share counts as all, since it rests on an estimate


class Payoff(NamedTuple):
    """How the writes of one prefix, or of one conversation's history, have fared."""

    age: int = 0  # how often it has been sent, counted only as far as that matters
    loss: float = 0  # what the writes have cost, less what the reads have saved
    wait: int = 0  # requests until markers are tried again; 0 unless they are suspended
    minute: int = 0  # when it was last sent
    tokens: int = 0  # that were then in the cache; in the overall balance, those of an average request

    @property
    def is_established(self) -> bool:
        return self.age >= _ESTABLISHED

    def after(self, written: float | None, lifetime: Lifetime, minute: int, cached: int) -> "Payoff":
        """Return the balance after one more request, and suspend the markers if the loss is too large.

        `written` is the share of the marked tokens that the request wrote; it read the rest. None means that
        it did neither. `cached` is the number of tokens that it read or wrote.
        """
        loss, wait = self.loss, self.wait
        has_expired = self.age > 0 and minute - self.minute >= lifetime.minutes
        if written is None:
            wait = max(wait, _WAIT_AFTER_PAUSES) if wait and has_expired else max(wait - 1, 0)
        else:
            loss = max(loss + written * lifetime.surcharge - (1 - written) * _SAVING, -_MOST_GAIN)
            wait = 0
            if loss >= _MOST_LOSS + lifetime.surcharge:
                loss = _MOST_LOSS - lifetime.surcharge / 2  # which leaves room for a write, and for its read
                wait = _WAIT_AFTER_PAUSES if has_expired else ceil(2 * lifetime.surcharge / _COST_OF_TRYING)
        tokens = 0 if written is None else cached
        return Payoff(
            age=min(self.age + 1, _LONG_LIVED), loss=round(loss, 2), wait=wait, minute=minute, tokens=tokens
        )


class LastRequest(NamedTuple):
    """What a conversation's next request needs to know of the one before it."""

    payoff: Payoff  # of the conversation's history
    prompt: str  # a hash of the tools and the system prompt
    changes: int  # requests in a row for which those were new
    places: list[Place]  # of our markers, for a resume to repeat


class Pending(NamedTuple):
    """A request that awaits its reply. Its shares are of its tokens, and 0 where we add no write."""

    request: LastRequest  # its payoff is still that of the request before
    prefixes: list[str]  # the hashes of its opening prefixes, shortest first
    marked: int  # how many of those end at or before a marker that is there since they repeat
    prefix_share: float  # what that marker covers
    history_share: float  # what a marker at the end of the history covers beyond it
    changed: str  # the part of the tools or the system prompt that is new, in words for a warning
    lasts_an_hour: bool = False  # whether our markers do


class CacheUse(NamedTuple):
    """Tokens, by a reply's `usage`."""

    total: int = 0
    read: int = 0
    written: int = 0

    def written_share(self, share: float) -> float | None:
        """Return how much was written of the last `share` of the marked tokens, if `usage` tells."""
        if not (share and (self.read or self.written)):
            return None
        written = self.written / (share * self.total)
        return 1 if written > _ALL_WRITTEN or not self.read else written


class Caching(NamedTuple):
    """All that a budget knows of the prompt cache."""

    recent: Mapping[str, Payoff] = {}  # by a prefix's hash or a shared balance's name; it never changes
    last: LastRequest | None = None  # None unless the next request continues a conversation
    pending: Pending | None = None

    def pays_for_prefix(self, prefix: str, tokens: int, lifetime: Lifetime) -> bool:
        """Tell whether to mark the prefix with this hash, where our marker would cover `tokens`."""
        return prefix in self.recent and self._pays("prefix", self.recent[prefix], tokens, lifetime)

    def pays_for_history(self, tokens: int, lifetime: Lifetime) -> bool:
        """Tell whether to mark the end of the history, where our marker would cover `tokens`."""
        return self._pays("history", self.last.payoff if self.last else Payoff(), tokens, lifetime)

    def _pays(self, kind: str, own: Payoff, tokens: int, lifetime: Lifetime) -> bool:
        """Tell whether to mark a prefix or a history, by its `own` balance or, if it is new, a shared one."""
        balance = own if own.is_established else self.recent.get(f"{kind} {own.age}", Payoff())
        return not balance.wait and self._can_afford(own, tokens, lifetime)

    def _can_afford(self, own: Payoff, tokens: int, lifetime: Lifetime) -> bool:
        """Tell whether the overall balance allows marking these tokens, which may never be read."""
        overall, new_tokens = self.recent.get(_OVERALL), tokens - own.tokens
        if not overall or own.age >= _LONG_LIVED or new_tokens <= _MOSTLY_NEW * tokens:
            return True
        average = max(overall.tokens, _average_with(overall, tokens))
        if overall.loss <= 0 and (own.age or tokens <= _UNUSUALLY_LARGE * average):
            return True
        loss_if_unread = overall.loss * overall.tokens + lifetime.surcharge * new_tokens
        return loss_if_unread <= _MOST_OVERALL_LOSS * average

    def settled(self, use: CacheUse, minute: int) -> "Caching":
        """Return a copy in which the pending request is the last one, and the balances include its `use`.

        Each balance gets an outcome: the share of its marked tokens that was written and not read, or None if
        it was not marked. A shared balance is named by kind and age, such as "history 0".
        """
        if not (pending := self.pending):
            return self
        lifetime = ONE_HOUR if pending.lasts_an_hour else FIVE_MINUTES
        cached = use.read + use.written
        history = use.written_share(pending.history_share)
        prefix_written = None
        if use.read or use.written:  # any read is taken to cover the prefixes, since they come first
            prefix_written = 0.0 if use.read else 1.0
        outcomes = dict.fromkeys(pending.prefixes) | dict.fromkeys(
            pending.prefixes[: pending.marked], prefix_written
        )
        if pending.prefix_share and not pending.history_share:
            outcomes[pending.prefixes[pending.marked - 1]] = use.written_share(pending.prefix_share)

        ages = [("prefix", self.recent[name].age, outcomes[name]) for name in outcomes if name in self.recent]
        for kind, age, written in [*ages, ("history", pending.request.payoff.age, history)]:
            if age < _ESTABLISHED and outcomes.get(f"{kind} {age}") is None:
                outcomes[f"{kind} {age}"] = written
            if 0 < age <= _ESTABLISHED and written is not None and written < 1:  # the write before was read
                outcomes[f"{kind} {age - 1}"] = 0

        recent = {**self.recent}
        for name, written in outcomes.items():
            # A shared balance holds only first writes, so it has no allowance for one.
            start = Payoff(loss=0 if name in pending.prefixes else lifetime.surcharge)
            recent[name] = recent.pop(name, start).after(written, lifetime, minute, cached)
        if use.total:
            share = pending.prefix_share + pending.history_share
            recent[_OVERALL] = _overall_after(recent.pop(_OVERALL, Payoff()), use, share, lifetime)
        payoff = pending.request.payoff.after(history, lifetime, minute, cached)
        return Caching(dict([*recent.items()][-_MOST_RECENT:]), pending.request._replace(payoff=payoff))


def _overall_after(overall: Payoff, use: CacheUse, share: float, lifetime: Lifetime) -> Payoff:
    """Add a request to the overall balance. Our markers, and not the app's, covered this share of it."""
    written = min(use.written, share * use.total)
    read = min(use.read, share * use.total - written)
    lost_tokens = overall.loss * overall.tokens + written * lifetime.surcharge - read * _SAVING
    if lost_tokens > 0:  # each request pays a little of it off, so that writes are tried again
        lost_tokens = max(lost_tokens - _COST_OF_TRYING * use.total, 0)
    average = _average_with(overall, use.total)
    loss = round(max(lost_tokens / average, -_MOST_OVERALL_GAIN), 3)
    return Payoff(age=min(overall.age + 1, _AVERAGED_REQUESTS), loss=loss, tokens=average)


def _average_with(overall: Payoff, tokens: int) -> int:
    """Return the tokens of an average request, once a request of this size is counted in."""
    return ceil((overall.tokens * overall.age + tokens) / (overall.age + 1))


def loaded_request(saved: list[Any]) -> LastRequest:
    """Return a `LastRequest` from its JSON."""
    payoff, prompt, changes, places = saved
    return LastRequest(Payoff(*payoff), prompt, changes, [(part, at) for part, at in places])

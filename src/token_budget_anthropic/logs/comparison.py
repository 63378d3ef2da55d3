"""Why a request read less from the cache than it had sent before.

The reply's `usage` decides whether there was a miss. The two requests then say why.
"""

from bisect import bisect_right
from itertools import accumulate
from typing import Any

from ..core.errors import format_path
from ..core.values import dig
from .cache import lookback_positions
from .calls import Call
from .differences import difference, nearly_same, part_difference
from .findings import Finding, changed, miss
from .misses import Sent, dropped_thinking, expiry, first_image, model_change, pause, unknown_miss
from .prompts import HOUR, Prompt, Prompts
from .repeats import common_prefix_length
from .wording import duration

_SETTINGS = {"tool_choice": "tools-changed"}  # a change in any other is "model-changed"
_SMALLEST_AUTOMATIC_ENTRY = 1024  # tokens, as at OpenAI
_NEARLY_ALL = 0.9  # of the expected tokens: a smaller shortfall may be an error of the estimate
_ESTIMATE_MARGIN = 1.25  # an estimate this far over the cache's minimum is surely over it
_UNCACHED_MARGIN = 2  # the estimate of a few blocks may be this many times too large
_MARKER_CAUSES = ("no-marker", "too-short")
_ADD_YOUR_OWN_MARKER = (
    "The budget adds markers only while they pay. If you know that a block will be sent again, put your own "
    "`cache_control` on it the first time."
)
_NOTHING_TO_MOVE = "The marker already covers all that is sent again. Caching starts once that is longer."


class Comparison:
    """Two whole requests. `across_conversations` says that each is the first of its conversation.

    `budget_adds_markers` says that this library places the log's cache markers.
    """

    def __init__(
        self,
        prompts: Prompts,
        before: Sent,
        now: Sent,
        call: Call,
        *,
        across_conversations: bool,
        budget_adds_markers: bool,
    ) -> None:
        assert before.prompt and now.prompt
        self.prompts, self.before, self.now, self.call = prompts, before, now, call
        self.across_conversations = across_conversations
        self.budget_adds_markers = budget_adds_markers
        self.old, self.new = before.prompt, now.prompt
        self.model = prompts.specs.models.find(now.model)
        self.common_prefix = common_prefix_length(self.old.keys, self.new.keys)
        # The last part that the earlier request cached.
        self.last_cached = max(self.old.markers, default=-1) if now.reports_writes else len(self.old.keys) - 1

    def finding(self) -> Finding | None:
        """Return the cause of the new request's cache miss, or None if it read about all that it could."""
        read, minimum = self.now.read, self.model.cache_minimum
        if 2 * read >= self.before.total and read >= self.before.cached:
            return None
        shared = self._count_shared_parts()
        repeated = self._repeated_tokens(shared)
        last_marker = max(self.new.markers, default=-1)
        if not self.now.reports_writes:
            finding = self._cause_on_automatic_cache(repeated)
        elif last_marker < 0:
            finding = self._no_marker() if repeated >= minimum and not read else None
        elif not self.now.cached:
            finding = self._nothing_cached(last_marker, shared) if repeated else None
        elif self._read_too_little(shared, min(repeated, self.before.cached)):
            finding = self._cause_of_miss(shared)
            repeated = min(repeated, self.before.cached)
        elif last_marker < shared - 1 and repeated - self.now.cached > max(minimum, read):
            finding = self._marker_too_early(last_marker)
        else:
            finding = None
        if finding and finding.cause in _MARKER_CAUSES:
            finding, repeated = self._cause_behind_marker(finding, shared, repeated)
        return finding and finding._replace(
            tokens=max(repeated - read, 0), across_conversations=self.across_conversations
        )

    def _cause_behind_marker(self, fault: Finding, shared: int, repeated: int) -> tuple[Finding | None, int]:
        """Given a missing or misplaced marker, return the real cause, and the tokens that it concerns.

        A marker cannot help a prefix that changes, and a budget stops placing markers that are not read.
        So the marker is to blame only if a better one would have been read.
        """
        read = self.now.read
        change = model_change(self.before, self.now) or self._first_change(shared - 1)
        is_long_enough = repeated >= self.model.cache_minimum
        if change:
            unchanged = self._prefix_tokens(self.common_prefix) if change.cause == "history-changed" else 0
            if unchanged < self.model.cache_minimum or unchanged - read < repeated - unchanged:
                return change._replace(needs_marker=True) if is_long_enough else None, repeated
            repeated = unchanged  # a marker before the edited message would have saved most of the loss
        if not (self.budget_adds_markers and is_long_enough):
            return fault, repeated
        if expired := expiry(self.before, self.now):
            return expired._replace(needs_marker=True), repeated
        return fault._replace(remedy=_ADD_YOUR_OWN_MARKER), repeated

    def _count_shared_parts(self) -> int:
        """Return how many of the new request's parts lead up to the last one that was sent before."""
        old, new, same = self.old, self.new, self.common_prefix
        if same == len(old.keys):
            return same
        if not self.across_conversations:
            known = set(old.keys[same:])
            return next(
                (at + 1 for at in range(len(new.keys) - 1, same - 1, -1) if new.keys[at] in known), same
            )
        if same < min(old.messages_start, new.messages_start) and nearly_same(
            *(self._content(p, same) for p in (old, new))
        ):
            return same + 1 + common_prefix_length(old.keys[same + 1 :], new.keys[same + 1 :])
        return same

    def _repeated_tokens(self, parts: int) -> int:
        """Return the tokens of the new request's first parts, as far as they were sent before."""
        earlier, total = self.before.total, self.now.total
        if not self.across_conversations and self.new.extends(self.old):
            return min(earlier, total)
        return min(earlier, self._prefix_tokens(parts))

    def _prefix_tokens(self, parts: int) -> int:
        """Return the tokens of the new request's first parts."""
        return round(self.now.total * sum(self.now.sizes[:parts]) / (sum(self.now.sizes) or 1))

    def _read_too_little(self, shared: int, expected: int) -> bool:
        """Return whether the new request read notably fewer tokens than the `expected` ones.

        Where only the end differs, `expected` is an estimate, and a small shortfall proves nothing.
        """
        read = self.now.read
        if self.across_conversations:
            return expected >= self.model.cache_minimum and read < expected / 2
        if self.common_prefix == len(self.old.keys):
            return read < expected
        return read < (self.before.cached if shared > self.common_prefix else _NEARLY_ALL * expected)

    def _cause_of_miss(self, shared: int) -> Finding | None:
        """Return the first thing that kept the new request from the earlier one's entry."""
        if self.across_conversations:
            self.last_cached = max((at for at in self.old.markers if at < shared), default=-1)
            if self.last_cached < 0:
                summary = (
                    "no marker ends the part that these requests share, so none can read another's entry"
                )
                return miss("no-marker", summary, self._path(shared - 1))
        # Some servers cache past the last marker, and then a change there loses the entry too.
        entry_end = max(self.last_cached, self._last_part_billed_as_cached())
        if self.across_conversations:  # each ends in its own question, which is no fault
            entry_end = min(entry_end, shared - 1)
        if (
            finding := model_change(self.before, self.now)
            or self._first_change(entry_end)
            or expiry(self.before, self.now)
        ):
            return finding
        later = [at for at in self.new.markers if at >= self.last_cached]
        if not later:
            return self._marker_too_early(max(self.new.markers))
        lookback = self.prompts.specs.api["cache_lookback"]
        if self.last_cached not in lookback_positions(self.new.parts, min(later), lookback):
            distance = min(later) - self.last_cached
            summary = f"the next marker is {distance} blocks on, and looks back only {lookback}"
            return miss("lookback", summary, self._path(min(later)))
        return self._cause_outside_content()

    def _last_part_billed_as_cached(self) -> int:
        """Return the last part that the earlier request surely cached, going by its `usage`, or else -1.

        The uncached tokens are a request's last, so a part is cached if more than that many follow it.
        """
        uncached = self.before.total - self.before.cached
        ends = list(accumulate(self.before.sizes))
        return bisect_right(ends, sum(self.before.sizes) - _UNCACHED_MARGIN * uncached) - 1

    def _cause_on_automatic_cache(self, repeated: int) -> Finding | None:
        """Return the cause of a miss on a server that takes no markers, or None if little was missed.

        A server that caches on its own does so in steps, and for as long as it likes.
        """
        if repeated - self.now.read < max(_SMALLEST_AUTOMATIC_ENTRY, repeated // 10):
            return None
        change = model_change(self.before, self.now) or self._first_change()
        return change or expiry(self.before, self.now) or unknown_miss(self.before, self.now)

    def _first_change(self, up_to: int | None = None) -> Finding | None:
        """Return the first change in the settings or the parts, as far as `up_to` or else `last_cached`."""
        old, new = self.old, self.new
        is_edited = self.common_prefix <= (self.last_cached if up_to is None else up_to)
        edit = part_difference(self.prompts, old, new, self.common_prefix) if is_edited else None
        if edit and not edit.path.startswith("messages"):
            return changed("tools-changed" if edit.path.startswith("tools") else "system-changed", edit)
        for key in sorted(old.settings.keys() | new.settings.keys()):
            was, now = old.settings.get(key), new.settings.get(key)
            if was != now:
                return changed(_SETTINGS.get(key, "model-changed"), difference(was, now, key))
        return edit and changed("history-changed", edit)

    def _cause_outside_content(self) -> Finding | None:
        """Return the cause of a miss where the marked content is the same and the entry is within reach."""
        old, new = self.old.parts, self.new.parts
        if dig(self.call.reply, ("context_management", "applied_edits")):
            return Finding("cut", "", "the server cleared old content, as `context_management` asks")
        if finding := dropped_thinking(self.prompts, self.before, self.now):
            return finding
        if (
            at := common_prefix_length([p.field_order for p in old], [p.field_order for p in new])
        ) <= self.last_cached:
            cause = "tools-changed" if new[at].owner == "tools" else "history-changed"
            remedy = "Write JSON keys in the same order every time."
            return Finding(
                "miss", cause, f"`{self._path(at)}` has its keys in another order", remedy, self._path(at)
            )
        if finding := first_image(self.before, self.now):
            return finding
        if self.now.read >= _NEARLY_ALL * self.before.cached:
            return None  # a lost entry costs more than this
        remedy = "An entry serves only one workspace, and only once its reply has begun."
        unchanged = "nothing changed in the marked part of the prompt"
        if (gap := pause(self.before, self.now)) is None:
            summary = f"{unchanged}, yet the cache's entry was gone; the log gives no times"
            return Finding("miss", "expired", summary, remedy)
        unknown = unknown_miss(self.before, self.now)
        summary = f"{unknown.summary}; yet {unchanged}, and only {duration(gap)} passed"
        return unknown._replace(summary=summary, remedy=remedy)

    def _no_marker(self) -> Finding | None:
        """Report that the request has no marker, unless the pause before it would have outlasted any."""
        if (pause(self.before, self.now) or 0) > HOUR:
            return None  # no marker lives that long
        return miss("no-marker", "no block has `cache_control`, so all is paid for in full each time")

    def _marker_too_early(self, last_marker: int) -> Finding:
        path = self._path(last_marker)
        summary = f"the last marker is at `{path}`, so all after it is paid for in full each time"
        return miss("no-marker", summary, path)

    def _nothing_cached(self, last_marker: int, shared: int) -> Finding:
        """Say why nothing was read or written, although the part at `last_marker` has a marker."""
        marked, minimum = self._prefix_tokens(last_marker + 1), self.model.cache_minimum
        if marked > _ESTIMATE_MARGIN * minimum:
            remedy = "See whether a proxy drops `cache_control`."
            unknown = Finding("miss", "", "nothing is read or written in spite of a marker", remedy)
            return model_change(self.before, self.now) or self._first_change() or unknown
        summary = (
            f"the marked prefix has about {marked:,} tokens, and {self.now.model} caches from {minimum:,}"
        )
        finding = miss("too-short", summary, self._path(last_marker))
        return finding if last_marker < shared - 1 else finding._replace(remedy=_NOTHING_TO_MOVE)

    def _content(self, prompt: Prompt, at: int) -> Any:
        return self.prompts.content(prompt.keys[at])

    def _path(self, at: int) -> str:
        return format_path(self.new.path(at))

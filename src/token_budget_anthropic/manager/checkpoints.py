"""Finding the cuts that were made from a request's messages, and storing new ones as a `Checkpoint`.

A checkpoint is stored under a hash of a prefix of the messages, and of its *audience*: those who may be shown
its summary. A checkpoint is *deep* if it adds a cut of whole messages, which is costly to make again.
"""

from collections.abc import Iterable

from ..budget.following import MOST_TEMPORARY, ListUpdate
from ..budget.operations import ALWAYS, Cut
from ..budget.state import State
from ..core.errors import InputError
from ..core.values import Json, digest, omit
from ..counting.settings import Settings
from ..engine.cut import summary
from ..model.frozen import memoized
from .cache import Cache
from .entries import Checkpoint, loaded_cuts, saved_cuts
from .memory import ParsedList
from .prefixes import HashedList
from .scope import Scope
from .turns import FoundTurn

_MOST_DEEP_KEPT = 2  # deep checkpoints that are kept for edits and rewinds, besides the one just before


class Checkpoints:
    """The checkpoints under one request's prefixes. Read `keys`, and give the entries to `load`."""

    def __init__(
        self, scope: Scope, hashed: HashedList, update: ListUpdate, has_system: bool, cache: Cache
    ) -> None:
        self._key_prefix = scope.key_prefix
        self._strategy = scope.options.strategy
        self._list = hashed
        self._cache = cache
        self._first_order = 1 if has_system else 0  # of the list's messages; a system prompt has order 0
        self._budget = _budget_key(update.settings, has_system)
        self.audience = _audience_of(update, scope, has_system)
        self.keys = [self._key(length, self.audience) for length in hashed.unread]
        self.current: Checkpoint | None = None  # the one that holds the request's cuts
        self._saved_cuts: list[Cut] = []

    @property
    def current_key(self) -> str:
        return self._key_of(self.current) if self.current else ""

    def load(self, found: Json, earlier: ParsedList | None, last: FoundTurn | None) -> None:
        """Set `current` to the checkpoint under the longest prefix. Only an edit costs another store read.

        Another audience's checkpoint is used only if this list has a reply that was written with its cuts.
        """
        inherited = last.turn.checkpoint if last and last.has_reply else None
        position, audience = inherited or (0, self.audience)
        candidates = self._still_valid(earlier, audience)
        candidates += [Checkpoint._make(found[key]) for key in self.keys if key in found]
        best = self._best(candidates)
        best_position = best.position if best else 0

        more_keys = []
        if best_position < position < len(self._list.prefixes):
            more_keys.append(self._key(position, audience))
        if not best and earlier and (earlier.checkpoint or earlier.audience != self.audience):
            # An edit may have gone back to a checkpoint under a prefix that was not read.
            more_keys += [self._key(length, self.audience) for length in range(1, self._list.first_unread)]
        candidates += map(Checkpoint._make, self._cache.read(more_keys).values())
        self.current = self._best(candidates)

    def _still_valid(self, earlier: ParsedList | None, other_audience: str) -> list[Checkpoint]:
        """Return an earlier request's checkpoint, if it is filed under a prefix of this one too."""
        if not (earlier and (known := earlier.checkpoint)):
            return []
        is_within = known.position < len(self._list.prefixes)
        is_same = is_within and self._key_of(known) == earlier.checkpoint_key
        return [known] if is_same and known.audience in (self.audience, other_audience) else []

    def _best(self, candidates: list[Checkpoint]) -> Checkpoint | None:
        """Return the usable candidate with the longest prefix. Ties go to our audience, then to the last."""
        suitable = [each for each in reversed(candidates) if each.suits_length(len(self._list.messages))]
        return max(suitable, key=lambda each: (each.position, each.audience == self.audience), default=None)

    def restore(self, state: State, has_cuts_already: bool) -> State:
        """Return the state with the current checkpoint's cuts, and no others."""
        if not has_cuts_already:
            state = state.copy(with_cuts=False)
            try:
                cuts = loaded_cuts(self.current, state, self._first_order) if self.current else []
            except InputError:  # the app has respelled a message that a cut refers to by its blocks
                self.current, cuts = None, []
            for cut in cuts:
                state.apply(cut)
        self._saved_cuts = state.history.cuts[:]
        return state

    def is_outdated(self, state: State) -> bool:
        """Tell whether the state's cuts differ from those that are filed."""
        return state.history.cuts != self._saved_cuts

    def save(self, state: State) -> None:
        """Store the state's cuts, if they have changed, and delete the checkpoints that this outdates."""
        if not self.is_outdated(state):
            return
        previous = self.current
        new_cuts = [cut for cut in state.history.cuts if cut not in self._saved_cuts]
        changed_length = max(
            previous.last_changed if previous else 0, self._length_changed_by(new_cuts, state)
        )
        position = self._length_to_file_under(new_cuts, changed_length)
        key = self._key(position, self.audience)

        is_deep_by_key: dict[str, bool] = {}  # the earlier checkpoints, oldest first
        if previous:
            is_deep_by_key = dict(previous.earlier) | {self._key_of(previous): previous.is_deep}
        overwrites_deep = is_deep_by_key.pop(key, False)
        kept_keys = _keys_to_keep(is_deep_by_key)
        self.current = Checkpoint(
            position=position,
            audience=self.audience,
            length=len(self._list.messages),
            last_changed=changed_length,
            cuts=saved_cuts(state),
            is_deep=overwrites_deep or any(cut.strategy for cut in new_cuts),
            earlier=[[kept, is_deep_by_key[kept]] for kept in kept_keys],
        )
        self._cache.write(
            {key: self.current}, outdated=[old for old in is_deep_by_key if old not in kept_keys]
        )
        self._saved_cuts = state.history.cuts[:]

    def _length_to_file_under(self, new_cuts: list[Cut], changed_length: int) -> int:
        """Return the length of the prefix to store the cuts under.

        It has every message that they changed (the first `changed_length`) or read. If it can, it stops
        short of the last few messages, which an app may add for one request only.
        """
        length = len(self._list.messages)
        previous_position = self.current.position if self.current else 0
        needed = max(1, previous_position, changed_length, *map(self._length_read_by, new_cuts))
        return min(max(needed, length - MOST_TEMPORARY), length)

    def _length_changed_by(self, cuts: Iterable[Cut], state: State) -> int:
        """Return the length of the shortest prefix that has every message that these cuts changed."""
        stored = state.history.messages
        changed = (version or stored.get(id) for cut in cuts for id, version in cut.versions.items())
        return max((self._length_through(message.order) for message in changed if message), default=0)

    def _length_through(self, order: float) -> int:
        """Return the length of the prefix that ends with the message of this order."""
        return int(order) - self._first_order + 1

    def _length_read_by(self, cut: Cut) -> int:
        """Return the length of the prefix that a cut's summary was written from, or 0 if it has none.

        A summary may tell of messages that stay, so only a list with all that it read may get it.
        """
        has_summary = any(version and version.note == "summary" for version in cut.versions.values())
        if not has_summary or cut.after == ALWAYS:
            return 0
        end = self._length_through(cut.after)
        strategy, messages = self._strategy, self._list.messages
        if strategy and getattr(strategy, "func", strategy).__module__ != summary.__name__:
            return end  # our strategies read nothing from the last reply on, but the user's own may
        return next((at for at in reversed(range(end)) if messages[at].side == "assistant"), 0)

    def _key(self, length: int, audience: str) -> str:
        return self._key_prefix + digest(f"cuts {self._budget} {audience} {self._list.prefixes[length]}")

    def _key_of(self, checkpoint: Checkpoint) -> str:
        return self._key(checkpoint.position, checkpoint.audience)


def _keys_to_keep(is_deep_by_key: dict[str, bool]) -> list[str]:
    """Return which earlier checkpoints to keep: the newest, and the last few deep ones before it."""
    keys = [*is_deep_by_key]
    deep_keys = [key for key in keys[:-1] if is_deep_by_key[key]]
    return deep_keys[-_MOST_DEEP_KEPT:] + keys[-1:]


def _audience_of(update: ListUpdate, scope: Scope, has_system: bool) -> str:
    """Return a hash of whom a summary is written for, or "" if these options write no summary.

    A summary may quote the system prompt and the tools, which can be all that tells two unnamed users apart.
    """
    if not (scope.options.summarize or scope.options.strategy):
        return ""
    if scope.conversation is not None:
        return digest([scope.account])
    return digest([has_system and update.messages[0].digest, _hash_of_tool_set(update.settings)])


@memoized
def _hash_of_tool_set(settings: Settings) -> str:
    return digest(sorted(digest(omit(tool, "cache_control")) for tool in settings.tools or ()))


def _budget_key(settings: Settings, has_system: bool) -> str:
    """Return as text the settings that a cut depends on. A system prompt counts, as it shifts every id."""
    window = settings.specs.models.find(settings.options.get("model"), settings.platform).window
    budget = min(settings.max_tokens or window, window) - settings.reserve
    return f"{budget} {settings.max_result_tokens} {settings.keep_tools} {has_system} {settings.compacts}"

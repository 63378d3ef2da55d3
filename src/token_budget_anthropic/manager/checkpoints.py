"""Finding the cuts that were made from a request's messages, and filing new ones as a `Checkpoint`."""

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

_KEPT_DEEP = 2  # earlier checkpoints that are kept for edits and rewinds, besides the one just before


class Checkpoints:
    """The checkpoints under one request's prefixes. Read `keys`, and give the entries to `load`."""

    def __init__(
        self, scope: Scope, hashed: HashedList, update: ListUpdate, has_system: bool, cache: Cache
    ) -> None:
        self._key_prefix, self._strategy = scope.key_prefix, scope.options.strategy
        self._list, self._has_system, self._cache = hashed, has_system, cache
        self._budget = _budget_of(update.settings, has_system)
        self.audience = _audience_of(update, scope, has_system)
        self.keys = [self._key(length, self.audience) for length in hashed.unread]
        self.current: Checkpoint | None = None  # the one that holds the request's cuts
        self._saved_cuts: list[Cut] = []

    @property
    def current_key(self) -> str:
        return self._key_of(self.current) if self.current else ""

    def load(self, found: Json, earlier: ParsedList | None, last: FoundTurn | None) -> None:
        """Choose the checkpoint under the longest prefix. Only after an edit does this read the store again.

        One that was made for another audience passes only to a list with a reply that was written for it.
        """
        inherited = last.turn.checkpoint if last and last.has_reply else None
        position, audience = inherited or (0, self.audience)
        candidates = self._still_valid(earlier, audience)
        candidates += [Checkpoint._make(found[key]) for key in self.keys if key in found]
        best = self._best(candidates)

        more_keys = []
        if (best.position if best else 0) < position < len(self._list.prefixes):
            more_keys.append(self._key(position, audience))
        if not best and earlier and (earlier.checkpoint or earlier.audience != self.audience):
            more_keys += [self._key(length, self.audience) for length in range(1, self._list.first_unread)]
        self.current = self._best([*candidates, *map(Checkpoint._make, self._cache.read(more_keys).values())])

    def _still_valid(self, earlier: ParsedList | None, other_audience: str) -> list[Checkpoint]:
        """Return an earlier request's checkpoint, if it is filed under a prefix of this one too."""
        if not (earlier and (known := earlier.checkpoint)):
            return []
        is_within = known.position < len(self._list.prefixes)
        is_same = is_within and self._key_of(known) == earlier.checkpoint_key
        return [known] if is_same and known.audience in (self.audience, other_audience) else []

    def _best(self, candidates: list[Checkpoint]) -> Checkpoint | None:
        """Prefer the longest prefix, then the request's own audience, and then the later candidate."""
        suitable = [each for each in reversed(candidates) if each.suits(len(self._list.messages))]
        return max(suitable, key=lambda each: (each.position, each.audience == self.audience), default=None)

    def restore(self, state: State, has_cuts_already: bool) -> State:
        """Return the state with the current checkpoint's cuts, and no others."""
        if not has_cuts_already:
            state = state.copy(with_cuts=False)
            try:
                cuts = loaded_cuts(self.current, state, self._has_system) if self.current else []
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
        """File the state's cuts, if they have changed, and delete the checkpoints that this outdates."""
        if not self.is_outdated(state):
            return
        before = self.current
        new = [cut for cut in state.history.cuts if cut not in self._saved_cuts]
        last_changed = max(before.last_changed if before else 0, self._last_changed_by(new, state))
        position = self._position_for(new, last_changed)
        key = self._key(position, self.audience)

        links = [*before.earlier, [self._key_of(before), before.is_deep]] if before else []
        is_deep = any(cut.strategy for cut in new) or [key, True] in links
        links = [link for link in links if link[0] != key]
        kept = [link for link in links[:-1] if link[1]][-_KEPT_DEEP:] + links[-1:]
        length = len(self._list.messages)
        self.current = Checkpoint(
            position, self.audience, length, last_changed, saved_cuts(state), is_deep, kept
        )
        self._cache.write({key: self.current}, [link[0] for link in links if link not in kept])
        self._saved_cuts = state.history.cuts[:]

    def _position_for(self, new: list[Cut], last_changed: int) -> int:
        """Return the prefix to file under: all that the cuts depend on, but if possible no temporary end."""
        length, before = len(self._list.messages), self.current.position if self.current else 0
        needed = max(1, before, last_changed, *map(self._last_read_by, new))
        return min(max(needed, length - MOST_TEMPORARY), length)

    def _last_changed_by(self, cuts: Iterable[Cut], state: State) -> int:
        """Return the length of the shortest prefix that has every message that these cuts changed."""
        stored = state.history.messages
        changed = (version or stored.get(id) for cut in cuts for id, version in cut.versions.items())
        return max((int(message.order) + 1 - self._has_system for message in changed if message), default=0)

    def _last_read_by(self, cut: Cut) -> int:
        """Return the length of the prefix that a cut's summary was written from, or 0 if it has none.

        A summary may tell of messages that stay, so only a list with all that it read may get it.
        """
        has_summary = any(version and version.note == "summary" for version in cut.versions.values())
        if not has_summary or cut.after == ALWAYS:
            return 0
        end, strategy, messages = int(cut.after) + 1 - self._has_system, self._strategy, self._list.messages
        if strategy and getattr(strategy, "func", strategy).__module__ != summary.__name__:
            return end  # our strategies read nothing from the last reply on, but the user's own may
        return next((at for at in range(end, 0, -1) if messages[at - 1].side == "assistant"), 1) - 1

    def _key(self, length: int, audience: str) -> str:
        return self._key_prefix + digest(f"cuts {self._budget} {audience} {self._list.prefixes[length]}")

    def _key_of(self, checkpoint: Checkpoint) -> str:
        return self._key(checkpoint.position, checkpoint.audience)


def _audience_of(update: ListUpdate, scope: Scope, has_system: bool) -> str:
    """Name what, besides the messages, tells whom a summary is for. It is empty if none can be written.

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


def _budget_of(settings: Settings, has_system: bool) -> str:
    """Name what a cut depends on besides the messages. A system prompt shifts every message's id."""
    window = settings.specs.models.find(settings.options.get("model"), settings.platform).window
    budget = min(settings.max_tokens or window, window) - settings.reserve
    return f"{budget} {settings.max_result_tokens} {settings.keep_tools} {has_system} {settings.compacts}"

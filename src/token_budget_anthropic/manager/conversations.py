"""Finding what is known of a request's messages, and filing what its exchange adds.

Nothing here asks which conversation a request belongs to. A request looks up its own prefixes, so it can
find only what was made from the same messages, under the same name. `entries.py` has what is stored.
"""

from collections.abc import Iterable
from itertools import chain
from time import time
from typing import NamedTuple

from ..budget.following import MOST_TEMPORARY, ListUpdate, apply_update, read_update, reply_key
from ..budget.lessons import Lessons, server_facts, with_server_facts
from ..budget.marking import is_resume
from ..budget.operations import ALWAYS, Cut, Learned
from ..budget.payoff import Caching, Payoff, loaded_request
from ..budget.spending import Spending
from ..core.errors import InputError
from ..core.values import Json, digest, omit
from ..counting.calibration import Calibration
from ..counting.settings import Settings
from ..engine.cut import summary
from ..engine.recall.pages import page_size
from ..engine.recall.tool import with_recalls
from ..model.frozen import memoized
from ..model.message import Message, Origin, shared
from ..model.origins import needs_origin
from .cache import Cache
from .entries import (
    Checkpoint,
    Turn,
    last_prefixes,
    loaded_cuts,
    names_of,
    names_to_expect,
    packed_lessons,
    packed_sizes,
    saved_cuts,
    unpacked_lessons,
    unpacked_sizes,
)
from .memory import ParsedList, ParsedLists
from .orders import with_stored_order
from .scope import Scope

_OVERLAP = MOST_TEMPORARY + 2  # prefixes that are looked up again, since a later request may file under them
_TURNS_IN_ENTRY = 3  # a side call or a regenerated reply shares its key with another turn
_SERVER_FACTS_LAST = 24 * 3600  # seconds; a server may be restarted with other limits
_SHORT_KEY = 11  # characters of the hash in the keys of entries that hold no text
_MODEL_HASH = 3  # characters
_KEPT_DEEP = 2  # earlier checkpoints that are kept for edits and rewinds, besides the one just before


class FoundTurn(NamedTuple):
    turn: Turn
    dropped: int  # how many messages at the end of its request are not in this list
    has_reply: bool  # whether its reply is
    key: str  # of its entry


class Conversation:
    """One request's own copy of the state, with all that is known of its messages."""

    def __init__(self, body: Json, scope: Scope, server: str, cache: Cache, lists: ParsedLists) -> None:
        self._scope, self._cache, self._lists = scope, cache, lists
        self._key_prefix, options = scope.key_prefix, scope.options
        self._has_system = body.get("system") is not None
        earlier, self._list_keys = lists.find(
            self._key_prefix, (options.key, self._has_system), body["messages"]
        )
        self.state = earlier.state.copy() if earlier else options.blank_state()
        self.state.sent = None  # it may have been another conversation's
        update = read_update(self.state, body)
        update = update._replace(
            messages=with_recalls(update.messages, update.kept, page_size(options.settings.max_tokens))
        )
        self._messages = update.messages[self._has_system :]
        self._model, self._resumes = str(body.get("model")), update.settings.resumes
        self._model_hash = digest(self._model)[:_MODEL_HASH]
        self._budget = _budget_of(update.settings, self._has_system)
        self._audience = _audience_of(update, scope, self._has_system)
        self._server_key = f"tb:server:{digest([server, self._model])}"
        self._orders_key, self._recent_key = f"{self._key_prefix}tools", recent_prompts_key(scope)

        unchanged = self._hash_prefixes(earlier)
        self._look_up(update, earlier, max(unchanged - _OVERLAP, 1))
        self._saved_cuts, self._saved_sizes = self.state.history.cuts[:], self.state.sizes.copy()

    @property
    def removed(self) -> list[int]:
        """The positions in the request's list of the messages that are left out."""
        return sorted(int(message.order) - self._has_system for message in self.state.history.evicted)

    @property
    def has_unsaved_cuts(self) -> bool:
        return self.state.history.cuts != self._saved_cuts

    def _hash_prefixes(self, earlier: ParsedList | None) -> int:
        """Hash each prefix of the messages. Return how many messages were hashed for an earlier request."""
        known = earlier.prefixes if earlier else [""]
        stored = [*self.state.history.messages.values()][self._has_system :][: len(known) - 1]
        unchanged = shared(self._messages, stored)
        while unchanged < min(len(stored), len(self._messages)):  # a moved marker changes no digest
            if self._messages[unchanged].digest != stored[unchanged].digest:
                break
            unchanged += 1
        self._prefixes = known[: unchanged + 1]
        for message in self._messages[unchanged:]:
            self._prefixes.append(digest(self._prefixes[-1] + message.digest))
        return unchanged

    def _look_up(self, update: ListUpdate, earlier: ParsedList | None, start: int) -> None:
        """Bring the state up to date, from the entries of new replies and of the prefixes from `start`."""
        positions = range(start, len(self._prefixes))
        replies = [reply_key(message) for message in update.messages[update.kept :] if needs_origin(message)]
        turn_keys = [self._turn_key(at) for at in positions]
        checkpoint_keys = [self._checkpoint_key(at, self._audience) for at in positions]
        origin_keys = [self._origin_key(name) for name in replies]
        overwritten = self._server_key, self._orders_key, self._recent_key
        found = self._cache.read([*turn_keys, *checkpoint_keys, *origin_keys, *overwritten])

        self._turns = {key: [Turn(*turn) for turn in found[key]] for key in turn_keys if key in found}
        self._last_turn = self._newest_turn()
        self._checkpoint = self._find_checkpoint(map(found.get, checkpoint_keys), earlier, start)
        learned_at, facts = found.get(self._server_key, (0, {}))
        self._server_facts = facts if time() - learned_at < _SERVER_FACTS_LAST else {}
        origins = {
            name: Origin(found[key][0], "", found[key][1])
            for name, key in zip(replies, origin_keys, strict=True)
            if key in found
        }
        self._recent = {name: Payoff(*payoff) for name, payoff in found.get(self._recent_key, {}).items()}
        settings, orders = with_stored_order(update.settings, found.get(self._orders_key, {}))
        self._new_orders = orders if orders != found.get(self._orders_key, {}) else None
        cuts_before = len(self.state.history.cuts)
        is_same_checkpoint = self._checkpoint == (earlier and earlier.checkpoint)
        apply_update(self.state, update._replace(settings=settings), origins)
        if not is_same_checkpoint or len(self.state.history.cuts) != cuts_before:
            self._apply_checkpoint()
        self._apply_turns()

    def _newest_turn(self) -> FoundTurn | None:
        """Return the latest exchange that this list continues, or repeats.

        It is one with the same model, unless this request hands its reply over to a fallback model.
        """
        turns = ((key, turn) for key, each in reversed(self._turns.items()) for turn in reversed(each))
        for key, turn in turns:
            if turn.model != self._model_hash and not self._resumes:
                continue
            kept = turn.shared_with(self._prefixes)
            replies = (m for m in self._messages[kept : turn.length + 1] if m.side == "assistant")
            has_reply = any(not names_of(reply).isdisjoint(turn.reply) for reply in replies)
            if has_reply or kept == turn.length:
                return FoundTurn(turn, turn.length - kept, has_reply, key)
        return None

    def _find_checkpoint(
        self, recent: Iterable[list[Json] | None], earlier: ParsedList | None, start: int
    ) -> Checkpoint | None:
        """Return the checkpoint under the longest prefix. `recent` are the entries from `start` on."""
        # One made for another audience passes only to a list with a reply that was written for it.
        last = self._last_turn
        position, audience = (last.turn.checkpoint if last and last.has_reply else None) or (
            0,
            self._audience,
        )
        candidates = [Checkpoint._make(entry) for entry in recent if entry]
        known = earlier.checkpoint if earlier else None
        if earlier and known and known.audience in (self._audience, audience) and self._holds(known, earlier):
            candidates.insert(0, known)

        more = []
        suitable = [each for each in candidates if each.suits(len(self._messages))]
        if not suitable and earlier and (known or earlier.audience != self._audience):
            more = [self._checkpoint_key(at, self._audience) for at in range(1, start)]
        if max((each.position for each in suitable), default=0) < position < len(self._prefixes):
            more.insert(0, self._checkpoint_key(position, audience))
        suitable += [Checkpoint._make(entry) for entry in self._cache.read(more).values()]
        suitable = [each for each in reversed(suitable) if each.suits(len(self._messages))]
        return max(suitable, key=lambda each: (each.position, each.audience == self._audience), default=None)

    def _holds(self, checkpoint: Checkpoint, earlier: ParsedList) -> bool:
        """Tell whether an earlier request's checkpoint is filed under a prefix of this one too."""
        is_within = checkpoint.position < len(self._prefixes)
        return is_within and self._key_of(checkpoint) == earlier.checkpoint_key

    def _apply_turns(self) -> None:
        state, last = self.state, self._last_turn
        sizes = unpacked_sizes(chain.from_iterable(self._turns.values()), state.history.live)
        lessons, calibration = Lessons(), Calibration()
        marking = last and last.turn.marking
        if last and self._resumes and last.turn.length < len(self._messages) - 1:
            marking = None  # the request before this one is unknown
        state.apply(Caching(self._recent, loaded_request(marking) if marking else None))
        state.ending = last.dropped if last else 0

        last = last if last and last.turn.model == self._model_hash else None
        served = last.turn.served if last and last.turn.served else state.settings.options.get("model")
        if served != state.settings.model_id:
            state.apply(state.settings.changed(model=served))
        if last:
            lessons, calibration = unpacked_lessons(last.turn.lessons), Calibration(*last.turn.calibration)
            if last.turn.tools != _hash_of_tools(state.settings):
                calibration = calibration._replace(anchored=False)
        new_sizes = {name: size for name, size in sizes.items() if state.sizes.get(name) != size}
        state.apply(Learned(with_server_facts(lessons, self._server_facts), calibration, new_sizes))
        state.apply(Spending())  # the accounts have it

    def _apply_checkpoint(self) -> None:
        state = self.state = self.state.copy(with_cuts=False)
        try:
            cuts = loaded_cuts(self._checkpoint, state, self._has_system) if self._checkpoint else []
        except InputError:  # the app has respelled a message that a cut refers to by its blocks
            self._checkpoint, cuts = None, []
        for cut in cuts:
            state.apply(cut)

    def save_cuts(self) -> None:
        """File the state's cuts, if they have changed, and delete the checkpoints that this outdates."""
        if not self.has_unsaved_cuts:
            return
        cuts, before = self.state.history.cuts, self._checkpoint
        new = [cut for cut in cuts if cut not in self._saved_cuts]
        length = len(self._messages)
        last_changed = max([before.last_changed if before else 0, *map(self._last_changed_by, new)])
        position = max(length - MOST_TEMPORARY, last_changed, 1, *map(self._last_read_by, new))
        position = min(max(position, before.position if before else 0), length)
        key = self._checkpoint_key(position, self._audience)

        links = [*before.earlier, [self._key_of(before), before.is_deep]] if before else []
        is_deep = any(cut.strategy for cut in new) or [key, True] in links
        links = [link for link in links if link[0] != key]
        kept = [link for link in links[:-1] if link[1]][-_KEPT_DEEP:] + links[-1:]
        self._checkpoint = Checkpoint(
            position, self._audience, length, last_changed, saved_cuts(self.state), is_deep, kept
        )
        self._cache.write({key: self._checkpoint}, [link[0] for link in links if link not in kept])
        self._saved_cuts = cuts[:]

    def _last_changed_by(self, cut: Cut) -> int:
        stored = self.state.history.messages
        changed = (version or stored.get(id) for id, version in cut.versions.items())
        return max((int(message.order) + 1 - self._has_system for message in changed if message), default=0)

    def _last_read_by(self, cut: Cut) -> int:
        """A summary may tell of messages that stay, so only a list with all that it read may get it."""
        has_summary = any(version and version.note == "summary" for version in cut.versions.values())
        if not has_summary or cut.after == ALWAYS:
            return 0
        end = int(cut.after) + 1 - self._has_system
        strategy = self._scope.options.strategy
        if strategy and getattr(strategy, "func", strategy).__module__ != summary.__name__:
            return end  # our strategies read nothing from the last reply on, but the user's own may
        return next((at for at in range(end, 0, -1) if self._messages[at - 1].side == "assistant"), 1) - 1

    def save(self, reply: Message | None) -> None:
        """File what the exchange has taught, and keep the parsed messages for the next request."""
        self.save_cuts()
        state, checkpoint = self.state, self._checkpoint
        # A resume is part of the exchange that it repeats, so the next request continues that one.
        entries = {} if is_resume(state) else self._turn_entries(reply)
        if state.caching.recent != self._recent:
            entries[self._recent_key] = state.caching.recent
        if self._new_orders:
            entries[self._orders_key] = self._new_orders
        if reply and reply.origin:
            entries[self._origin_key(reply_key(reply))] = reply.origin.prefix, reply.origin.sources
        if (facts := server_facts(state.lessons)) != self._server_facts:
            entries[self._server_key] = int(time()), facts
        self._cache.write(entries, ())

        state.listeners = {}
        key = self._key_of(checkpoint) if checkpoint else ""
        self._lists.put(self._list_keys, ParsedList(state, self._prefixes, self._audience, checkpoint, key))

    def _turn_entries(self, reply: Message | None) -> Json:
        entries, turn = self._revised_last_turn(), self._turn(reply)
        for key in map(self._turn_key, self._turn_positions()):
            entries[key] = [*(entries.get(key) or self._turns.get(key, []))[1 - _TURNS_IN_ENTRY :], turn]
            turn = turn._replace(sizes={})
        return entries

    def _revised_last_turn(self) -> Json:
        """Return the last turn's entry, if it must tell of writes that did not pay.

        An app that keeps its first messages and its last few continues the same old turn every time.
        """
        last, now = self._last_turn, self.state.caching.last
        if not (last and last.turn.marking and now):
            return {}
        before = loaded_request(last.turn.marking)
        if now.payoff.loss <= before.payoff.loss and now.payoff.wait == before.payoff.wait:
            return {}
        revised = last.turn._replace(marking=[*before._replace(payoff=now.payoff)])
        return {last.key: [revised if turn is last.turn else turn for turn in self._turns[last.key]]}

    def _turn(self, reply: Message | None) -> Turn:
        state, checkpoint, last = self.state, self._checkpoint, self._messages[-1:]
        prefill = next((message for message in last if message.side == "assistant"), None)
        saved = self._saved_sizes
        return Turn(
            len(self._messages),
            last_prefixes(self._prefixes),
            names_to_expect(reply, prefill) if reply else [],
            self._model_hash,
            state.settings.model_id if state.settings.model_id != self._model else None,
            _hash_of_tools(state.settings),
            [round(value, 4) if type(value) is float else value for value in state.calibration],
            packed_lessons(state.lessons),
            packed_sizes({name: size for name, size in state.sizes.items() if saved.get(name) != size}),
            [checkpoint.position, checkpoint.audience] if checkpoint and checkpoint.audience else None,
            [*state.caching.last] if state.caching.last else None,
        )

    def _turn_positions(self) -> list[int]:
        """Return the prefix that the next request is expected to keep. If that is unknown, add a sure one."""
        length, last = len(self._messages), self._last_turn
        if last and last.has_reply and last.turn.length >= length - _OVERLAP:
            return [max(length - last.dropped, 1)]
        return sorted({max(length - MOST_TEMPORARY, min(length, 1)), length}, reverse=True)

    def _turn_key(self, position: int) -> str:
        return self._key_prefix + digest(f"turn {self._prefixes[position]}")[:_SHORT_KEY]

    def _origin_key(self, reply_key: str) -> str:
        return self._key_prefix + reply_key[:_SHORT_KEY]

    def _checkpoint_key(self, position: int, audience: str) -> str:
        return self._key_prefix + digest(f"cuts {self._budget} {audience} {self._prefixes[position]}")

    def _key_of(self, checkpoint: Checkpoint) -> str:
        return self._checkpoint_key(checkpoint.position, checkpoint.audience)


def recent_prompts_key(scope: Scope) -> str:
    """All of a caller's names share this entry, as they share the API's cache. It holds only hashes."""
    return f"{scope._replace(conversation=None, account=None).key_prefix}prompts"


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


@memoized
def _hash_of_tools(settings: Settings) -> str:
    return digest(settings.tools)[:4]

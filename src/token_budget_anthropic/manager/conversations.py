"""Finding what is known of a request's messages, and filing what its exchange adds.

Nothing here asks which conversation a request belongs to. A request looks up its own prefixes and replies, so
it can find only what was made from the same messages, under the same name. `entries.py` has what is stored.
This module gathers the keys of every kind of entry, so that a usual request reads the store once.
"""

from ..budget.following import ListUpdate, apply_update, read_update, reply_key
from ..budget.marking import is_resume
from ..budget.payoff import Caching, Payoff
from ..budget.spending import Spending
from ..core.values import Json
from ..engine.recall.pages import page_size
from ..engine.recall.tool import with_recalls
from ..model.message import Message, Origin
from ..model.origins import needs_origin
from .cache import Cache
from .checkpoints import Checkpoints
from .entries import SHORT_KEY
from .memory import ParsedList, ParsedLists
from .orders import with_stored_order
from .prefixes import hash_prefixes
from .scope import Scope
from .stored_lessons import ConversationLessons, ServerLessons
from .turns import Turns


class Conversation:
    """One request's own copy of the state, with all that is known of its messages."""

    def __init__(self, body: Json, scope: Scope, server: str, cache: Cache, lists: ParsedLists) -> None:
        self._cache, self._lists = cache, lists
        self._key_prefix = scope.key_prefix
        self._orders_key = f"{self._key_prefix}tools"
        self._recent_key = recent_prompts_key(scope)
        options, model = scope.options, str(body.get("model"))
        has_system = body.get("system") is not None
        self._first_order = first = 1 if has_system else 0  # of the list's messages, after the system prompt

        earlier, self._list_keys = lists.find(self._key_prefix, (options.key, has_system), body["messages"])
        self.state = earlier.state.copy() if earlier else options.blank_state()
        self.state.sent = None  # it may have been another conversation's
        update = read_update(self.state, body)
        update = update._replace(
            messages=with_recalls(update.messages, update.kept, page_size(options.settings.max_tokens))
        )
        stored = [*self.state.history.messages.values()][first:]
        self._list = hash_prefixes(update.messages[first:], stored, earlier.prefixes if earlier else [""])

        self._turns = Turns(self._key_prefix, self._list, model, update.settings.resumes)
        self._checkpoints = Checkpoints(scope, self._list, update, has_system, cache)
        self._lessons = ConversationLessons(scope, self._list.messages, model)
        self._server = ServerLessons(server, model)
        found, origins = self._read_store(update, earlier)
        self._restore_messages(update, origins, found.get(self._orders_key, {}), earlier)
        self._restore_what_was_learned(found.get(self._recent_key, {}))

    @property
    def removed(self) -> list[int]:
        """The positions in the request's list of the messages that are left out."""
        return sorted(int(message.order) - self._first_order for message in self.state.history.evicted)

    @property
    def has_unsaved_cuts(self) -> bool:
        return self._checkpoints.is_outdated(self.state)

    def _read_store(self, update: ListUpdate, earlier: ParsedList | None) -> tuple[Json, dict[str, Origin]]:
        """Load every kind of entry. Return all that was found, and the origins of the new replies."""
        replies = [reply_key(message) for message in update.messages[update.kept :] if needs_origin(message)]
        origin_keys = {self._origin_key(name): name for name in replies}
        keys = [*self._turns.keys, *self._checkpoints.keys, *self._lessons.keys, *origin_keys]
        found = self._cache.read([*keys, self._server.key, self._orders_key, self._recent_key])

        self._turns.load(found)
        self._checkpoints.load(found, earlier, self._turns.last)
        self._lessons.load(found, self._turns.last_with_model, self._cache)
        self._server.load(found)
        origins = {}
        for key, name in origin_keys.items():
            if key in found:
                prefix, sources = found[key]
                origins[name] = Origin(prefix=prefix, signed="", sources=sources)
        return found, origins

    def _restore_messages(
        self, update: ListUpdate, origins: dict[str, Origin], orders: Json, earlier: ParsedList | None
    ) -> None:
        """Make the state hold the request's messages with their cuts, and its tools in their stored order."""
        settings, new_orders = with_stored_order(update.settings, orders)
        self._new_orders = new_orders if new_orders != orders else None
        cuts_before = len(self.state.history.cuts)
        apply_update(self.state, update._replace(settings=settings), origins)
        is_same_checkpoint = self._checkpoints.current == (earlier and earlier.checkpoint)
        has_cuts_already = is_same_checkpoint and len(self.state.history.cuts) == cuts_before
        self.state = self._checkpoints.restore(self.state, has_cuts_already)

    def _restore_what_was_learned(self, recent_prompts: Json) -> None:
        """Replace all that the state knew from the request that it was copied from."""
        self._recent = {name: Payoff(*payoff) for name, payoff in recent_prompts.items()}
        self.state.apply(Caching(self._recent, self._turns.last_marking()))
        self._turns.restore(self.state)
        self._lessons.restore(self.state)
        self._server.restore(self.state)
        self.state.apply(Spending())  # the accounts have it

    def save_cuts(self) -> None:
        self._checkpoints.save(self.state)

    def save(self, reply: Message | None) -> None:
        """File what the exchange has taught, and keep the parsed messages for the next request."""
        self.save_cuts()
        state, checkpoints, last = self.state, self._checkpoints, self._turns.last_with_model
        entries, outdated = self._lessons.prepare_changes(state.lessons, reply, last)
        if not reply and self._lessons.id and self._lessons.is_recent(last):
            self._turns.point_last_to(self._lessons.id)  # the app may drop the message that failed
        if not is_resume(state):  # that is part of the exchange that it repeats, which the next one continues
            entries |= self._turns.new_entries(state, reply, checkpoints.current, self._lessons.id)
        entries |= self._server.new_entries(state.lessons)
        if state.caching.recent != self._recent:
            entries[self._recent_key] = state.caching.recent
        if self._new_orders:
            entries[self._orders_key] = self._new_orders
        if reply and reply.origin:
            entries[self._origin_key(reply_key(reply))] = reply.origin.prefix, reply.origin.sources
        self._cache.write(entries, outdated)

        state.listeners = {}
        parsed = ParsedList(
            state=state,
            prefixes=self._list.prefixes,
            audience=checkpoints.audience,
            checkpoint=checkpoints.current,
            checkpoint_key=checkpoints.current_key,
        )
        self._lists.put(self._list_keys, parsed)

    def _origin_key(self, reply_key: str) -> str:
        return self._key_prefix + reply_key[:SHORT_KEY]


def recent_prompts_key(scope: Scope) -> str:
    """Return the key of the entry that says which prompts were sent lately, and whether caching paid.

    All of a caller's names share this entry, as they share the API's cache. It holds only hashes.
    """
    return f"{scope._replace(conversation=None, account=None).key_prefix}prompts"

"""The remedies for a refusal. Each changes a budget so that its next request may be accepted."""

from collections.abc import Callable
from typing import Any

from ..core.errors import TokenBudgetError
from ..core.values import Json
from ..counting.media import is_guessed
from ..engine.draft import Draft
from ..engine.engine import Step
from ..engine.limits import byte_limit
from ..engine.window import finish
from ..model.message import Message
from ..specs.refusals import Refusal
from .giving_way import without
from .places import Named, Place, find
from .records import ALWAYS, Learned
from .state import State
from .suspects import Suspects, is_optional

SUSPECTED = "the API refused a block of its kind"
_UNTOLD_EXCESS = 1.25  # assumed when a refusal gives no size, and again with each further one
_ONE_BY_ONE = 3  # blocks that give way in a row for one reason, before the rest of their kind follow


class Recovery:
    """`draft` is the request that was refused, and `growth` the tokens that were added to it since."""

    def __init__(self, state: State, refusal: Refusal, draft: Draft, growth: int) -> None:
        self.state, self.refusal, self.draft, self.growth = state, refusal, draft, growth
        self.named = [find(path, draft) for path in refusal.paths] or [Named([])]
        self.suspects = Suspects(refusal, draft.given, state.lessons.excused)
        self.gave_up = False
        self.changed: list[str] = []  # the ids of the messages in which something has given way

    def remedies(self) -> list[Callable[[int], object]]:
        """Return what to try, in order. Each takes how often in a row it has been tried for this reason."""
        refusal, places = self.refusal, self._named_places()
        if refusal.cause == "stale-thinking" or (places and places[0].block.spec.bound):
            return [self.drop_thinking]
        if refusal.cause == "extra":
            return [self.learn_stray]
        if refusal.limits and not refusal.blocks:
            return [self.learn, self.guess_limit]
        return [self.learn, self.drop_named if places else self.guess_blocks]

    def retry(self) -> Draft:
        """Return what would be sent now. Raise if nothing can be."""
        return finish(self.state.engine().prepare(self.state.history.live))[1]

    def learn(self, _: int) -> None:
        """Take the refusal at its word."""
        state, refusal = self.state, self.refusal
        facts: Json = {**refusal.teaches, **({refusal.limits: refusal.limit} if refusal.limit else {})}
        if refusal.reserve:
            facts["reserve"] = max(refusal.reserve, state.lessons.facts.get("reserve", 0))
        self._teach(facts)
        if refusal.limits == "window" and refusal.size:
            self._correct_count(refusal.size)

    def guess_limit(self, repeats: int) -> None:
        """Keep a limit below the request's size, unless nothing could meet it."""
        state, draft, name = self.state, self.draft, self.refusal.limits
        excess, before = min(_UNTOLD_EXCESS ** (repeats + 1), 2), Learned(state.lessons, state.calibration)
        if name == "window":
            size, accepted = state.calibration.used(draft.count), state.lessons.last_prompt
            if self.refusal.limit or any(map(is_guessed, draft.count.read()[1])):
                self._correct_count(int(max(size, state.limit) * excess))
                return
            limit = accepted if size / 2 <= accepted <= size / excess else size / excess
            limit += max(state.settings.reserve, state.lessons.facts.get("reserve", 0))
        elif name == "request_bytes":
            limit = byte_limit(state.settings, 0).of_all(draft.system + draft.messages) / excess
        else:
            limit = draft.totals.media / excess
        self._teach({name: max(int(limit), 1)})
        try:
            self.retry()
        except TokenBudgetError:
            state.apply(before)

    def learn_stray(self, _: int) -> None:
        """Leave the field out wherever it stands, now and later. A message loses all such fields at once."""
        named, field = self.named[0], self.refusal.field
        if named.place:
            keys = named.keys if named.keys[-1:] == (field,) else (*named.keys, field)
            block = named.place.block
            spare = keys[1:] or is_optional(block, field)
            strays = [".".join([block.data["type"], *keys])] if spare else []
        else:
            messages = {
                place.message for place in named.among if field in place.message.hints.get("fields", ())
            }
            strays = [
                f".{key}" for m in messages for key in m.hints["fields"] if key == field or m.side != "system"
            ]
        if strays:
            self._teach({"strays": sorted({*strays, *self.state.lessons.facts.get("strays", ())})})

    def drop_thinking(self, repeats: int) -> None:
        """Thinking must stay an unbroken run, so either the newest goes, or all of it."""
        self.learn(repeats)
        live, among = self.state.history.live, self.named[0].among
        newest = {p.message for p in self.suspects.places if p.block.spec.bound and self.suspects.is_new(p)}
        rest_is_proven = self.state.lessons.last_prompt and not (repeats or self.refusal.all)
        only = newest if rest_is_proven and all(map(self.suspects.is_new, among)) else ()
        messages = [m.without_thinking() if m in only or not only else m for m in live]
        self._send(messages, "the API refused the request's thinking")

    def drop_named(self, repeats: int) -> None:
        """What the paths name gives way, and so does any copy of it."""
        refusal, suspects, live = self.refusal, self.suspects, self.state.history.live
        places = self._named_places()
        field = refusal.field or next((named.keys[0] for named in self.named if named.keys), "")
        digests = {place.block.digest for place in places if place.block.spec.media}
        places += [place for place in suspects.places if place.block.digest in digests]
        spec = places[0].block.spec
        if refusal.all or (repeats >= _ONE_BY_ONE and (field or not (spec.prose or spec.client))):
            types = refusal.blocks or (places[0].block.data["type"],)
            places += [p for p in suspects.of_kind(types) if not field or field in p.block.data]
        places = [place for place in dict.fromkeys(places) if suspects.may_give_way(place, field)]
        self._send(without(live, places, field, pairs=bool(refusal.cause)), "the API refused part of it")

    def guess_blocks(self, repeats: int) -> None:
        """Do without the next set of suspects. The last set was not enough, so it returns."""
        if repeats:
            self._send(self._before_last_guess(), "it was suspected wrongly")
            self.changed = []
        live = self.state.history.live
        suspects = Suspects(self.refusal, live, self.state.lessons.excused)
        orders = {place.message.order for place in self.named[0].among}
        named = self.named[0]._replace(among=[p for p in suspects.places if p.message.order in orders])
        guesses = suspects.guesses(named)[repeats:]
        self.gave_up = not guesses
        if guesses:
            self._send(without(live, guesses[0], self.refusal.field), SUSPECTED)

    def _before_last_guess(self) -> list[Message]:
        history = self.state.history
        last = max(
            (at for at, cut in enumerate(history.cuts) if cut.reason.startswith(SUSPECTED)), default=None
        )
        if last is None:
            return history.live
        earlier = {id: version for cut in history.cuts[:last] for id, version in cut.versions.items()}
        guessed = history.cuts[last].versions
        return [earlier.get(m.id) or history.messages[m.id] if m.id in guessed else m for m in history.live]

    def _named_places(self) -> list[Place]:
        """The API counts some paths in its own way, so a block must also be of the kind that it names."""
        places = (named.place for named in self.named)
        return [place for place in places if place and self.suspects.fits(place.block, self.refusal.blocks)]

    def _teach(self, facts: dict[str, Any]) -> None:
        lessons = self.state.lessons
        self.state.apply(Learned(lessons._replace(facts=lessons.facts | facts)))

    def _correct_count(self, true: int) -> None:
        state = self.state
        corrected = state.calibration.corrected(self.draft.count, max(true + self.growth, 1), state.limit)
        state.apply(Learned(None, *corrected))

    def _send(self, messages: list[Message], reason: str) -> None:
        """The reason may be logged, so it does not quote the API's message, which can echo the request."""
        step = Step(messages, f"{reason} [{self.refusal.cause}]" if self.refusal.cause else reason)
        events = self.state.adopt(self.state.history.live, step, ALWAYS)
        self.changed += [id for event in events for id in event.ids]

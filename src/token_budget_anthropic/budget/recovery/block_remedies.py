"""Remedies that do without part of the conversation. The messages stay stored; other versions are sent."""

import re

from ...engine.engine import Step
from ...model.message import Message
from ..history import History
from ..operations import ALWAYS
from .fact_remedies import Case, learn
from .places import Place
from .replacement import given_way
from .suspects import Suspects, fits, is_optional

_SUSPECTED = "the API refused a block of this kind"
_ONE_BY_ONE = 3  # blocks that give way in a row for one reason, before the rest of their kind follow


def named_places(case: Case) -> list[Place]:
    """The API counts some paths in its own way, so a block must also be of the kind that it names."""
    places = (named.place for named in case.named)
    return [place for place in places if place and fits(place.block, case.refusal, case.refusal.blocks)]


def drop_thinking(case: Case) -> bool:
    """Thinking must stay an unbroken run, so either the newest goes, or all of it."""
    learn(case)
    suspects, live = _suspects(case), case.state.history.live
    going = {place.message for place in suspects.places if place.block.spec.bound and suspects.is_new(place)}
    rest_is_sound = case.state.lessons.last_prompt and not (case.repeats or case.refusal.all)
    if not (going and rest_is_sound and all(map(suspects.is_new, case.named[0].among))):
        going = set(live)
    messages = [message.without_thinking() if message in going else message for message in live]
    return _send(case, messages, "the API refused the request's thinking")


def drop_named(case: Case) -> bool:
    """What the paths name gives way, and so does any copy of an image or a document."""
    refusal, suspects, places = case.refusal, _suspects(case), named_places(case)
    first = places[0].block
    field = refusal.field or _likely_field(case, places[0])
    digests = {place.block.digest for place in places if place.block.spec.media}
    places += [place for place in suspects.places if place.block.digest in digests]
    ordinary = not field and (first.spec.prose or first.spec.client)
    if refusal.all or (case.repeats >= _ONE_BY_ONE and not ordinary):
        alike = suspects.of_kind(refusal.blocks or (first.data["type"],))
        places += [place for place in alike if not field or field in place.block.data]
    places = [place for place in dict.fromkeys(places) if suspects.may_give_way(place, field)]
    messages = given_way(case.state.history.live, places, field, pairs=bool(refusal.cause))
    return _send(case, messages, "the API refused part of it")


def _likely_field(case: Case, place: Place) -> str:
    """Return the spare field that the path names or, if it names none, that the message speaks of."""
    keys = next(named.keys for named in case.named if named.place is place)
    words = {word.removesuffix("s") for word in re.findall(r"\w+", case.refusal.message.lower())}
    spoken = (field for field in place.block.data if field.removesuffix("s") in words)
    return next((field for field in keys[:1] or spoken if is_optional(place.block, field)), "")


def guess_blocks(case: Case) -> bool:
    """Do without the next set of suspects. The last set was not enough, so it returns."""
    history = case.state.history
    if case.repeats:
        _send(case, _before_last_guess(history), "it was suspected wrongly")
    guesses = _suspects(case).guesses(case.named[0])[case.repeats :]
    return bool(guesses) and _send(case, given_way(history.live, guesses[0], case.refusal.field), _SUSPECTED)


def _before_last_guess(history: History) -> list[Message]:
    guesses = [at for at, cut in enumerate(history.cuts) if cut.reason.startswith(_SUSPECTED)]
    if not guesses:  # a commit has made it final
        return history.live
    earlier = {id: version for cut in history.cuts[: guesses[-1]] for id, version in cut.versions.items()}
    guessed = history.cuts[guesses[-1]].versions
    return [
        (earlier.get(m.id) or history.messages.get(m.id, m)) if m.id in guessed else m for m in history.live
    ]


def _suspects(case: Case) -> Suspects:
    return Suspects(case.refusal, case.state.history.live, case.state.lessons.excused)


def _send(case: Case, messages: list[Message], reason: str) -> bool:
    """The reason may be logged, so it does not quote the API's message, which can echo the request."""
    cause = case.refusal.cause
    case.state.adopt(
        case.state.history.live, Step(messages, f"{reason} [{cause}]" if cause else reason), ALWAYS
    )
    return True

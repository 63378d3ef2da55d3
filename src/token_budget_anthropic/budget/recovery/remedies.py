"""Remedies for a refusal: learn a fact, such as a limit, or replace the block at fault."""

import re
from typing import NamedTuple

from ...core.errors import TokenBudgetError
from ...core.values import Json
from ...counting.media import is_guessed
from ...engine.cut.window import finish
from ...engine.draft import Draft
from ...engine.engine import Step
from ...engine.limits import Limit, byte_limit, media_limit
from ...formats.anthropic.errors import Refusal
from ...model.message import Message
from ..history import History
from ..operations import ALWAYS, Learned
from ..state import State
from .replacement import given_way
from .suspects import Named, Place, Suspects, fits, is_optional, places_in

# By this much a request is taken to be over a limit that is not told: if one nearly as large was accepted,
# if none was, and if the retry has been refused too.
_JUST_OVER, _OVER, _FAR_OVER = 1.25, 1.5, 2


class Case(NamedTuple):
    """All that a remedy works on. It returns False if there is nothing more that it could try."""

    state: State
    refusal: Refusal
    draft: Draft  # the request that was refused
    growth: int  # the tokens that changes have since added to it
    named: list[Named]  # what each path leads to; never empty
    repeats: int = 0  # how often in a row this remedy has been tried for this reason

    def retry(self) -> Draft:
        """Return what would be sent now. Raise if nothing can be."""
        return finish(self.state.engine().prepare(self.state.history.live))[1]


def learn(case: Case) -> bool:
    """Take the refusal at its word."""
    refusal = case.refusal
    facts: Json = {**refusal.teaches, **({refusal.limits: refusal.limit} if refusal.limit else {})}
    if refusal.reserve:
        facts["reserve"] = max(refusal.reserve, case.state.lessons.facts.get("reserve", 0))
    _keep(case.state, {name: value for name, value in facts.items() if name})
    if refusal.limits == "window" and refusal.size:
        _correct_count(case, refusal.size)
    return True


def guess_limit(case: Case) -> bool:
    """Keep a limit below the request's size, unless no request could meet it."""
    state, draft, name = case.state, case.draft, case.refusal.limits
    before, reserve = Learned(state.lessons), 0
    if name == "window":
        size, accepted = state.calibration.used(draft.count), state.lessons.last_prompt
        if _may_be_miscounted(case, size):
            _correct_count(case, int(max(size, state.settings.limit) * _JUST_OVER))
            return True
        reserve = max(state.settings.reserve, state.lessons.facts.get("reserve", 0))
    else:
        size, accepted = _sizes(
            case, byte_limit(state.settings, 0) if name == "request_bytes" else media_limit(0)
        )
    if case.repeats:
        limit = size / _FAR_OVER
    else:
        limit = min(accepted, size / _JUST_OVER) if accepted >= size / _FAR_OVER else size / _OVER
    _keep(state, {name: max(int(limit), 1) + reserve})
    try:
        case.retry()
    except TokenBudgetError:
        state.apply(before)
    return True


def _may_be_miscounted(case: Case, size: int) -> bool:
    """Tell whether the count is more likely to be wrong than the window."""
    state = case.state
    near = not state.calibration.anchored and size * _JUST_OVER > state.settings.model.window > size
    return bool(near or case.refusal.limit or any(map(is_guessed, case.draft.count.read()[1])))


def _sizes(case: Case, measure: Limit) -> tuple[int, int]:
    """Return the size of the refused request, and that of the last one that was accepted, or 0."""
    messages = case.draft.system + case.draft.messages
    reply = max((at for at, message in enumerate(messages) if message.side == "assistant"), default=0)
    return measure.of_all(messages), measure.of_all(messages[:reply]) if case.state.lessons.last_prompt else 0


def learn_stray(case: Case) -> bool:
    """Leave the field out wherever it stands, now and later."""
    (among, place, keys, type), field = case.named[0], case.refusal.field
    if place and keys and keys != (field,):  # it lies deep in the block
        strays = {".".join([place.block.data["type"], *keys, *([] if keys[-1] == field else [field])])}
    elif type := place.block.data["type"] if place else type:
        blocks = (each.block for each in places_in(case.draft.given) if each.block.data["type"] == type)
        strays = {f"{type}.{field}" for block in blocks if is_optional(block, field)}
    else:  # only a system message has fields of its own, so any other loses all at once
        fields = [(each.message.side, each.message.hints.get("fields", {})) for each in among]
        strays = {
            f".{key}"
            for side, own in fields
            if field in own
            for key in own
            if key == field or side != "system"
        }
    if strays:
        _keep(case.state, {"strays": sorted(strays.union(case.state.lessons.facts.get("strays", ())))})
    return True


def _keep(state: State, facts: Json) -> None:
    state.apply(Learned(state.lessons._replace(facts=state.lessons.facts | facts)))


def _correct_count(case: Case, true: int) -> None:
    state, true = case.state, max(true + case.growth, 1)
    calibration, sizes = state.calibration.corrected(case.draft.count, true, state.settings.limit)
    state.apply(Learned(calibration=calibration, sizes=sizes))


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

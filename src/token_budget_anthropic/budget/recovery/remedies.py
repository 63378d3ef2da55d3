"""The guesses that an error suggests, in the order in which to try them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...core.values import Json, digest
from ...engine.draft import Draft
from ...engine.limits import byte_limit, media_limit
from ...formats.anthropic.errors import Rejection, is_transient
from ...rules.refused import Place, places_in
from ..lessons import Guess
from ..operations import Sent
from ..state import State
from .suspects import Named, Suspects, fits, is_optional
from .trial import new_guess, reinstated

# By this much a request is taken to be over a limit that is not told: if one nearly as large was accepted,
# if none was, and if a smaller one has been rejected too.
_JUST_OVER, _OVER, _FAR_OVER = 1.25, 1.5, 2
_ONE_BY_ONE = 3  # blocks that are replaced in a row for one cause, before the rest of their kind follow
_SELDOM_PASSES = 3  # a model that says that it takes no images is believed as if it had said so this often
_BAD_REQUEST = (400, 422)
_NEVER_OUR_FAULT = (None, 401, 402, 408, 409, 429, 503, 504, 529)  # statuses; None stands for no answer
_MARKERS = "cache.?(control|point|marker|breakpoint)|cached content|prompt.?cach|caching|ephemeral"
_PASSING = r"try again|right now|at the moment|temporar|\bbusy"

Remedy = list[Guess]  # guesses that are tried together


class Case(NamedTuple):
    """An error, and the request that it answered."""

    state: State
    rejection: Rejection
    sent: Sent | None
    draft: Draft
    named: list[Named]  # what each of the error's paths leads to; never empty

    @property
    def size(self) -> int:
        return self.state.calibration.used(self.draft.count)

    @property
    def unproven(self) -> list[Guess]:
        """The guesses with which the request was made, and that no accepted request has proven."""
        trial = self.state.lessons.trial
        return trial["guesses"] if trial else []

    @property
    def may_pass(self) -> bool:
        """Whether the error's status or its words say that the fault is temporary."""
        return is_transient(self.rejection.status or 400) or self.speaks_of(_PASSING)

    @property
    def is_about_markers(self) -> bool:
        return bool(self.sent and self.sent.marked) and self.speaks_of(_MARKERS)

    def guess(self, facts: Json, refusals: int = 1) -> Guess:
        return new_guess(digest(facts), self.rejection.cause, facts, refusals)

    def lasting(self, facts: Json) -> Guess:
        return {**self.guess(facts), "lasting": True}

    def speaks_of(self, words: str) -> bool:
        return bool(re.search(words, self.rejection.message, re.IGNORECASE))


def may_be_our_fault(rejection: Rejection) -> bool:
    """Tell whether a change to the request might help."""
    about_caching = rejection.status != 429 and re.search(_MARKERS, rejection.message, re.IGNORECASE)
    return bool(
        rejection.cause or rejection.paths or about_caching or rejection.status not in _NEVER_OUR_FAULT
    )


def remedies(case: Case) -> list[Remedy]:
    """What helped before comes first, then undoing our own edits, then what loses least."""
    rejection, lifted = case.rejection, reinstated(case.state.lessons)
    same_cause = [guess for guess in lifted if guess["cause"] == rejection.cause]
    likely, unlikely = _without_own_edits(case)
    if rejection.limits and not rejection.blocks:
        return [same_cause, *likely, *_lower_limits(case, rejection.limits), lifted]
    if not (rejection.cause or rejection.paths or rejection.status in _BAD_REQUEST):
        return [[guess for guess in same_cause if "cache_markers" in guess["facts"]], *likely]
    return [same_cause, *likely, *_for_content(case), lifted, *unlikely, *_one_smaller_try(case)]


def _without_own_edits(case: Case) -> tuple[list[Remedy], list[Remedy]]:
    """Return remedies that undo our own edits: those that the error may be about, and then the others.

    A server's error that does not speak of an edit is put down to it only when it comes twice in a row.
    """
    edits, repaired = [], {violation.rule for violation in case.draft.repair.violations}
    if "think-edit" in repaired:
        edits.append((case.speaks_of("thinking|reasoning"), case.lasting({"unsigned_thinking": True})))
    if "id" in repaired and not case.state.settings.model.name:  # Claude is known to need that repair
        edits.append((case.speaks_of(r"\bids?\b|_id\b"), case.lasting({"keeps_ids": True})))
    if case.sent and case.sent.marked:
        is_named, guess = case.is_about_markers, case.guess({"cache_markers": False})
        if not case.may_pass and is_named:
            guess = case.lasting(guess["facts"])
        elif case.may_pass and not is_named:
            guess["wait"] = 1  # the fault may just have passed, and each turn without markers is dear
        edits.append((is_named, guess))
    is_worth_a_try = (
        not case.may_pass or case.state.lessons.failures > 0 or case.rejection.status in _BAD_REQUEST
    )
    others = [[guess] for is_named, guess in edits if not is_named and is_worth_a_try]
    likely = [[guess] for is_named, guess in edits if is_named]
    return (likely, others) if case.rejection.cause else (likely + others, [])


def _lower_limits(case: Case, name: str, below: int = 0) -> Iterator[Remedy]:
    """Yield guesses at a limit that is not stated: a second, milder one in case the first cannot be met."""
    size, accepted = _sizes(case, name)
    fact = "prompt_tokens" if name == "window" else name
    if below or any(guess["name"] == fact for guess in case.unproven):
        limit = min(size, below or size) / _FAR_OVER
    else:
        limit = min(accepted, size / _JUST_OVER) if accepted >= size / _FAR_OVER else size / _OVER
    earlier = max(
        (guess["refusals"] for guess in case.state.lessons.guesses if guess["name"] == fact), default=1
    )
    for most in (limit, size / _JUST_OVER):
        yield [
            {**new_guess(fact, case.rejection.cause, {fact: max(int(most), 1)}, earlier), "size": case.size}
        ]


def _sizes(case: Case, name: str) -> tuple[int, int]:
    """Return the size of the rejected request by a limit's measure, and that of an accepted one, or 0."""
    largest = case.state.lessons.largest
    if name == "window":
        return case.size, largest
    measure = byte_limit(case.state.settings, 0) if name == "request_bytes" else media_limit(0)
    messages = case.draft.system + case.draft.messages
    reply = max((at for at, message in enumerate(messages) if message.side == "assistant"), default=0)
    return measure.of_all(messages), measure.of_all(messages[:reply]) if largest else 0


def _one_smaller_try(case: Case) -> list[Remedy]:
    """An error that we cannot read may be an overflow. If the app asks again, the try is smaller still."""
    rejection, lessons = case.rejection, case.state.lessons
    is_unread = (
        rejection.status in _BAD_REQUEST and not rejection.paths and (rejection.hinted or not rejection.cause)
    )
    if not is_unread or case.size <= lessons.largest or any("size" in guess for guess in case.unproven):
        return []
    below = lessons.too_large or (case.size if case.size > _FAR_OVER * lessons.largest else 0)
    return [*_lower_limits(case, "window", below)]


def _for_content(case: Case) -> Iterator[Remedy]:
    rejection, places = case.rejection, named_places(case)
    suspects = Suspects(rejection, case.state.history.live, case.state.lessons)
    if rejection.cause == "stale-thinking" or (places and places[0].block.spec.bound):
        yield from _without_thinking(case, suspects)
        return
    if rejection.teaches.get("takes_images") is False:
        yield [case.guess(dict(rejection.teaches), 1 if case.may_pass else _SELDOM_PASSES)]
    elif facts := {"strays": _strays(case)} if rejection.cause == "extra" else dict(rejection.teaches):
        yield [case.lasting(facts)]
    for group in suspects.spoken_of(case.named[0]):
        yield _replacing(case, group, "")
    if places:
        yield from _for_named_blocks(case, suspects, places)
    else:
        yield from (_replacing(case, group, rejection.field) for group in suspects.guesses(case.named[0]))


def named_places(case: Case) -> list[Place]:
    """The API counts some paths in its own way, so a block must also be of the kind that it names."""
    places = (named.place for named in case.named)
    return [place for place in places if place and fits(place.block, case.rejection, case.rejection.blocks)]


def _without_thinking(case: Case, suspects: Suspects) -> Iterator[Remedy]:
    """Thinking must stay an unbroken run, so either the newest goes, or all of it.

    Where it is bound to its prefix it stays out, since newer thinking would have to go in its place.
    """
    rejection, everything = case.rejection, [place for place in suspects.places if place.block.spec.bound]
    rest_is_sound = case.state.lessons.largest and all(map(suspects.is_new, case.named[0].among))
    newest = [*filter(suspects.is_new, everything)] if rest_is_sound and not rejection.all else []
    for group in filter(None, [newest, everything]):
        if case.state.settings.binds or rejection.teaches:
            yield [case.lasting({**rejection.teaches, "no_thinking_from": float(group[0].message.order)})]
        else:
            yield _replacing(case, group, "")


def _strays(case: Case) -> list[str]:
    """Name the field that is not permitted, so that it is left out wherever it stands."""
    (among, place, keys, type), field = case.named[0], case.rejection.field
    if place and keys and keys != (field,):  # it lies deep in the block
        return [".".join([place.block.data["type"], *keys, *([] if keys[-1] == field else [field])])]
    if type := place.block.data["type"] if place else type:
        blocks = (each.block for each in places_in(case.draft.given) if each.block.data["type"] == type)
        return [f"{type}.{field}"] if any(is_optional(block, field) for block in blocks) else []
    # Only a system message has fields of its own, so any other loses all at once.
    fields = [(each.message.side, each.message.hints.get("fields", {})) for each in among]
    return sorted(
        {f".{key}" for side, own in fields if field in own for key in own if key == field or side != "system"}
    )


def _for_named_blocks(case: Case, suspects: Suspects, places: list[Place]) -> Iterator[Remedy]:
    """A field that a block can do without goes first, then the block, and then a result's call."""
    rejection, first = case.rejection, places[0].block
    is_one_of_many = sum(guess["cause"] == rejection.cause for guess in case.unproven) >= _ONE_BY_ONE
    for field in dict.fromkeys([rejection.field or _likely_field(case, places[0]), rejection.field]):
        group = places
        if rejection.all or (is_one_of_many and (field or not (first.spec.prose or first.spec.client))):
            alike = suspects.of_kind(rejection.blocks or (first.data["type"],))
            group = places + [place for place in alike if not field or field in place.block.data]
        group = [place for place in group if suspects.may_give_way(place, field)]
        is_about_pairing = rejection.cause and not field and first.is_result
        if not is_about_pairing:
            yield _replacing(case, group, field)
    if results := {place.block.digest: rejection.cause for place in places if place.block.is_result}:
        yield [case.guess({"refused_calls": results})]


def _likely_field(case: Case, place: Place) -> str:
    """Return the spare field that the path names or, if it names none, that the message speaks of."""
    keys = next(named.keys for named in case.named if named.place is place)
    words = {word.removesuffix("s") for word in re.findall(r"\w+", case.rejection.message.lower())}
    spoken = (field for field in place.block.data if field.removesuffix("s") in words)
    return next((field for field in keys[:1] or spoken if is_optional(place.block, field)), "")


def _replacing(case: Case, places: list[Place], field: str) -> Remedy:
    """Each block loses the field if it can do without it, and is otherwise replaced."""
    facts: Json = {}
    for _, _, block in places:
        if is_optional(block, field):
            facts.setdefault("refused_fields", {})[f"{block.digest}.{field}"] = case.rejection.cause
        else:
            facts.setdefault("refused_blocks", {})[block.digest] = case.rejection.cause
    return [case.guess(facts)] if facts else []

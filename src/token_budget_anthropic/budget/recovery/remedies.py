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
from .suspects import PathTarget, Suspects, is_optional, matches_rejection
from .trial import new_guess, reinstated_guesses

# When an error does not state the limit, the guess is the request's size divided by one of these.
_JUST_OVER = 1.25  # a request nearly as large was accepted
_OVER = 1.5  # none was
_FAR_OVER = 2  # an earlier guess at the limit was rejected too
_ONE_BY_ONE = 3  # blocks that are replaced in a row for one cause, before the rest of their kind follow
_NO_IMAGES_REFUSALS = 3  # "takes no images" is seldom temporary, so it counts as this many rejections
_BAD_REQUEST = (400, 422)
_NEVER_OUR_FAULT = (None, 401, 402, 408, 409, 429, 503, 504, 529)  # statuses; None stands for no answer
_CACHE_MARKER_WORDS = "cache.?(control|point|marker|breakpoint)|cached content|prompt.?cach|caching|ephemeral"
_TEMPORARY_WORDS = r"try again|right now|at the moment|temporar|\bbusy"

Remedy = list[Guess]  # guesses that are tried together


class Case(NamedTuple):
    """An error, and the request that it answered."""

    state: State
    rejection: Rejection
    sent: Sent | None
    draft: Draft
    targets: list[PathTarget]  # what each of the error's paths points to; never empty

    @property
    def size(self) -> int:
        return self.state.calibration.used(self.draft.count)

    @property
    def unproven(self) -> list[Guess]:
        """The guesses with which the request was made, and that no accepted request has proven."""
        trial = self.state.lessons.trial
        return trial["guesses"] if trial else []

    @property
    def may_be_temporary(self) -> bool:
        """Whether the error's status or its words say that the fault is temporary."""
        return is_transient(self.rejection.status or 400) or self.mentions(_TEMPORARY_WORDS)

    @property
    def is_about_markers(self) -> bool:
        return bool(self.sent and self.sent.marked) and self.mentions(_CACHE_MARKER_WORDS)

    def guess(self, facts: Json, refusals: int = 1) -> Guess:
        return new_guess(name=digest(facts), cause=self.rejection.cause, facts=facts, refusals=refusals)

    def lasting_guess(self, facts: Json) -> Guess:
        """Return a guess that, once proven, holds for the whole server and is not tested again."""
        return {**self.guess(facts), "lasting": True}

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.rejection.message, re.IGNORECASE))


def may_be_our_fault(rejection: Rejection) -> bool:
    """Tell whether a change to the request might help."""
    about_caching = rejection.status != 429 and re.search(
        _CACHE_MARKER_WORDS, rejection.message, re.IGNORECASE
    )
    return bool(
        rejection.cause or rejection.paths or about_caching or rejection.status not in _NEVER_OUR_FAULT
    )


def remedies(case: Case) -> list[Remedy]:
    """Return the remedies to try: what helped before, then undoing our edits, then what loses least."""
    rejection = case.rejection
    lifted = reinstated_guesses(case.state.lessons)
    same_cause = [guess for guess in lifted if guess["cause"] == rejection.cause]
    likely, unlikely = _without_own_edits(case)
    if rejection.limits and not rejection.blocks:
        return [same_cause, *likely, *_lower_limits(case, rejection.limits), lifted]
    if not (rejection.cause or rejection.paths or rejection.status in _BAD_REQUEST):
        # Nothing blames the content, so only our own edits are undone.
        return [[guess for guess in same_cause if "cache_markers" in guess["facts"]], *likely]
    return [same_cause, *likely, *_for_content(case), lifted, *unlikely, *_one_smaller_try(case)]


def _without_own_edits(case: Case) -> tuple[list[Remedy], list[Remedy]]:
    """Return remedies that undo our own edits: those that the error may be about, and then the others.

    A server's error that does not mention an edit is blamed on it only when it comes twice in a row.
    """
    edits: list[tuple[bool, Guess]] = []  # whether the error mentions the edit, and the guess that undoes it
    repaired = {violation.rule for violation in case.draft.repair.violations}
    if "think-edit" in repaired:
        edits.append((case.mentions("thinking|reasoning"), case.lasting_guess({"unsigned_thinking": True})))
    if "id" in repaired and not case.state.settings.model.name:  # Claude is known to need that repair
        edits.append((case.mentions(r"\bids?\b|_id\b"), case.lasting_guess({"keeps_ids": True})))
    if case.sent and case.sent.marked:
        is_mentioned = case.is_about_markers
        guess = case.guess({"cache_markers": False})
        if not case.may_be_temporary and is_mentioned:
            guess = case.lasting_guess(guess["facts"])
        elif case.may_be_temporary and not is_mentioned:
            guess["wait"] = 1  # the fault may just have passed, and each turn without markers is costly
        edits.append((is_mentioned, guess))
    is_worth_a_try = (
        not case.may_be_temporary or case.state.lessons.failures > 0 or case.rejection.status in _BAD_REQUEST
    )
    others = [[guess] for is_mentioned, guess in edits if not is_mentioned and is_worth_a_try]
    likely = [[guess] for is_mentioned, guess in edits if is_mentioned]
    return (likely, others) if case.rejection.cause else (likely + others, [])


def _lower_limits(case: Case, limit_name: str, too_large: int = 0) -> Iterator[Remedy]:
    """Yield two guesses at a limit that the error does not state. The second is in case the first is too low.

    `too_large` is a size that is taken to be far over the limit, if there is one.
    """
    size, accepted = _rejected_and_accepted_size(case, limit_name)
    fact = "prompt_tokens" if limit_name == "window" else limit_name
    if too_large or any(guess["name"] == fact for guess in case.unproven):
        first_limit = min(size, too_large or size) / _FAR_OVER
    elif accepted >= size / _FAR_OVER:
        first_limit = min(accepted, size / _JUST_OVER)
    else:
        first_limit = size / _OVER
    earlier_guesses = (guess for guess in case.state.lessons.guesses if guess["name"] == fact)
    refusals = max((guess["refusals"] for guess in earlier_guesses), default=1)
    for limit in (first_limit, size / _JUST_OVER):
        facts = {fact: max(int(limit), 1)}
        guess = new_guess(name=fact, cause=case.rejection.cause, facts=facts, refusals=refusals)
        yield [{**guess, "size": case.size}]


def _rejected_and_accepted_size(case: Case, name: str) -> tuple[int, int]:
    """Return the size of the rejected request by a limit's measure, and that of an accepted one, or 0."""
    largest = case.state.lessons.largest
    if name == "window":
        return case.size, largest
    measure = byte_limit(case.state.settings, 0) if name == "request_bytes" else media_limit(0)
    messages = case.draft.system + case.draft.messages
    last_reply = max((at for at, message in enumerate(messages) if message.side == "assistant"), default=0)
    accepted = measure.of_all(messages[:last_reply]) if largest else 0
    return measure.of_all(messages), accepted


def _one_smaller_try(case: Case) -> list[Remedy]:
    """Return guesses at a lower token limit, since an error that we cannot read may be an overflow.

    Only one smaller request is sent. If that fails and the app asks again, the next is smaller still.
    """
    rejection, lessons = case.rejection, case.state.lessons
    is_unexplained = (
        rejection.status in _BAD_REQUEST and not rejection.paths and (rejection.hinted or not rejection.cause)
    )
    if not is_unexplained or case.size <= lessons.largest or any("size" in guess for guess in case.unproven):
        return []
    too_large = lessons.too_large or (case.size if case.size > _FAR_OVER * lessons.largest else 0)
    return [*_lower_limits(case, "window", too_large)]


def _for_content(case: Case) -> Iterator[Remedy]:
    """Yield the remedies that leave out or replace thinking, fields or blocks."""
    rejection, places = case.rejection, places_at_paths(case)
    suspects = Suspects(rejection, case.state.history.live, case.state.lessons)
    if rejection.cause == "stale-thinking" or (places and places[0].block.spec.bound):
        yield from _without_thinking(case, suspects)
        return
    if rejection.teaches.get("takes_images") is False:
        refusals = 1 if case.may_be_temporary else _NO_IMAGES_REFUSALS
        yield [case.guess(dict(rejection.teaches), refusals)]
    elif rejection.cause == "extra":
        yield [case.lasting_guess({"strays": _unpermitted_fields(case)})]
    elif rejection.teaches:
        yield [case.lasting_guess(dict(rejection.teaches))]
    for group in suspects.mentioned_media(case.targets[0]):
        yield _replacing(case, group)
    if places:
        yield from _for_blocks_at_paths(case, suspects, places)
    else:
        for group in suspects.groups_to_remove(case.targets[0]):
            yield _replacing(case, group, rejection.field)


def places_at_paths(case: Case) -> list[Place]:
    """Return the blocks that the error's paths point to, if they are as the error describes.

    The API numbers some paths in its own way, so a path alone is not trusted.
    """
    places = (target.place for target in case.targets)
    return [
        place
        for place in places
        if place and matches_rejection(place.block, case.rejection, case.rejection.blocks)
    ]


def _without_thinking(case: Case, suspects: Suspects) -> Iterator[Remedy]:
    """Yield remedies that remove the new thinking, and then all of it, since it must stay an unbroken run.

    Where thinking is bound to its prefix it stays out for good: bringing it back would cost newer thinking.
    """
    rejection = case.rejection
    all_thinking = [place for place in suspects.places if place.block.spec.bound]
    older_was_accepted = case.state.lessons.largest and all(
        map(suspects.is_new, case.targets[0].message_blocks)
    )
    new_thinking = (
        [*filter(suspects.is_new, all_thinking)] if older_was_accepted and not rejection.all else []
    )
    for group in filter(None, [new_thinking, all_thinking]):
        if case.state.settings.binds or rejection.teaches:
            yield [
                case.lasting_guess({**rejection.teaches, "no_thinking_from": float(group[0].message.order)})
            ]
        else:
            yield _replacing(case, group)


def _unpermitted_fields(case: Case) -> list[str]:
    """Return names for the field that the server does not permit, so that it is left out everywhere.

    A block's field is named "type.field", with any keys between the two. A message's is named ".field".
    """
    target, field = case.targets[0], case.rejection.field
    type = target.place.block.data["type"] if target.place else target.type
    if target.place and target.keys and target.keys != (field,):  # it is nested within the block
        keys = target.keys if target.keys[-1] == field else (*target.keys, field)
        return [".".join([type, *keys])]
    if type:
        blocks = (each.block for each in places_in(case.draft.given) if each.block.data["type"] == type)
        return [f"{type}.{field}"] if any(is_optional(block, field) for block in blocks) else []
    names: set[str] = set()
    for place in target.message_blocks:
        fields = place.message.hints.get("fields", {})
        if field in fields:  # only a system message may have extra fields, so any other loses them all
            names.update([field] if place.message.side == "system" else fields)
    return sorted(f".{name}" for name in names)


def _for_blocks_at_paths(case: Case, suspects: Suspects, places: list[Place]) -> Iterator[Remedy]:
    """Yield remedies that remove an optional field of these blocks, then the blocks, then a result's call."""
    rejection, first = case.rejection, places[0].block
    is_one_of_many = sum(guess["cause"] == rejection.cause for guess in case.unproven) >= _ONE_BY_ONE
    for field in dict.fromkeys([rejection.field or _likely_field(case, places[0]), rejection.field]):
        group = places
        may_remove_all_alike = field or not (first.spec.prose or first.spec.client)
        if rejection.all or (is_one_of_many and may_remove_all_alike):
            alike = suspects.matching(rejection.blocks or (first.data["type"],))
            group = places + [place for place in alike if not field or field in place.block.data]
        group = [place for place in group if suspects.may_remove(place, field)]
        is_about_pairing = rejection.cause and not field and first.is_result
        if not is_about_pairing:
            yield _replacing(case, group, field)
    if results := {place.block.digest: rejection.cause for place in places if place.block.is_result}:
        yield [case.guess({"refused_calls": results})]


def _likely_field(case: Case, place: Place) -> str:
    """Return the optional field that the path names or, if it names none, that the error mentions."""
    keys = next(target.keys for target in case.targets if target.place is place)
    words = {word.removesuffix("s") for word in re.findall(r"\w+", case.rejection.message.lower())}
    mentioned = (field for field in place.block.data if field.removesuffix("s") in words)
    return next((field for field in keys[:1] or mentioned if is_optional(place.block, field)), "")


def _replacing(case: Case, places: list[Place], field: str = "") -> Remedy:
    """Return a remedy that takes `field` from each block where it is optional, and replaces the others."""
    facts: Json = {}
    for _, _, block in places:
        if is_optional(block, field):
            facts.setdefault("refused_fields", {})[f"{block.digest}.{field}"] = case.rejection.cause
        else:
            facts.setdefault("refused_blocks", {})[block.digest] = case.rejection.cause
    return [case.guess(facts)] if facts else []

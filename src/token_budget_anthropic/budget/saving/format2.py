"""Rewrites a budget that was saved in format 2 as format 3.

Format 2 kept forever each limit or rejected block that it inferred from an error. In format 3 each of those
is a guess, which is tested again later.
"""

from ...core.values import Json, expect, omit
from ..lessons import Guess
from ..operations import ALWAYS
from ..recovery.trial import new_guess

_DROPPED_KEYS = ("retries", "retried", "remedy", "repeats")  # they described a retry in progress
_CAUSE_BY_LIMIT = {"window": "too-long", "request_bytes": "limit", "media_limit": "limit"}
_REJECTED_BLOCK_REASONS = (
    "the API refused part of it",
    "the API refused a block of this kind",
    "it was suspected wrongly",
)
_REJECTED_BLOCKS_GUESS = "blocks of format 2"


def migrate(old: Json) -> Json:
    """Return a budget in format 3 for one in format 2.

    A value of the wrong type raises `InputError` here, or is passed on for format 3's schema to report.
    """
    lessons = expect(old.get("lessons"), dict, "lessons")
    facts, settings = expect(lessons.get("facts"), dict, "lessons", "facts"), old.get("settings")
    guesses = [_limit_guess(name, facts, lessons) for name in _CAUSE_BY_LIMIT if type(facts.get(name)) is int]
    cuts: list[Json] = []
    newest, limit_guess_name = -1, guesses[0]["name"] if guesses else ""
    for at, cut in enumerate(expect(old.get("cuts"), list, "cuts")):
        if expect(cut, dict, "cuts", at).get("after") != ALWAYS:
            newest, cut = cut.get("after", newest), {**cut, "guess": limit_guess_name}
        elif str(cut.get("reason")).startswith(_REJECTED_BLOCK_REASONS):
            cut = {**cut, "after": newest, "guess": _REJECTED_BLOCKS_GUESS}
        cuts.append(cut)
    if any(cut.get("guess") == _REJECTED_BLOCKS_GUESS for cut in cuts):
        guesses.append(new_guess(_REJECTED_BLOCKS_GUESS, "", {}))
    settings = expect(settings, dict, "settings")
    request = expect(settings.get("request") or {}, dict, "settings", "request")
    new_lessons = {
        "model": request.get("model") or settings.get("model") or "",
        "facts": omit(facts, *_CAUSE_BY_LIMIT, "reserve"),
        "guesses": guesses,
        "largest": lessons.get("last_prompt", 0),
    }
    return {**old, "format": 3, "cuts": cuts, "lessons": omit(lessons, *_DROPPED_KEYS) | new_lessons}


def _limit_guess(name: str, facts: Json, lessons: Json) -> Guess:
    """Return the guess that stands for one of format 2's limits.

    If the server had stated that limit, it will state it again when the guess is first tested.
    """
    if name == "window":
        reserve = facts["reserve"] if type(facts.get("reserve")) is int else 0
        limit = {"window": facts[name], **({"reserve": reserve} if reserve else {})}
        return {**new_guess("prompt_tokens", _CAUSE_BY_LIMIT[name], limit), "size": facts[name]}
    return {
        **new_guess(name, _CAUSE_BY_LIMIT[name], {name: facts[name]}),
        "size": lessons.get("last_prompt", 0),
    }

"""Rewrites a budget that was saved in format 2 as format 3.

Format 2 kept for good whatever an error had seemed to teach. That becomes a guess, which is tested again.
"""

from ...core.values import Json, expect, omit
from ..lessons import Guess
from ..operations import ALWAYS
from ..recovery.trial import new_guess

_GONE = ("retries", "retried", "remedy", "repeats")  # of a retry that was under way
_LIMITS = {"window": "too-long", "request_bytes": "limit", "media_limit": "limit"}  # with their causes
_REPLACED = ("the API refused part of it", "the API refused a block of this kind", "it was suspected wrongly")
_BLOCKS = "blocks of format 2"


def migrated(old: Json) -> Json:
    """Whatever has the wrong shape is named here, or passed on for format 3's schema to name."""
    lessons = expect(old.get("lessons"), dict, "lessons")
    facts, settings = expect(lessons.get("facts"), dict, "lessons", "facts"), old.get("settings")
    guesses = [_limit_guess(name, facts, lessons) for name in _LIMITS if type(facts.get(name)) is int]
    cuts: list[Json] = []
    newest, limit = -1, guesses[0]["name"] if guesses else ""
    for at, cut in enumerate(expect(old.get("cuts"), list, "cuts")):
        if expect(cut, dict, "cuts", at).get("after") != ALWAYS:
            newest, cut = cut.get("after", newest), {**cut, "guess": limit}
        elif str(cut.get("reason")).startswith(_REPLACED):
            cut = {**cut, "after": newest, "guess": _BLOCKS}
        cuts.append(cut)
    if any(cut.get("guess") == _BLOCKS for cut in cuts):
        guesses.append(new_guess(_BLOCKS, "", {}))
    settings = expect(settings, dict, "settings")
    request = expect(settings.get("request") or {}, dict, "settings", "request")
    new = {
        "model": request.get("model") or settings.get("model") or "",
        "facts": omit(facts, *_LIMITS, "reserve"),
        "guesses": guesses,
        "largest": lessons.get("last_prompt", 0),
    }
    return {**old, "format": 3, "cuts": cuts, "lessons": omit(lessons, *_GONE) | new}


def _limit_guess(name: str, facts: Json, lessons: Json) -> Guess:
    """If the server had stated the limit, it will do so again at the first test."""
    if name == "window":
        reserve = facts["reserve"] if type(facts.get("reserve")) is int else 0
        limit = {"window": facts[name], **({"reserve": reserve} if reserve else {})}
        return {**new_guess("prompt_tokens", _LIMITS[name], limit), "size": facts[name]}
    return {**new_guess(name, _LIMITS[name], {name: facts[name]}), "size": lessons.get("last_prompt", 0)}

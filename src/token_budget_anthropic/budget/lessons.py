"""What errors have taught about a server and a conversation."""

from typing import NamedTuple

from ..core.values import Json, omit

NO_FACTS: Json = {}


class Lessons(NamedTuple):
    """What refusals have shown about the model in use, and how near each warning is."""

    facts: Json = NO_FACTS  # by their names in `spec/schemas/budget.json`
    retries: int = 0  # of the last request that was refused
    retried: float = -2.0  # the order of its newest message
    remedy: str = ""  # the last that was tried, and for which refusal
    repeats: int = 0  # how often in a row
    excused: float = -2.0  # the order of the newest message whose refused attachment the app was told of
    full: bool = False  # whether the last context was nearly full
    misses: int = 0  # replies in a row that missed the cache
    last_prompt: int = 0

    def settled(self, accepted: int = 0) -> "Lessons":
        """Return them with no retries under way. A guessed window yields to a request that was accepted."""
        facts = self.facts
        if accepted > facts.get("window", accepted):
            facts = omit(facts, "window") if accepted > 2 * facts["window"] else facts | {"window": accepted}
        return self._replace(facts=facts, retries=0, remedy="", repeats=0, excused=-2.0)


def server_facts(lessons: Lessons) -> Json:
    """Return what holds for every request with the same URL, model and credential. It is empty if nothing."""
    return lessons.facts


def with_server_facts(lessons: Lessons, facts: Json) -> Lessons:
    """Return the lessons with what `server_facts` gave for another conversation."""
    return lessons._replace(facts=lessons.facts | facts) if facts else lessons

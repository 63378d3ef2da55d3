"""What errors have taught about a server and a conversation. `recovery/trial.py` says how that changes.

All of it is plain JSON, and none of it is text of the conversation. A *fact* is an entry of
`Settings.learned`, which the rules and the engine obey; `spec/schemas/budget.json` lists them.
"""

from collections.abc import Iterable
from typing import NamedTuple, NotRequired, TypedDict

from ..core.values import Json

NO_FACTS: Json = {}


class Guess(TypedDict):
    """Facts that an error seemed to show. They are applied until they are put to the test again."""

    name: str  # a newer guess replaces the one with its name
    cause: str  # that of the error, as in `refusals.yaml`; empty if it could not be read
    facts: Json
    refusals: int  # how often the server has rejected a request that was made without it
    wait: int  # accepted requests until the next is made without it
    size: NotRequired[int]  # in a guess at a limit, the tokens of the request that was rejected
    lifted: NotRequired[bool]  # it is being tested, so it is not applied
    lasting: NotRequired[bool]  # once proven, it holds for the server and is not tested again
    error: NotRequired[str]  # until it is proven, a hash of the error that it answers


class Trial(TypedDict):
    """A request that depends on guesses, from when it is first made until it is accepted or given up."""

    after: float  # the order of its newest message
    cuts: int  # how many cuts there were before it
    retries: int
    tried: list[str]  # a hash for each set of facts that it has been sent with
    guesses: list[Guess]  # those that its acceptance would prove


class Lessons(NamedTuple):
    """What errors have shown about the model in use, and how near each warning is."""

    model: str = ""  # the id for which the facts and the guesses were learned
    facts: Json = NO_FACTS  # those that hold for the whole server
    guesses: list[Guess] = []  # noqa: RUF012  those that a retry has proven; the list never changes
    trial: Trial | None = None
    largest: int = 0  # the tokens of the largest request that was accepted
    too_large: int = 0  # those of the last smaller try that failed, if none has been accepted since
    failures: int = 0  # requests in a row that have failed, where a change of ours might have helped
    excused: float = -1  # the order of the newest message whose rejected attachment the app was told of
    full: bool = False  # whether the last context was nearly full
    misses: int = 0  # replies in a row that missed the cache
    last_prompt: int = 0  # the input tokens that the last reply reported

    def applied(self) -> list[Guess]:
        """Return the guesses that shape the next request."""
        proven = [guess for guess in self.guesses if not guess.get("lifted")]
        return proven + self.trial["guesses"] if self.trial else proven

    def doubtful(self) -> set[str]:
        """Return the names of the guesses that no test has borne out yet."""
        return {guess["name"] for guess in self.applied() if guess["refusals"] == 1}

    def learned(self) -> Json:
        """Return all the facts that shape the next request."""
        if not (self.guesses or self.trial):
            return self.facts
        return merged([self.facts, *(guess["facts"] for guess in self.applied())])

    def for_model(self, model: str) -> "Lessons":
        """Return the lessons without what was learned of another model."""
        if not (self.model and model) or self.model == model:
            return self
        return Lessons(full=self.full, misses=self.misses, last_prompt=self.last_prompt)


def merged(sets: Iterable[Json]) -> Json:
    """Return the facts of all the sets. Of two limits the lower holds, and collections are joined."""
    facts: Json = {}
    for name, value in (item for each in sets for item in each.items()):
        if name in facts and type(value) is dict:
            value = facts[name] | value
        elif name in facts and type(value) is list:
            value = sorted({*facts[name], *value})
        elif name in facts and type(value) is int:
            value = min(facts[name], value)
        facts[name] = value
    return facts


def server_facts(lessons: Lessons) -> Json:
    """Return what holds for every request with the same URL, model and credential. It is empty if nothing."""
    return {"model": lessons.model, "facts": lessons.facts} if lessons.facts else {}


def with_server_facts(lessons: Lessons, facts: Json) -> Lessons:
    """Return the lessons with what `server_facts` gave for another conversation."""
    if not facts:
        return lessons
    lessons = lessons.for_model(facts["model"])
    return lessons._replace(model=facts["model"], facts=lessons.facts | facts["facts"])

"""What each reply was written for, so that stale thinking is known before it is sent."""

from collections.abc import Sequence

from ..convert.turn import Seen, Turn
from ..core.units import starts_with
from ..core.values import dig, digest, omit
from ..counting.setup import Setup
from ..engine.draft import Draft
from ..model.block import walk
from ..rules.citations import cited_sources, cites_by_position, source_digests
from ..rules.mending import LOADS, Mending


class Chain:
    """The digest of everything before each turn. It is kept, so that a longer conversation costs little."""

    def __init__(self) -> None:
        self._turns: list[Turn] = []
        self._system: Sequence[Turn] = []
        self._digests = [""]
        self._setup: Setup | None = None
        self._sound = 0  # how many of the turns are known to have no stale thinking

    def digests(self, setup: Setup, system: Sequence[Turn], turns: list[Turn]) -> list[str]:
        """Return one digest for each turn's prefix, and a last one for the whole."""
        if turns is self._turns and system is self._system and setup is self._setup:
            return self._digests
        head = digest(" ".join([setup.digest, *[turn.digest for turn in system]]))
        if setup is not self._setup or head != self._digests[0] or not starts_with(turns, self._turns):
            self._setup, self._turns, self._digests, self._sound = setup, [], [head], 0
        for turn in turns[len(self._turns) :]:
            link = (
                self._digests[-1] + turn.digest + (_loaded_tools(turn, setup) if turn.marks & LOADS else "")
            )
            self._digests.append(digest(link))
        self._system, self._turns = system, turns
        return self._digests

    def first_stale(self, mending: Mending) -> int | None:
        """Return the order of the first reply whose thinking was signed for another prefix."""
        turns = mending.turns
        digests = self.digests(mending.setup, mending.system, turns)
        for at in range(self._sound, len(turns)):
            seen = turns[at].seen
            if seen and (signed := turns[at].signed_part()) and seen.prefix != digests[at] + signed:
                return turns[at].order
            self._sound = at + 1
        return None

    def stamp(self, replies: Sequence[Turn], live: Sequence[Turn], setup: Setup) -> None:
        """Take replies that came with no context to have been written for all that stands before them."""
        turns = [turn for turn in live if not turn.top_level]
        digests = self.digests(setup, [turn for turn in live if turn.top_level], turns)
        waiting, sources = set(replies), dict[str, list[str]]()
        citing = cites_by_position(replies)
        for turn, prefix in zip(turns, digests, strict=False):
            if turn in waiting:
                turn.seen = Seen(prefix + turn.signed_part(), cited_sources(turn, sources) if citing else {})
            for type, names in source_digests([turn]).items() if citing else ():
                sources.setdefault(type, []).extend(names)


class Sent:
    """The last context handed out, until its reply is stored. `since` is the order of the next message."""

    def __init__(self, since: int, model: str | None, used: int, draft: Draft | None, chain: Chain) -> None:
        self.since = since
        self.model = model
        self.used = used  # its size as it was reckoned then
        self.draft = draft  # None after loading
        self._chain = chain
        self._prefix: str | None = None
        self._sources: dict[str, list[str]] | None = None

    def recall(self, prefix: str, sources: dict[str, list[str]]) -> None:
        self._prefix, self._sources = prefix, sources

    @property
    def prefix(self) -> str:
        if self._prefix is None and self.draft:
            self._prefix = prefix_of(self.draft, self._chain)
        return self._prefix or ""

    @property
    def sources(self) -> dict[str, list[str]]:
        if self._sources is None and self.draft:
            self._sources = source_digests(self.draft.turns)
        return self._sources or {}

    def stamp(self, reply: Turn) -> None:
        citing = cites_by_position([reply])
        reply.seen = Seen(
            self.prefix + reply.signed_part(), cited_sources(reply, self.sources) if citing else {}
        )


def prefix_of(draft: Draft, chain: Chain) -> str:
    return chain.digests(draft.setup, draft.system, draft.turns)[-1]


def depends_on_prefix(turn: Turn) -> bool:
    return any(block.spec.bound or block.data.get(block.spec.cites) for block in turn.blocks)


def _loaded_tools(turn: Turn, setup: Setup) -> str:
    """A deferred tool joins the prefix where a turn loads it."""
    names = [dig(block.data, block.spec.loads_tool) for block in walk(turn.blocks) if block.spec.loads_tool]
    tools = [omit(tool, "cache_control") for tool in map(setup.deferred, names) if tool]
    return digest(tools) if tools else ""

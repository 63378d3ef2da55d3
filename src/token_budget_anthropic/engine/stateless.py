"""What a request alone can tell about the history of its replies."""

from collections.abc import Callable, Sequence

from ..convert.turn import Seen, Turn
from ..core.values import Json, as_text
from ..model.block import Block
from ..rules.citations import gather, positions, source_key
from ..rules.mending import Mending


def first_change(system: Sequence[Turn], given: dict[int, Turn]) -> Callable[[Mending], int | None]:
    """Nothing says which prefix signed a block, so all thinking after the first change is taken as stale."""

    def first_stale(mending: Mending) -> int | None:
        if mending.system != system and [t.digest for t in mending.system] != [t.digest for t in system]:
            return _thinking_from(mending, 0)
        for at, turn in enumerate(mending.turns):
            original = given.get(at)
            if turn is original:
                continue
            if original is None or turn.order != at or turn.note:
                return _thinking_from(mending, at)
            if turn.digest != original.digest:
                return _thinking_from(mending, at + (turn.signed_part() == original.signed_part()))
        return None

    return first_stale


def _thinking_from(mending: Mending, at: int) -> int | None:
    return next(
        (turn.order for turn in mending.turns[at:] if any(block.spec.bound for block in turn.blocks)), None
    )


def note_sources(turns: Sequence[Turn], after_cuts: bool) -> None:
    """Record what each citation points at, so that it can follow its source.

    With `after_cuts`, a reply may have been written for a list that was already cut, so a position
    is only a lower bound. The first source from there on that agrees with the citation is taken.
    """
    sources: dict[str, list[Block]] = {}
    for turn in turns:
        gather(turn.blocks, sources)
        found = {}
        for spec, at, citation in positions(turn):
            candidates = sources.get(spec.type, [])[at:] if at >= 0 else []
            meant = max(candidates if after_cuts else candidates[:1], key=_agreement(citation), default=None)
            found[source_key(spec, at)] = meant.digest if meant else ""
        turn.seen = Seen("", found) if found else None


def _agreement(citation: Json) -> Callable[[Block], tuple[bool, bool]]:
    title = next((value for key, value in citation.items() if key.endswith("title")), None)
    quote = as_text(str(citation.get("cited_text")).strip()[:60])[1:-1]
    return lambda source: (
        source.data.get("title") == title,
        not source.media and quote in as_text(source.data),
    )

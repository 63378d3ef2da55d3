"""Recording which request each reply was written for: its `Origin`.

After a cut or an edit, the origin tells whether a reply's thinking is still valid, and which document each
of its citations meant.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from ..core.values import Json, as_text, dig, digest, omit
from ..specs import Specs
from ..specs.blocks import BlockSpec
from .block import Block, walk
from .message import Message, Origin

Sources = dict[str, list[Block]]  # what can be cited, in order, by block type


class Prefix:
    """A growing conversation, with a running hash and the sources that can be cited so far."""

    def __init__(self, tools: list[Json] | None, messages: Sequence[Message], end: int | None = None) -> None:
        """Start with the tools, every system prompt message, and the other messages before index `end`."""
        self.sources: Sources = {}
        self._messages: list[Message] = []
        self._deferred = {tool.get("name"): tool for tool in tools or () if tool.get("defer_loading")}
        loaded = [omit(tool, "cache_control") for tool in tools or () if not tool.get("defer_loading")]
        self._hashes = [digest(" ".join([digest(loaded), *[m.digest for m in messages if m.top_level]]))]
        self.extend(messages[:end])

    def extend(self, messages: Sequence[Message]) -> None:
        """Append messages. Those of the system prompt are skipped, since the first hash covers them."""
        for message in messages:
            if not message.top_level:
                self._messages.append(message)
                if "citable" in message.traits:
                    collect_sources(message.blocks, self.sources)

    def hash(self, length: int | None = None) -> str:
        """Return a hash of the tools, the system prompt and the first `length` messages, by default all."""
        for message in self._messages[len(self._hashes) - 1 : length]:
            text = self._hashes[-1] + message.digest
            if "loads" in message.traits:  # a deferred tool joins the prefix where it is loaded
                names = (dig(b.data, b.spec.loads_tool) for b in walk(message.blocks) if b.spec.loads_tool)
                tools = [
                    omit(self._deferred[n], "cache_control") for n in map(str, names) if n in self._deferred
                ]
                text += digest(tools) if tools else ""
            self._hashes.append(digest(text))
        return self._hashes[-1 if length is None else length]

    def source_digests(self) -> dict[str, list[str]]:
        """Return the hashes of the sources that can be cited, in order, by block type."""
        return {type: [block.digest for block in blocks] for type, blocks in self.sources.items()}

    def answered_by(self, reply: Message, maybe_cut: bool = False) -> Message:
        """Return the reply with an origin, assuming that this prefix was its request.

        With `maybe_cut`, that request may have lacked some earlier sources. A citation's position is then
        only a lower bound, and the source from there on that best matches its title and quote is taken.
        """

        def source(type: str, at: int, citation: Json) -> str:
            candidates = self.sources.get(type, []) + reply_sources.get(type, [])
            end = None if maybe_cut else at + 1
            found = max(candidates[at:end], key=_match_score(citation), default=None)
            return found.digest if found else ""

        reply_sources = collect_sources(reply.blocks, {})
        return _with_origin(reply, self.hash() if reply.signed_part() else "", source)


def with_origins(
    messages: list[Message], tools: list[Json] | None, binds: bool, maybe_cut: bool = False
) -> list[Message]:
    """Give each reply that needs an origin one, assuming that all earlier messages were its request."""
    replies = [at for at, message in enumerate(messages) if needs_origin(message, binds)]
    prefix, result = Prefix(tools, messages, end=0), messages[:]
    for start, at in pairwise([0, *replies]):
        prefix.extend(messages[start:at])
        result[at] = prefix.answered_by(messages[at], maybe_cut)
    return result


def written_for(reply: Message, prefix: str, sources: dict[str, list[str]]) -> Message:
    """Return a reply with its origin, given the hash of its request and the hashes of the sources in it."""

    def source(type: str, at: int, _: Json) -> str:
        digests = sources.get(type, []) + [
            block.digest for block in collect_sources(reply.blocks, {}).get(type, ())
        ]
        return digests[at] if at < len(digests) else ""

    return _with_origin(reply, prefix, source)


def needs_origin(message: Message, binds: bool = True) -> bool:
    """Tell whether a message is a reply with citations, or with thinking if the model `binds` that."""
    for block in message.blocks if message.side == "assistant" else ():
        if (binds and block.spec.bound) or block.data.get(block.spec.cites):
            return True
    return False


def is_stale(message: Message, prefix: str) -> bool:
    """Tell whether a reply has thinking that is now invalid, because something before it has changed."""
    if not message.origin or not (signed := message.signed_part()):
        return False
    return message.origin.prefix != prefix or message.origin.signed != signed


def collect_sources(blocks: Sequence[Block], sources: Sources) -> Sources:
    """Add the blocks that can be cited to `sources`, and return it."""
    for block in walk(blocks):
        if block.spec.citable:
            sources.setdefault(block.spec.type, []).append(block)
    return sources


def spec_of_source(citation: Any, specs: Specs) -> BlockSpec | None:
    """Return the spec of the blocks that a citation of this kind points at."""
    kind = dig(citation, ("type",))
    return specs.cited.get(kind) if type(kind) is str else None


def source_key(type: str, at: int) -> str:
    """Return the key in `Origin.sources` for a position. Saved budgets hold these."""
    return f"{type} {at}"


def _with_origin(reply: Message, prefix: str, source: Callable[[str, int, Json], str]) -> Message:
    """Return the reply with an origin. `source` gives the hash of what a citation points at."""
    sources = {
        source_key(type, at): source(type, at, c) if at >= 0 else ""
        for type, at, c in _citations_by_position(reply)
    }
    return reply.changed(origin=Origin(prefix, reply.signed_part(), sources))


def _citations_by_position(message: Message) -> Iterator[tuple[str, int, Json]]:
    """Yield the source's type, its position and the citation, for each citation that has a position."""
    for block in message.blocks:
        for citation in block.data.get(block.spec.cites) or () if block.spec.cites else ():
            spec = spec_of_source(citation, message.specs)
            if spec and spec.citable and type(at := citation.get(spec.citable.position)) is int:
                yield spec.type, at, citation


def _match_score(citation: Json) -> Callable[[Block], tuple[bool, bool]]:
    """Return a sort key for sources: whether each has the citation's title, and then its quote."""
    title = next((value for key, value in citation.items() if key.endswith("title")), None)
    opening = str(citation.get("cited_text")).strip()[:60]  # enough to tell sources apart
    quote = as_text(opening)[1:-1]  # escaped as in the source's JSON, without the quotation marks
    return lambda source: (
        source.data.get("title") == title,
        (source.has_text_source or not source.spec.media) and quote in as_text(source.data),
    )

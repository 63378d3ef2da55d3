"""An immutable message, with its content in the API's own JSON form."""

from collections.abc import Sequence
from itertools import compress, count
from operator import is_not
from typing import NamedTuple

from ..core.values import Json, digest
from ..specs import Specs
from ..specs.compiled import Role
from .block import Block, walk
from .frozen import Frozen, memoized_property, set_field
from .text import transcript_of

Content = str | list[Json]

HINTS = "token_budget_anthropic"  # the key in a message's metadata; see `formats/anthropic/messages.py`
SOURCE = "token_budget_source"  # another such key; see `formats/native/stored.py`
NO_HINTS: Json = {}
_NO_TRAITS: frozenset[str] = frozenset()


class Label(NamedTuple):
    """The arguments of `add_message` other than the content."""

    id: str
    role: str
    name: str | None = None
    pinned: bool = False
    priority: float = 0
    tool_call_id: str | None = None
    metadata: Json | None = None


class Origin(NamedTuple):
    """The request that a reply was written for.

    Thinking is valid only behind the same prefix, and a citation names its source by position. So both must
    be checked against this after the conversation has changed.
    """

    prefix: str  # a hash of the tools, the system prompt and the earlier messages
    signed: str  # the reply's `signed_part()` when it arrived
    sources: dict[str, str]  # for each position that the reply cites, the hash of the source there


class Message(Frozen):
    """One message of a conversation: the user's `Label` for it, and its content in the API's form."""

    __slots__ = (
        "blocks",
        "hints",
        "id",
        "label",
        "note",
        "order",
        "origin",
        "original",
        "role",
        "side",
        "specs",
        "top_level",
        "wire",
    )
    label: Label
    id: str
    role: Role
    side: str  # its role in the API
    top_level: bool  # whether it goes to the request's `system`
    wire: Content  # its content as it is sent to the API
    blocks: list[Block]  # the same, block by block
    original: Content | None  # the content as the user gave it, if `wire` cannot be converted back to it
    hints: Json  # the library's own facts about it, which are stored in its metadata
    note: str | None  # the kind of note, if the library wrote it
    order: float  # its sort position; a note has the same as the message that it follows
    origin: Origin | None
    specs: Specs

    def __init__(
        self,
        label: Label,
        wire: Content,
        hints: Json,
        specs: Specs,
        order: float = 0,
        origin: Origin | None = None,
        original: Content | None = None,
        blocks: list[Block] | None = None,
    ) -> None:
        role = specs.roles[label.role]
        if blocks is None:
            listed = [specs.text(wire)] if isinstance(wire, str) else wire
            blocks = [Block(data, specs, at) for at, data in enumerate(listed)]
        set_field(self, "label", label)
        set_field(self, "id", label.id)
        set_field(self, "role", role)
        set_field(self, "side", role.sent_as)
        set_field(self, "top_level", role.top_level and not hints.get("inline"))
        set_field(self, "wire", wire)
        set_field(self, "blocks", blocks)
        set_field(self, "original", original)
        set_field(self, "hints", hints)
        set_field(self, "note", hints.get("note"))
        set_field(self, "order", order)
        set_field(self, "origin", origin)
        set_field(self, "specs", specs)

    @memoized_property
    def digest(self) -> str:
        """A string that is equal for two messages exactly when the model is shown the same."""
        fields = digest(self.hints["fields"]) if "fields" in self.hints else ""
        return " ".join([self.side, fields, *[block.digest for block in self.blocks]])

    @memoized_property
    def traits(self) -> frozenset[str]:
        """Tags for its unusual features, such as "media". Most rules skip messages without their tag."""
        found = {"inline"} if self.side == "system" and not self.top_level else set()
        if self.label.metadata and SOURCE in self.label.metadata:
            found.add("converted")
        for block in walk(self.blocks):
            spec, data = block.spec, block.data
            found |= spec.traits
            if data.get("cache_control"):
                found.add("marker")
            if spec.cites and data.get(spec.cites):
                found.add("cites")
            if spec.status in data and block.is_running:
                found.add("running")
            if spec.refers and spec.refers[0] in data and block.caller:
                found.add("server")
        return frozenset(found) or _NO_TRAITS

    @property
    def has_results(self) -> bool:
        """Whether it holds the result of a client tool."""
        return any(block.is_result for block in self.blocks)

    @property
    def has_signed_restart(self) -> bool:
        """Whether it holds a server-side summary with a signature."""
        return any(block.is_signed_restart for block in self.blocks)

    def signed_part(self) -> str:
        """Return the joined hashes of its blocks up to its last thinking block, or "" if it has none.

        If a fallback model took over in mid-reply, the blocks before that point are left out.
        """
        start = end = 0
        for at, block in enumerate(self.blocks):
            if block.spec.hands_over:
                start = end = at
            if block.spec.bound:
                end = at + 1
        return "".join([block.digest for block in self.blocks[start:end]])

    def rewritten(self, blocks: list[Block]) -> "Message":
        """Return a copy with other blocks, or the message itself if the blocks are the same."""
        if blocks == self.blocks:
            return self
        label = self.label
        if self.role.holds_results and not any(block.is_result for block in blocks):
            label = label._replace(role=self.specs.sent_roles[self.side].name, tool_call_id=None)
        wire: Content = [block.data for block in blocks]
        # A string stays a string, unless its block has gained a key besides the type and the text.
        if isinstance(self.wire, str) and len(blocks) == 1 and len(blocks[0].data) == 2 and blocks[0].text:
            wire = blocks[0].text
        return Message(label, wire, self.hints, self.specs, self.order, self.origin, blocks=blocks)

    def changed(self, label: Label | None = None, origin: Origin | None = None) -> "Message":
        """Return a copy with another label or origin."""
        label, origin = label or self.label, origin or self.origin
        return Message(
            label, self.wire, self.hints, self.specs, self.order, origin, self.original, self.blocks
        )

    def new_message_after(self, kind: str, blocks: list[Block], hints: Json = NO_HINTS) -> "Message":
        """Return a new user message, written by the library, that sorts just after this one."""
        specs = self.specs
        has_results = any(block.is_result for block in blocks)
        role = specs.results_role if has_results and specs.results_role else specs.sent_roles["user"]
        label = Label(f"{self.id}+{kind}", role.name, metadata={HINTS: hints} if hints else None)
        return Message(label, [block.data for block in blocks], hints, specs, self.order, blocks=blocks)

    def without_thinking(self) -> "Message":
        """Return a copy without thinking blocks, or the message itself if it has none."""
        if self.side != "assistant":
            return self
        return self.rewritten([block for block in self.blocks if not block.spec.bound])

    def transcript(self) -> str:
        """Return it as text for a summariser to read."""
        return f"{self.label.role}: " + "\n".join(filter(None, map(transcript_of, self.blocks)))


def order_of(message: Message) -> tuple[float, str]:
    """The key that sorts a conversation."""
    return message.order, message.note or ""


def common_prefix_length(messages: Sequence[Message], others: Sequence[Message]) -> int:
    """Return the length of the common prefix of two lists of messages, compared by identity."""
    if messages[: len(others)] == others:
        return len(others)
    differing_indexes = compress(count(), map(is_not, messages, others))
    return next(differing_indexes, min(len(messages), len(others)))


def continues(messages: Sequence[Message], prefix: Sequence[Message], known_equal: int) -> bool:
    """Tell whether `messages` begins with the same content as `prefix`.

    The first `known_equal` messages are known to be identical, so they are not compared.
    """
    return len(messages) >= len(prefix) and all(
        (new.digest, new.role) == (old.digest, old.role)
        for new, old in zip(messages[known_equal:], prefix[known_equal:], strict=False)
    )

"""A message in the API's spelling, as the library holds it."""

from collections.abc import Iterable
from typing import Any, Self

from ..core.errors import InputError
from ..core.messages import Entry, Label
from ..core.values import Json, digest, plain
from ..model.block import Block, text_block
from ..specs import Specs
from ..specs.compiled import Role
from .hints import HINTS, NO_HINTS
from .interpreter import load_blocks
from .irregular import to_budget
from .messages import Content, check_system, read_message

CLEARED = "[This result was removed to save space.]"


class Seen:
    """What the model had been sent when it wrote a reply."""

    __slots__ = ("prefix", "sources")

    def __init__(self, prefix: str, sources: dict[str, str]) -> None:
        self.prefix = prefix  # the digest of all of it, and the reply's own signed part
        self.sources = sources  # for each position that the reply cites, the digest of what stood there


class Turn(Entry):
    """A message. `wire` is its content as it is sent, and `blocks` the same, block by block."""

    __slots__ = (
        "_digest",
        "blocks",
        "hints",
        "marks",
        "original",
        "role",
        "seen",
        "side",
        "specs",
        "tidied",
        "top_level",
        "wire",
    )

    def __init__(
        self, label: Label, role: Role, wire: Content, hints: Json, specs: Specs, order: int = 0
    ) -> None:
        self.label = label
        self.role = role
        self.side = role.sent_as  # its role in the API
        self.top_level = role.top_level and not hints.get("inline")  # whether it goes to `system`
        self.wire = wire
        self.hints = hints
        self.specs = specs
        self.order = order
        self.note = hints.get("note")
        if isinstance(wire, str):
            self.blocks = [Block(specs.text(wire), specs)]
        else:
            self.blocks = [Block(data, specs, at) for at, data in enumerate(wire)]
        self.original: Content | None = None  # the content as given, if `wire` does not tell it
        self.seen: Seen | None = None
        self.tidied: Any = None  # what the rules made of it, if they changed it
        self.marks = -1  # which rules concern it: all of them, until they have seen it
        self._digest = ""

    @property
    def digest(self) -> str:
        """A name for what the API is shown of it."""
        if not self._digest:
            fields = digest(self.hints["fields"]) if "fields" in self.hints else ""
            self._digest = " ".join([self.side, fields, *[block.digest for block in self.blocks]])
        return self._digest

    def signed_part(self) -> str:
        """Return a name for the blocks that its last thinking block vouches for, itself included."""
        signed = part = ""
        for block in self.blocks:
            part = block.digest if block.spec.hands_over else part + block.digest
            signed = part if block.spec.bound else "" if block.spec.hands_over else signed
        return signed

    def rewritten(self, blocks: list[Block]) -> Self:
        """Return the same message with other blocks: itself, if they are the same."""
        if blocks == self.blocks:
            return self
        label, role = self.label, self.role
        if role.holds_results and not any(block.is_result for block in blocks):
            label, role = label._replace(role=role.sent_as, tool_call_id=None), self.specs.roles[role.sent_as]
        turn = type(self)(label, role, [], self.hints, self.specs, self.order)
        turn.wire, turn.blocks, turn.seen = [block.data for block in blocks], blocks, self.seen
        if isinstance(self.wire, str) and len(blocks) == 1 and blocks[0].text:  # a string stays a string
            turn.wire = blocks[0].text
        return turn

    def relabelled(self, label: Label) -> Self:
        turn = type(self)(label, self.role, [], self.hints, self.specs, self.order)
        turn.wire, turn.blocks, turn.seen, turn.original = self.wire, self.blocks, self.seen, self.original
        return turn

    def followed_by(self, kind: str, blocks: list[Block], role: str = "user", hints: Json = NO_HINTS) -> Self:
        """Return a message of the library's own, to stand next to this one."""
        label = Label(f"{self.label.id}+{kind}", role, metadata={HINTS: hints} if hints else None)
        turn = type(self)(label, self.specs.roles[role], [], hints, self.specs, self.order)
        turn.wire, turn.blocks = [block.data for block in blocks], blocks
        return turn

    def unbound(self) -> Self:
        """Return it without the blocks that are bound to their prefix."""
        if self.side != "assistant":
            return self
        return self.rewritten([block for block in self.blocks if not block.spec.bound])

    def content(self) -> Content:
        if self.original is not None or isinstance(self.wire, str):
            content: Content = plain(self.wire if self.original is None else self.original)
            return content
        return to_budget(self.wire, self.specs, "content")[0]

    def links(self, near: bool = False) -> tuple[list[str], list[str]]:
        defines, refers = [], []
        for block in self.blocks:
            if block.spec.call_id or block.spec.answer_id or block.spec.refers:
                if (id := block.call) is not None:
                    defines.append(id)
                answer = None if near and not block.spec.client else block.answer
                refers += [id for id in (answer, block.caller) if id is not None]
        return defines, refers

    def speech(self) -> Self | None:
        traffic = False
        for block in self.blocks:
            if block.spec.link:
                if block.spec.client and block.spec.call_id:
                    return None
                traffic = True
        if not traffic:
            return self
        said = [block for block in self.blocks if not block.spec.link and not block.spec.bound]
        # A picture alone beside a result is most likely the tool's.
        meant = any(block.spec.citable or (block.text or "").strip() for block in said)
        return self.rewritten(said) if meant else None

    def cleared(self) -> Self:
        return self.rewritten(
            [b.holding(CLEARED) if b.is_result and b.held != CLEARED else b for b in self.blocks]
        )

    def transcript(self) -> str:
        return f"{self.label.role}: " + "\n".join(filter(None, (block.transcript() for block in self.blocks)))


def write_note(kind: str, text: str, after: Any) -> Turn:
    """Return a gap note or a summary."""
    note: Turn = after.followed_by(kind, [text_block(text, after.specs)], hints={"note": kind})
    return note


def load_message(message: Any, at: int, specs: Specs) -> Turn:
    """Return a copy of a request's message, exactly as it is spelled there."""
    try:
        role, content, hints = read_message(message, specs)
        wire = load_content(content, specs, "content")
    except InputError as error:
        raise error.under("messages", at) from None
    return Turn(Label(f"messages[{at}]", role.name), role, wire, hints, specs, at)


def load_messages(messages: Iterable[Any], specs: Specs) -> list[Turn]:
    return [load_message(message, at, specs) for at, message in enumerate(messages)]


def load_system(system: Any, specs: Specs) -> list[Turn]:
    if system is None:
        return []
    wire = load_content(system, specs, "system")
    if isinstance(wire, list):
        check_system(wire, specs, "system")
    return [Turn(Label("system", "system"), specs.roles["system"], wire, NO_HINTS, specs, -1)]


def load_content(content: Any, specs: Specs, where: str) -> Content:
    loaded: Content = plain(content) if isinstance(content, str) else load_blocks(content, specs, where)
    return loaded

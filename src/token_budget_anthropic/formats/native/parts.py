"""Converting parts to blocks and back, by a format's block specs."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...core.errors import InputError
from ...core.values import Json, dig, mistyped, omit, unwrap
from ...specs import Specs
from ...specs.blocks import path
from ...specs.formats import OTHER_FAMILY_TOKENS
from ..losses import no_equivalent, unconverted_in
from .codecs import MismatchError, from_json, to_json
from .forms import MARKER, Form

_TOP_LEVEL = ("system", "user", "assistant")
_CONTENT = (*_TOP_LEVEL, "result")  # the places that hold a message's content


class Tables:
    """A format's forms, by the place where they may stand and by type."""

    def __init__(self, name: str, specs: Specs) -> None:
        source = specs.format(name)
        self.name, self.specs = name, specs
        self.tag: str | None = source.get("tag")
        self.readers: dict[str, dict[str | None, list[Form]]] = {}
        self.writers: dict[str, dict[str | None, list[Form]]] = {}
        self.counts_as: dict[tuple[str, str | None], str] = {}
        self.fixed_counts: dict[str | None, Json] = {}
        for block in source["blocks"].values():
            if "other_families_count" in block:
                self.fixed_counts[block["type"]] = block["other_families_count"]
            forms = [Form(form, block, self.tag) for form in block.get("forms", ())]
            for place in block["places"]:
                readers, writers = self.readers.setdefault(place, {}), self.writers.setdefault(place, {})
                readers[block["type"]] = forms
                readers.setdefault(None, []).extend(forms)  # for a part that does not say its type
                for form in forms:
                    if not form.read_only:
                        writers.setdefault(form.type, []).append(form)
                if "counts_as" in block:
                    self.counts_as[place, block["type"]] = block["counts_as"]
        for writers in self.writers.values():
            for forms in writers.values():
                forms.sort(key=lambda form: -len(form.writer.needs))
                for at, form in enumerate(forms):
                    form.preferred += forms[:at]
        # Empty unless a cache marker is a part of its own.
        self.marker_types = {*self.readers.get("marker", ())} - {None}

    def type_of(self, part: Json, place: str) -> str | None:
        """Return a part's type: the value of the format's `tag`, or else its only key, or None."""
        if self.tag:
            kind = part.get(self.tag)
        elif len(part) == 1 and place != "citations":
            (kind,) = part
        else:
            return None
        return kind if type(kind) is str else None

    def must_fit(self, part: Json, place: str, kind: str | None) -> bool:
        """Tell whether it is an error if the part fits none of its forms.

        A part with no type and none of the forms' keys, such as `{"googleSearch": {}}`, is of a new kind.
        """
        if place == "citations" or (place, kind) in self.counts_as:
            return False
        return kind is not None or any(form.reader.needs & part.keys() for form in self.readers[place][None])


class Conversion:
    """The converting of one message, or of several in turn, and what was noticed on the way."""

    def __init__(self, tables: Tables, exact: bool = False, adds_counts: bool = False) -> None:
        """With `adds_counts`, blocks get `OTHER_FAMILY_TOKENS`. No API takes it, so write them back."""
        self.tables = tables
        self._fixed_counts = tables.fixed_counts if adds_counts else {}
        self.specs: Specs = tables.specs
        self.exact = exact  # whether writing the blocks anew would give back just what was read
        self.losses: dict[str, str] = {}  # by field: why it may be lost, or "" if no spec says that it may
        self.lost: list[Any] = []  # the values of those fields
        self.has_foreign_part = False  # one that has no equivalent or no type, as another format's would
        self.pairs: list[tuple[Json, Json]] = []  # each block with its part. Writing reuses those parts.

    def note_loss(self, name: str, why: str, value: Any = None) -> None:
        """Note that another format would lose a field. With an empty `why`, that is an error there."""
        self.exact = False
        self.losses[name] = why
        self.lost.append(value)

    def note_unmapped(
        self, name: str, fields: Iterable[tuple[str, Any]], declared: dict[str, str | None]
    ) -> None:
        """Note each field that has no counterpart as a loss, unless it is empty.

        `declared` gives the reason why a field may be lost, or None if it can be ignored.
        """
        self.exact = False
        for field, value in fields:
            if (value or type(value) is int) and (why := declared.get(field, "")) is not None:
                self.note_loss(f"{name}.{field}", why, value)

    def read_parts(self, parts: Any, place: str) -> list[Json]:
        """Convert a list of parts to blocks. A marker that is a part of its own joins the block before."""
        if not isinstance(parts, (list, tuple)):
            raise MismatchError(mistyped(parts, list).problem)
        blocks: list[Json] = []
        markers, at = self.tables.marker_types, 0
        try:
            for part in parts:
                if type(part) is not dict:
                    part, self.exact = unwrap(part), False
                if markers and blocks and not markers.isdisjoint(part) and MARKER not in blocks[-1]:
                    self.exact &= place in _TOP_LEVEL and MARKER not in part
                    blocks[-1] = {**blocks[-1], MARKER: self.read_part(part, "marker")}
                elif MARKER in part:
                    self.exact &= bool(part[MARKER]) and place in _CONTENT and not markers
                    block = self.read_part(part, place)
                    blocks.append({**block, MARKER: part[MARKER]} if part[MARKER] else block)
                else:
                    blocks.append(self.read_part(part, place))
                at += 1
        except InputError as error:
            raise error.under(at) from None
        return blocks

    def read_part(self, part: Json, place: str) -> Json:
        """Convert a part by the first form that fits. `place` is where it stands, such as "user".

        A part that fits none is wrapped as it is. If it is of a known type but malformed, this raises.
        """
        kind = self.tables.type_of(part, place)
        if kind is None and place in _CONTENT:
            self.has_foreign_part = True
        mismatches: Sequence[MismatchError] = ()
        for form in self.tables.readers[place].get(kind, ()):
            try:
                block = form.reader.apply(part, self)
            except MismatchError as mismatch:
                mismatches = [*mismatches, mismatch]
                continue
            if self.exact and (form.read_only or (form.preferred and _may_be_written_otherwise(block, form))):
                self.exact = False
            break
        else:
            is_malformed = mismatches and all(mismatch.is_malformed for mismatch in mismatches)
            if is_malformed and self.tables.must_fit(part, place, kind):
                raise InputError(mismatches[0].problem, *mismatches[0].steps)
            block = self._unconverted(part, place, kind)
        self.pairs.append((block, part))
        if kind in self._fixed_counts:
            count = self._fixed_counts[kind]
            if all(dig(part, path(at)) == value for at, value in count["when"].items()):
                return {**block, OTHER_FAMILY_TOKENS: count["tokens"]}
        return block

    def _unconverted(self, part: Json, place: str, kind: str | None) -> Json:
        """Wrap a part that has no equivalent in a block, so that it can be written back as it came.

        If its spec counts it as an image or a document, the block is one, whose size will be guessed.
        """
        self.has_foreign_part, self.exact = True, self.exact and place in _CONTENT
        holder = {"type": self.tables.name, "part": to_json(omit(part, MARKER)), "place": place}
        if (counts_as := self.tables.counts_as.get((place, kind), "json")) != "json":
            return {"type": counts_as, "source": holder}
        return {**holder, "id": part["id"]} if place not in _CONTENT and "id" in part else holder

    def write_parts(self, blocks: Any, place: str) -> list[Json]:
        """Return the parts for a string or a list of blocks, with their cache markers."""
        if type(blocks) is str:
            blocks = [self.specs.text(blocks)] if blocks else []
        parts: list[Json] = []
        try:
            for block in blocks:
                part = self.write_part(block, place)
                if not (marker := block.get(MARKER)):
                    parts.append(part)
                elif self.tables.marker_types:
                    parts += [part, self.write_part(marker, "marker")]
                else:
                    parts.append({**part, MARKER: marker})
        except InputError as error:
            raise error.under(blocks.index(block)) from None
        return parts

    def write_part(self, block: Json, place: str) -> Json:
        """Convert a block to a part, without its cache marker. Raise if the format has no such part.

        If the block was read from a part and is unchanged, that part is returned. A changed call keeps its
        old part's extra fields.
        """
        old_part = None
        if self.pairs:
            bare = omit(block, MARKER, OTHER_FAMILY_TOKENS)
            for old, part in self.pairs:
                if old == bare:
                    return omit(part, MARKER) if MARKER in part else part
                if "id" in old and old["id"] == block.get("id"):
                    old_part = omit(part, MARKER)
        problem, keys = None, block.keys()
        for form in self.tables.writers[place].get(block.get("type"), ()):
            if form.writer.needs <= keys:
                try:
                    part = form.writer.apply(block, self)
                except MismatchError as mismatch:
                    problem = problem or f" whose {mismatch.path} {mismatch.problem}"
                else:
                    return old_part | part if old_part else part
        holder = unconverted_in(block)
        if holder and holder["type"] == self.tables.name:
            restored: Json = from_json(holder["part"])
            return restored
        raise no_equivalent(block, self.tables.name, problem or "")


def _may_be_written_otherwise(block: Json, form: Form) -> bool:
    """Tell whether writing the block might pick another form than the one that read it."""
    for other in form.preferred:  # noqa: SIM110  a loop is much quicker, and this runs for every text
        if other.writer.needs <= block.keys():
            return True
    return False

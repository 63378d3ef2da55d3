"""The interpreter of a form: one way in which a part and a block correspond, field by field."""

from collections.abc import Callable, Iterable, Sequence
from sys import intern
from typing import TYPE_CHECKING, Any, NamedTuple

from ...core.values import Json
from ...specs.blocks import Path, path
from .codecs import CODECS, MismatchError, parts_codec, table_codec

if TYPE_CHECKING:
    from .parts import Conversion

Convert = Callable[[Any, "Conversion"], Any]

MARKER = "cache_control"
# In place of a default. An unusual field may be absent, but would be there if the part were written anew.
_REQUIRED, _OPTIONAL, _UNUSUAL = object(), object(), object()


class Move(NamedTuple):
    """One field to copy: from `key`, through `convert`, to the key `into` under the path `inside`.

    If `into` is empty, the field is only checked. A value that the check returns has no counterpart.
    """

    key: str
    into: str
    inside: Path  # the objects of the result in which `into` lies
    convert: Convert | None
    default: Any
    usual: Any  # for a check, a value that needs none


class Direction:
    """A form, compiled for reading or for writing."""

    def __init__(self, name: str, declared: dict[str, str | None]) -> None:
        """`declared` says why each field that has no counterpart may go, or None if it means nothing."""
        self.name, self._declared = name, declared
        # For each object in the value that is given: its path, its known keys, and the moves from it.
        self._objects: list[tuple[Path, set[str], list[tuple[Any, ...]]]] = [((), {MARKER}, [])]
        self._constants: Json = {}
        self._nested_constants: list[tuple[Path, Any]] = []
        self.needs: set[str] = set()  # top-level keys without which it cannot apply
        self.sources: list[Path] = []

    def move(
        self, source: str, target: str, convert: Convert | None, default: Any = _REQUIRED, usual: Any = None
    ) -> None:
        """Declare that the field at the dotted path `source` goes to `target`, through `convert`.

        With an empty `target` it is only checked, and not even that if it equals `usual`. `default` stands in
        for a missing field.
        """
        steps, (*inside, into) = path(source), path(target) or ("",)
        for depth, key in enumerate(steps):
            if not any(at == steps[:depth] for at, _, _ in self._objects):
                self._objects.append((steps[:depth], set(), []))
            _, known, moves = next(each for each in self._objects if each[0] == steps[:depth])
            known.add(key)
        moves.append(tuple(Move(intern(key), intern(into), tuple(inside), convert, default, usual)))
        self.sources.append(steps)
        if default is _REQUIRED:
            self.needs.add(steps[0])

    def set(self, target: str, value: Any) -> None:
        """Declare a constant that every result has at the dotted path `target`."""
        if "." in target or type(value) is dict:
            self._nested_constants.append((path(target), value))
        else:
            self._constants[target] = value

    def apply(self, given: Json, conversion: "Conversion") -> Json:
        """Convert a part to its block, or a block to its part. Raise `MismatchError` if it does not fit.

        Fields that have no counterpart are reported to `conversion`.
        """
        done = self._constants.copy()
        unmapped: Sequence[tuple[str, Any]] = ()
        for steps, value in self._nested_constants:
            _holder(done, steps[:-1])[steps[-1]] = value.copy() if type(value) is dict else value
        for steps, known, moves in self._objects:
            holder: Any = given
            for key in steps:
                holder = holder.get(key)
                if type(holder) is not dict:
                    raise MismatchError("is missing" if holder is None else "must be an object", *steps)
            for key, into, inside, convert, default, usual in moves:
                value = holder.get(key)
                if value is None:
                    if default is _REQUIRED:
                        raise MismatchError("is missing", *steps, key)
                    if default is _OPTIONAL or default is _UNUSUAL:
                        conversion.exact &= key not in holder and default is _OPTIONAL
                        continue
                    value, conversion.exact = default, False
                elif convert:
                    if value == usual:
                        continue
                    try:
                        value = convert(value, conversion)
                    except MismatchError as error:
                        raise error.under(*steps, key) from None
                if inside:
                    _holder(done, inside)[into] = value
                elif into:
                    done[into] = value
                elif value is not None:
                    unmapped = [*unmapped, (".".join([*steps, key]), value)]
            if not known.issuperset(holder):
                unmapped = [*unmapped, *_unknown_fields(holder, known, steps)]
        if unmapped:
            conversion.note_unmapped(self.name, unmapped, self._declared)
        return done


def _unknown_fields(holder: Json, known: set[str], steps: Path) -> list[tuple[str, Any]]:
    """Return the dotted path and the value of each field of `holder` that is not `known`."""
    return [(".".join([*steps, str(key)]), value) for key, value in holder.items() if key not in known]


def _holder(value: Json, steps: Path) -> Json:
    """Return the object at a path, for writing to. Those on the way are copied, as they may be the app's."""
    for key in steps:
        inner = value[key] = value[key].copy() if key in value else {}
        value = inner
    return value


class Form:
    """One entry of a spec's `forms`, compiled to a `reader` (part to block) and a `writer` (back).

    `block` is the whole spec, and `tag` is the key that names a part's type, if the format has one.
    """

    def __init__(self, source: Json, block: Json, tag: str | None = None) -> None:
        self.type: str | None = source.get("is")
        self.read_only: bool = source.get("read_only", False)
        self.preferred: list[Form] = []  # the forms that are tried before it when a block is written
        spelling = dict.fromkeys(block.get("ignores", ()))
        self.reader = Direction(block.get("type", ""), spelling | block.get("loses", {}))
        self.writer = Direction(self.type or "", block.get("lacks", {}))
        sets = ({"type": self.type} if self.type else {}) | source.get("sets", {})
        for at, value in sets.items():
            self.reader.set(at, value)
            self.writer.move(at, "", _one_of([value]), usual=value)
        for at, value in source.get("when", {}).items():
            choices = value if type(value) is list else [value]
            self.reader.move(at, "", _one_of(choices), usual=choices[0])
            self.writer.set(at, choices[0])
        for at, value in source.get("unless", {}).items():
            self.reader.move(at, "", _other_than(value), _OPTIONAL)
        for at, value in (({tag: block["type"]} if tag else {}) | source.get("adds", {})).items():
            self.reader.move(at, "", _as_unmapped, _UNUSUAL, usual=value)
            self.writer.set(at, value)
        for at, field in (block.get("fields", {}) | source.get("fields", {})).items():
            self._add_field(at, {"to": field} if type(field) is str else field)

    def _add_field(self, at: str, field: Json) -> None:
        """Add one entry of `fields` to both directions. `at` is its path in the part."""
        codec: Iterable[Convert | None] = (None, None)
        if "as" in field:
            codec = CODECS[field["as"]]
        elif "values" in field:
            codec = table_codec(field["values"])
        elif "holds" in field:
            codec = parts_codec(field["holds"])
        read, write = codec
        absent = _OPTIONAL if field.get("optional") else _REQUIRED
        unusual = absent is _OPTIONAL and "otherwise" in field
        self.reader.move(at, field["to"], read, field.get("default", _UNUSUAL if unusual else absent))
        if "default" in field and field["default"] is None:
            absent = _OPTIONAL
        self.writer.move(field["to"], at, write, field.get("otherwise", absent))


def _one_of(choices: list[Any]) -> Convert:
    """Return a check that a value is one of the choices. It is run only for values other than the first."""

    def check(value: Any, conversion: "Conversion") -> None:
        if value not in choices:
            raise MismatchError(f"is {value!r:.60}", is_malformed=False)
        conversion.exact = False

    return check


def _other_than(excluded: Any) -> Convert:
    """Return a check that a value is not the excluded one."""

    def check(value: Any, conversion: "Conversion") -> None:
        if value == excluded:
            raise MismatchError(f"is {value!r}", is_malformed=False)
        conversion.exact = False

    return check


def _as_unmapped(value: Any, _: "Conversion") -> Any:
    """A check that accepts any value, and returns it to be reported as having no counterpart."""
    return value

"""The interpreter of a form: one way in which a part and a block correspond, field by field."""

from collections.abc import Callable, Iterable, Sequence
from sys import intern
from typing import TYPE_CHECKING, Any, NamedTuple

from ...core.values import Json
from ...specs.blocks import Path, path
from .codecs import CODECS, MismatchError, held_codec, table_codec

if TYPE_CHECKING:
    from .parts import Conversion

Convert = Callable[[Any, "Conversion"], Any]

MARKER = "cache_control"
# In place of a default. An unusual field may be absent, but would be there if the part were written anew.
_REQUIRED, _OPTIONAL, _UNUSUAL = object(), object(), object()


class Move(NamedTuple):
    """Where one field goes. One with no `into` is only checked, and is spare if the check returns it."""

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
        if "." in target or type(value) is dict:
            self._nested_constants.append((path(target), value))
        else:
            self._constants[target] = value

    def apply(self, given: Json, conversion: "Conversion") -> Json:
        """Return the counterpart, or raise `MismatchError` if this is not the value's form."""
        done = self._constants.copy()
        spare: Sequence[tuple[str, Any]] = ()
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
                    spare = [*spare, (".".join([*steps, key]), value)]
            if not known.issuperset(holder):
                spare = [*spare, *_unknown_fields(holder, known, steps)]
        if spare:
            conversion.note_spare(self.name, spare, self._declared)
        return done


def _unknown_fields(holder: Json, known: set[str], steps: Path) -> list[tuple[str, Any]]:
    return [(".".join([*steps, str(key)]), value) for key, value in holder.items() if key not in known]


def _holder(value: Json, steps: Path) -> Json:
    """Return the object at a path, made anew, since the one that is there may be the caller's."""
    for key in steps:
        inner = value[key] = value[key].copy() if key in value else {}
        value = inner
    return value


class Form:
    """`block` is the spec that it stands in, and `tag` the key that names a part's type, if there is one."""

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
            self.reader.move(at, "", _as_spare, _UNUSUAL, usual=value)
            self.writer.set(at, value)
        for at, field in (block.get("fields", {}) | source.get("fields", {})).items():
            self._add_field(at, {"to": field} if type(field) is str else field)

    def _add_field(self, at: str, field: Json) -> None:
        codec: Iterable[Convert | None] = (None, None)
        if "as" in field:
            codec = CODECS[field["as"]]
        elif "values" in field:
            codec = table_codec(field["values"])
        elif "holds" in field:
            codec = held_codec(field["holds"])
        read, write = codec
        absent = _OPTIONAL if field.get("optional") else _REQUIRED
        unusual = absent is _OPTIONAL and "otherwise" in field
        self.reader.move(at, field["to"], read, field.get("default", _UNUSUAL if unusual else absent))
        if "default" in field and field["default"] is None:
            absent = _OPTIONAL
        self.writer.move(field["to"], at, write, field.get("otherwise", absent))


def _one_of(choices: list[Any]) -> Convert:
    def check(value: Any, conversion: "Conversion") -> None:
        if value not in choices:
            raise MismatchError(f"is {value!r:.60}", is_malformed=False)
        conversion.exact = False

    return check


def _other_than(excluded: Any) -> Convert:
    def check(value: Any, conversion: "Conversion") -> None:
        if value == excluded:
            raise MismatchError(f"is {value!r}", is_malformed=False)
        conversion.exact = False

    return check


def _as_spare(value: Any, _: "Conversion") -> Any:
    """An unusual value is read too, but no other format can say it."""
    return value

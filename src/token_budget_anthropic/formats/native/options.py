"""Converting a request's options and a reply's usage, by a format's tables."""

from contextlib import suppress
from typing import Any

from ...core.values import Json, omit
from ...specs.blocks import Path
from .codecs import MismatchError
from .forms import Direction, Form
from .parts import Conversion, Tables


class Options:
    """Each form stands for one option of Anthropic's. Where two give the same field, the first wins."""

    def __init__(self, sources: list[Json], tables: Tables) -> None:
        self._forms, self._tables = [Form(source, {}) for source in sources], tables

    def read(self, native: Json) -> Json:
        """Return the options that a request gives, in Anthropic's spelling."""
        options: Json = {}
        for form in self._forms:
            if found := self._applied(form.reader, native):
                options = merged(found, options)
        return options

    def write(self, native: Json, old: Json, new: Json) -> Json:
        """Return `native` with the changes that fitting made to the options.

        `old` and `new` are the request in Anthropic's format, before and after fitting.
        """
        for name in dict.fromkeys(form.writer.sources[0][0] for form in self._forms):
            if old.get(name) == new.get(name):
                continue
            forms = [form for form in self._forms if form.writer.sources[0][0] == name]
            used = [form for form in forms if self._applied(form.reader, native)]
            for steps in (steps for form in used for steps in form.reader.sources):
                native = without(native, steps)
            # The spelling that the request used is tried first.
            written = (self._applied(form.writer, new) for form in used + forms)
            native = merged(native, next(filter(None, written), {}))
        return native

    def native_name(self, name: str, native: Json) -> str | None:
        """Return the path at which a request gives one of Anthropic's options."""
        forms = (form for form in self._forms if form.writer.sources[0][0] == name)
        return next((".".join(f.reader.sources[0]) for f in forms if self._applied(f.reader, native)), None)

    def _applied(self, direction: Direction, given: Json) -> Json | None:
        """Return `given` converted by one direction of a form, or None if the form does not fit it."""
        if direction.needs <= given.keys():
            with suppress(MismatchError):
                return direction.apply(given, Conversion(self._tables))
        return None


def merged(base: Json, more: Json) -> Json:
    """Return a copy with more fields, at any depth."""
    both = {
        key: merged(base[key], value)
        for key, value in more.items()
        if type(value) is dict and type(base.get(key)) is dict
    }
    return {**base, **more, **both}


def nested(steps: Path, value: Any) -> Any:
    """Return the value wrapped in an object for each step: `("a", "b")` gives `{"a": {"b": value}}`."""
    return {steps[0]: nested(steps[1:], value)} if steps else value


def without(value: Json, steps: Path) -> Json:
    """Return a copy without the field at a path, and without the objects that this leaves empty."""
    key, rest = steps[0], steps[1:]
    if rest and type(value.get(key)) is not dict:
        return value
    inner = without(value[key], rest) if rest else None
    return {**value, key: inner} if inner else omit(value, key)

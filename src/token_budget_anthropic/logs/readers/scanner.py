"""Reads JSON values from a file one at a time, so that memory follows the largest value."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .sample import FileError

_CHUNK = 2**16
_BLANK = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte order marks
_HAR = re.compile(r'\{\s*"log"\s*:\s*\{(?=\s*"(_\w+|version|creator|browser|pages|entries|comment)")')
_OPEN, _CLOSE, _COMMA, _COLON = map(re.compile, (r"\[", r"\]", ",", ":"))
_decode = json.JSONDecoder().raw_decode


class Document(NamedTuple):
    name: str
    value: Any  # a FileError in place of a line that cannot be read
    array: int = 0  # which of the file's arrays it is an item of, if any


class Scanner:
    """`read` returns about so many more characters, or none at the end. No value may pass `limit`."""

    def __init__(self, read: Callable[[int], str], name: str, limit: int) -> None:
        self.name = name
        self._read, self._limit = read, limit
        self._text, self._at = "", 0
        self._line, self._column = 1, 1  # of `_at`
        self._largest = _CHUNK

    def next_character(self) -> str:
        self._skip_blanks()
        return self._text[self._at : self._at + 1]

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """If the pattern matches after any blanks, move past the match and return it."""
        self._skip_blanks()
        if found := pattern.match(self._text, self._at):
            self._move(found.end())
        return found

    def rest(self) -> str:
        while self._grow():
            pass
        return self._text[self._at :]

    def documents(self) -> Iterator[Document]:
        """Yield the file's values, with an array's items and a HAR file's entries in place of the whole.

        After the first value, a line that cannot be read costs only itself.
        """
        if self.take(_HAR):
            while (key := self._read_value()) and self.take(_COLON) and key != "entries":
                self._read_value()
                self.take(_COMMA)
            yield from self._items(1) if self.take(_OPEN) else ()
            return
        count = 0
        while self._skip_blanks():
            count += 1
            name = f"{self.name}:{self._line}"
            try:
                if self.take(_OPEN):
                    yield from self._items(count)
                    continue
                value = self._read_value()
            except _InvalidError as error:
                if count == 1:
                    raise
                value = error
                self._skip_line()
            yield Document(name if count > 1 or self._skip_blanks() else self.name, value)

    def _items(self, array: int) -> Iterator[Document]:
        """Yield the items of the file's `array`th array, whose opening bracket has been read."""
        count = 0
        closed = self.take(_CLOSE)
        while not closed:
            count += 1
            value = self._read_value()
            if not (closed := self.take(_CLOSE)) and not self.take(_COMMA):
                raise self._invalid("Expecting ',' delimiter", self._at)
            yield Document(self.name if closed and count == 1 else f"{self.name}:{count}", value, array)

    def _read_value(self) -> Any:
        """Parse the next JSON value, reading more of the file until it is whole."""
        self._skip_blanks()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # An error in the last line that was read may only mean that there is more to read.
                if self._text.find("\n", error.pos) >= 0 or not self._grow():
                    raise self._invalid(error.msg, error.pos) from None
            except (ValueError, RecursionError) as error:
                reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
                raise self._invalid(reason, self._at) from None
            else:
                self._largest = max(self._largest, end - self._at)
                self._move(end)
                return value

    def _skip_blanks(self) -> bool:
        """Move past white space, and return whether anything follows.

        It reads a little more ahead than the largest value so far, so that the next is likely whole.
        """
        while True:
            if len(self._text) - self._at < self._largest * 1.25:
                self._fill(self._largest)
            blank = _BLANK.match(self._text, self._at)
            if not blank or blank.end() == self._at:
                return self._at < len(self._text)
            self._move(blank.end())

    def _skip_line(self) -> None:
        while (end := self._text.find("\n", self._at)) < 0 and self._grow():
            pass
        self._move(end + 1 if end >= 0 else len(self._text))

    def _grow(self) -> bool:
        """Read about as much again as is held, and return whether there was more. Raise at the limit."""
        held = len(self._text) - self._at
        if held > self._limit:
            raise FileError(f"{self.name}: holds an entry larger than {self._limit // 2**20} MB; split it")
        return self._fill(max(min(held, self._limit - held + 1), _CHUNK))

    def _fill(self, size: int) -> bool:
        """Read up to `size` more characters, drop those already parsed, and return whether there were any."""
        if more := self._read(size):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _move(self, to: int) -> None:
        self._line, self._column = self._line_and_column(to)
        self._at = to

    def _line_and_column(self, at: int) -> tuple[int, int]:
        """Return the line and the column in the file of a position in the text that is held."""
        if (last := self._text.rfind("\n", self._at, at)) < 0:
            return self._line, self._column + at - self._at
        return self._line + self._text.count("\n", self._at, at), at - last

    def _invalid(self, reason: str, at: int) -> FileError:
        line, column = self._line_and_column(at)
        return _InvalidError(f"{self.name}: is not valid JSON: {reason}: line {line} column {column}")


class _InvalidError(FileError):
    """Some text is not JSON, though the file can be read on."""

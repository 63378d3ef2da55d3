"""Reading what an error from the API means. `spec/schemas/refusals.json` says what each key means."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from html import unescape
from typing import Any, NamedTuple

from ...core.values import Json, dig
from ...specs import Specs
from .overflow import token_figures

_LONGEST = 20_000  # characters that are read; a gateway may append the whole request
_LARGEST = 10**11  # of a figure
_SENSE_LENGTH = 1000  # characters in which an error's own words are looked for
_SENSE_STATUSES = (None, 400, 413, 422, 500, 502)
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "rate_limit_error": 429,
    "api_error": 500,
    "overloaded_error": 529,
}
_STATUS = re.compile(r"(?:^|(?:code|status|error|http)\W{1,3})([45]\d\d)\b", re.IGNORECASE)
_RATE_LIMIT = re.compile(
    r"rate.?limit|tokens (?:per|this) (?:min|hour|day)|\btp[md]\b|\bcredits\b", re.IGNORECASE
)
_ENVELOPE = re.compile(r"invalid_request\w*|bad ?request\w*|\bmessage:|request.?id\W+[\w-]+", re.IGNORECASE)
_GAP = ".{0,80}?"
_NUMBER = r"(?<![\d,])(?P<{}>\d[\d,]{{0,14}}(?:\.\d+)?)(?!\d)"
_WORD = r"(?P<{}>[\w-]+)"
_PATH = re.compile(r"\bmessages(?:\.?\[\d{1,9}\]|[./]\d{1,9})(?:\.?\[\d{1,9}\]|[./][\w-]+)*")
_LISTED_PATHS = re.compile(rf"\bpaths\W+((?:{_PATH.pattern}[, ]*)+)")


class Rejection(NamedTuple):
    """What an error says. Whatever it does not say is empty."""

    message: str
    sign: str = ""  # the status, code, wording or hint by which it was known
    cause: str = ""
    paths: tuple[str, ...] = ()  # in the request as it was sent, such as "messages.2.content.0"
    limits: str = ""  # the fact about the model that the request went over, such as "window"
    size: int = 0
    limit: int = 0
    reserve: int = 0
    teaches: Mapping[str, bool] = {}
    blocks: tuple[str, ...] = ()  # the types of block that can be at fault
    having: str = ""  # a field that the block at fault has
    value: str = ""  # a word that it holds
    field: str = ""  # its field that is at fault
    blank: bool = False  # whether it is white space alone
    all: bool = False  # whether every such block is at fault
    status: int | None = None
    hinted: bool = False  # whether a single word is all that it was known by
    inferred: bool = False  # whether the figures were picked out of words that no wording lists


class _Rank(NamedTuple):
    """How far a sign is trusted. The fields are compared in order, and higher is better."""

    captures: int = 0  # the figures and names that its pattern picks out
    is_code: bool = False
    length: int = 0  # of a wording


_SENSE_RANK, _HINT_RANK = _Rank(captures=-1), _Rank(captures=-2)  # below all others


class Sign(NamedTuple):
    """One way to recognise an error, and the spec's entry that says what the error means.

    It is an HTTP status, an error code, a wording (a known phrase), a sense (words that occur together, in
    any order) or a hint (a single word).
    """

    name: str
    pattern: re.Pattern[str]
    rank: _Rank
    entry: Json


def read_rejection(specs: Specs, error: Any, status: int | None = None) -> Rejection:
    """Read an exception, an error's body or its text. Give `status` if the error does not hold it."""
    status = status or getattr(error, "status_code", None)
    status = status if type(status) is int and status >= 400 else None  # a stream's error comes under 200
    text = _whole_text(error, status)
    status = status or _status_in(text)
    paths = _paths(text)
    rejection = Rejection(_message(error), paths=paths, status=status)
    words = _distinctive_words(text)
    is_rate_limit = status == 429 or _RATE_LIMIT.search(words)
    for sign in signs_in(specs):
        about_size = "limits" in sign.entry
        if (
            (about_size and is_rate_limit)
            or (sign.rank == _HINT_RANK and (paths or status not in (None, 400)))
            or (sign.rank == _SENSE_RANK and (status not in _SENSE_STATUSES or (about_size and paths)))
        ):
            continue
        if found := sign.pattern.search(words if sign.rank == _SENSE_RANK else text):
            known = rejection._replace(sign=sign.name, hinted=sign.rank == _HINT_RANK)
            if sign.entry.get("limits") == "window" and not found.groups():
                figures = token_figures(words)
                return _with_details(known._replace(inferred=bool(figures)), sign.entry, figures)
            return _with_details(known, sign.entry, found.groupdict())
    return rejection


def is_transient(status: int | None) -> bool:
    """Tell whether an error may pass by itself. None stands for no answer at all."""
    return status is None or status in (408, 409, 429) or status >= 500


@lru_cache(16)
def signs_in(specs: Specs) -> list[Sign]:
    """Return the signs of all known errors, best first. Of two that rank the same, the earlier wins."""
    signs = [sign for entry in specs.refusals for sign in _signs(entry)]
    return sorted(signs, key=lambda sign: sign.rank, reverse=True)


def _signs(entry: Json) -> Iterator[Sign]:
    """Yield a sign for each status, code, wording, sense and hint that the entry lists."""
    for status in entry.get("statuses", ()):
        pattern = re.compile(rf"(?:^|(?:code|status|error|http)\W{{1,3}}){status}\b", re.IGNORECASE)
        yield Sign(str(status), pattern, _Rank(), entry)
    for code in entry.get("codes", ()):
        yield Sign(code, re.compile(rf"\b{re.escape(code)}\b"), _Rank(is_code=True), entry)
    for wording in entry.get("wordings", ()):
        parts = re.split(r"( ?\.\.\. ?|\{\w+\}| )", _plain(wording))
        pattern = re.compile("".join(map(_pattern_for, parts)), re.IGNORECASE)
        yield Sign(wording, pattern, _Rank(captures=pattern.groups, length=len(wording)), entry)
    for sense in entry.get("senses", ()):
        wanted = "".join(f"(?=.*?{_any_of(group)})" for group in sense["all"])
        unwanted = f"(?!.*?{_any_of(sense['none'])})" if "none" in sense else ""
        name = " + ".join(group[0] for group in sense["all"])
        yield Sign(name, re.compile(f"^{wanted}{unwanted}", re.IGNORECASE), _SENSE_RANK, entry)
    for hint in entry.get("hints", ()):
        yield Sign(hint, re.compile(rf"(?<![\w./]){re.escape(hint)}\b", re.IGNORECASE), _HINT_RANK, entry)


def _any_of(starts: list[str]) -> str:
    """Return a pattern for a word or a phrase that starts in one of these ways."""
    return "(?<![a-z])(?:{})".format("|".join(re.escape(start).replace(r"\ ", "[ _-]?") for start in starts))


def _status_in(text: str) -> int | None:
    if found := _STATUS.search(text):
        return int(found[1])
    return next((status for type, status in _STATUS_OF_TYPE.items() if type in text), None)


def _distinctive_words(text: str) -> str:
    """Return the start of an error, without the words that every error has, and with `camelCase` split."""
    start = text if len(text) <= _SENSE_LENGTH else text[:_SENSE_LENGTH].rpartition(" ")[0]
    return re.sub("(?<=[a-z])(?=[A-Z][a-z])", " ", _ENVELOPE.sub(" ", start))


def _pattern_for(part: str) -> str:
    """Return the pattern for one piece of a wording: a `{name}` to capture, "...", a space, or plain text."""
    if part.startswith("{"):
        return (_WORD if part in ("{field}", "{value}") else _NUMBER).format(part[1:-1])
    return _GAP if "..." in part else "[ _]?" if part == " " else re.escape(part)


def _whole_text(error: Any, status: int | None) -> str:
    """Return an error's status, body and message as one text, since gateways nest errors in any way."""
    parts = (f"status {status}" if status else "", getattr(error, "body", None) or "", error)
    return _plain(" ".join(str(part)[:_LONGEST] for part in parts))


def _plain(text: str) -> str:
    """Return text without quotes, escapes or runs of white space."""
    text = re.sub(r"\\{1,8}u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), unescape(text))
    text = re.sub(r"\\{1,8}[nrt]", " ", text)
    return " ".join(re.sub(r"[`'\"\\]", "", text).split())


def _message(error: Any) -> str:
    body = getattr(error, "body", None) or dig(error, ("body",)) or error
    return str(dig(body, ("error", "message")) or dig(body, ("message",)) or body)[:_LONGEST]


def _paths(text: str) -> tuple[str, ...]:
    """Return the paths that the error's details list, or else the first in its message."""
    listed = _LISTED_PATHS.search(text)
    paths = _PATH.findall(listed[1]) if listed else _PATH.findall(text)[:1]
    return tuple(".".join(re.findall(r"[\w-]+", path)) for path in paths)


def _with_details(rejection: Rejection, entry: Json, captured: dict[str, str]) -> Rejection:
    """Return the rejection with what the spec's entry says, and the figures and names from the error."""

    def number(name: str, unit: int = 1) -> int:
        return min(int(float(captured.get(name, "0").replace(",", "")) * unit), _LARGEST)

    reserve = number("reserve")
    return rejection._replace(
        cause=entry["cause"],
        limits=entry.get("limits", ""),
        size=number("size") or max(number("total") - reserve, 0),
        limit=number("limit") or number("megabytes", 2**20),
        reserve=reserve,
        teaches=entry.get("teaches", {}),
        blocks=tuple(entry.get("blocks", ())),
        having=entry.get("having", ""),
        value=captured.get("value", ""),
        field=captured.get("field") or entry.get("field", ""),
        blank=entry.get("blank", False),
        all=entry.get("all", False),
    )

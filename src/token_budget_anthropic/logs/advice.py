"""Changes that might lower the bill. Each is tried on the log's own figures, and offered only if it saves."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..core.values import Json
from .bill import input_tokens
from .findings import REMEDIES
from .prompts import FIVE_MINUTES, HOUR
from .report import Row
from .wording import dollars

Tokens = tuple[int, int, int, int]  # read, written for an hour, written for five minutes, and fresh

WORTH_TELLING = 0.001  # of the bill
_NEEDS_MARKER = (
    "It then needs a cache marker too. `BudgetMiddleware` adds one by itself, unless `cache=False`."
)


class Change(NamedTuple):
    code: str
    summary: str
    tokens_with_it: Callable[[Row], Tokens]
    cause: str = ""  # of the misses that it is meant to end
    subject: str = ""  # of the sentence that says whether it pays, if the cause's remedy is one
    is_local: bool = False  # whether it is made only in the conversations that have such misses


def _regained(row: Row, cause: str, life: int) -> int:
    """Return the tokens that would be read without this cause, unless their entry would have expired."""
    return sum(mark.tokens for mark in row.marks if mark.cause == cause) if (row.pause or 0) < life else 0


def _reading_more(tokens: Tokens, more: int) -> Tokens:
    """Return the tokens with `more` of them read from the cache: the first of those that were not."""
    _, hour, minutes, fresh = tokens
    left = [max(end - more, 0) for end in (hour, hour + minutes, hour + minutes + fresh)]
    return sum(tokens) - left[2], left[0], left[1] - left[0], left[2] - left[1]


def _with_missing_marker(row: Row, cause: str) -> Tokens:
    """Return the row's tokens. If ending the cause takes a marker too, the fresh ones count as written."""
    read, hour, minutes, fresh = input_tokens(row.usage)
    if not row.stands_alone and any(mark.cause == cause and mark.needs_marker for mark in row.marks):
        return read, hour, minutes + fresh, 0
    return read, hour, minutes, fresh


def _without_misses(cause: str, row: Row) -> Tokens:
    """Return the tokens that the request would have had if this cause of misses were gone."""
    return _reading_more(_with_missing_marker(row, cause), _regained(row, cause, row.life))


def _with_long_markers(row: Row) -> Tokens:
    """Return the tokens that the request would have had with markers that last an hour."""
    outlived = _regained(row, "expired", HOUR) if (row.pause or 0) >= FIVE_MINUTES else 0
    read, hour, minutes, fresh = _reading_more(_with_missing_marker(row, "expired"), outlived)
    return read, hour + minutes, 0, fresh


def _with_short_markers(row: Row) -> Tokens:
    """Return the tokens that the request would have had with markers that last five minutes.

    Where the log gives no pause, the read may have needed the hour.
    """
    read, hour, minutes, fresh = input_tokens(row.usage)
    expired = read if row.life == HOUR and (row.pause is None or row.pause >= FIVE_MINUTES) else 0
    return read - expired, 0, hour + minutes + expired, fresh


def _with_markers(row: Row) -> Tokens:
    """Return the tokens that the request would have had with a cache marker added.

    A conversation is marked at its end. A request that stands alone is marked after what it shares.
    """
    read, hour, minutes, fresh = input_tokens(row.usage)
    shared = min(sum(mark.tokens for mark in row.marks if mark.cause == "no-marker"), fresh)
    marked = shared if row.stands_alone else fresh
    return _reading_more(
        (read, hour, minutes + marked, fresh - marked), _regained(row, "no-marker", FIVE_MINUTES)
    )


def _without_markers(row: Row) -> Tokens:
    """Return the tokens that the request would have had with no markers: all of them fresh."""
    tokens = input_tokens(row.usage)
    return (0, 0, 0, sum(tokens)) if row.is_marked else tokens


def _fix_for(cause: str, code: str, summary: str) -> Change:
    """Return the change that does away with one cause of misses."""
    return Change(code, summary, partial(_without_misses, cause), cause)


_CHANGES = [
    Change(
        "cache-1h",
        'Make the markers last an hour: `"ttl": "1h"`, or `cache="1h"` in `BudgetMiddleware`.',
        _with_long_markers,
        "expired",
        "Markers that last an hour",
    ),
    Change("cache-5m", "Let the markers last five minutes, in place of an hour.", _with_short_markers),
    Change(
        "add-markers",
        "Put `cache_control` on the last block that will be sent again.",
        _with_markers,
        "no-marker",
        "Markers",
        is_local=True,
    ),
    Change(
        "remove-markers",
        "Send no cache markers (`cache=False` in `BudgetMiddleware`): too little of what they write is read.",
        _without_markers,
    ),
    _fix_for("system-changed", "fixed-system", "Keep the system prompt the same in every request."),
    _fix_for("tools-changed", "fixed-tools", "Keep the tools, their order and `tool_choice` the same."),
    _fix_for(
        "prefix-changed",
        "fixed-prefix",
        "Keep the client from changing what it sent before, when the user speaks.",
    ),
    _fix_for("lookback", "keep-marker", "Keep a marker where the last request had its own."),
]


def advise(rows: list[Row], budget_marks: bool) -> tuple[list[Json], dict[str, str]]:
    """Return the changes that pay, best first; and by cause, a remedy to show in place of the usual one.

    `budget_marks` says that this library places the markers, so that the user need not add any.
    """
    causes = {mark.cause for row in rows for mark in row.marks}
    least = WORTH_TELLING * sum(row.usage.cost or 0 for row in rows)
    unmarked = {mark.cause for row in rows for mark in row.marks if mark.needs_marker and not budget_marks}
    advice, remedies = [], {cause: f"{REMEDIES[cause]} {_NEEDS_MARKER}" for cause in unmarked}
    for change in _CHANGES:
        if change.cause and change.cause not in causes:
            continue
        saving = _saving(change, rows)
        if saving > least:
            summary = f"{change.summary} {_NEEDS_MARKER}" if change.cause in unmarked else change.summary
            advice.append({"code": change.code, "saving": round(saving, 9), "summary": summary})
        if change.subject and saving > least:
            remedies[change.cause] = f"{change.subject} would have saved {dollars(saving)}."
        elif change.subject and saving < 0:
            remedies[change.cause] = (
                f"{change.subject} would not pay: the bill would be {dollars(-saving)} higher."
            )
    return sorted(advice, key=lambda item: -item["saving"]), remedies


def _saving(change: Change, rows: list[Row]) -> float:
    """Return the dollars that the change would have saved, which are negative if it costs more."""
    if change.is_local:
        affected = {row.conversation for row in rows if any(mark.cause == change.cause for mark in row.marks)}
        rows = [row for row in rows if row.conversation in affected]
    return sum(
        row.prices.of_input(*input_tokens(row.usage)) - row.prices.of_input(*change.tokens_with_it(row))
        for row in rows
    )


def lost_on(row: Row, tokens: int) -> float | None:
    """Return what was paid for tokens that missed the cache, less what reading them would have cost."""
    paid = input_tokens(row.usage)
    lost = row.prices.of_input(*paid) - row.prices.of_input(*_reading_more(paid, tokens))
    return None if row.usage.cost is None else lost

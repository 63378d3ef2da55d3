"""Changes that might lower the bill. Each is tried on the log's own figures, and offered only if it saves."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..core.values import Json
from .bill import InputTokens, input_tokens
from .findings import REMEDIES
from .prompts import FIVE_MINUTES, HOUR
from .report import Row
from .wording import dollars

MIN_SAVING_SHARE = 0.001  # of the bill
_NEEDS_MARKER = (
    "It then needs a cache marker too. `BudgetMiddleware` adds one by itself, unless `cache=False`."
)


class Change(NamedTuple):
    code: str
    summary: str
    tokens_with_it: Callable[[Row], InputTokens]
    cause: str = ""  # of the misses that it is meant to end
    subject: str = ""  # of the sentence that says whether it pays, if the cause's remedy is one
    only_where_missed: bool = False  # whether it is made only in the conversations that have such misses


def _recoverable_tokens(row: Row, cause: str, ttl: int) -> int:
    """Return the tokens that would be read without this cause, unless their entry would have expired."""
    return (
        sum(finding.tokens for finding in row.findings if finding.cause == cause)
        if (row.pause or 0) < ttl
        else 0
    )


def _reading_more(tokens: InputTokens, more: int) -> InputTokens:
    """Return the tokens with `more` of them read from the cache: the first of those that were not."""
    from_1h = min(more, tokens.written_1h)
    from_5m = min(more - from_1h, tokens.written_5m)
    from_fresh = min(more - from_1h - from_5m, tokens.fresh)
    return InputTokens(
        read=tokens.read + from_1h + from_5m + from_fresh,
        written_1h=tokens.written_1h - from_1h,
        written_5m=tokens.written_5m - from_5m,
        fresh=tokens.fresh - from_fresh,
    )


def _with_missing_marker(row: Row, cause: str) -> InputTokens:
    """Return the row's tokens. If ending the cause takes a marker too, the fresh ones count as written."""
    read, hour, minutes, fresh = input_tokens(row.usage)
    if not row.is_only_request and any(
        finding.cause == cause and finding.needs_marker for finding in row.findings
    ):
        return InputTokens(read=read, written_1h=hour, written_5m=minutes + fresh)
    return input_tokens(row.usage)


def _without_misses(cause: str, row: Row) -> InputTokens:
    """Return the tokens that the request would have had if this cause of misses were gone."""
    return _reading_more(_with_missing_marker(row, cause), _recoverable_tokens(row, cause, row.ttl))


def _with_long_markers(row: Row) -> InputTokens:
    """Return the tokens that the request would have had with markers that last an hour."""
    outlived = _recoverable_tokens(row, "expired", HOUR) if (row.pause or 0) >= FIVE_MINUTES else 0
    read, hour, minutes, fresh = _reading_more(_with_missing_marker(row, "expired"), outlived)
    return InputTokens(read=read, written_1h=hour + minutes, fresh=fresh)


def _with_short_markers(row: Row) -> InputTokens:
    """Return the tokens that the request would have had with markers that last five minutes.

    Where the log gives no pause, the read may have needed the hour.
    """
    read, hour, minutes, fresh = input_tokens(row.usage)
    expired = read if row.ttl == HOUR and (row.pause is None or row.pause >= FIVE_MINUTES) else 0
    return InputTokens(read=read - expired, written_5m=hour + minutes + expired, fresh=fresh)


def _with_markers(row: Row) -> InputTokens:
    """Return the tokens that the request would have had with a cache marker added.

    A conversation is marked at its end. A request that stands alone is marked after what it shares.
    """
    read, hour, minutes, fresh = input_tokens(row.usage)
    shared = min(sum(finding.tokens for finding in row.findings if finding.cause == "no-marker"), fresh)
    marked = shared if row.is_only_request else fresh
    return _reading_more(
        InputTokens(read=read, written_1h=hour, written_5m=minutes + marked, fresh=fresh - marked),
        _recoverable_tokens(row, "no-marker", FIVE_MINUTES),
    )


def _without_markers(row: Row) -> InputTokens:
    """Return the tokens that the request would have had with no markers: all of them fresh."""
    tokens = input_tokens(row.usage)
    return InputTokens(fresh=sum(tokens)) if row.is_cached_by_markers else tokens


def _fix_for(cause: str, code: str, summary: str) -> Change:
    """Return the change that does away with one cause of misses."""
    return Change(code, summary, partial(_without_misses, cause), cause)


_CHANGES = [
    Change(
        "cache-1h",
        'Make the markers last an hour: `"ttl": "1h"`, or `cache="1h"` in `BudgetMiddleware`.',
        _with_long_markers,
        cause="expired",
        subject="Markers that last an hour",
    ),
    Change("cache-5m", "Let the markers last five minutes, in place of an hour.", _with_short_markers),
    Change(
        "add-markers",
        "Put `cache_control` on the last block that will be sent again.",
        _with_markers,
        cause="no-marker",
        subject="Markers",
        only_where_missed=True,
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


def advise(rows: list[Row], budget_adds_markers: bool) -> tuple[list[Json], dict[str, str]]:
    """Return the changes that pay, best first; and by cause, a remedy to show in place of the usual one.

    `budget_adds_markers` says that this library places the markers, so that the user need not add any.
    """
    causes = {finding.cause for row in rows for finding in row.findings}
    min_saving = MIN_SAVING_SHARE * sum(row.usage.cost or 0 for row in rows)
    unmarked = {
        finding.cause
        for row in rows
        for finding in row.findings
        if finding.needs_marker and not budget_adds_markers
    }
    advice = []
    remedies = {cause: f"{REMEDIES[cause]} {_NEEDS_MARKER}" for cause in unmarked}
    for change in _CHANGES:
        if change.cause and change.cause not in causes:
            continue
        saving = _saving(change, rows)
        if saving > min_saving:
            summary = f"{change.summary} {_NEEDS_MARKER}" if change.cause in unmarked else change.summary
            advice.append({"code": change.code, "saving": round(saving, 9), "summary": summary})
        if change.subject and saving > min_saving:
            remedies[change.cause] = f"{change.subject} would have saved {dollars(saving)}."
        elif change.subject and saving < 0:
            remedies[change.cause] = (
                f"{change.subject} would not pay: the bill would be {dollars(-saving)} higher."
            )
    return sorted(advice, key=lambda item: -item["saving"]), remedies


def _saving(change: Change, rows: list[Row]) -> float:
    """Return the dollars that the change would have saved, which are negative if it costs more."""
    if change.only_where_missed:
        affected = {
            row.conversation for row in rows if any(finding.cause == change.cause for finding in row.findings)
        }
        rows = [row for row in rows if row.conversation in affected]
    return sum(
        row.prices.of_input(*input_tokens(row.usage)) - row.prices.of_input(*change.tokens_with_it(row))
        for row in rows
    )


def cost_of_miss(row: Row, tokens: int) -> float | None:
    """Return what was paid for tokens that missed the cache, less what reading them would have cost."""
    paid = input_tokens(row.usage)
    lost = row.prices.of_input(*paid) - row.prices.of_input(*_reading_more(paid, tokens))
    return None if row.usage.cost is None else lost

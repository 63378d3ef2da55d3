"""What `explain` and `replay` both report: each request's figures, by conversation, and what was read."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..core.values import Json, omit
from ..counting.usage import Usage
from .bill import TokenPrices
from .conversations import Conversation
from .findings import Finding
from .prompts import FIVE_MINUTES
from .readers import Tally
from .wording import counted, listed

_SHOWN = 3  # of the models that a note lists


@dataclass
class Row:
    """One request's row in a report: its usage, and what was found about it."""

    number: int
    name: str
    model: str
    conversation: Conversation
    account: str = ""
    is_summary: bool = False  # whether this library sent it, to get a summary
    usage: Usage = Usage(requests=1)  # noqa: RUF009
    state: str = ""  # such as "estimated", "summary", "no reply", "broke off", or an error's status
    findings: list[Finding] = field(default_factory=list)

    # What advice needs to work out its cost under another policy.
    prices: TokenPrices = TokenPrices()  # noqa: RUF009
    pause: float | None = None  # seconds since the request whose cache entry it could have read
    ttl: int = FIVE_MINUTES  # of that entry
    is_cached_by_markers: bool = False  # as opposed to a server that caches on its own
    is_only_request: bool = False  # whether it is its conversation's only request

    def to_json(self) -> Json:
        head = {"number": self.number, "name": self.name, "model": self.model, "state": self.state}
        head["purpose"] = "summary" if self.is_summary else None
        return {**head, **usage_json(self.usage), "marks": list(map(finding_json, self.findings))}


def total(rows: Iterable[Row]) -> Usage:
    *counts, costs = zip(Usage(), *(row.usage for row in rows), strict=True)
    return Usage._make([*map(sum, counts), None if None in costs else sum(costs)])


def by_conversation(rows: list[Row]) -> list[list[Row]]:
    """Group the rows by conversation, in the order of each one's first request.

    The lists of messages that share a scope's name are reported as one conversation.
    """
    groups: dict[object, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row.conversation.scope or row.conversation].append(row)
    return list(groups.values())


def conversations_json(rows: list[Row]) -> list[Json]:
    """Return each conversation's name, accounts, totals and requests.

    Where one file holds several conversations with no names, they are numbered after the file's name.
    """
    groups = by_conversation(rows)
    name_counts = Counter(group[0].conversation.name for group in groups)
    seen: Counter[str] = Counter()
    conversations = []
    for number, group in enumerate(groups, 1):
        name = group[0].conversation.name
        seen[name] += 1
        accounts = Counter(row.account for row in group if row.account)
        conversations.append(
            {
                "number": number,
                "name": f"{name}#{seen[name]}" if name_counts[name] > 1 else name,
                "account": next(
                    (each for each, requests in accounts.items() if requests == len(group)), None
                ),
                "accounts": dict(accounts),
                "usage": usage_json(total(group)),
                "requests": [row.to_json() for row in group],
            }
        )
    return conversations


def accounts_json(rows: list[Row]) -> list[Json]:
    """Return each account's totals."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.account:
            groups[row.account].append(row)
    return [{"name": name, "usage": usage_json(total(group))} for name, group in groups.items()]


def usage_json(usage: Usage) -> Json:
    tokens = usage.total_input_tokens
    share = usage.cache_read_input_tokens / tokens if tokens else None
    return {
        **usage._asdict(),
        "cost": rounded(usage.cost),
        "total_input_tokens": tokens,
        "cache_share": share,
    }


def finding_json(finding: Finding) -> Json:
    shown = omit(finding._asdict(), "across_conversations", "needs_marker")
    return {**shown, "cause": finding.cause or None, "lost": rounded(finding.lost)}


def rounded(cost: float | None) -> float | None:
    return None if cost is None else round(cost, 9)


def records_json(tally: Tally) -> Json:
    """Return how many of the log's entries were read, skipped and unreadable."""
    return {
        "read": tally.read,
        "passed_over": tally.passed_over.total(),
        "passed_over_by_kind": dict(tally.passed_over),
        "unread": len(tally.problems),
        "files_passed_over": len(tally.other_files),
    }


def notes_on_reading(tally: Tally, rows: list[Row]) -> list[str]:
    """Return notes on any unreadable entries, skipped files, and models with no price."""
    notes = []
    if tally.problems:
        notes.append(f"{counted(len(tally.problems), 'entry')} could not be read. {tally.problems[0]}")
    if files := tally.other_files:
        notes.append(f"Skipped {counted(len(files), 'file')}. {files[0]}")
    unpriced = (row for row in rows if row.usage.cost is None and row.usage.total_input_tokens)
    if models := sorted({row.model[:60] or "an unnamed model" for row in unpriced}):
        more = [f"{len(models) - _SHOWN} more"] if len(models) > _SHOWN else []
        notes.append(f"No price is known for {listed(models[:_SHOWN] + more)}. Give one with --prices.")
    return notes

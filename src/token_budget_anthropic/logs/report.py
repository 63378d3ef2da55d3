"""The result of `explain`: causes, dearest first, then each conversation's requests."""

import re
from collections import Counter, defaultdict

from ..core.values import Json
from .calls import Call
from .findings import Finding
from .rows import Row, conversations_json, finding_json, sum_of, total, usage_json
from .wording import counted, listed

_PATTERN = 3  # one-request conversations that miss alike; fewer are chance

_NOTES = {
    "transcript": "The log lacks the system prompt, the tools and the cache markers of {}, so a change in "
    "those cannot be told. Such logs often give too few output tokens.",
    "body": "The log lacks the bodies of {}, so their conversations, and what changed, cannot be told.",
    "usage": "The log has no `usage` for {}. Where they have figures, those are estimates of the input under "
    "the documented cache rules.",
    "error": "{} failed for a reason other than the request, such as a rate limit.",
}


class Notes:
    """Gathers what a log cannot tell."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self._lacking: Counter[str] = Counter()

    def about(self, call: Call) -> None:
        self._lacking.update(
            transcript=bool(call.transcript),
            body=not call.request,
            usage=not call.usage and not call.failed,
            error=(call.failed and not call.refused) or call.broke_off,
        )

    def texts(self, rows: list[Row]) -> list[str]:
        notes = [_NOTES[what].format(counted(number, "request")) for what, number in (+self._lacking).items()]
        return notes + self.on_reading(rows)

    def on_reading(self, rows: list[Row]) -> list[str]:
        notes = []
        if self.problems:
            notes.append(f"{counted(len(self.problems), 'record')} could not be read. {self.problems[0]}")
        priceless = (row for row in rows if row.usage.cost is None and row.usage.total_input_tokens)
        if unpriced := sorted({row.model or "an unnamed model" for row in priceless}):
            notes.append(f"No price is known for {listed(unpriced[:5])}. Give one with --prices.")
        return notes


def explanation(conversations: list[list[Row]], notes: Notes) -> Json:
    _drop_false_alarms(conversations)
    groups: dict[tuple[str, ...], list[tuple[int, Row, Finding, float | None]]] = defaultdict(list)
    for number, rows in enumerate(conversations, 1):
        for row in rows:
            for finding, lost in row.marks:
                if finding.kind != "cut":
                    groups[_likeness(finding)].append((number, row, finding, lost))
    problems = sorted(
        (_group(sorted(group, key=lambda member: member[1].number)) for group in groups.values()),
        key=lambda group: (-(group["lost"] or 0), group["kind"] != "refusal", -group["tokens"]),
    )
    every = [row for rows in conversations for row in rows]
    return {
        "ok": not problems,
        "causes": [problem for problem in problems if problem["cause"]],
        "unexplained": [problem for problem in problems if not problem["cause"]],
        "lost": sum_of([problem["lost"] for problem in problems]),
        "usage": usage_json(total(every)),
        "unread": len(notes.problems),
        "notes": notes.texts(every),
        "conversations": conversations_json(conversations),
    }


def _drop_false_alarms(conversations: list[list[Row]]) -> None:
    """Drop two kinds of miss that only the rest of the log shows to be in order."""
    lone = Counter(f.cause for rows in conversations if len(rows) == 1 for f, _ in rows[0].marks if f.apart)
    for rows in conversations:
        cached = max(
            (row.number for row in rows if row.usage.total_input_tokens > row.usage.input_tokens), default=0
        )
        for row in rows:
            row.marks = [
                (finding, lost)
                for finding, lost in row.marks
                # A conversation's first request is expected to miss, and so is one that has yet to grow.
                if not (finding.apart and (len(rows) > 1 or lone[finding.cause] < _PATTERN))
                and not (finding.cause == "too-short" and row.number < cached)
            ]


def _likeness(finding: Finding) -> tuple[str, ...]:
    """Findings are shown as one if they share a cause and a remedy, or else all but their numbers."""
    return finding.kind, finding.cause or re.sub(r"\d+", "", finding.summary), finding.remedy


def _group(members: list[tuple[int, Row, Finding, float | None]]) -> Json:
    _, row, shown, _ = members[0]
    alike = all(finding.summary == shown.summary for _, _, finding, _ in members)
    return {
        **finding_json(shown),
        "summary": shown.summary if alike else f"for example at request {row.number}, {shown.summary}",
        "requests": [row.number for _, row, _, _ in members],
        "conversations": sorted({number for number, *_ in members}),
        "tokens": sum(finding.tokens for _, _, finding, _ in members),
        "lost": sum_of([lost for *_, lost in members]),
    }

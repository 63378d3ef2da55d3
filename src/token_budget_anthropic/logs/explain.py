"""Going through a log's calls, and judging each against the one before it in its conversation."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from ..core.values import Json
from ..counting.prices import Prices, model_name
from ..counting.usage import Usage, read_tokens
from ..specs import Specs
from .advice import advise, cost_of_miss
from .bill import Bill, priced, token_prices
from .cache import PromptCache
from .calls import Call
from .comparison import Comparison
from .conversations import Conversation, Conversations
from .differences import left_out
from .findings import REMEDIES, Finding
from .misses import (
    Sent,
    blame_client,
    miss_between_replies,
    miss_in_transcript,
    pause,
    prefer_api_diagnosis,
    starts_turn,
)
from .prompts import FIVE_MINUTES, HOUR, Prompt, Prompts, open_prompts
from .readers import Tally
from .report import (
    Row,
    accounts_json,
    by_conversation,
    conversations_json,
    finding_json,
    notes_on_reading,
    records_json,
    rounded,
    total,
    usage_json,
)
from .sizes import Sizes
from .wording import counted

if TYPE_CHECKING:
    from .failures import Failures

_LEAST_LONE_MISSES = 3  # one-request conversations that miss alike; fewer are chance
_MAX_TOKENS_AFTER_MARKER = 100  # a generous bound on what Claude leaves uncached after a marker at the end

_NOTES = {
    "transcript": "The log lacks the system prompt, the tools and the cache markers of {}. Their size is "
    "worked out from `usage`. Such logs often give too few output tokens.",
    "body": "The log lacks the bodies of {}, so their conversations, and what changed, cannot be told.",
    "usage": "The log has no `usage` for {}. Where they have figures, those are estimates of the input under "
    "the documented cache rules.",
    "error": "{} failed for a reason other than the request, such as a rate limit.",
}


def explain(calls: Iterable[Call], specs: Specs, prices: Prices | None, tally: Tally) -> Json:
    """Return the report that `token-budget explain --json` prints. `tally` fills as the calls are read."""
    with open_prompts(specs) as prompts:
        explainer = _Explainer(prompts, prices)
        for number, call in enumerate(calls, 1):
            explainer.add(number, call)
        rows, bill = explainer.finish(), explainer.bill.to_json()
    advice, remedies = advise(rows, explainer.budget_adds_markers)
    problems = _problems(rows, remedies)
    lost = [problem["lost"] for problem in problems]
    notes = [_NOTES[what].format(counted(n, "request")) for what, n in explainer.note_counts.items() if n]
    unjudged = sum(row.state == "no usage" for row in rows)
    return {
        "ok": not problems and len(tally.problems) + unjudged < tally.read - unjudged,
        "causes": [problem for problem in problems if problem["cause"]],
        "unexplained": [problem for problem in problems if not problem["cause"]],
        "lost": None if None in lost else rounded(sum(lost)),
        "usage": usage_json(total(rows)),
        "bill": bill,
        "advice": advice,
        "records": records_json(tally),
        "failed": explainer.note_counts["error"],
        "unread": len(tally.problems),
        "without_usage": unjudged,
        "notes": notes + notes_on_reading(tally, rows),
        "accounts": accounts_json(rows),
        "conversations": conversations_json(rows),
    }


class _Explainer:
    def __init__(self, prompts: Prompts, prices: Prices | None) -> None:
        self._prompts, self._specs, self._prices = prompts, prompts.specs, prices
        self._sizes, self._conversations = Sizes(prompts), Conversations(prompts)
        self.bill = Bill(prompts, self._sizes)
        self.note_counts: Counter[str] = Counter()  # how many requests each of the notes is about
        self.budget_adds_markers = False  # whether the log has shown that this library adds cache markers
        self._rows: list[Row] = []
        self._cache = PromptCache(prompts)  # stands in where the log has no usage
        self._last: dict[Conversation, Sent] = {}
        # By model: the latest opening with each first part, and under None the latest of all.
        self._openings: dict[str, dict[int | None, Sent]] = defaultdict(dict)
        # For replies with no request: by the size of a cache entry, the replies that seemed to miss it.
        self._entries: dict[int, list[Row]] = {}
        self._reports_writes: dict[str, bool] = {}  # by model, once the log has shown it
        self._user_turns: set[int] = set()  # in transcripts: the requests before which the user spoke

    def add(self, number: int, call: Call) -> None:
        """Add a row for the call, with its cost and with any rejection, broken stream or cache miss."""
        prompt = self._prompts.read(call.request, call.transcript) if call.request else None
        original = self._prompts.read(call.original) if call.original else prompt
        self.budget_adds_markers |= bool(prompt and original and len(prompt.markers) > len(original.markers))
        conversation = self._conversations.assign(call, original)
        before = self._last.get(conversation)
        row = Row(number, call.name, call.model, conversation, call.account, is_summary=call.is_summary)
        self._rows.append(row)
        if call.is_summary and prompt:
            self._prompts.label_summary_request(prompt)
        notes_apply = {
            "transcript": bool(call.transcript),
            "body": not call.request,
            "usage": not call.usage and not call.failed,
            "error": (call.failed or call.broke_off) and not call.rejected,
        }
        for note, applies in notes_apply.items():
            self.note_counts[note] += 1 if applies else 0
        if call.failed:
            row.state = f"error {call.status or ''}".strip()
            if call.rejected:
                accepted = before.prompt if before else None
                row.findings.append(self._failures.explain(call, conversation.number, prompt, accepted))
        elif not call.reply and (finding := self._predict_rejection(call, prompt)):
            row.state, row.findings = "no reply", [finding]
        elif call.usage or (prompt and not prompt.is_partial and (not before or before.estimated)):
            self._add_accepted(row, call, prompt, original)
        elif call.reply:
            row.state, row.usage = "no usage", Usage(requests=1, cost=None)
        else:
            row.state = "no reply"
        if call.broke_off and not call.rejected:
            row.state, finding = self._failures.broken_stream(call)
            row.findings.append(finding)

    def finish(self) -> list[Row]:
        """Settle what only the whole log shows, and return the rows."""
        lists: dict[Conversation, list[Row]] = defaultdict(list)
        for row in self._rows:
            lists[row.conversation].append(row)
        _drop_false_alarms(list(lists.values()))
        for rows in lists.values():
            rows[0].is_only_request = len(rows) == 1
            self._blame_client(rows)
        return self._rows

    def _predict_rejection(self, call: Call, prompt: Prompt | None) -> Finding | None:
        """Return why the API would reject a request whose reply is not in the log, if it would."""
        size = sum(self._sizes.of(prompt)) if prompt else 0
        return self._failures.predict(call, fits=size < self._specs.models.find(call.model).window)

    @cached_property
    def _failures(self) -> "Failures":
        from .failures import Failures  # with all of lint, which most logs do not need

        return Failures(self._prompts)

    def _add_accepted(self, row: Row, call: Call, prompt: Prompt | None, original: Prompt | None) -> None:
        """Price a request that the API accepted, and add any cut or cache miss to its row.

        `prompt` is the request as it was sent, and `original` as the app gave it, before a budget changed it.
        """
        conversation, before = row.conversation, self._last.get(row.conversation)
        usage, first_pass = call.usage, call.first_pass
        if usage is None and prompt:
            usage = first_pass = self._cache.send(prompt, self._sizes.of(prompt), call.time)
            row.state = "estimated"
        tokens = read_tokens(first_pass or {})
        sizes = []
        if prompt:
            is_measured = call.usage and first_pass
            sizes = (
                self._sizes.measure(prompt, tokens.total_input_tokens)
                if is_measured
                else self._sizes.of(prompt)
            )
        row.usage = priced(usage, call, self._prices)
        row.prices = token_prices(row.usage, call, self._prices)
        self.bill.add(
            row.number,
            row.usage,
            row.prices,
            prompt=prompt,
            sizes=sizes,
            prompt_tokens=tokens.total_input_tokens or sum(sizes),
        )

        self._learn_how_model_caches(call.model, prompt, tokens)
        row.is_cached_by_markers = self._is_cached_by_markers(call)
        now = Sent(
            model=call.model,
            prompt=prompt,
            sizes=sizes,
            tokens=tokens,
            time=call.time,
            ttl=_entry_ttl(prompt, tokens, before),
            estimated=not call.usage,
            reports_writes=row.is_cached_by_markers,
        )
        row.ttl = (before or now).ttl
        if call.is_summary:  # it is no step of the conversation, and its cost is the cut's
            row.state, row.pause = "summary", before and pause(before, now)
            return
        finding = prefer_api_diagnosis(call, self._find_miss(row, before, now, call) if first_pass else None)
        cut = (
            _find_cut(before.prompt, prompt, original, conversation)
            if before and before.prompt and prompt and original
            else None
        )
        if cut and call.original and conversation.grew and finding and finding.cause == "history-changed":
            cut, finding = cut._replace(tokens=finding.tokens), None
        row.findings += [
            each._replace(lost=cost_of_miss(row, each.tokens)) for each in (cut, finding) if each
        ]
        self._last[conversation] = now

    def _learn_how_model_caches(self, model: str, prompt: Prompt | None, tokens: Usage) -> None:
        """Note whether the model's server reports cache writes, if this request's usage shows it."""
        if tokens.cache_creation_input_tokens:
            self._reports_writes[model] = True
        elif prompt and not prompt.is_partial and tokens.cache_read_input_tokens:
            # Claude reads nothing without a marker, and with one at the end it leaves little uncached.
            ends_with_marker = len(prompt.parts) - 1 in prompt.markers
            if not prompt.markers or (ends_with_marker and tokens.input_tokens > _MAX_TOKENS_AFTER_MARKER):
                self._reports_writes.setdefault(model, False)

    def _is_cached_by_markers(self, call: Call) -> bool:
        """Return whether the call's server caches at markers and reports its writes, as Claude does.

        Until the log shows otherwise, all do but unknown models that are called in OpenAI's format.
        """
        is_likely_claude = call.format != "openai" or bool(model_name(call.model))
        return self._reports_writes.get(call.model, is_likely_claude)

    def _find_miss(self, row: Row, before: Sent | None, now: Sent, call: Call) -> Finding | None:
        """Return the request's cache miss, if it had one. `before` is its conversation's previous request.

        A conversation's first request is compared with the first request of an earlier conversation.
        """
        across_conversations = before is None
        if across_conversations and now.prompt and now.prompt.keys and not call.transcript:
            openings = self._openings[now.model]
            before = openings.get(now.prompt.keys[0]) or openings.get(None)
            openings[None] = openings[now.prompt.keys[0]] = now
        if not call.request and self._match_earlier_entry(row, before, now):
            return None
        if not before or before.estimated != now.estimated:
            return None
        row.pause = pause(before, now)
        if call.transcript:
            if starts_turn(before, now):
                self._user_turns.add(row.number)
            return miss_in_transcript(self._prompts, before, now, call)
        if before.prompt and now.prompt:
            return Comparison(
                self._prompts,
                before,
                now,
                call,
                across_conversations=across_conversations,
                budget_adds_markers=self.budget_adds_markers,
            ).finding()
        return miss_between_replies(before, now, self._specs.models.find(call.model).cache_minimum)

    def _match_earlier_entry(self, row: Row, before: Sent | None, now: Sent) -> bool:
        """Track the cache entry of a reply with no request, and return whether it read an earlier reply's.

        Entries are matched by size. On a match, the replies that seemed to miss that entry belong to other
        conversations, so their unexplained misses are removed.
        """
        blamed = self._entries.pop(now.read, None)
        for other in blamed or ():
            other.findings = [each for each in other.findings if each.cause]
        if blamed is not None:
            self._entries[now.read] = []
        elif before and before.cached in self._entries:
            self._entries[before.cached].append(row)
        if now.cached:
            self._entries.setdefault(now.cached, [])
        return blamed is not None

    def _blame_client(self, rows: list[Row]) -> None:
        """Blame the client for a transcript's unexplained misses that follow the user's messages.

        That needs times, since an entry that expired while the user was away would look the same.
        """
        unknown = [
            row for row in rows if any(each.kind == "miss" and not each.cause for each in row.findings)
        ]
        at_turns = [row for row in unknown if row.number in self._user_turns and row.pause is not None]
        if at_turns:
            share = sum(row.number in self._user_turns for row in rows) / (len(rows) - 1)
            for row in at_turns:
                row.findings[-1] = blame_client(
                    row.findings[-1],
                    read=row.usage.cache_read_input_tokens,
                    at_turns=len(at_turns),
                    misses=len(unknown),
                    share=share,
                )


def _entry_ttl(prompt: Prompt | None, tokens: Usage, before: Sent | None) -> int:
    """Return how long a request's cache entry lasts. Without its markers, its writes tell."""
    if prompt and prompt.markers:
        return prompt.markers[max(prompt.markers)]
    if tokens.cache_creation_input_tokens:
        return FIVE_MINUTES if tokens.ephemeral_5m_input_tokens else HOUR
    return before.ttl if before else FIVE_MINUTES


def _find_cut(old: Prompt, new: Prompt, original: Prompt, conversation: Conversation) -> Finding | None:
    """Return a "cut" finding if a budget changed the history, or the app did without making it longer."""
    by_budget = original is not new and conversation.grew
    if new.extends(old) or (not by_budget and len(new.history) > len(old.history)):
        return None
    if not by_budget:
        return Finding("cut", "", f"the app left out or changed {left_out(old.history, new) or 'nothing'}")
    theirs = set(original.keys)  # as opposed to the budget's own notes
    gone = left_out((part for part in old.history if part.key in theirs), new)
    return Finding("cut", "", f"the budget left out or changed {gone or 'its own notes'}")


def _drop_false_alarms(conversations: list[list[Row]]) -> None:
    """Remove expected misses: of a first request, and of one that was still too short to cache."""
    lone = Counter(
        f.cause
        for rows in conversations
        if len(rows) == 1
        for f in rows[0].findings
        if f.across_conversations
    )
    for rows in conversations:
        last_cached = max(
            (row.number for row in rows if row.usage.total_input_tokens > row.usage.input_tokens), default=0
        )
        for row in rows:
            row.findings = [
                finding
                for finding in row.findings
                if not (
                    finding.across_conversations
                    and (len(rows) > 1 or lone[finding.cause] < _LEAST_LONE_MISSES)
                )
                and not (finding.cause == "too-short" and row.number < last_cached)
            ]


def _problems(rows: list[Row], remedies: dict[str, str]) -> list[Json]:
    """Return the findings in groups, costliest first.

    `remedies` replace the standard ones of their causes, in the rows too.
    """
    groups: dict[tuple[str, ...], list[tuple[Row, Finding, int]]] = defaultdict(list)
    for conversation, its_rows in enumerate(by_conversation(rows), 1):
        for row in its_rows:
            for at, finding in enumerate(row.findings):
                if finding.cause in remedies and finding.remedy == REMEDIES[finding.cause]:
                    finding = row.findings[at] = finding._replace(remedy=remedies[finding.cause])
                if finding.kind != "cut":
                    # Findings are one group if they share a cause and a remedy, or all but their numbers.
                    likeness = finding.cause or re.sub(r"[\d,]+", "", finding.summary)
                    groups[finding.kind, likeness, finding.remedy].append((row, finding, conversation))
    problems = [
        _problem_json(sorted(group, key=lambda member: member[0].number)) for group in groups.values()
    ]
    return sorted(
        problems, key=lambda group: (-(group["lost"] or 0), group["kind"] == "miss", -group["tokens"])
    )


def _problem_json(members: list[tuple[Row, Finding, int]]) -> Json:
    """Return one problem of the report, from findings with their rows and conversations' numbers."""
    rows, findings, conversations = zip(*members, strict=True)
    shown, lost = findings[0], [finding.lost for finding in findings]
    alike = all(finding.summary == shown.summary for finding in findings)
    return {
        **finding_json(shown),
        "summary": shown.summary if alike else f"for example at request {rows[0].number}, {shown.summary}",
        "requests": [row.number for row in rows],
        "conversations": sorted(set(conversations)),
        "tokens": sum(finding.tokens for finding in findings),
        "lost": None if None in lost else rounded(sum(lost)),
    }

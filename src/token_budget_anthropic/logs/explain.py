"""Going through a log's calls, and judging each against the one before it in its conversation."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from ..core.values import Json
from ..counting.prices import Prices, model_name
from ..counting.usage import Usage, read_tokens
from ..specs import Specs
from .advice import advise, lost_on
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
from .rejections import broken_stream, error_type, predict_rejection, rejection, with_change
from .repeats import Linter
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

_LEAST_LONE_MISSES = 3  # one-request conversations that miss alike; fewer are chance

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
        judge = _Judge(prompts, prices)
        for number, call in enumerate(calls, 1):
            judge.add(number, call)
        rows, bill = judge.finish(), judge.bill.to_json()
    advice, remedies = advise(rows, judge.budget_marks)
    problems = _problems(rows, remedies)
    lost = [problem["lost"] for problem in problems]
    notes = [_NOTES[what].format(counted(number, "request")) for what, number in (+judge.lacking).items()]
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
        "failed": judge.lacking["error"],
        "unread": len(tally.problems),
        "without_usage": unjudged,
        "notes": notes + notes_on_reading(tally, rows),
        "accounts": accounts_json(rows),
        "conversations": conversations_json(rows),
    }


class _Judge:
    def __init__(self, prompts: Prompts, prices: Prices | None) -> None:
        self._prompts, self._specs, self._prices = prompts, prompts.specs, prices
        self._sizes, self._conversations = Sizes(prompts), Conversations(prompts)
        self.bill = Bill(prompts, self._sizes)
        self.lacking: Counter[str] = Counter()  # how many requests each of the notes is about
        self.budget_marks = False  # whether the log has shown that this library adds cache markers
        self._rows: list[Row] = []
        self._cache = PromptCache(prompts)  # stands in where the log has no usage
        self._linter = Linter(prompts.specs)  # and this where it has no reply
        self._last: dict[Conversation, Sent] = {}
        # By model: the latest opening with each first part, and under None the latest of all.
        self._openings: dict[str, dict[int | None, Sent]] = defaultdict(dict)
        # For replies with no request: by the size of a cache entry, the replies that seemed to miss it.
        self._entries: dict[int, list[Row]] = {}
        self._last_rejection: dict[Conversation, tuple[str, Finding]] = {}
        self._reports_writes: dict[str, bool] = {}  # by model, once the log has shown it
        self._user_turns: set[int] = set()  # in transcripts: the requests before which the user spoke

    def add(self, number: int, call: Call) -> None:
        """Add a row for the call, with its cost and with any rejection, broken stream or cache miss."""
        prompt = self._prompts.read(call.request, call.transcript) if call.request else None
        own = self._prompts.read(call.original) if call.original else prompt
        self.budget_marks |= bool(prompt and own and len(prompt.markers) > len(own.markers))
        conversation = self._conversations.place(call, own)
        before = self._last.get(conversation)
        row = Row(number, call.name, call.model, conversation, call.account)
        self._rows.append(row)
        self.lacking["transcript"] += bool(call.transcript)
        self.lacking["body"] += not call.request
        self.lacking["usage"] += not call.usage and not call.failed
        self.lacking["error"] += (call.failed or call.broke_off) and not call.rejected
        if call.failed:
            row.state = f"error {call.status or ''}".strip()
            if call.rejected:
                row.marks.append(self._rejection(call, conversation, prompt))
        elif not call.reply and (finding := self._predict_rejection(call, prompt)):
            row.state, row.marks = "no reply", [finding]
        elif call.usage or (prompt and not prompt.is_partial and (not before or before.estimated)):
            self._add_accepted(row, call, prompt, own)
        elif call.reply:
            row.state, row.usage = "no usage", Usage(requests=1, cost=None)
        else:
            row.state = "no reply"
        if call.broke_off and not call.rejected:
            row.state = ": ".join(filter(None, ["broke off", error_type(call)]))
            row.marks.append(broken_stream(call, self._specs))

    def finish(self) -> list[Row]:
        """Settle what only the whole log shows, and return the rows."""
        lists: dict[Conversation, list[Row]] = defaultdict(list)
        for row in self._rows:
            lists[row.conversation].append(row)
        _drop_false_alarms(list(lists.values()))
        for rows in lists.values():
            rows[0].stands_alone = len(rows) == 1
            self._blame_client(rows)
        return self._rows

    def _predict_rejection(self, call: Call, prompt: Prompt | None) -> Finding | None:
        """Return why the API would reject a request whose reply is not in the log, if it would."""
        size = sum(self._sizes.of(prompt)) if prompt else 0
        return predict_rejection(call, self._linter, fits=size < self._specs.models.find(call.model).window)

    def _rejection(self, call: Call, conversation: Conversation, prompt: Prompt | None) -> Finding:
        """Return why the API rejected the call.

        A bad block, once saved, fails every later request in the same words. It is looked into once.
        """
        words = str(call.error.get("error") if type(call.error) is dict else call.error)
        if conversation not in self._last_rejection or self._last_rejection[conversation][0] != words:
            finding, before = rejection(call, self._specs), self._last.get(conversation)
            if finding.cause == "stale-thinking" and prompt and before and before.prompt:
                finding = with_change(finding, self._prompts, before.prompt, prompt)
            self._last_rejection[conversation] = (words, finding)
        return self._last_rejection[conversation][1]

    def _add_accepted(self, row: Row, call: Call, prompt: Prompt | None, own: Prompt | None) -> None:
        """Price a request that the API accepted, and add any cut or cache miss to its row.

        `prompt` is the request as it was sent, and `own` as the app gave it, before a budget changed it.
        """
        conversation, before = row.conversation, self._last.get(row.conversation)
        self._last_rejection.pop(conversation, None)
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
            row.number, row.usage, row.prices, prompt, sizes, tokens.total_input_tokens or sum(sizes)
        )

        row.is_marked = self._is_cached_by_markers(call, prompt, tokens)
        life = _life(prompt, tokens, before)
        now = Sent(call.model, prompt, sizes, tokens, call.time, life, not call.usage, row.is_marked)
        row.life = before.life if before else life
        if call.is_summary:  # it is no step of the conversation, and its cost is the cut's
            row.state, row.pause = "summary", before and pause(before, now)
            return
        finding = prefer_api_diagnosis(call, self._miss(row, before, now, call) if first_pass else None)
        cut = (
            _cut(before.prompt, prompt, own, conversation)
            if before and before.prompt and prompt and own
            else None
        )
        if cut and call.original and conversation.grew and finding and finding.cause == "history-changed":
            cut, finding = cut._replace(tokens=finding.tokens), None
        row.marks += [mark._replace(lost=lost_on(row, mark.tokens)) for mark in (cut, finding) if mark]
        self._last[conversation] = now

    def _is_cached_by_markers(self, call: Call, prompt: Prompt | None, tokens: Usage) -> bool:
        """Return False for a server that caches on its own, or that reports only what it reads."""
        if tokens.cache_creation_input_tokens:
            self._reports_writes[call.model] = True
        elif prompt and not prompt.is_partial and tokens.cache_read_input_tokens:
            # Claude reads nothing without a marker, and with one at the end it leaves little uncached.
            last = max(prompt.markers, default=-1)
            if last < 0 or (last == len(prompt.parts) - 1 and tokens.input_tokens > 100):
                self._reports_writes.setdefault(call.model, False)
        return self._reports_writes.get(call.model, call.format != "openai" or bool(model_name(call.model)))

    def _miss(self, row: Row, before: Sent | None, now: Sent, call: Call) -> Finding | None:
        """Return the request's cache miss, if it had one. `before` is its conversation's previous request.

        A conversation's first request is compared with the first request of an earlier conversation.
        """
        across_conversations = before is None
        if across_conversations and now.prompt and now.prompt.keys and not call.transcript:
            openings = self._openings[now.model]
            before = openings.get(now.prompt.keys[0]) or openings.get(None)
            openings[None] = openings[now.prompt.keys[0]] = now
        if not call.request and self._continues_earlier_reply(row, before, now):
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
                self._prompts, before, now, call, across_conversations, self.budget_marks
            ).finding()
        return miss_between_replies(before, now, self._specs.models.find(call.model).cache_minimum)

    def _continues_earlier_reply(self, row: Row, before: Sent | None, now: Sent) -> bool:
        """Return whether a reply with no request read just what an earlier one cached.

        If so, the replies that seemed to miss that entry belong to other conversations.
        """
        blamed = self._entries.pop(now.read, None)
        for other in blamed or ():
            other.marks = [mark for mark in other.marks if mark.cause]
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
        unknown = [row for row in rows if any(mark.kind == "miss" and not mark.cause for mark in row.marks)]
        at_turns = [row for row in unknown if row.number in self._user_turns and row.pause is not None]
        if at_turns:
            share = sum(row.number in self._user_turns for row in rows) / (len(rows) - 1)
            for row in at_turns:
                read = row.usage.cache_read_input_tokens
                row.marks[-1] = blame_client(row.marks[-1], read, len(at_turns), len(unknown), share)


def _life(prompt: Prompt | None, tokens: Usage, before: Sent | None) -> int:
    """Return how long a request's cache entry lasts. Without its markers, its writes tell."""
    if prompt and prompt.markers:
        return prompt.markers[max(prompt.markers)]
    if tokens.cache_creation_input_tokens:
        return FIVE_MINUTES if tokens.ephemeral_5m_input_tokens else HOUR
    return before.life if before else FIVE_MINUTES


def _cut(old: Prompt, new: Prompt, own: Prompt, conversation: Conversation) -> Finding | None:
    """Mark what a budget changed, and any request that goes on with no more messages than the last."""
    by_budget = own is not new and conversation.grew
    if new.extends(old) or (not by_budget and len(new.history) > len(old.history)):
        return None
    if not by_budget:
        return Finding("cut", "", f"the app left out or changed {left_out(old.history, new) or 'nothing'}")
    theirs = set(own.keys)  # as opposed to the budget's own notes
    gone = left_out((part for part in old.history if part.key in theirs), new)
    return Finding("cut", "", f"the budget left out or changed {gone or 'its own notes'}")


def _drop_false_alarms(conversations: list[list[Row]]) -> None:
    """Drop two kinds of miss that only the rest of the log shows to be in order."""
    lone = Counter(
        f.cause for rows in conversations if len(rows) == 1 for f in rows[0].marks if f.across_conversations
    )
    for rows in conversations:
        cached = max(
            (row.number for row in rows if row.usage.total_input_tokens > row.usage.input_tokens), default=0
        )
        for row in rows:
            row.marks = [
                finding
                for finding in row.marks
                # A conversation's first request is expected to miss, and so is one that has yet to grow.
                if not (
                    finding.across_conversations
                    and (len(rows) > 1 or lone[finding.cause] < _LEAST_LONE_MISSES)
                )
                and not (finding.cause == "too-short" and row.number < cached)
            ]


def _problems(rows: list[Row], remedies: dict[str, str]) -> list[Json]:
    """Return the findings in groups, costliest first. `remedies` have been tried."""
    groups: dict[tuple[str, ...], list[tuple[Row, Finding, int]]] = defaultdict(list)
    for conversation, its_rows in enumerate(by_conversation(rows), 1):
        for row in its_rows:
            for at, finding in enumerate(row.marks):
                if finding.cause in remedies and finding.remedy == REMEDIES[finding.cause]:
                    finding = row.marks[at] = finding._replace(remedy=remedies[finding.cause])
                if finding.kind != "cut":
                    # Findings are one group if they share a cause and a remedy, or all but their numbers.
                    likeness = finding.cause or re.sub(r"[\d,]+", "", finding.summary)
                    groups[finding.kind, likeness, finding.remedy].append((row, finding, conversation))
    problems = [_group(sorted(group, key=lambda member: member[0].number)) for group in groups.values()]
    return sorted(
        problems, key=lambda group: (-(group["lost"] or 0), group["kind"] == "miss", -group["tokens"])
    )


def _group(members: list[tuple[Row, Finding, int]]) -> Json:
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

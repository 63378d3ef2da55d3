"""Going through a log's calls, and judging each against the one before it in its conversation."""

from collections import defaultdict
from collections.abc import Iterable
from tempfile import SpooledTemporaryFile

from ..core.values import Json, dig
from ..counting.prices import Prices
from ..counting.usage import TERMS, Usage, read_tokens
from ..specs import Specs
from .cache import PromptCache
from .calls import Call
from .comparison import Comparison
from .conversations import Conversation, Conversations
from .differences import left_out
from .findings import Finding
from .misses import Sent, diagnosed, miss_without_bodies
from .prompts import FIVE_MINUTES, HOUR, IN_MEMORY, Prompt, Prompts
from .rejections import foreseen, refusal, with_change
from .report import Notes, explanation
from .rows import Row, bill


def explain(calls: Iterable[Call], specs: Specs, prices: Prices | None, notes: Notes) -> Json:
    with SpooledTemporaryFile(IN_MEMORY) as store:
        judge = _Judge(Prompts(specs, store), prices, notes)
        for number, call in enumerate(calls, 1):
            judge.add(number, call)
    return explanation(list(judge.rows.values()), notes)


class _Judge:
    def __init__(self, prompts: Prompts, prices: Prices | None, notes: Notes) -> None:
        self.rows: dict[Conversation, list[Row]] = defaultdict(list)
        self._prompts, self._specs, self._prices, self._notes = prompts, prompts.specs, prices, notes
        self._conversations = Conversations(prompts)
        self._cache = PromptCache(self._prompts.specs)  # stands in where the log has no usage
        self._last: dict[Conversation, Sent] = {}
        # By model: the latest opening with each first part, and under None the latest of all.
        self._openings: dict[str, dict[int | None, Sent]] = defaultdict(dict)
        self._entries: dict[int, list[Row]] = {}  # for replies with no request; see `_follows`
        self._refused: dict[Conversation, tuple[str, Finding]] = {}

    def add(self, number: int, call: Call) -> None:
        prompt = self._prompts.read(call.request) if call.request and not call.transcript else None
        own = self._prompts.read(call.original) if call.original else prompt
        conversation = self._conversations.place(call, own)
        before = self._last.get(conversation)
        row = Row(number, call.name, call.model, Usage(requests=1))
        self.rows[conversation].append(row)
        self._notes.about(call)
        if call.failed:
            row.state = f"error {call.status or ''}".strip()
            if call.refused:
                row.marks.append((self._refusal(call, conversation, prompt), 0.0))
        elif not call.reply and (finding := self._foreseen(call, prompt, before)):
            row.state, row.marks = "no reply", [(finding, 0.0)]
        elif call.usage or (prompt and (not before or before.estimated)):
            self._answered(row, call, conversation, prompt)
        elif call.reply:
            row.state, row.usage = "no usage", Usage(requests=1, cost=None)
        else:
            row.state = "no reply"
        if call.broke_off:
            kind = str(dig(call.error, ("error", "type")) or "")
            row.state = f"broke off: {kind:.40}" if kind.isidentifier() else "broke off"

    def _foreseen(self, call: Call, prompt: Prompt | None, before: Sent | None) -> Finding | None:
        size = sum(self._prompts.sizes(prompt.parts, prompt.model)) if prompt else 0
        fits = size < self._specs.models.find(call.model).window  # or else lint must see all of it
        return foreseen(call, self._specs, prompt, before.prompt if before and fits else None)

    def _refusal(self, call: Call, conversation: Conversation, prompt: Prompt | None) -> Finding:
        """A bad block, once saved, fails every later request in the same words. It is looked into once."""
        words = str(dig(call.error, ("error",)) or call.error)
        if conversation not in self._refused or self._refused[conversation][0] != words:
            finding, before = refusal(call, self._specs), self._last.get(conversation)
            if finding.cause == "stale-thinking" and prompt and before and before.prompt:
                finding = with_change(finding, self._prompts, before.prompt, prompt)
            self._refused[conversation] = (words, finding)
        return self._refused[conversation][1]

    def _answered(self, row: Row, call: Call, conversation: Conversation, prompt: Prompt | None) -> None:
        usage, before = call.usage, self._last.get(conversation)
        if usage is None and prompt:
            minimum = self._specs.models.find(call.model).cache_minimum
            usage = self._cache.send(
                prompt, self._prompts.sizes(prompt.parts, prompt.model), minimum, call.time
            )
            row.state = "estimated"
        row.usage = bill(usage, call, self._prices)
        self._refused.pop(conversation, None)
        first = call.first_pass if call.usage else usage
        tokens = read_tokens(first or {})
        now = Sent(call.model, prompt, tokens, call.time, _life(prompt, tokens, before), not call.usage)
        finding = diagnosed(call, self._miss(row, before, now, call) if first else None)
        if cut := before and before.prompt and prompt and _cut(before.prompt, prompt, call, conversation):
            if call.original and conversation.grew and finding and finding.cause == "history-changed":
                cut, finding = cut._replace(tokens=finding.tokens), None
            row.marks.append((cut, self._lost(cut, now, call)))
        if finding:
            row.marks.append((finding, self._lost(finding, now, call)))
        self._last[conversation] = now

    def _miss(self, row: Row, before: Sent | None, now: Sent, call: Call) -> Finding | None:
        apart = before is None
        if apart and now.prompt and now.prompt.keys:
            openings = self._openings[now.model]
            before = openings.get(now.prompt.keys[0]) or openings.get(None)
            openings[None] = openings[now.prompt.keys[0]] = now
        if not call.request and self._follows(row, before, now):
            return None
        if not before or before.estimated != now.estimated:
            return None
        if before.prompt and now.prompt:
            return Comparison(self._prompts, before, now, call, apart).miss()
        minimum = self._specs.models.find(call.model).cache_minimum
        return miss_without_bodies(before, now, minimum, related=bool(call.transcript))

    def _follows(self, row: Row, before: Sent | None, now: Sent) -> bool:
        """Return whether a reply with no request read just what an earlier one cached.

        If so, the replies that seemed to miss that entry belong to other conversations.
        """
        blamed = self._entries.pop(now.tokens.cache_read_input_tokens, None)
        for other in blamed or ():
            other.marks = [mark for mark in other.marks if mark[0].cause]
        if blamed is not None:
            self._entries[now.tokens.cache_read_input_tokens] = []
        elif before and before.cached in self._entries:
            self._entries[before.cached].append(row)
        if now.cached:
            self._entries.setdefault(now.cached, [])
        return blamed is not None

    def _lost(self, finding: Finding, now: Sent, call: Call) -> float | None:
        """Return what was paid for the tokens, less what reading them would have cost."""
        paid = now.tokens
        hour = min(finding.tokens, paid.ephemeral_1h_input_tokens)
        written = min(finding.tokens, paid.cache_creation_input_tokens)
        plain = min(finding.tokens - written, paid.input_tokens)
        terms = {key: dig(call.usage, (key,)) for key in TERMS}
        figures = [
            {
                "input_tokens": paid.input_tokens - plain * moved,
                "cache_read_input_tokens": paid.cache_read_input_tokens + (written + plain) * moved,
                "cache_creation_input_tokens": paid.cache_creation_input_tokens - written * moved,
                "cache_creation": {
                    "ephemeral_1h_input_tokens": paid.ephemeral_1h_input_tokens - hour * moved
                },
            }
            for moved in (False, True)
        ]
        actual, ideal = (bill(usage | terms, call, self._prices).cost for usage in figures)
        return None if actual is None or ideal is None else actual - ideal


def _life(prompt: Prompt | None, tokens: Usage, before: Sent | None) -> int:
    if prompt and prompt.markers:
        return prompt.markers[max(prompt.markers)]
    if tokens.cache_creation_input_tokens or not before:
        return FIVE_MINUTES if tokens.ephemeral_5m_input_tokens else HOUR
    return before.life


def _cut(old: Prompt, new: Prompt, call: Call, conversation: Conversation) -> Finding | None:
    """Mark what a budget changed, and any request that goes on with no more messages than the last."""
    by_budget = bool(call.original) and conversation.grew
    if new.extends(old) or (not by_budget and len(new.history) > len(old.history)):
        return None
    gone = left_out(old.history, new) or "nothing"
    return Finding("cut", "", f"{'the budget' if by_budget else 'the app'} left out or changed {gone}")

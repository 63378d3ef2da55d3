"""What one window does to a log's conversations."""

from collections import Counter, defaultdict
from contextlib import suppress

from .. import TokenBudget, from_anthropic_response
from ..core.errors import InputError, TokenBudgetError
from ..core.values import Json, dig
from ..counting.prices import Prices
from ..counting.usage import Usage
from .cache import PromptCache
from .calls import Call
from .conversations import Conversation
from .differences import kind_of, left_out
from .findings import Finding
from .prompts import Prompt
from .rejections import foreseen
from .rows import Row, bill, conversations_json, total, usage_json
from .simulation import Simulation

_OPEN = 100  # conversations whose budgets are held; an older one starts anew if it goes on


class Window:
    """All conversations under one limit, or untrimmed if it is None."""

    def __init__(self, tokens: int | None, simulation: Simulation, prices: Prices | None) -> None:
        self.tokens = tokens
        self.rows: dict[Conversation, list[Row]] = defaultdict(list)
        self._simulation, self._prompts, self._prices = simulation, simulation.prompts, prices
        self._cache = PromptCache(self._prompts.specs)
        self._open: dict[Conversation, tuple[TokenBudget, Prompt | None]] = {}
        self._held: Counter[str] = Counter()  # the app's blocks by kind, over all requests
        self._kept: Counter[str] = Counter()
        self._faults = 0

    def send(self, number: int, call: Call, conversation: Conversation, own: Prompt) -> Json:
        """Return the request that is sent for a call. Raises if the budget has none."""
        specs = self._prompts.specs
        if conversation not in self._open:
            self._open[conversation] = (TokenBudget(self.tokens, specs=specs), None)
        budget, last = self._open[conversation] = self._open.pop(conversation)  # now the newest
        if len(self._open) > _OPEN:
            del self._open[next(iter(self._open))]
        row = Row(number, call.name, call.model, Usage(requests=1))
        self.rows[conversation].append(row)
        request = call.original or call.request or {}
        try:
            request = budget.fit(request) if self.tokens else request
        except TokenBudgetError as error:
            row.state, row.marks = "not sent", [(Finding("refusal", "", f"the budget raised: {error}"), 0.0)]
            raise
        sent = self._prompts.read(request) if self.tokens else own
        usage = self._simulation.usage(self._cache, sent, last, call)
        row.usage = bill(usage | self._simulation.output(call), call, self._prices)
        self._open[conversation] = (budget, sent)
        if self.tokens:
            self._faults += bool(foreseen(call._replace(request=request), specs, sent, last))
            self._compare(row, own, sent, last, conversation)
            with suppress(InputError):  # the next request then says what is wrong with this reply
                from_anthropic_response({"content": dig(call.reply, ("content",)), "usage": usage}, budget)
        return request

    def _compare(self, row: Row, own: Prompt, sent: Prompt, last: Prompt | None, known: Conversation) -> None:
        present, history = set(sent.keys), own.history
        self._held.update(kind_of(part.owner, part.type) for part in history)
        self._kept.update(kind_of(part.owner, part.type) for part in history if part.key in present)
        if last and known.grew and not sent.extends(last):
            row.marks.append((Finding("cut", "", f"left out or changed {left_out(last.history, sent)}"), 0.0))
        if new := left_out([part for part in history[known.repeated :] if part.owner.endswith("user")], sent):
            row.marks.append((Finding("shortened", "", f"{new} not sent whole"), 0.0))

    def to_json(self, untrimmed: float | None) -> Json:
        rows = [row for rows in self.rows.values() for row in rows]
        usage, marks = total(rows), Counter(finding.kind for row in rows for finding, _ in row.marks)
        comparable = usage.cost is not None and untrimmed and not marks["refusal"]
        sizes = [row.usage.total_input_tokens for row in rows]
        return {
            "window": self.tokens,
            "usage": usage_json(usage),
            "share_of_untrimmed": (usage.cost or 0) / (untrimmed or 1) if comparable else None,
            "largest": max(sizes),
            "cuts": marks["cut"],
            "shortened": marks["shortened"],
            "not_sent": marks["refusal"],
            "over": sum(size > (self.tokens or size) for size in sizes),
            "faults": self._faults,
            "kept": {kind: self._kept[kind] / held for kind, held in sorted(self._held.items())},
            "conversations": conversations_json(list(self.rows.values())),
        }

"""One trial of a replay: a log's turns go through a manager to a simulated server."""

from collections import Counter
from contextvars import copy_context
from typing import Any, NamedTuple

from ..budget.marking import replayed_time
from ..core.errors import TokenBudgetError
from ..core.values import Json, dig
from ..counting.prices import Prices
from ..counting.usage import TERMS
from ..manager.exchange import Answer, Send
from ..manager.manager import BudgetManager
from .bill import priced
from .cache import PromptCache
from .conversations import Conversation
from .differences import kind_of, left_out
from .findings import Finding
from .prompts import Prompt, Prompts
from .rejections import predict_rejection
from .repeats import Linter
from .report import Row, conversations_json, total, usage_json
from .sizes import Sizes
from .turns import Turn


class Outcome(NamedTuple):
    """What was sent for a turn."""

    turn: Turn
    request: Json
    prompt: Prompt
    row: Row


class Trial:
    """Replays turns through a manager with `window` as its `max_tokens`, and with its option `cache`."""

    def __init__(
        self, window: int | None, prompts: Prompts, sizes: Sizes, prices: Prices | None, cache: Any = True
    ) -> None:
        self.window = window
        self.rows: list[Row] = []
        self.last_cut: Outcome | None = None
        self._prompts, self._sizes, self._prices = prompts, sizes, prices
        self._manager = BudgetManager(window, cache=cache, specs=prompts.specs)
        self._linter = Linter(prompts.specs)
        self._cache = PromptCache(prompts)
        self._last: dict[Conversation, Prompt] = {}
        self._given: Counter[int] = Counter()  # how often the app gave each part, by its key
        self._kept: Counter[int] = Counter()  # and how often it was sent word for word
        self._given_tokens = self._kept_tokens = self._faults = 0

    def run(self, turn: Turn) -> Outcome:
        """Send a turn through the manager, add its row, and return what was sent.

        Raise if the manager finds no request to send. That is in the rows too.
        """
        call = turn.call
        row = Row(turn.number, call.name, call.model, turn.conversation, call.account)
        self.rows.append(row)
        try:
            outcome = self._exchange(turn, row)
        except TokenBudgetError as error:
            row.state = "not sent"
            row.findings = [Finding("refusal", "", f"the budget raised an error: {error}")]
            raise
        last = self._last.get(turn.conversation)
        self._last[turn.conversation] = outcome.prompt
        self._count_kept(turn.prompt, outcome.prompt)
        self._add_findings(outcome, last)
        if self.window and predict_rejection(call._replace(request=outcome.request), self._linter, fits=True):
            self._faults += 1
        return outcome

    def _exchange(self, turn: Turn, row: Row) -> Outcome:
        """Drive the manager as the middleware does. The simulated server accepts every request."""

        def send(step: Send) -> Answer:
            prompt = self._prompts.read(step.body)
            return Answer(200, self._reply(turn, prompt, row), Outcome(turn, step.body, prompt, row))

        def exchange() -> Outcome:
            replayed_time.set(turn.call.time)
            with self._manager.scope(str(turn.conversation.number)):
                outcome: Outcome = self._manager._begin(turn.call.request or {}).run(send).response
            return outcome

        return copy_context().run(exchange)

    def _reply(self, turn: Turn, sent: Prompt, row: Row) -> Json:
        """Bill the row, and return the logged reply with the `usage` that the API would give for `sent`."""
        call = turn.call
        usage = self._cache.send(sent, self._sizes.of(sent), call.time)
        usage["output_tokens"] = sum(
            self._sizes.of_keys([p.key for p in self._prompts.reply(call)], call.model)
        )
        logged = (
            {key: call.usage.get(key) for key in ("output_tokens", "server_tool_use", *TERMS)}
            if call.usage
            else {}
        )
        row.usage = priced(usage | logged, call, self._prices)
        content, stop_reason = dig(call.reply, ("content",)), dig(call.reply, ("stop_reason",))
        return {
            "role": "assistant",
            "content": content or [],
            "stop_reason": stop_reason or "end_turn",
            "usage": usage,
        }

    def _count_kept(self, own: Prompt, sent: Prompt) -> None:
        """Add up how much of the app's `own` history was sent word for word."""
        given = own.keys[own.messages_start :]
        kept = list(filter(set(sent.keys).__contains__, given))
        self._given.update(given)
        self._kept.update(kept)
        self._given_tokens += sum(self._sizes.of_keys(given, own.model))
        self._kept_tokens += sum(self._sizes.of_keys(kept, own.model))

    def _add_findings(self, outcome: Outcome, last: Prompt | None) -> None:
        """Note on the row any cut since the `last` request, shortened new content, or excess size."""
        turn, sent, row = outcome.turn, outcome.prompt, outcome.row
        size = row.usage.total_input_tokens
        own = set(turn.prompt.keys)
        is_cut = last and turn.grew and not sent.extends(last)
        if last and is_cut and (gone := left_out((part for part in last.history if part.key in own), sent)):
            row.findings.append(Finding("cut", "", f"left out or changed {gone}"))
            self.last_cut = outcome
        if new := left_out(
            (part for part in turn.prompt.history[turn.repeated :] if part.owner == "user"), sent
        ):
            row.findings.append(Finding("shortened", "", f"{new} not sent whole"))
        window = self.window or self._prompts.specs.models.find(sent.model).window
        if size > window:
            limit = "budget" if self.window else "model's window"
            summary = f"has {size:,} tokens by the log's `usage`, which is over the {limit} of {window:,}"
            row.findings.append(Finding("over", "", summary))

    def to_json(self, untrimmed: "Trial") -> Json:
        """Return the trial's bill, also as a share of the `untrimmed` one, its cuts, and how much it kept."""
        usage, whole_bill = total(self.rows), total(untrimmed.rows).cost
        counts = Counter(finding.kind for row in self.rows for finding in row.findings)
        share = usage.cost / whole_bill if usage.cost is not None and whole_bill else None
        given, kept = Counter[str](), Counter[str]()
        for key, times in self._given.items():
            kind = kind_of(self._prompts.parts[key])
            given[kind] += times
            kept[kind] += self._kept[key]
        return {
            "window": self.window,
            "usage": usage_json(usage),
            "share_of_untrimmed": None if counts["refusal"] else share,
            "largest": max(row.usage.total_input_tokens for row in self.rows),
            "cuts": counts["cut"],
            "cut_at": [row.number for row in self.rows if any(mark.kind == "cut" for mark in row.findings)],
            "shortened": counts["shortened"],
            "not_sent": counts["refusal"],
            "over": counts["over"],
            "faults": self._faults,
            "kept": {kind: kept[kind] / given[kind] for kind in sorted(given)},
            "kept_tokens": self._kept_tokens / self._given_tokens if self._given_tokens else 1.0,
            "conversations": conversations_json(self.rows),
        }

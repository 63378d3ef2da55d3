"""What a trial can look at. `spec/schemas/fixture.json` describes each outcome under its name."""

from functools import cached_property
from typing import Any

from ... import (
    StreamError,
    TokenBudget,
    count_request_tokens,
    fit_request,
    from_anthropic_context,
    lint_request,
    repair_request,
    to_anthropic_messages,
)
from ...core.values import Json
from ...specs import Specs
from ..fixtures import linked_groups
from ..invariants import store

MODELS = ("claude-opus-4-6", "claude-opus-5")  # one with each tokenizer

_QUESTION = "Go on. " * 150
_REPEATS = 5  # enough replies in a row for a budget to warn of the cache


def faults(request: Json, specs: Specs) -> list[str]:
    """Return the ids of the rules that a request breaks."""
    return sorted({fault.rule for fault in lint_request(request, specs=specs)})


def tokens(request: Json, specs: Specs) -> int:
    """Count one token a character, so that a fixture's figures do not move with the text estimator."""
    return count_request_tokens(request, tokenizer=len, specs=specs)


class OfRequest:
    """The outcomes of a request. Each public method is one that a trial can name."""

    def __init__(self, request: Json, options: Json, specs: Specs) -> None:
        self._request, self._specs = request, specs
        self._options = {"model": request.get("model"), "tools": request.get("tools"), **options}

    def faults(self) -> list[str]:
        return faults(self._request, self._specs)

    def problems(self) -> list[str]:
        return [fault.problem for fault in lint_request(self._request, specs=self._specs)]

    def tokens(self) -> int:
        return tokens(self._request, self._specs)

    def estimate(self) -> int:
        return count_request_tokens(self._request, specs=self._specs)

    def repaired(self) -> Json:
        return repair_request(self._request, specs=self._specs)

    def fitted(self) -> Json:
        return fit_request(self._request, tokenizer=len, specs=self._specs)

    def linked(self) -> list[list[int]]:
        return linked_groups(self._request["messages"], self._specs)

    def stored(self) -> list[Any]:
        return from_anthropic_context(self._request, specs=self._specs)

    def window(self) -> int:
        return TokenBudget(**self._options, specs=self._specs).max_tokens

    def sent(self) -> Json:
        budget = TokenBudget(**self._options, specs=self._specs)
        for message in self._request["messages"]:
            budget.add_message(**message)
        return dict(to_anthropic_messages(budget.get_context()))


class OfReply:
    """The outcomes of a reply, once it is stored in a budget after a question of 1,050 tokens."""

    def __init__(self, part: str, body: Any, options: Json, specs: Specs) -> None:
        self._part, self._body, self._specs = part, body, specs
        self._budget = TokenBudget(**{"tokenizer": len, **options}, specs=specs)
        self._shown: list[str] = []

    def content(self) -> Any:
        return to_anthropic_messages(self._budget_with_reply.get_messages())["messages"][-1]["content"]

    def shown(self) -> str:
        self._add_question_and_reply()
        return "".join(self._shown)

    def model(self) -> str | None:
        return self._budget_with_reply.model

    def tokens(self) -> int:
        return self._budget_with_reply.stats().tokens_used

    def sizes(self) -> list[int]:
        return [message.tokens for message in self._budget_with_reply.get_messages()]

    def switched(self) -> int:
        """Return the budget's tokens after it is switched to a model with the older tokenizer."""
        self._budget_with_reply.model = MODELS[0]
        return self.tokens()

    def warnings(self) -> list[str]:
        warnings: list[str] = []
        self._budget.on("warning", lambda event: warnings.append(event.code))
        for _ in range(_REPEATS):
            self._add_question_and_reply()
        return warnings

    def partial(self) -> Json | None:
        try:
            self._add_question_and_reply()
        except StreamError as error:
            return error.partial
        return None

    @cached_property
    def _budget_with_reply(self) -> TokenBudget:
        self._add_question_and_reply()
        return self._budget

    def _add_question_and_reply(self) -> None:
        self._budget.add_message("user", _QUESTION)
        self._budget.get_context()
        store(self._part, self._body, self._budget, self._specs, self._shown.append)

"""What the conformance suite asks of an adapter, and ours."""

from collections.abc import Sequence
from importlib.metadata import version

from .. import TokenBudget, count_request_tokens, from_anthropic_context, to_anthropic_messages
from ..core.values import Json
from ..specs import Specs


class Adapter:
    """Subclass this and override what your library can do. The rest is reported as not applicable.

    Raise `TokenBudgetError` to refuse a request on purpose. Any other exception is reported as an error.
    """

    name = "adapter"
    version = "unknown"
    note = ""  # shown under the matrix

    def round_trip(self, request: Json) -> Json:
        """Convert the request's conversation to your own form and back: `{"system"?, "messages"}`."""
        raise NotImplementedError

    def fit(self, request: Json, max_tokens: int, pinned: Sequence[int]) -> Json:
        """Cut the conversation to `max_tokens`. `pinned` are positions in `messages` that must stay."""
        raise NotImplementedError

    def count(self, request: Json) -> int:
        """Return the request's size in tokens, as `fit` reckons it."""
        raise NotImplementedError


class OurAdapter(Adapter):
    name = "token-budget-anthropic"

    def __init__(self, specs: Specs | None = None) -> None:
        self.specs = specs
        self.version = version(self.name)

    def round_trip(self, request: Json) -> Json:
        return dict(
            to_anthropic_messages(from_anthropic_context(request, specs=self.specs), specs=self.specs)
        )

    def fit(self, request: Json, max_tokens: int, pinned: Sequence[int]) -> Json:
        budget = TokenBudget(
            max_tokens, model=request.get("model"), tools=request.get("tools"), specs=self.specs
        )
        messages = from_anthropic_context(request, specs=self.specs)
        for at, message in enumerate(messages, len(request["messages"]) - len(messages)):
            budget.add_message(**{"pinned": at in pinned, **message})
        return dict(to_anthropic_messages(budget.get_context()))

    def count(self, request: Json) -> int:
        return count_request_tokens(request, specs=self.specs)

"""What the conformance suite asks of an adapter, and ours."""

from collections.abc import Sequence
from difflib import get_close_matches
from importlib.metadata import version
from inspect import isfunction, signature

from .. import TokenBudget, count_request_tokens, from_anthropic_context, to_anthropic_messages
from ..core.values import Json
from ..specs import Specs


class Adapter:
    """Subclass this and override what your library can do. Cases that need the rest are skipped.

    Raise `NotImplementedError` for a request that your library has no form for, and `TokenBudgetError` to
    reject one on purpose. Any other exception is reported as an error.
    """

    name = "adapter"
    version = "unknown"
    note = ""  # shown under the matrix

    def round_trip(self, request: Json) -> Json:
        """Convert the request's conversation to your own form and back: `{"system"?, "messages"}`."""
        raise _missing_method_error(self, "round_trip")

    def fit(self, request: Json, max_tokens: int, pinned: Sequence[int]) -> Json:
        """Cut the conversation to `max_tokens`. `pinned` are positions in `messages` that must stay."""
        raise _missing_method_error(self, "fit")

    def count(self, request: Json) -> int:
        """Return the request's size in tokens, as `fit` counts it."""
        raise _missing_method_error(self, "count")


def _missing_method_error(adapter: Adapter, method: str) -> Exception:
    """Return the error for a method that was not overridden.

    If the adapter has a method with a similar name, that is reported, so that a typo does not skip the cases.
    """
    argument_count = len(signature(getattr(adapter, method)).parameters)
    added_names = [
        name for name in dir(type(adapter)) if not name.startswith("_") and not hasattr(Adapter, name)
    ]
    for name in get_close_matches(method, added_names, cutoff=0.65):
        if (
            isfunction(getattr(type(adapter), name))
            and len(signature(getattr(adapter, name)).parameters) == argument_count
        ):
            return AttributeError(f"it has `{name}` but no `{method}`. Is that misspelt?")
    return NotImplementedError(f"it has no `{method}`")


class OurAdapter(Adapter):
    """This library as an adapter, so that it is held to the same cases as the others."""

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
        # A system prompt becomes one more message, at -1, so that the others keep their positions.
        first_position = len(request["messages"]) - len(messages)
        for at, message in enumerate(messages, first_position):
            budget.add_message(**{"pinned": at in pinned, **message})
        return dict(to_anthropic_messages(budget.get_context()))

    def count(self, request: Json) -> int:
        return count_request_tokens(request, specs=self.specs)

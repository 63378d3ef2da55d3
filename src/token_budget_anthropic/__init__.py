"""Keep long Claude conversations valid, in budget and cached."""

from importlib import import_module
from typing import TYPE_CHECKING

from .budget.budget import Stats, TokenBudget
from .budget.context import Context, to_anthropic_messages
from .budget.replies import from_anthropic_response, from_anthropic_stream
from .budget.spending import ReplyView as Reply
from .core.errors import (
    BudgetExceededError,
    CostExceededError,
    Fault,
    InputError,
    RequestError,
    SpecError,
    StoreError,
    StreamError,
    TokenBudgetError,
)
from .core.events import Change, Event
from .counting.usage import Usage
from .engine.lint import lint_request, repair_request
from .formats.anthropic.conversion import from_anthropic_context
from .formats.anthropic.view import MessageView as Message
from .specs import Specs, load_specs

# A first request needs none of these, so each is imported when it is first used.
if TYPE_CHECKING:
    from . import strategies
    from .budget.recovery.retry import from_anthropic_error
    from .counting.request_tokens import count_anthropic_overhead, count_request_tokens
    from .engine.recall.tool import RECALL_TOOL, recall
    from .engine.stateless import fit_request
    from .manager.manager import BudgetManager
    from .manager.status import Status
else:
    _LATER = {
        "from_anthropic_error": ".budget.recovery.retry",
        "count_anthropic_overhead": ".counting.request_tokens",
        "count_request_tokens": ".counting.request_tokens",
        "RECALL_TOOL": ".engine.recall.tool",
        "recall": ".engine.recall.tool",
        "fit_request": ".engine.stateless",
        "BudgetManager": ".manager.manager",
        "Status": ".manager.status",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name not in _LATER:
            return import_module(f".{name}", __name__)
        return globals().setdefault(name, getattr(import_module(_LATER[name], __name__), name))

    def __dir__() -> list[str]:
        return [*globals().keys() | __all__]


__all__ = [
    "RECALL_TOOL",
    "BudgetExceededError",
    "BudgetManager",
    "Change",
    "Context",
    "CostExceededError",
    "Event",
    "Fault",
    "InputError",
    "Message",
    "Reply",
    "RequestError",
    "SpecError",
    "Specs",
    "Stats",
    "Status",
    "StoreError",
    "StreamError",
    "TokenBudget",
    "TokenBudgetError",
    "Usage",
    "count_anthropic_overhead",
    "count_request_tokens",
    "fit_request",
    "from_anthropic_context",
    "from_anthropic_error",
    "from_anthropic_response",
    "from_anthropic_stream",
    "lint_request",
    "load_specs",
    "recall",
    "repair_request",
    "strategies",
    "to_anthropic_messages",
]
